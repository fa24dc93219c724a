/* The session with the metadata servers, and whether it still stands.
 *
 * A layer has one session for life. Once that is lost, so are its caps, its locks and the outcome
 * of its last calls, just as if the process had died.
 */
#include "common/clock.h"
#include "libservices/ceph/internal.h"

/* ESHUTDOWN is Ceph's "blocklisted". libcephfs unmounts itself if a delegation is not returned. */
static bool means_lost(int result)
{
	return result == -ESHUTDOWN || result == -ENOTCONN;
}

/* Eviction takes the root's caps too, so then this is a request, and fails. */
static int root_ask(struct cfs_layer *cfs)
{
	struct ceph_statx info;

	return ceph_ll_getattr(cfs->mount, cfs->root->inode, &info, CEPH_STATX_MODE, 0, cfs->self);
}

int cfs_result(struct cfs_layer *cfs, int result)
{
	/* A file that had locks gives EIO instead. */
	if (!means_lost(result) && !(result == -EIO && cfs->root && means_lost(root_ask(cfs))))
		return result;
	if (cfs->evicted)
		cfs->evicted(cfs->evicted_context);
	return -EIO;
}

int cfs_session_check(struct cfs_layer *cfs)
{
	return cfs_result(cfs, root_ask(cfs));
}

/* No cap covers this attribute, so libcephfs always asks. */
int cfs_session_confirm(struct cfs_layer *cfs)
{
	uint64_t asked_ns = dn_monotonic_ns();
	char id[64];
	int result = cfs_result(cfs, ceph_ll_getxattr(cfs->mount, cfs->root->inode,
						      "ceph.client_id", id, sizeof(id), cfs->self));

	if (result < 0)
		return result;
	cfs->confirmed_ns = asked_ns;
	return 0;
}

/* It comes on a thread of its own: for a truncation, and for each cached file at an eviction. */
void cfs_session_suspect(void *layer, vinodeno_t ino, int64_t offset, int64_t size)
{
	struct cfs_layer *cfs = layer;
	DN_GUARD(&cfs->watch_lock);

	(void)ino;
	if (cfs->watching && !offset && !size)
		cfs_session_check(cfs);
}

void cfs_session_watch(struct cfs_layer *cfs, bool watching)
{
	DN_GUARD(&cfs->watch_lock);

	cfs->watching = watching;
}
