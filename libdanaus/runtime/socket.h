/* Messages that carry descriptors, by raw system calls. Interrupted calls are retried. */
#pragma once

#include <stddef.h>

enum {
	DN_SOCKET_FDS_MAX = 64
};

/* Returns 0 or -errno. The descriptors stay the caller's. Raises no SIGPIPE. */
int dn_socket_send(int socket, const void *data, size_t size, const int *fds, size_t fd_count);

/* Returns the message's size, 0 once the peer has gone, or -errno: -EMSGSIZE if it did not fit, or
 * if the process had no room for its descriptors. *fd_count is the room in fds, and then the number
 * received; both may be NULL. The caller owns the descriptors, which are close-on-exec. */
long dn_socket_receive(int socket, void *data, size_t size, int *fds, size_t *fd_count);
