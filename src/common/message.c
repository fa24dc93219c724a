#include "common/message.h"

#include <assert.h>
#include <errno.h>
#include <stdbool.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

union control {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(DN_MESSAGE_FDS_MAX * sizeof(int))];
};

int dn_message_send(int socket, const void *data, size_t size, const int *fds, size_t fd_count)
{
	struct iovec part = {(void *)data, size};
	struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
	union control control = {.bytes = {0}};

	assert(fd_count <= DN_MESSAGE_FDS_MAX);
	if (fd_count) {
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		control.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
		memcpy(CMSG_DATA(&control.header), fds, fd_count * sizeof(int));
		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
	}
	return TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL)) < 0 ? -errno : 0;
}

static size_t collect_fds(struct msghdr *message, int fds[DN_MESSAGE_FDS_MAX])
{
	size_t count = 0;

	for (struct cmsghdr *part = CMSG_FIRSTHDR(message); part;
	     part = CMSG_NXTHDR(message, part)) {
		size_t size = part->cmsg_len - CMSG_LEN(0);

		if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
			continue;
		memcpy(fds + count, CMSG_DATA(part), size);
		count += size / sizeof(int);
	}
	return count;
}

ssize_t dn_message_receive(int socket, void *data, size_t size, int *fds, size_t *fd_count)
{
	union control control;
	struct iovec part = {data, size};
	struct msghdr message = {.msg_iov = &part,
				 .msg_iovlen = 1,
				 .msg_control = &control,
				 .msg_controllen = sizeof(control)};
	size_t room = fd_count ? *fd_count : 0;
	int arrived[DN_MESSAGE_FDS_MAX];
	ssize_t got = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC));

	if (fd_count)
		*fd_count = 0;
	if (got < 0)
		return -errno;

	size_t count = collect_fds(&message, arrived);
	bool fits = count <= room && !(message.msg_flags & (MSG_TRUNC | MSG_CTRUNC));

	for (size_t i = 0; i < count; i++) {
		if (fits && got > 0)
			fds[(*fd_count)++] = arrived[i];
		else
			close(arrived[i]);
	}
	return fits ? got : -EMSGSIZE;
}
