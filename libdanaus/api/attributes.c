/* The calls on the attributes of files and of filesystems. */
#include "api/api.h"

int danaus_statfs(const char *path, struct statfs *usage)
{
	return (int)dn_api(SYS_statfs, path, usage);
}

int danaus_fstatfs(int fd, struct statfs *usage)
{
	return (int)dn_api(SYS_fstatfs, fd, usage);
}

static int restate(const struct statfs *from, struct statvfs *to)
{
	*to = (struct statvfs){
		.f_bsize = from->f_bsize,
		.f_frsize = from->f_frsize ? from->f_frsize : from->f_bsize,
		.f_blocks = from->f_blocks,
		.f_bfree = from->f_bfree,
		.f_bavail = from->f_bavail,
		.f_files = from->f_files,
		.f_ffree = from->f_ffree,
		.f_favail = from->f_ffree,
		.f_flag = from->f_flags & ~DN_ST_VALID,
		.f_namemax = from->f_namelen,
	};
	__builtin_memcpy(&to->f_fsid, &from->f_fsid, sizeof(to->f_fsid));
	return 0;
}

int danaus_statvfs(const char *path, struct statvfs *usage)
{
	struct statfs found;

	return danaus_statfs(path, &found) < 0 ? -1 : restate(&found, usage);
}

int danaus_fstatvfs(int fd, struct statvfs *usage)
{
	struct statfs found;

	return danaus_fstatfs(fd, &found) < 0 ? -1 : restate(&found, usage);
}

int danaus_stat(const char *path, struct stat *status)
{
	return danaus_fstatat(AT_FDCWD, path, status, 0);
}

int danaus_lstat(const char *path, struct stat *status)
{
	return danaus_fstatat(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}

int danaus_fstat(int fd, struct stat *status)
{
	return (int)dn_api(SYS_fstat, fd, status);
}

int danaus_fstatat(int dirfd, const char *path, struct stat *status, int flags)
{
	return (int)dn_api(SYS_newfstatat, dirfd, path, status, flags);
}

int danaus_statx(int dirfd, const char *path, int flags, unsigned mask, struct statx *status)
{
	return (int)dn_api(SYS_statx, dirfd, path, flags, mask, status);
}

int danaus_access(const char *path, int mode)
{
	return danaus_faccessat(AT_FDCWD, path, mode, 0);
}

int danaus_faccessat(int dirfd, const char *path, int mode, int flags)
{
	return (int)dn_api(flags ? SYS_faccessat2 : SYS_faccessat, dirfd, path, mode, flags);
}

int danaus_chmod(const char *path, mode_t mode)
{
	return danaus_fchmodat(AT_FDCWD, path, mode, 0);
}

int danaus_fchmod(int fd, mode_t mode)
{
	return (int)dn_api(SYS_fchmod, fd, mode);
}

int danaus_fchmodat(int dirfd, const char *path, mode_t mode, int flags)
{
	return (int)dn_api(flags ? DN_SYS_FCHMODAT2 : SYS_fchmodat, dirfd, path, mode, flags);
}

int danaus_chown(const char *path, uid_t user, gid_t group)
{
	return danaus_fchownat(AT_FDCWD, path, user, group, 0);
}

int danaus_lchown(const char *path, uid_t user, gid_t group)
{
	return danaus_fchownat(AT_FDCWD, path, user, group, AT_SYMLINK_NOFOLLOW);
}

int danaus_fchown(int fd, uid_t user, gid_t group)
{
	return (int)dn_api(SYS_fchown, fd, user, group);
}

int danaus_fchownat(int dirfd, const char *path, uid_t user, gid_t group, int flags)
{
	return (int)dn_api(SYS_fchownat, dirfd, path, user, group, flags);
}

int danaus_utimensat(int dirfd, const char *path, const struct timespec *times, int flags)
{
	return (int)dn_api_result(path ? dn_api_sys(SYS_utimensat, dirfd, path, times, flags)
				       : -EINVAL);
}

int danaus_futimens(int fd, const struct timespec *times)
{
	return (int)dn_api(SYS_utimensat, fd, NULL, times, 0);
}

ssize_t danaus_getxattr(const char *path, const char *name, void *value, size_t size)
{
	return dn_api(SYS_getxattr, path, name, value, size);
}

ssize_t danaus_lgetxattr(const char *path, const char *name, void *value, size_t size)
{
	return dn_api(SYS_lgetxattr, path, name, value, size);
}

ssize_t danaus_fgetxattr(int fd, const char *name, void *value, size_t size)
{
	return dn_api(SYS_fgetxattr, fd, name, value, size);
}

ssize_t danaus_listxattr(const char *path, char *names, size_t size)
{
	return dn_api(SYS_listxattr, path, names, size);
}

ssize_t danaus_llistxattr(const char *path, char *names, size_t size)
{
	return dn_api(SYS_llistxattr, path, names, size);
}

ssize_t danaus_flistxattr(int fd, char *names, size_t size)
{
	return dn_api(SYS_flistxattr, fd, names, size);
}

int danaus_setxattr(const char *path, const char *name, const void *value, size_t size, int flags)
{
	return (int)dn_api(SYS_setxattr, path, name, value, size, flags);
}

int danaus_lsetxattr(const char *path, const char *name, const void *value, size_t size, int flags)
{
	return (int)dn_api(SYS_lsetxattr, path, name, value, size, flags);
}

int danaus_fsetxattr(int fd, const char *name, const void *value, size_t size, int flags)
{
	return (int)dn_api(SYS_fsetxattr, fd, name, value, size, flags);
}

int danaus_removexattr(const char *path, const char *name)
{
	return (int)dn_api(SYS_removexattr, path, name);
}

int danaus_lremovexattr(const char *path, const char *name)
{
	return (int)dn_api(SYS_lremovexattr, path, name);
}

int danaus_fremovexattr(int fd, const char *name)
{
	return (int)dn_api(SYS_fremovexattr, fd, name);
}
