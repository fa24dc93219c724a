/* Reading and setting attributes. The answers are those that FUSE gives, field for field. */
#include <unistd.h>

#include "core/serve.h"

enum {
	STAT_FLAGS = AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_EMPTY_PATH,
	CHANGE_FLAGS = AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH,
	NANOSECONDS = 1000000000,
};

/* Those that only the kernel can answer: a unique mount id, and the reserved bit. */
#define STATX_KERNELS (0x4000U | STATX__RESERVED)

static uint64_t device_number(uint32_t major, uint32_t minor)
{
	return (minor & 0xff) | major << 8 | (uint64_t)(minor & ~0xffU) << 12;
}

static long report_stat(struct dn_target *target, const long *args)
{
	const struct dn_attr *attr = &target->found.info.attr;
	struct stat *report = dn_pointer(args[0]);
	long result = report ? dn_node_describe(&target->found) : -EFAULT;

	if (result < 0)
		return result;
	*report = (struct stat){
		.st_dev = device_number(target->mount.dev_major, target->mount.dev_minor),
		.st_ino = attr->ino,
		.st_nlink = attr->nlink,
		.st_mode = attr->mode,
		.st_uid = attr->uid,
		.st_gid = attr->gid,
		.st_rdev = attr->rdev,
		.st_size = (off_t)attr->size,
		.st_blksize = DN_BLOCK_BYTES,
		.st_blocks = (blkcnt_t)attr->blocks,
		.st_atim = attr->atime,
		.st_mtim = attr->mtime,
		.st_ctim = attr->ctime,
	};
	return 0;
}

long dn_serve_fstat(const struct dn_syscall *call)
{
	return dn_serve_fd((int)call->args[0], &call->args[1], 0, report_stat);
}

long dn_serve_fstatat(const struct dn_syscall *call)
{
	unsigned how = dn_serve_how((int)call->args[3], STAT_FLAGS);

	return dn_serve_path(call, (int)call->args[0], 1, how, report_stat);
}

static struct statx_timestamp timestamp(struct timespec time)
{
	return (struct statx_timestamp){.tv_sec = time.tv_sec, .tv_nsec = (uint32_t)time.tv_nsec};
}

static long report_statx(struct dn_target *target, const long *args)
{
	const struct dn_attr *attr = &target->found.info.attr;
	struct statx *report = dn_pointer(args[2]);
	long result = report ? dn_node_describe(&target->found) : -EFAULT;

	if (result < 0)
		return result;
	if ((unsigned)args[1] & STATX_KERNELS && dn_mount_has_fuse(&target->mount))
		return DN_HAND_OVER;
	if (target->file)
		dn_target_locate(target);
	*report = (struct statx){
		.stx_mask = STATX_BASIC_STATS | STATX_MNT_ID,
		.stx_blksize = DN_BLOCK_BYTES,
		.stx_attributes = target->is_mount_root ? STATX_ATTR_MOUNT_ROOT : 0,
		.stx_attributes_mask = target->statx_attributes | STATX_ATTR_MOUNT_ROOT,
		.stx_nlink = attr->nlink,
		.stx_uid = attr->uid,
		.stx_gid = attr->gid,
		.stx_mode = (uint16_t)attr->mode,
		.stx_ino = attr->ino,
		.stx_size = attr->size,
		.stx_blocks = attr->blocks,
		.stx_atime = timestamp(attr->atime),
		.stx_ctime = timestamp(attr->ctime),
		.stx_mtime = timestamp(attr->mtime),
		.stx_rdev_major = attr->rdev >> 8 & 0xfff,
		.stx_rdev_minor = (attr->rdev & 0xff) | (attr->rdev >> 12 & 0xfff00),
		.stx_dev_major = target->mount.dev_major,
		.stx_dev_minor = target->mount.dev_minor,
		.stx_mnt_id = target->mount.id,
	};
	return 0;
}

long dn_serve_statx(const struct dn_syscall *call)
{
	int flags = (int)call->args[2];

	if ((flags & AT_STATX_SYNC_TYPE) == AT_STATX_SYNC_TYPE)
		return -EINVAL;
	return dn_serve_path(call, (int)call->args[0], 1,
			     dn_serve_how(flags, STAT_FLAGS | AT_STATX_SYNC_TYPE), report_statx);
}

static long check_access(struct dn_target *target, const long *args)
{
	unsigned wanted = args[0];
	long result = wanted ? dn_node_describe(&target->found) : 0;

	if (result < 0 || !wanted)
		return result;
	if (wanted & X_OK && target->mount.options & ST_NOEXEC)
		return DN_HAND_OVER;
	if (wanted & W_OK && target->mount.options & ST_RDONLY)
		return dn_mount_defer(&target->mount, EROFS);
	return wanted & ~target->found.info.flags ? -EACCES : 0;
}

/* The real ids' rights are not those that the service mirrors. */
static long check_real_access(struct dn_target *target, const long *args)
{
	return dn_session.access_is_effective ? check_access(target, args) : DN_HAND_OVER;
}

