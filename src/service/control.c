#include "service/control.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "common/cleanup.h"
#include "common/log.h"
#include "common/thread.h"
#include "common/util.h"
#include "engine/channel.h"
#include "engine/handover.h"
#include "service/images.h"
#include "service/resize.h"

/* Less than a command waits, so that it learns the reason. */
#define READY_TIMEOUT_MS 10000

static const struct request {
	const char *name;
	dn_request_handler *handle;
	bool before_ready;
} requests[] = {
	{"status", dn_request_status, true},
	{"activity", dn_request_activity, false},
	{"processes", dn_request_processes, false},
	{"trace", dn_request_trace, false},
	{"mount", dn_request_mount, false},
	{"mount-withdraw", dn_request_mount_withdraw, false},
	{"umount-begin", dn_request_umount_begin, false},
	{"umount-cancel", dn_request_umount_cancel, false},
	{"umount-finish", dn_request_umount_finish, false},
	{"write-back", dn_request_write_back, false},
	{"gauge", dn_request_gauge, false},
	{"resize", dn_request_resize, false},
	{"loan", dn_request_loan, false},
	{"drain", dn_request_drain, false},
	{"service-add", dn_request_service_add, false},
	{"service-remove", dn_request_service_remove, false},
	{"take-over", dn_request_take_over, false},
	{"container-add", dn_request_container_add, false},
	{"container-get", dn_request_container_get, false},
	{"container-list", dn_request_container_list, false},
	{"container-remove", dn_request_container_remove, false},
	{"check", dn_request_check, false},
	{"flatten", dn_request_flatten, false},
	{"image-find", dn_request_image_find, false},
	{"image-list", dn_request_image_list, false},
	{"image-hold", dn_request_image_hold, false},
	{"image-release", dn_request_image_release, false},
	{"image-import", dn_request_image_import, false},
	{"image-remove", dn_request_image_remove, false},
	{"image-prune", dn_request_image_prune, false},
	{"warm", dn_request_warm, false},
};

bool dn_control_abandoned(const struct dn_control_call *call)
{
	struct pollfd watched = {.fd = call->connection->socket, .events = POLLRDHUP};

	return poll(&watched, 1, 0) > 0;
}

int dn_control_superseded(struct dn_control_call *call)
{
	int queued_bytes;

	if (ioctl(call->connection->socket, FIONREAD, &queued_bytes) < 0 || !queued_bytes)
		return 0;
	return dn_fail(&call->error, -ECANCELED, "the request was withdrawn");
}

int dn_control_malformed(struct dn_control_call *call)
{
	return dn_fail(
		&call->error, -EBADMSG,
		"the service does not understand the request; use the version of Danaus that "
		"created the pool");
}

static int call_dispatch(struct dn_control_call *call)
{
	const char *name = json_string_value(json_object_get(call->request, "request"));

	for (size_t i = 0; name && i < DN_COUNT(requests); i++) {
		if (strcmp(name, requests[i].name))
			continue;
		if (!requests[i].before_ready &&
		    dn_service_await(call->service, READY_TIMEOUT_MS, &call->error) < 0)
			return -EAGAIN;
		return requests[i].handle(call);
	}
	return dn_control_malformed(call);
}

static json_t *failure_reply(int status, struct dn_error *error)
{
	/* It may quote a file's name, or be cut in the middle of a character. */
	dn_store_make_acceptable(error->text);
	/* To the command, these mean that it got no reply. */
	if (status == -ECONNRESET || status == -ETIME || status == -EINTR || status == -ESRCH)
		status = -EIO;
	return json_pack("{ss, si}", "error", *error->text ? error->text : strerror(-status),
			 "errno", -status);
}

static bool request_serve(struct dn_connection *connection)
{
	json_auto_t *request = NULL;
	dn_autoclose int fd = -1;

	if (dn_socket_receive(connection->socket, &request, &fd) < 0)
		return false;

	struct dn_control_call call = {connection, connection->service, request, fd, NULL, {""}};
	int status = call_dispatch(&call);
	json_auto_t *reply = status < 0 ? failure_reply(status, &call.error)
					: json_pack("{sO?}", "result", call.result);

	json_decref(call.result);
	dn_close_at(&fd);
	/* A command that has gone may have left a request to undo this one. */
	status = dn_socket_send(connection->socket, reply, -1);
	dn_request_drain_conclude(connection);
	return !status || status == -EPIPE;
}

static void *connection_serve(void *argument)
{
	struct dn_connection *connection = argument;

	while (request_serve(connection))
		continue;
	dn_request_umount_abandon(connection);
	close(connection->socket);
	dn_resize_abandon(connection);
	free(connection);
	return NULL;
}

/* The socket's mode says the same, but an administrator's chmod -R should not give pools away. */
static bool peer_is_owner(int socket)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	return !getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) &&
	       (!peer.uid || peer.uid == geteuid());
}

static int connection_accept(struct dn_service *service, int listener)
{
	dn_autoclose int socket = accept4(listener, NULL, NULL, SOCK_CLOEXEC);

	if (socket < 0)
		return errno == ECONNABORTED || errno == EINTR ? 0 : -errno;
	if (!peer_is_owner(socket))
		return 0;

	struct dn_connection *connection = malloc(sizeof(*connection));

	if (!connection)
		return -ENOMEM;
	*connection = (struct dn_connection){.service = service, .socket = socket};

	int status = dn_thread_start(NULL, "dn-request", NULL, connection_serve, connection);

	if (status < 0)
		free(connection);
	else
		dn_take_fd(&socket);
	return status;
}

static void *control_listen(void *argument)
{
	struct dn_service *service = argument;
	int listener = dn_keeper_get(service->keeper, DN_KEPT_CONTROL);

	for (;;) {
		int status = connection_accept(service, listener);

		if (status < 0) {
			dn_log("cannot accept a command: %s", strerror(-status));
			sleep(1);
		}
	}
	return NULL;
}

int dn_control_start(struct dn_service *service)
{
	return dn_thread_start(NULL, "dn-control", NULL, control_listen, service);
}
