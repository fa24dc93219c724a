/* The calls on names. */
#include "api/api.h"

int danaus_mkdir(const char *path, mode_t mode)
{
	return danaus_mkdirat(AT_FDCWD, path, mode);
}

int danaus_mkdirat(int dirfd, const char *path, mode_t mode)
{
	return (int)dn_api(SYS_mkdirat, dirfd, path, mode);
}

int danaus_mknod(const char *path, mode_t mode, dev_t device)
{
	return danaus_mknodat(AT_FDCWD, path, mode, device);
}

int danaus_mknodat(int dirfd, const char *path, mode_t mode, dev_t device)
{
	if (device != (unsigned)device)
		return (int)dn_api_result(-EINVAL);
	return (int)dn_api(SYS_mknodat, dirfd, path, mode, device);
}

int danaus_mkfifo(const char *path, mode_t mode)
{
	return danaus_mknod(path, mode | S_IFIFO, 0);
}

int danaus_symlink(const char *target, const char *path)
{
	return danaus_symlinkat(target, AT_FDCWD, path);
}

int danaus_symlinkat(const char *target, int dirfd, const char *path)
{
	return (int)dn_api(SYS_symlinkat, target, dirfd, path);
}

ssize_t danaus_readlink(const char *path, char *target, size_t size)
{
	return danaus_readlinkat(AT_FDCWD, path, target, size);
}

ssize_t danaus_readlinkat(int dirfd, const char *path, char *target, size_t size)
{
	return dn_api(SYS_readlinkat, dirfd, path, target, size);
}

int danaus_link(const char *from, const char *to)
{
	return danaus_linkat(AT_FDCWD, from, AT_FDCWD, to, 0);
}

int danaus_linkat(int from_dirfd, const char *from, int to_dirfd, const char *to, int flags)
{
	return (int)dn_api(SYS_linkat, from_dirfd, from, to_dirfd, to, flags);
}

int danaus_unlink(const char *path)
{
	return danaus_unlinkat(AT_FDCWD, path, 0);
}

int danaus_unlinkat(int dirfd, const char *path, int flags)
{
	return (int)dn_api(SYS_unlinkat, dirfd, path, flags);
}

int danaus_rmdir(const char *path)
{
	return danaus_unlinkat(AT_FDCWD, path, AT_REMOVEDIR);
}

int danaus_rename(const char *from, const char *to)
{
	return danaus_renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int danaus_renameat(int from_dirfd, const char *from, int to_dirfd, const char *to)
{
	return danaus_renameat2(from_dirfd, from, to_dirfd, to, 0);
}

int danaus_renameat2(int from_dirfd, const char *from, int to_dirfd, const char *to, unsigned flags)
{
	return (int)dn_api(SYS_renameat2, from_dirfd, from, to_dirfd, to, flags);
}
