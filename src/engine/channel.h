/* The control socket, over which commands talk to a pool's service.
 *
 * A request is a JSON object {"request": NAME, ...}, and may bring a descriptor. Its reply is
 * {"result": ...} or {"error": TEXT, "errno": N}. A connection's requests are served in order. The
 * supervisor holds the listening end, so a command that connects during a restart just waits.
 */
#pragma once

#include "engine/pool.h"

enum {
	/* Within the 15 s in which a command must have reported a failure. */
	DN_ANSWER_TIMEOUT_MS = 13000,
};

/* Makes one of the pool's sockets, whatever the length of its path. Returns it, or -errno. */
int dn_socket_listen(const struct dn_pool *pool, const char *file, mode_t mode);

/* One message, of any size. fd is -1 for none. These return 0, or -EPIPE once the peer has gone, or
 * another -errno. The receiver owns what it gets. */
int dn_socket_send(int socket, const json_t *message, int fd);
int dn_socket_receive(int socket, json_t **message, int *fd);

/* A command's end. It connects when it is first used, and again after the service has died. */
struct dn_channel {
	const struct dn_pool *pool;
	int socket;
	int timeout_ms; /* for a reply, or DN_FOR_EVER */
	/* Or NULL. Asked at each time-out whether to wait as long again. */
	bool (*patient)(struct dn_channel *self);
};

#define DN_CHANNEL_INIT(of_pool)                                                                   \
	{                                                                                          \
		.pool = (of_pool), .socket = -1, .timeout_ms = DN_ANSWER_TIMEOUT_MS                \
	}
#define dn_channel_auto __attribute__((cleanup(dn_channel_close))) struct dn_channel

void dn_channel_close(struct dn_channel *channel);

/* Sends a request, taking the reference of arguments (an object; NULL gives -ENOMEM), and waits.
 * The caller owns *result; result may be NULL. Fails with the service's own errno and text, or with
 *   -ESRCH       the pool is not running;
 *   -ECONNRESET  the service died, and the request may or may not have taken effect;
 *   -ETIME       no reply in time, or
 *   -EINTR       interrupted. After these two, the channel is good only for dn_channel_post(). */
int dn_channel_call(struct dn_channel *channel, const char *request, json_t *arguments, int fd,
		    json_t **result, struct dn_error *error);

/* Sends a request without waiting for its reply. */
int dn_channel_post(struct dn_channel *channel, const char *request, json_t *arguments, int fd,
		    struct dn_error *error);

/* Waits for the reply to a request that was posted, as dn_channel_call() does. */
int dn_channel_await(struct dn_channel *channel, json_t **result, struct dn_error *error);

/* Whether to try again what failed with status: yes if the service died, but not for ever. */
bool dn_channel_retry(int status, int *tries);

/* The service's part of `danaus status`. */
int dn_channel_status(const struct dn_pool *pool, int timeout_ms, json_t **result,
		      struct dn_error *error);
