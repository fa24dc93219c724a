/* Calls that show descriptors to the kernel otherwise than as plain arguments. None is served: the
 * descriptors are made real. Nothing is read from the caller unless there are some. */
#include <linux/aio_abi.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/un.h>

#include "core/borrow.h"
#include "core/real.h"
#include "core/serve.h"

long dn_expose_all(const struct dn_syscall *call)
{
	(void)call;
	dn_make_all_real();
	dn_announce_all(false);
	return DN_HAND_OVER;
}

/* pidfd_getfd, whose process may be this one. What it takes is announced afterwards. */
long dn_expose_taken(const struct dn_syscall *call)
{
	dn_make_real_quietly((int)call->args[0]);
	dn_make_real((int)call->args[1]);
	return DN_HAND_OVER_THEN;
}

/* An argument that points at something which could hold a descriptor of ours, or NULL. */
static void *suspect(long argument)
{
	return dn_table_any_light() || dn_table_any_borrowed() ? dn_pointer(argument) : NULL;
}

long dn_expose_poll(const struct dn_syscall *call)
{
	const struct pollfd *watches = suspect(call->args[0]);

	for (unsigned i = 0; watches && i < (unsigned)call->args[1]; i++)
		dn_make_real_quietly(watches[i].fd);
	return DN_HAND_OVER;
}

long dn_expose_select(const struct dn_syscall *call)
{
	for (int set = 1; set <= 3; set++) {
		const uint64_t *bits = suspect(call->args[set]);

		for (int fd = 0;
		     bits && (fd = dn_table_next_light(fd)) >= 0 && fd < (int)call->args[0]; fd++)
			if (bits[fd / 64] >> fd % 64 & 1)
				dn_make_real_quietly(fd);
	}
	return DN_HAND_OVER;
}

long dn_expose_mmap(const struct dn_syscall *call)
{
	long result = call->args[3] & MAP_ANONYMOUS ? 0 : dn_make_real((int)call->args[4]);

	return result < 0 ? result : DN_HAND_OVER;
}

static void expose_rights(const struct msghdr *message)
{
	const char *control = message->msg_control;
	struct cmsghdr header;

	for (size_t at = 0; control && at + sizeof(header) <= message->msg_controllen;
	     at += CMSG_ALIGN(header.cmsg_len)) {
		memcpy(&header, control + at, sizeof(header));
		if (header.cmsg_len < sizeof(header) ||
		    header.cmsg_len > message->msg_controllen - at)
			return;
		if (header.cmsg_level != SOL_SOCKET || header.cmsg_type != SCM_RIGHTS)
			continue;
		for (size_t i = sizeof(header); i + sizeof(int) <= header.cmsg_len;
		     i += sizeof(int)) {
			int fd;

			memcpy(&fd, control + at + i, sizeof(fd));
			dn_make_real(fd);
		}
	}
}

long dn_expose_sendmsg(const struct dn_syscall *call)
{
	const struct msghdr *message = suspect(call->args[1]);

	if (message)
		expose_rights(message);
	return DN_HAND_OVER;
}

long dn_expose_sendmmsg(const struct dn_syscall *call)
{
	const struct mmsghdr *messages = suspect(call->args[1]);

	for (size_t i = 0; messages && i < dn_min((unsigned)call->args[2], UIO_MAXIOV); i++)
		expose_rights(&messages[i].msg_hdr);
	return DN_HAND_OVER;
}

/* A socket with a long path is often reached as /proc/self/fd/N/name. */
long dn_expose_address(const struct dn_syscall *call)
{
	const struct sockaddr_un *address = suspect(call->args[1]);
	size_t size = (unsigned)call->args[2], start = offsetof(struct sockaddr_un, sun_path);
	char path[sizeof(address->sun_path) + 1] = "";

	if (address && size > start && size <= sizeof(*address) && address->sun_family == AF_UNIX)
		dn_make_real_for_path(memcpy(path, address->sun_path, size - start));
	return DN_HAND_OVER;
}

long dn_expose_io_submit(const struct dn_syscall *call)
{
	const struct iocb *const *blocks = suspect(call->args[2]);

	for (long i = 0; blocks && i < call->args[1] && blocks[i]; i++)
		dn_make_real((int)blocks[i]->aio_fildes);
	return DN_HAND_OVER;
}
