/* File data, and the handles that it moves through.
 *
 * Every handle is O_DIRECT: libcephfs keeps no copy, and a write returns once the OSDs have it, or
 * with their error. Only the new size and times stay behind, until a commit.
 *
 * An open handle makes the metadata server keep state for us, and one for writing takes caching
 * away from other clients. So a file has one of each kind at most, opened on first use, and the
 * idle ones are bounded.
 */
#include <utlist.h>

#include "libservices/ceph/internal.h"

/* libcephfs copies each request whole, and a write while it holds its global lock. */
#define TRANSFER_MAX_BYTES (16 * DN_MIB)

static void idle_leave(struct cfs_layer *cfs, struct cfs_handle *handle)
{
	DL_DELETE(cfs->idle, handle);
	cfs->idle_count--;
}

/* With cfs_layer.lock. Returns what the caller must close, or NULL. */
static Fh *handle_retire(struct cfs_layer *cfs, struct cfs_handle *handle)
{
	Fh *fh = handle->users ? NULL : handle->fh;

	if (fh) {
		idle_leave(cfs, handle);
		handle->fh = NULL;
	}
	return fh;
}

/* Its result could only tell of buffered writes. */
static void fh_close(struct cfs_layer *cfs, Fh *fh)
{
	if (fh)
		ceph_ll_close(cfs->mount, fh);
}

/* Uses the handle if it is open; otherwise opens it with *spare, if there is one. */
static Fh *handle_use(struct cfs_layer *cfs, struct cfs_handle *handle, Fh **spare)
{
	DN_GUARD(&cfs->lock);

	if (!handle->fh) {
		handle->fh = *spare;
		*spare = NULL;
	} else if (!handle->users) {
		idle_leave(cfs, handle);
	}
	handle->users += !!handle->fh;
	return handle->fh;
}

static int handle_acquire(struct cfs_layer *cfs, struct cfs_node *node, struct cfs_handle *handle,
			  Fh **fh)
{
	int flags = O_DIRECT | (handle == &node->writer ? O_WRONLY : O_RDONLY);
	Fh *opened = NULL;

	if (node->is_dir)
		return -EISDIR;
	*fh = handle_use(cfs, handle, &opened);
	if (*fh)
		return 0;

	CFS_ASKING(cfs);

	node->openers++;

	int status = ceph_ll_open(cfs->mount, node->inode, flags, &opened, cfs->self);

	node->openers--;
	if (status < 0)
		return cfs_result(cfs, status);
	*fh = handle_use(cfs, handle, &opened);
	fh_close(cfs, opened);
	return 0;
}

static void handle_release(struct cfs_layer *cfs, struct cfs_handle *handle)
{
	pthread_mutex_lock(&cfs->lock);
	if (!--handle->users) {
		DL_APPEND(cfs->idle, handle);
		cfs->idle_count++;
	}

	Fh *oldest = cfs->idle_count > cfs->idle_max ? handle_retire(cfs, cfs->idle) : NULL;

	pthread_mutex_unlock(&cfs->lock);
	fh_close(cfs, oldest);
}

void cfs_writer_close(struct cfs_layer *cfs, struct cfs_node *node)
{
	pthread_mutex_lock(&cfs->lock);

	Fh *writer = handle_retire(cfs, &node->writer);

	pthread_mutex_unlock(&cfs->lock);
	fh_close(cfs, writer);
}

void cfs_idle(struct dn_layer *self, struct dn_node *idle)
{
	struct cfs_layer *cfs = cfs_of(self);
	struct cfs_node *node = cfs_node_of(idle);

	if (node->is_dir)
		return;
	pthread_mutex_lock(&cfs->lock);

	Fh *reader = handle_retire(cfs, &node->reader), *writer = handle_retire(cfs, &node->writer);

	pthread_mutex_unlock(&cfs->lock);
	fh_close(cfs, reader);
	fh_close(cfs, writer);
}

