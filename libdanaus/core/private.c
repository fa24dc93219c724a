#include "core/private.h"

#include <sys/resource.h>
#include <unistd.h>

#include "common/util.h"
#include "core/kernel.h"

enum {
	/* Higher numbers would enlarge the kernel's table, which every fork copies. */
	CEILING = 1024,
	ROOM = 8,
};

_Atomic int dn_private_numbers[DN_PRIVATE_COUNT];

static uint64_t inodes[DN_PRIVATE_COUNT];

int dn_private_next(unsigned fd)
{
	unsigned lowest = -1U;

	for (int which = 0; which < DN_PRIVATE_COUNT; which++) {
		unsigned own = dn_private_fd(which);

		if (own >= fd && own < lowest)
			lowest = own;
	}
	return (int)lowest;
}

static uint64_t inode_of(int fd)
{
	struct statx found;

	return dn_kernel_identify(fd, "", &found) < 0 ? 0 : found.stx_ino;
}

int dn_private_verify(enum dn_private which)
{
	int fd = dn_private_fd(which);

	if (fd < 0 || inode_of(fd) == inodes[which])
		return fd;
	atomic_store(&dn_private_numbers[which], 0);
	return -1;
}

static int duplicate_high(int fd)
{
	struct rlimit limit = {CEILING, CEILING};
	long moved = -EMFILE;

	dn_sys(SYS_prlimit64, 0, RLIMIT_NOFILE, NULL, &limit);
	for (long from = (long)dn_min(limit.rlim_cur, CEILING) - ROOM;
	     from > STDERR_FILENO && moved < 0; from /= 2)
		moved = dn_sys(SYS_fcntl, fd, F_DUPFD_CLOEXEC, from);
	return (int)moved;
}

/* Takes fd out of the books before closing it, so that a thread that has just duplicated the old
 * number can tell that it may have got something else. to may be -errno. */
static int move(enum dn_private which, int fd, int to)
{
	atomic_store(&dn_private_numbers[which], to < 0 ? 0 : to + 1);
	if (to != fd)
		dn_sys(SYS_close, fd);
	return to;
}

int dn_private_adopt(enum dn_private which, int fd)
{
	if (fd < 0)
		return fd;
	dn_private_close(which);
	inodes[which] = inode_of(fd);

	int high = duplicate_high(fd);

	/* In a full table, any number but a standard one will do. */
	return move(which, fd, high < 0 && fd > STDERR_FILENO ? fd : high);
}

void dn_private_close(enum dn_private which)
{
	int fd = dn_private_verify(which);

	if (fd < 0)
		return;
	atomic_store(&dn_private_numbers[which], 0);
	dn_sys(SYS_close, fd);
}

void dn_private_vacate(int fd)
{
	for (int which = 0; which < DN_PRIVATE_COUNT; which++)
		if (dn_private_fd(which) == fd)
			move(which, fd, duplicate_high(fd));
}
