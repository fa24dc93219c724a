#include "engine/channel.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "common/cleanup.h"
#include "common/message.h"
#include "common/util.h"
#include "engine/wait.h"

#define PACKET_BYTES (32 * DN_KIB)
#define MESSAGE_BYTES_MAX (256 * DN_MIB)

enum {
	CONTROL_VERSION = 1,
	TRIES_MAX = 20,
};

/* A message is this packet, with the descriptor, and then its text in packets of its own. */
struct header {
	uint32_t version;
	uint32_t text_bytes;
};

typedef int socket_action(int socket, const struct sockaddr *address, socklen_t size);

/* sun_path is short, so the socket is named through a descriptor of its directory. */
static int socket_make(const struct dn_pool *pool, const char *file, socket_action *action)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	dn_autoclose int dir = open(dn_pool_runtime_file(pool, "").text, O_PATH | O_CLOEXEC);

	if (dir < 0)
		return -errno;

	dn_autoclose int made = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);

	snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d/%s", dir, file);
	if (made < 0 || action(made, (struct sockaddr *)&address, sizeof(address)) < 0)
		return -errno;
	return dn_take_fd(&made);
}

static int socket_bind(int socket, const struct sockaddr *address, socklen_t size)
{
	return bind(socket, address, size);
}

static int socket_connect(int socket, const struct sockaddr *address, socklen_t size)
{
	return connect(socket, address, size);
}

int dn_socket_listen(const struct dn_pool *pool, const char *file, mode_t mode)
{
	struct dn_pathname path = dn_pool_runtime_file(pool, file);

	unlink(path.text);

	dn_autoclose int listener = socket_make(pool, file, socket_bind);

	if (listener < 0)
		return listener;
	/* Nobody can connect before listen(), and so before the mode is right. */
	if (chmod(path.text, mode) < 0 || listen(listener, SOMAXCONN) < 0)
		return -errno;
	return dn_take_fd(&listener);
}

int dn_socket_send(int socket, const json_t *message, int fd)
{
	char *text = json_dumps(message, JSON_COMPACT);

	if (!text)
		return -ENOMEM;

	struct header header = {CONTROL_VERSION, (uint32_t)strlen(text)};
	int status = dn_message_send(socket, &header, sizeof(header), &fd, fd >= 0);

	for (size_t at = 0; !status && at < header.text_bytes; at += PACKET_BYTES)
		status = dn_message_send(socket, text + at,
					 dn_min(PACKET_BYTES, header.text_bytes - at), NULL, 0);
	free(text);
	return status == -ECONNRESET ? -EPIPE : status;
}

static int packet_receive(int socket, void *data, size_t size, int *fd)
{
	ssize_t got;

	/* A peer that left a reply unread causes one reset, ahead of what it had sent. */
	do {
		size_t fd_count = fd != NULL;

		got = dn_message_receive(socket, data, size, fd, &fd_count);
	} while (got == -ECONNRESET);
	if (got <= 0)
		return got ? (int)got : -EPIPE;
	return (size_t)got == size ? 0 : -EPROTO;
}

static int text_receive(int socket, size_t size, json_t **message)
{
	char *text = malloc(size);
	int status = text ? 0 : -ENOMEM;

	for (size_t at = 0; !status && at < size; at += PACKET_BYTES)
		status = packet_receive(socket, text + at, dn_min(PACKET_BYTES, size - at), NULL);
	if (!status) {
		*message = json_loadb(text, size, 0, NULL);
		status = *message ? 0 : -EPROTO;
	}
	free(text);
	return status;
}

int dn_socket_receive(int socket, json_t **message, int *fd)
{
	struct header header;
	dn_autoclose int passed = -1;
	int status = packet_receive(socket, &header, sizeof(header), &passed);

	if (status < 0)
		return status;
	if (header.version != CONTROL_VERSION)
		return -EPROTONOSUPPORT;
	if (!header.text_bytes || header.text_bytes > MESSAGE_BYTES_MAX)
		return -EPROTO;
	status = text_receive(socket, header.text_bytes, message);
	if (!status && fd)
		*fd = dn_take_fd(&passed);
	return status;
}

void dn_channel_close(struct dn_channel *channel)
{
	dn_close_at(&channel->socket);
}

static int channel_fail(struct dn_channel *channel, int status, struct dn_error *error)
{
	const struct dn_pool *pool = channel->pool;
	struct dn_pathname log = dn_pool_state_file(pool, DN_POOL_LOG);

	if (status == -EINTR)
		return dn_fail(error, status, "interrupted");
	if (status == -ETIMEDOUT)
		return dn_fail(
			error, -ETIME,
			"pool '%s' does not answer; check that its backend is reachable, and "
			"see %s",
			pool->name, log.text);
	dn_channel_close(channel);
	if (status == -ENOENT || status == -ECONNREFUSED)
		return dn_pool_stopped(pool, error);
	if (status == -EPIPE)
		return dn_fail(error, -ECONNRESET, "the service of pool '%s' died; see %s",
			       pool->name, log.text);
	return dn_fail(error, status,
		       "cannot talk to pool '%s': %s; run this as its owner, with the version of "
		       "Danaus that created it",
		       pool->name, strerror(-status));
}

int dn_channel_post(struct dn_channel *channel, const char *request, json_t *arguments, int fd,
		    struct dn_error *error)
{
	json_auto_t *message = arguments;

	if (json_object_set_new(message, "request", json_string(request)) < 0)
		return dn_fail(error, -ENOMEM, "out of memory");
	if (channel->socket < 0)
		channel->socket = socket_make(channel->pool, DN_POOL_CONTROL, socket_connect);

	int status = channel->socket;

	if (status >= 0)
		status = dn_socket_send(channel->socket, message, fd);
	return status < 0 ? channel_fail(channel, status, error) : 0;
}

int dn_channel_call(struct dn_channel *channel, const char *request, json_t *arguments, int fd,
		    json_t **result, struct dn_error *error)
{
	int status = dn_channel_post(channel, request, arguments, fd, error);

	return status < 0 ? status : dn_channel_await(channel, result, error);
}

int dn_channel_await(struct dn_channel *channel, json_t **result, struct dn_error *error)
{
	json_auto_t *reply = NULL;
	const char *text;
	int code, status;

	do
		status = dn_wait_readable(channel->socket, channel->timeout_ms);
	while (status == -ETIMEDOUT && channel->patient && channel->patient(channel));
	if (!status)
		status = dn_socket_receive(channel->socket, &reply, NULL);
	if (status < 0)
		return channel_fail(channel, status, error);
	if (!json_unpack(reply, "{ss, si}", "error", &text, "errno", &code))
		return dn_fail(error, code > 0 ? -code : -EPROTO, "%s", text);
	if (result)
		*result = json_incref(json_object_get(reply, "result"));
	return 0;
}

bool dn_channel_retry(int status, int *tries)
{
	return status == -ECONNRESET && ++*tries < TRIES_MAX;
}

int dn_channel_status(const struct dn_pool *pool, int timeout_ms, json_t **result,
		      struct dn_error *error)
{
	dn_channel_auto channel = DN_CHANNEL_INIT(pool);
	int status, tries = 0;

	channel.timeout_ms = timeout_ms;
	do
		status = dn_channel_call(&channel, "status", json_object(), -1, result, error);
	while (dn_channel_retry(status, &tries));
	return status;
}
