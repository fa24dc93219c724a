/* Messages that carry descriptors, over SOCK_SEQPACKET Unix sockets. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

enum {
	DN_MESSAGE_FDS_MAX = 64
};

/* Returns 0 or -errno. The descriptors stay the caller's. Raises no SIGPIPE. */
int dn_message_send(int socket, const void *data, size_t size, const int *fds, size_t fd_count);

/* Returns the message's size, 0 once the peer has gone, or -errno (-EMSGSIZE if it did not fit).
 * *fd_count is the room in fds, and then the number received; both may be NULL. The caller owns
 * the descriptors, which are close-on-exec. */
ssize_t dn_message_receive(int socket, void *data, size_t size, int *fds, size_t *fd_count);
