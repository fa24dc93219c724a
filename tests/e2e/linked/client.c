#include "client.h"

#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/message.h"

static bool always(void)
{
	return true;
}

static size_t exchange(struct client *client, uint32_t kind, struct dn_attach_reply *reply,
		       size_t first_fd)
{
	struct dn_attach_request request = {.version = DN_PROTOCOL_VERSION, .kind = kind};
	size_t count = DN_COUNT(client->fds) - first_fd;

	CHECK(dn_message_send(client->socket, &request, sizeof(request), NULL, 0) == 0);
	CHECK(dn_message_receive(client->socket, reply, sizeof(*reply), client->fds + first_fd,
				 &count) > 0 &&
	      reply->status == 0);
	return first_fd + count;
}

void client_join(struct client *client)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	const char *path = getenv(DN_SOCKET_VARIABLE);
	struct dn_attach_reply reply;

	CHECK(path && strlen(path) < sizeof(address.sun_path));
	memcpy(address.sun_path, path, strlen(path));
	client->socket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	CHECK(client->socket >= 0 &&
	      connect(client->socket, (struct sockaddr *)&address, sizeof(address)) == 0);
	client->fd_count = exchange(client, DN_ATTACH_HELLO, &reply, 0);
	client->shmid = reply.hello.shmid;
	client->ring =
		(struct dn_ring_client){shmat(client->shmid, NULL, 0), reply.hello.session, always};
	CHECK((intptr_t)client->ring.segment != -1 &&
	      dn_ring_begin(&client->ring, &client->call) == 0);
}

void client_attach(struct client *client)
{
	client_join(client);
	CHECK(client_send(client, (struct dn_request){.op = DN_OP_MOUNTS}, NULL, 0) == 1);
	client->root = ((struct dn_mount_entry *)client->call.payload)->root;
}

void client_fetch_segments(struct client *client)
{
	struct dn_attach_reply reply;

	client->fd_count = exchange(client, DN_ATTACH_SEGMENTS, &reply, DN_HELLO_FDS);
	CHECK(reply.segments.count > 0 && reply.segments.count < DN_ATTACH_SEGMENTS_MAX);
}

int64_t client_send(struct client *client, struct dn_request request, const void *payload,
		    size_t size)
{
	client->call.request = request;
	if (size) {
		client->call.request.payload_size = (uint32_t)size;
		memcpy(client->call.payload, payload, size);
	}
	CHECK(dn_ring_call(&client->ring, &client->call) == 0);
	return client->call.reply.result;
}

dn_node_id client_lookup(struct client *client, dn_node_id dir, const char *name)
{
	CHECK(client_send(client, (struct dn_request){.op = DN_OP_LOOKUP, .node = dir}, name,
			  strlen(name) + 1) == 0);
	return client->call.reply.info.id;
}

dn_handle_id client_open(struct client *client, dn_node_id node, int flags)
{
	struct dn_request request = {.op = DN_OP_OPEN, .node = node, .flags = flags};

	CHECK(client_send(client, request, NULL, 0) == 0);
	return client->call.reply.handle;
}

void client_read(struct client *client, dn_handle_id handle)
{
	struct dn_request request = {.op = DN_OP_READ, .handle = handle, .size = DN_PAYLOAD_BYTES};

	CHECK(client_send(client, request, NULL, 0) > 0);
}