long dn_serve_access(const struct dn_syscall *call)
{
	int flags = call->number == SYS_faccessat2 ? (int)call->args[3] : 0;
	bool is_real = !(flags & AT_EACCESS);

	if ((unsigned)call->args[2] & ~(R_OK | W_OK | X_OK))
		return -EINVAL;

	long result = dn_serve_path(call, (int)call->args[0], 1,
				    dn_serve_how(flags, CHANGE_FLAGS | AT_EACCESS),
				    is_real ? check_real_access : check_access);

	/* They might not have got far enough to learn that a name is absent. */
	return result == -ENOENT && is_real && !dn_session.access_is_effective ? DN_HAND_OVER
									       : result;
}

static long read_link(struct dn_target *target, const long *args)
{
	if (target->found.type != S_IFLNK)
		return target->file ? -ENOENT : -EINVAL;
	if (!args[0])
		return -EFAULT;
	return dn_node_readlink(&target->found, dn_pointer(args[0]), (int)args[1]);
}

long dn_serve_readlinkat(const struct dn_syscall *call)
{
	if ((int)call->args[3] <= 0)
		return -EINVAL;
	/* An empty path names the descriptor, which only the kernel can have opened on a link. */
	return dn_serve_path(call, (int)call->args[0], 1, DN_WALK_EMPTY, read_link);
}

static long set_attributes(struct dn_target *target, uint32_t which, const struct dn_attr *attr)
{
	struct dn_question question = {.request = {.op = DN_OP_SETATTR, .flags = which},
				       .data = {attr, sizeof(*attr)}};

	return dn_node_ask(&target->found, &question);
}

static long set_mode(struct dn_target *target, const long *args)
{
	struct dn_attr attr = {.mode = target->found.type | (args[0] & ALLPERMS)};

	if (target->found.type == S_IFLNK)
		return DN_HAND_OVER;
	return set_attributes(target, DN_SET_MODE, &attr);
}

long dn_serve_fchmod(const struct dn_syscall *call)
{
	return dn_serve_fd((int)call->args[0], &call->args[1], DN_WALK_MODIFIES, set_mode);
}

long dn_serve_fchmodat(const struct dn_syscall *call)
{
	int flags = call->number == DN_SYS_FCHMODAT2 ? (int)call->args[3] : 0;

	return dn_serve_path(call, (int)call->args[0], 1,
			     dn_serve_how(flags, CHANGE_FLAGS) | DN_WALK_MODIFIES, set_mode);
}

static long set_owner(struct dn_target *target, const long *args)
{
	struct dn_attr attr = {.uid = (uid_t)args[0], .gid = (gid_t)args[1]};
	uint32_t which =
		(attr.uid == (uid_t)-1 ? 0 : DN_SET_UID) | (attr.gid == (gid_t)-1 ? 0 : DN_SET_GID);

	/* Even a change to nothing has effects, which the request could not ask for. */
	if (!which && dn_mount_has_fuse(&target->mount))
		return DN_HAND_OVER;
	return set_attributes(target, which, &attr);
}

long dn_serve_fchown(const struct dn_syscall *call)
{
	return dn_serve_fd((int)call->args[0], &call->args[1], DN_WALK_MODIFIES, set_owner);
}

long dn_serve_fchownat(const struct dn_syscall *call)
{
	int flags = (int)call->args[4];

	return dn_serve_path(call, (int)call->args[0], 1,
			     dn_serve_how(flags, CHANGE_FLAGS) | DN_WALK_MODIFIES, set_owner);
}

static bool add_time(const struct timespec *time, uint32_t given, uint32_t now, uint32_t *which)
{
	if (time->tv_nsec == UTIME_NOW)
		*which |= now;
	else if (time->tv_nsec >= 0 && time->tv_nsec < NANOSECONDS)
		*which |= given;
	else
		return time->tv_nsec == UTIME_OMIT;
	return true;
}

static long set_times(struct dn_target *target, const long *args)
{
	const struct timespec *times = dn_pointer(args[0]);
	struct dn_attr attr = {.atime.tv_nsec = UTIME_NOW, .mtime.tv_nsec = UTIME_NOW};
	uint32_t which = 0;

	if (times) {
		attr.atime = times[0];
		attr.mtime = times[1];
	}
	if (!add_time(&attr.atime, DN_SET_ATIME, DN_SET_ATIME_NOW, &which) ||
	    !add_time(&attr.mtime, DN_SET_MTIME, DN_SET_MTIME_NOW, &which))
		return -EINVAL;
	return set_attributes(target, which, &attr);
}

long dn_serve_utimensat(const struct dn_syscall *call)
{
	const struct timespec *times = dn_pointer(call->args[2]);
	int fd = (int)call->args[0], flags = (int)call->args[3];

	if (times && times[0].tv_nsec == UTIME_OMIT && times[1].tv_nsec == UTIME_OMIT)
		return 0;
	if (!call->args[1])
		return dn_serve_fd(fd, &call->args[2], dn_serve_how(flags, 0) | DN_WALK_MODIFIES,
				   set_times);
	return dn_serve_path(call, fd, 1, dn_serve_how(flags, CHANGE_FLAGS) | DN_WALK_MODIFIES,
			     set_times);
}