static ssize_t transfer(struct cfs_layer *cfs, struct cfs_node *node, bool writing, char *buffer,
			size_t size, uint64_t offset)
{
	struct cfs_handle *handle = writing ? &node->writer : &node->reader;
	size_t done = 0;
	Fh *fh = NULL;
	/* libcephfs takes a negative offset for the handle's own position. */
	int moved = size > INT64_MAX || offset > INT64_MAX - size
			    ? -EINVAL
			    : handle_acquire(cfs, node, handle, &fh);

	if (moved)
		return moved;
	while (done < size) {
		int part = dn_min(size - done, TRANSFER_MAX_BYTES);

		moved = writing ? ceph_ll_write(cfs->mount, fh, offset + done, part, buffer + done)
				: ceph_ll_read(cfs->mount, fh, offset + done, part, buffer + done);
		done += moved > 0 ? moved : 0;
		if (moved < part)
			break;
	}
	handle_release(cfs, handle);
	moved = cfs_result(cfs, moved);
	return moved >= 0 || (writing && done) ? (ssize_t)done : moved;
}

ssize_t cfs_read(struct dn_layer *self, struct dn_node *node, void *buffer, size_t size,
		 uint64_t offset, struct dn_audience audience)
{
	(void)audience;
	return transfer(cfs_of(self), cfs_node_of(node), false, buffer, size, offset);
}

ssize_t cfs_write(struct dn_layer *self, struct dn_node *node, const void *buffer, size_t size,
		  uint64_t offset, struct dn_audience audience)
{
	(void)audience;
	if (cfs_is_frozen(node))
		return -EROFS;

	CFS_CHANGING(cfs_of(self), node);

	return transfer(cfs_of(self), cfs_node_of(node), true, (char *)buffer, size, offset);
}

/* CephFS reserves no space, so all that mode 0 does is grow the file. */
int cfs_fallocate(struct dn_layer *self, struct dn_node *target, int mode, uint64_t offset,
		  uint64_t size)
{
	struct cfs_layer *cfs = cfs_of(self);
	struct cfs_node *node = cfs_node_of(target);
	struct dn_attr attr;
	Fh *fh = NULL;

	if (cfs_is_frozen(target))
		return -EROFS;
	if (!size || size > INT64_MAX || offset > INT64_MAX - size)
		return size ? -EFBIG : -EINVAL;

	CFS_CHANGING(cfs, target);
	int status = cfs_getattr(self, target, &attr);

	if (status)
		return status;
	/* A hole costs a request for each object that it covers, even past the end of the file. */
	if (mode == (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE)) {
		if (offset >= attr.size)
			return 0;
		size = dn_min(size, attr.size - offset);
	}
	status = handle_acquire(cfs, node, &node->writer, &fh);
	if (status)
		return status;
	status = cfs_result(cfs, ceph_ll_fallocate(cfs->mount, fh, mode, offset, size));
	handle_release(cfs, &node->writer);
	return status || mode || offset + size <= attr.size ? status : cfs_fsync(self, target);
}

/* CephFS does not know where a file's holes are. */
int64_t cfs_seek(struct dn_layer *self, struct dn_node *node, uint64_t offset, int whence)
{
	struct dn_attr attr;
	int status = cfs_getattr(self, node, &attr);

	if (status)
		return status;
	if (offset >= attr.size)
		return -ENXIO;
	return whence == SEEK_DATA ? offset : attr.size;
}

int cfs_sync(struct cfs_layer *cfs, Inode *inode)
{
	pthread_rwlock_rdlock(&cfs->syncs);

	int status =
		inode ? ceph_ll_sync_inode(cfs->mount, inode, false) : ceph_sync_fs(cfs->mount);

	pthread_rwlock_unlock(&cfs->syncs);
	return status;
}

void cfs_syncs_await(struct cfs_layer *cfs)
{
	pthread_rwlock_wrlock(&cfs->syncs);
	pthread_rwlock_unlock(&cfs->syncs);
}

/* Eviction throws dirty caps away, and a flush then reports success. */
int cfs_commit(struct dn_layer *self)
{
	struct cfs_layer *cfs = cfs_of(self);

	return cfs_result(cfs, cfs_sync(cfs, NULL)) ?: cfs_session_check(cfs);
}

int cfs_fsync(struct dn_layer *self, struct dn_node *node)
{
	struct cfs_layer *cfs = cfs_of(self);

	if (!node)
		return cfs_commit(self);
	if (cfs_is_frozen(node))
		return 0;

	int status = cfs_sync(cfs, cfs_node_of(node)->inode);

	return status ? cfs_result(cfs, status) : cfs_session_check(cfs);
}
