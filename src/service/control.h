/* The service's end of the control socket: see engine/channel.h.
 *
 * Each connection has a thread, so a request may take as long as it needs. To add one, write a
 * handler, declare it below and list it in control.c. A handler that works on the backend opens a
 * stack (stack.h), which keeps mounts off its layers, and a long one asks dn_control_abandoned()
 * now and then. The command sends it with dn_channel_call(), with a descriptor if it has one to
 * pass, such as a pipe for progress, and a timeout_ms of DN_FOR_EVER.
 */
#pragma once

#include "service/service.h"

struct dn_connection {
	struct dn_service *service;
	int socket;
	/* From umount-begin to umount-finish. */
	struct dn_instance *unmounting;
	bool force;
	bool tries_size, borrows; /* see resize.c */
	bool drained;		  /* the service admits no more calls */
};

struct dn_control_call {
	struct dn_connection *connection;
	struct dn_service *service;
	json_t *request; /* borrowed */
	int fd;		 /* borrowed; -1 if none came */
	json_t *result;	 /* the handler may leave one, which is freed */
	struct dn_error error;
};

/* Returns 0, or -errno with call->error set. */
typedef int dn_request_handler(struct dn_control_call *call);

dn_request_handler dn_request_status, dn_request_mount, dn_request_mount_withdraw,
	dn_request_umount_begin, dn_request_umount_cancel, dn_request_umount_finish,
	dn_request_write_back, dn_request_drain, dn_request_service_add, dn_request_service_remove,
	dn_request_take_over, dn_request_container_add, dn_request_container_get,
	dn_request_container_list, dn_request_container_remove, dn_request_check,
	dn_request_flatten, dn_request_warm, dn_request_activity, dn_request_processes,
	dn_request_trace;

/* The connection has ended, perhaps halfway through unmounting. */
void dn_request_umount_abandon(struct dn_connection *connection);

/* After each reply. If that was to drain, it waits a while to be killed, and then exits. */
void dn_request_drain_conclude(struct dn_connection *connection);

/* Whether the command has stopped waiting for the reply. */
bool dn_control_abandoned(const struct dn_control_call *call);

/* Gives -ECANCELED if it has sent another request instead of waiting, and else 0. */
int dn_control_superseded(struct dn_control_call *call);

/* Explains that the request lacks something. Returns -EBADMSG. */
int dn_control_malformed(struct dn_control_call *call);

/* Begins answering, though only `status` until the service is ready. Returns 0 or -errno. */
int dn_control_start(struct dn_service *service);
