/* Locks that other clients see. Each call is a request to the metadata server.
 *
 * None waits, because libcephfs cannot cancel a wait. Its low-level API has no flock, so that kind
 * needs a descriptor, and so a path.
 */
#include <stdlib.h>

#include "libservices/ceph/internal.h"

/* Ceph tells owners apart by their client too, and a file has one locker of each kind. */
#define OWNER 1

struct cfs_locker {
	struct dn_locker locker;
	struct cfs_layer *cfs;
	Fh *fh; /* for ranges */
	int fd; /* for flock, where there is no fh */
};

static struct cfs_locker *locker_of(struct dn_locker *self)
{
	return DN_CONTAINER(self, struct cfs_locker, locker);
}

static struct flock flock_of(const struct dn_range *range, int32_t pid)
{
	struct flock lock;

	dn_file_lock_report(
		&(struct dn_file_lock){{range->first, range->last, F_RDLCK}, .pid = pid}, &lock);
	lock.l_type = (short)range->type;
	return lock;
}

static int operation_of(uint32_t type)
{
	if (type == F_UNLCK)
		return LOCK_UN;
	return LOCK_NB | (type == F_RDLCK ? LOCK_SH : LOCK_EX);
}

static int locker_set(struct dn_locker *self, const struct dn_range *range, int32_t pid)
{
	struct cfs_locker *locker = locker_of(self);
	struct cfs_layer *cfs = locker->cfs;
	struct flock lock = flock_of(range, pid);

	if (locker->fh)
		return cfs_result(cfs, ceph_ll_setlk(cfs->mount, locker->fh, &lock, OWNER, false));
	return cfs_result(cfs,
			  ceph_flock(cfs->mount, locker->fd, operation_of(range->type), OWNER));
}

static int locker_test(struct dn_locker *self, struct dn_range *range)
{
	struct cfs_locker *locker = locker_of(self);
	struct cfs_layer *cfs = locker->cfs;
	struct flock lock = flock_of(range, 0);
	int status = cfs_result(cfs, ceph_ll_getlk(cfs->mount, locker->fh, &lock, OWNER));

	if (status)
		return status;
	range->type = lock.l_type;
	range->first = lock.l_start;
	range->last =
		lock.l_len > 0 ? dn_min(range->first + lock.l_len - 1, DN_RANGE_END) : DN_RANGE_END;
	return 0;
}

static int locker_confirm(struct dn_locker *self)
{
	return cfs_session_confirm(locker_of(self)->cfs);
}

static void locker_close(struct dn_locker *self)
{
	struct cfs_locker *locker = locker_of(self);

	if (locker->fh)
		ceph_ll_close(locker->cfs->mount, locker->fh);
	else
		ceph_close(locker->cfs->mount, locker->fd);
	free(locker);
}

/* Returns a descriptor, or -errno. */
static int descriptor_open(struct cfs_layer *cfs, const struct cfs_node *node, const char *path)
{
	struct ceph_statx info;
	int fd = path ? ceph_open(cfs->mount, path, O_RDONLY | O_NOFOLLOW, 0) : -ENOENT;

	if (fd < 0)
		return fd == -ENOTDIR || fd == -ELOOP ? -ENOENT : fd;

	int status = ceph_fstatx(cfs->mount, fd, &info, CEPH_STATX_INO, AT_STATX_DONT_SYNC);

	if (!status && info.stx_ino == node->id.ino && info.stx_dev == node->id.snapshot)
		return fd;
	ceph_close(cfs->mount, fd);
	return status ? status : -ENOENT;
}

int cfs_locker_open(struct dn_layer *self, struct dn_node *target, bool flock, const char *path,
		    struct dn_locker **opened)
{
	struct cfs_layer *cfs = cfs_of(self);
	struct cfs_node *node = cfs_node_of(target);

	/* The metadata server would lock the live file instead. */
	if (cfs_is_frozen(target))
		return -EOPNOTSUPP;

	struct cfs_locker *locker = malloc(sizeof(*locker));
	int status;

	if (!locker)
		return -ENOMEM;
	*locker = (struct cfs_locker){
		.locker = {locker_set, locker_test, locker_confirm, locker_close}, .cfs = cfs};
	node->openers++;
	if (flock)
		status = locker->fd = descriptor_open(cfs, node, path);
	else
		status = ceph_ll_open(cfs->mount, node->inode, O_RDONLY, &locker->fh, cfs->self);
	node->openers--;
	if (status < 0) {
		free(locker);
		return cfs_result(cfs, status);
	}
	*opened = &locker->locker;
	return 0;
}
