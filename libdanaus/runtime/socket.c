#include "runtime/socket.h"

#include <errno.h>
#include <sys/socket.h>

#include "ring/sys.h"

/* Room for the one control message that these sockets carry. */
struct rights {
	size_t length;
	int level;
	int type;
	int fds[DN_SOCKET_FDS_MAX];
};

_Static_assert(offsetof(struct rights, fds) == CMSG_LEN(0), "a struct cmsghdr comes first");

static long transfer(long number, int socket, struct msghdr *message, int flags)
{
	long result;

	do
		result = dn_sys(number, socket, message, flags);
	while (result == -EINTR);
	return result;
}

int dn_socket_send(int socket, const void *data, size_t size, const int *fds, size_t fd_count)
{
	struct rights rights = {CMSG_LEN(fd_count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS, {0}};
	struct iovec part = {(void *)data, size};
	struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1, .msg_control = &rights};

	if (fd_count > DN_SOCKET_FDS_MAX)
		return -EINVAL;
	for (size_t i = 0; i < fd_count; i++)
		rights.fds[i] = fds[i];
	message.msg_controllen = fd_count ? rights.length : 0;

	long sent = transfer(SYS_sendmsg, socket, &message, MSG_NOSIGNAL);

	return sent < 0 ? (int)sent : 0;
}

long dn_socket_receive(int socket, void *data, size_t size, int *fds, size_t *fd_count)
{
	struct rights rights = {0};
	struct iovec part = {data, size};
	struct msghdr message = {.msg_iov = &part,
				 .msg_iovlen = 1,
				 .msg_control = &rights,
				 .msg_controllen = sizeof(rights)};
	size_t room = fd_count ? *fd_count : 0;
	size_t count = 0;
	long result = transfer(SYS_recvmsg, socket, &message, MSG_CMSG_CLOEXEC);

	if (result >= 0 && rights.level == SOL_SOCKET && rights.type == SCM_RIGHTS)
		count = (rights.length - CMSG_LEN(0)) / sizeof(int);
	if (result >= 0 && (count > room || message.msg_flags & (MSG_TRUNC | MSG_CTRUNC))) {
		while (count)
			dn_sys(SYS_close, rights.fds[--count]);
		result = -EMSGSIZE;
	}
	for (size_t i = 0; i < count; i++)
		fds[i] = rights.fds[i];
	if (fd_count)
		*fd_count = count;
	return result;
}
