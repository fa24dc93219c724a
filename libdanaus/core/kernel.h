/* Small conveniences over raw system calls. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "preload/hook.h"
#include "ring/sys.h"

/* Newer than the oldest headers that we build with. Their numbers are the same everywhere. */
enum {
	DN_SYS_CACHESTAT = 451,
	DN_SYS_FCHMODAT2 = 452,
	DN_SYS_LSM_SET_SELF_ATTR = 460,
	DN_SYS_SETXATTRAT = 463,
	DN_SYS_GETXATTRAT = 464,
	DN_SYS_LISTXATTRAT = 465,
	DN_SYS_REMOVEXATTRAT = 466,
	DN_SYS_OPEN_TREE_ATTR = 467,
	DN_SYS_FILE_GETATTR = 468,
	DN_SYS_FILE_SETATTR = 469,
	DN_SYS_FIRST_UNKNOWN = 470,
};

/* The kernel sets it in statfs(2)'s flags, and statvfs(3) hides it. */
#define DN_ST_VALID 0x20

/* For pwritev2(2), from Linux 6.9. */
#define DN_RWF_NOAPPEND 0x20

/* The signal by which glibc cancels a thread. */
#define DN_SIGCANCEL 32

/* System calls pass pointers as integers. */
static inline void *dn_pointer(long argument)
{
	return (void *)argument;
}

static inline long dn_kernel_run(const struct dn_syscall *call)
{
	const long *args = call->args;

	return dn_sys6(call->number, args[0], args[1], args[2], args[3], args[4], args[5]);
}

/* Returns NULL on failure. */
static inline void *dn_kernel_map(void *at, size_t size, int protection, int flags, int fd)
{
	long address = dn_sys(SYS_mmap, at, size, protection, flags | (at ? MAP_FIXED : 0), fd, 0);

	return address < 0 ? NULL : dn_pointer(address);
}

/* Zeroed memory that costs nothing until it is touched, in place of whatever is at `at`. */
static inline void *dn_kernel_zeros(void *at, size_t size, int protection)
{
	return dn_kernel_map(at, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
}

/* Returns those of the signals that were not blocked before, for dn_signals_unblock(). */
static inline uint64_t dn_signals_block(uint64_t signals)
{
	uint64_t before = 0;

	dn_sys(SYS_rt_sigprocmask, SIG_BLOCK, &signals, &before, sizeof(signals));
	return signals & ~before;
}

static inline void dn_signals_unblock(uint64_t signals)
{
	if (signals)
		dn_sys(SYS_rt_sigprocmask, SIG_UNBLOCK, &signals, NULL, sizeof(signals));
}

/* For shared memory, which is large and holds other processes' data. */
static inline void dn_kernel_keep_out_of_dumps(const void *start, size_t size)
{
	dn_sys(SYS_madvise, start, size, MADV_DONTDUMP);
}

/* What the kernel already knows of a file: its type, inode, device and mount. FUSE is not asked. */
static inline int dn_kernel_identify(int dirfd, const char *path, struct statx *found)
{
	int flags = AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC;

	*found = (struct statx){0};
	return (int)dn_sys(SYS_statx, dirfd, path, flags, STATX_TYPE | STATX_INO | STATX_MNT_ID,
			   found);
}

enum {
	DN_DECIMAL_BYTES = 11,
	DN_FD_PATH_BYTES = 32,
};

static inline void dn_decimal(unsigned number, char text[DN_DECIMAL_BYTES])
{
	char *end = text + 1;

	for (unsigned rest = number; rest >= 10; rest /= 10)
		end++;
	*end = 0;
	do
		*--end = (char)('0' + number % 10);
	while (number /= 10);
}

static inline void dn_kernel_fd_path(int fd, char path[DN_FD_PATH_BYTES])
{
	static const char prefix[] = "/proc/self/fd/";

	__builtin_memcpy(path, prefix, sizeof(prefix));
	dn_decimal(fd, path + sizeof(prefix) - 1);
}
