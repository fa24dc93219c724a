/* The calls on descriptors and their data. */
#include <stdarg.h>

#include "api/api.h"

static mode_t mode_if_needed(int flags, va_list rest)
{
	return flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;
}

int danaus_open(const char *path, int flags, ...)
{
	va_list rest;

	va_start(rest, flags);

	mode_t mode = mode_if_needed(flags, rest);

	va_end(rest);
	return danaus_openat(AT_FDCWD, path, flags, mode);
}

int danaus_openat(int dirfd, const char *path, int flags, ...)
{
	va_list rest;

	va_start(rest, flags);

	mode_t mode = mode_if_needed(flags, rest);

	va_end(rest);
	return (int)dn_api(SYS_openat, dirfd, path, flags, mode);
}

int danaus_creat(const char *path, mode_t mode)
{
	return danaus_open(path, O_CREAT | O_WRONLY | O_TRUNC, mode);
}

int danaus_close(int fd)
{
	dn_batches_settle(fd);
	return (int)dn_api(SYS_close, fd);
}

int danaus_dup(int fd)
{
	return (int)dn_api(SYS_dup, fd);
}

int danaus_dup2(int fd, int to)
{
	if (fd == to)
		return danaus_fcntl(fd, F_GETFD) < 0 ? -1 : to;
	return danaus_dup3(fd, to, 0);
}

int danaus_dup3(int fd, int to, int flags)
{
	dn_batches_settle(to);
	return (int)dn_api(SYS_dup3, fd, to, flags);
}

int danaus_fcntl(int fd, int command, ...)
{
	va_list rest;

	va_start(rest, command);

	/* As in the C library: whatever is in the register, wanted or not. */
	void *argument = va_arg(rest, void *);

	va_end(rest);
	return (int)dn_api(SYS_fcntl, fd, command, argument);
}

int danaus_flock(int fd, int operation)
{
	return (int)dn_api(SYS_flock, fd, operation);
}

ssize_t danaus_read(int fd, void *buffer, size_t size)
{
	return dn_api(SYS_read, fd, buffer, size);
}

ssize_t danaus_pread(int fd, void *buffer, size_t size, off_t offset)
{
	return dn_api(SYS_pread64, fd, buffer, size, offset);
}

ssize_t danaus_readv(int fd, const struct iovec *parts, int count)
{
	return dn_api(SYS_readv, fd, parts, count);
}

ssize_t danaus_preadv(int fd, const struct iovec *parts, int count, off_t offset)
{
	return dn_api(SYS_preadv, fd, parts, count, offset);
}

ssize_t danaus_preadv2(int fd, const struct iovec *parts, int count, off_t offset, int flags)
{
	return dn_api(SYS_preadv2, fd, parts, count, offset, 0, flags);
}

ssize_t danaus_write(int fd, const void *buffer, size_t size)
{
	return dn_api(SYS_write, fd, buffer, size);
}

ssize_t danaus_pwrite(int fd, const void *buffer, size_t size, off_t offset)
{
	return dn_api(SYS_pwrite64, fd, buffer, size, offset);
}

ssize_t danaus_writev(int fd, const struct iovec *parts, int count)
{
	return dn_api(SYS_writev, fd, parts, count);
}

ssize_t danaus_pwritev(int fd, const struct iovec *parts, int count, off_t offset)
{
	return dn_api(SYS_pwritev, fd, parts, count, offset);
}

ssize_t danaus_pwritev2(int fd, const struct iovec *parts, int count, off_t offset, int flags)
{
	return dn_api(SYS_pwritev2, fd, parts, count, offset, 0, flags);
}

off_t danaus_lseek(int fd, off_t offset, int whence)
{
	return dn_api(SYS_lseek, fd, offset, whence);
}

ssize_t danaus_copy_file_range(int from, off_t *from_offset, int to, off_t *to_offset, size_t size,
			       unsigned flags)
{
	return dn_api(SYS_copy_file_range, from, from_offset, to, to_offset, size, flags);
}

ssize_t danaus_sendfile(int to, int from, off_t *offset, size_t size)
{
	return dn_api(SYS_sendfile, to, from, offset, size);
}

void *danaus_mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
	return dn_pointer(dn_api(SYS_mmap, address, size, protection, flags, fd, offset));
}

int danaus_truncate(const char *path, off_t size)
{
	return (int)dn_api(SYS_truncate, path, size);
}

int danaus_ftruncate(int fd, off_t size)
{
	return (int)dn_api(SYS_ftruncate, fd, size);
}

int danaus_fallocate(int fd, int mode, off_t offset, off_t size)
{
	return (int)dn_api(SYS_fallocate, fd, mode, offset, size);
}

int danaus_posix_fallocate(int fd, off_t offset, off_t size)
{
	return (int)-dn_api_sys(SYS_fallocate, fd, 0, offset, size);
}

int danaus_posix_fadvise(int fd, off_t offset, off_t size, int advice)
{
	return (int)-dn_api_sys(SYS_fadvise64, fd, offset, size, advice);
}

int danaus_fsync(int fd)
{
	return (int)dn_api(SYS_fsync, fd);
}

int danaus_fdatasync(int fd)
{
	return (int)dn_api(SYS_fdatasync, fd);
}

int danaus_syncfs(int fd)
{
	return (int)dn_api(SYS_syncfs, fd);
}

void danaus_sync(void)
{
	dn_api_sys(SYS_sync);
}
