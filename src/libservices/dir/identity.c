/* Which file a descriptor stands for.
 *
 * Inode numbers are the filesystem's own, with a tag in the high bits on any device but the root's.
 * They are reused, so an identity adds a birth: a hash of the file handle, which holds the inode's
 * generation, or failing that of the time of creation.
 */
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>
#include <utlist.h>
#include <xxhash.h>

#include "libservices/dir/internal.h"

enum {
	TAG_SHIFT = 48,
	TAGS = 0x7fff,
	HEIR_PAUSE_MIN_US = 50,
	HEIR_PAUSE_MAX_US = 2000000,
};

union handle {
	struct file_handle header;
	char room[sizeof(struct file_handle) + DIR_HANDLE_BYTES];
};

/* Elsewhere, as on FUSE, a handle may last only while the kernel caches the inode. */
static bool has_lasting_handles(int fd)
{
	struct statfs info;

	return !fstatfs(fd, &info) &&
	       (info.f_type == EXT4_SUPER_MAGIC || info.f_type == XFS_SUPER_MAGIC ||
		info.f_type == BTRFS_SUPER_MAGIC || info.f_type == TMPFS_MAGIC);
}

/* It comes from the device's number, so that the next process chooses the same. */
static uint64_t tag_choose(struct dir_layer *dir, dev_t number)
{
	for (uint64_t i = 0; number != dir->root_device && i < TAGS; i++) {
		uint64_t tag = ((dn_mix(number) + i) % TAGS + 1) << TAG_SHIFT;
		struct dir_device *taken;

		LL_SEARCH_SCALAR(dir->devices, taken, ino_tag, tag);
		if (!taken)
			return tag;
	}
	return 0;
}

/* Makes the record from model, unless that is NULL. */
static struct dir_device *device_find(struct dir_layer *dir, dev_t number,
				      const struct dir_device *model)
{
	DN_GUARD(&dir->lock);
	struct dir_device *device;

	LL_SEARCH_SCALAR(dir->devices, device, number, number);
	if (device || !model || !(device = malloc(sizeof(*device))))
		return device;
	*device = *model;
	device->ino_tag = tag_choose(dir, number);
	LL_APPEND(dir->devices, device);
	return device;
}

static struct timespec time_of(struct statx_timestamp stamp)
{
	return (struct timespec){stamp.tv_sec, stamp.tv_nsec};
}

static int describe(struct dir_layer *dir, int fd, struct dn_attr *attr, struct timespec *born,
		    const struct dir_device **device)
{
	struct statx info;

	pthread_rwlock_rdlock(&dir->modes);

	int status =
		statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME, &info) ? -errno : 0;

	pthread_rwlock_unlock(&dir->modes);
	if (status < 0)
		return status;

	dev_t number = makedev(info.stx_dev_major, info.stx_dev_minor);

	*device = device_find(dir, number, NULL);
	if (!*device) {
		struct dir_device model = {.number = number,
					   .lasting_handles = has_lasting_handles(fd)};

		*device = device_find(dir, number, &model);
	}
	if (!*device)
		return -ENOMEM;
	*born = info.stx_mask & STATX_BTIME ? time_of(info.stx_btime) : (struct timespec){0};
	*attr = (struct dn_attr){
		.ino = info.stx_ino ^ (*device)->ino_tag,
		.size = info.stx_size,
		.blocks = info.stx_blocks,
		.rdev = makedev(info.stx_rdev_major, info.stx_rdev_minor),
		.mode = info.stx_mode,
		.nlink = info.stx_nlink,
		.uid = info.stx_uid,
		.gid = info.stx_gid,
		.atime = time_of(info.stx_atime),
		.mtime = time_of(info.stx_mtime),
		.ctime = time_of(info.stx_ctime),
	};
	return 0;
}

int dir_stat(struct dir_layer *dir, int fd, struct dn_attr *attr)
{
	const struct dir_device *device;
	struct timespec born;

	return describe(dir, fd, attr, &born, &device);
}

int dir_stat_entry(struct dir_layer *dir, int fd, const char *name, struct dn_attr *attr,
		   uint64_t *ino_tag)
{
	dn_autoclose int entry =
		*name ? DIR_AS_OWNER(dir, openat(fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC), fd)
		      : -1;
	const struct dir_device *device;
	struct timespec born;

	if (*name && entry < 0)
		return entry;

	int status = describe(dir, *name ? entry : fd, attr, &born, &device);

	if (!status && ino_tag)
		*ino_tag = device->ino_tag;
	return status;
}

static bool handle_get(int fd, union handle *handle, int *mount)
{
	handle->header.handle_bytes = DIR_HANDLE_BYTES;
	return !name_to_handle_at(fd, "", &handle->header, mount, AT_EMPTY_PATH);
}

int dir_identify(struct dir_layer *dir, int fd, struct dir_identity *id, struct dn_attr *attr)
{
	const struct dir_device *device;
	struct timespec born;
	union handle handle;
	int mount, status = describe(dir, fd, attr, &born, &device);

	if (status)
		return status;
	*id = (struct dir_identity){.ino = attr->ino};
	if (!device->lasting_handles || !handle_get(fd, &handle, &mount)) {
		id->birth = XXH3_64bits(&born, sizeof(born));
		return 0;
	}
	id->birth = XXH3_64bits(handle.header.f_handle, handle.header.handle_bytes);
	if (dir->opens_handles && mount == dir->root_mount) {
		id->handle_type = handle.header.handle_type;
		id->handle_size = handle.header.handle_bytes;
		memcpy(id->handle, handle.header.f_handle, id->handle_size);
	}
	return 0;
}

int dir_handle_open(struct dir_layer *dir, const struct dir_identity *id)
{
	union handle handle;

	handle.header.handle_type = id->handle_type;
	handle.header.handle_bytes = dn_min(id->handle_size, DIR_HANDLE_BYTES);
	memcpy(handle.header.f_handle, id->handle, handle.header.handle_bytes);

	/* While a new file is taking over the inode number, ext4 says ENOMEM instead of ESTALE.
	 * Only asking again tells that from a real lack of memory. */
	for (useconds_t pause_us = HEIR_PAUSE_MIN_US;; pause_us *= 2) {
		int fd = open_by_handle_at(dir->root_fd, &handle.header, O_PATH | O_CLOEXEC);

		if (fd >= 0)
			return fd;
		if (errno != ENOMEM || pause_us > HEIR_PAUSE_MAX_US)
			return errno == ENOENT ? -ESTALE : -errno;
		usleep(pause_us);
	}
}

void dir_handles_probe(struct dir_layer *dir)
{
	union handle handle;

	if (!handle_get(dir->root_fd, &handle, &dir->root_mount))
		return;

	dn_autoclose int fd = open_by_handle_at(dir->root_fd, &handle.header, O_PATH | O_CLOEXEC);

	dir->opens_handles = fd >= 0;
}
