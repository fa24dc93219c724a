/* The table of nodes, and tokens.
 *
 * A file in a snapshot has the inode number of the live one, so nodes are keyed on both number and
 * snapshot, and the number that we report has a tag for the snapshot in its high bits.
 */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "libservices/ceph/internal.h"

static_assert(sizeof(struct cfs_identity) <= sizeof(struct dn_token), "a token holds an identity");

enum {
	TAG_SHIFT = 48,
	TAG_SNAPDIR = 0x7fff,
};

uint64_t cfs_ino(const struct ceph_statx *info)
{
	uint64_t snapshot = info->stx_dev;

	if (snapshot == CEPH_NOSNAP)
		return cfs_number_of(info);

	uint64_t tag = snapshot > CEPH_NOSNAP ? TAG_SNAPDIR : 1 + snapshot % (TAG_SNAPDIR - 1);

	return cfs_number_of(info) ^ tag << TAG_SHIFT;
}

void cfs_attr_convert(const struct ceph_statx *info, struct dn_attr *attr)
{
	bool is_dir = S_ISDIR(info->stx_mode);

	*attr = (struct dn_attr){
		.ino = cfs_ino(info),
		/* Ceph's size of a directory counts what is in it. */
		.size = is_dir ? DN_PAGE_BYTES : info->stx_size,
		.blocks = is_dir ? DN_PAGE_BYTES / 512 : info->stx_blocks,
		.rdev = S_ISREG(info->stx_mode) ? 0 : info->stx_rdev,
		.mode = info->stx_mode,
		.nlink = info->stx_nlink,
		.uid = info->stx_uid,
		.gid = info->stx_gid,
		.atime = info->stx_atime,
		.mtime = info->stx_mtime,
		.ctime = info->stx_ctime,
	};
}

static struct cfs_node *node_intern(struct cfs_layer *cfs, Inode *inode,
				    const struct ceph_statx *info, bool *is_new)
{
	DN_GUARD(&cfs->lock);
	uint64_t hash = dn_mix(info->stx_ino ^ dn_mix(info->stx_dev));
	struct cfs_node *node;

	for (struct dn_link *at = dn_table_find(&cfs->nodes, hash); at;
	     at = dn_table_find_next(at)) {
		node = DN_CONTAINER(at, struct cfs_node, link);
		if (node->id.ino == info->stx_ino && node->id.snapshot == info->stx_dev) {
			node->refs++;
			return node;
		}
	}
	node = calloc(1, sizeof(*node));
	if (!node)
		return NULL;
	node->refs = 1;
	node->id = (struct cfs_identity){info->stx_ino, info->stx_dev, info->stx_btime,
					 cfs_number_mark(info)};
	node->inode = inode;
	node->is_dir = S_ISDIR(info->stx_mode);
	dn_table_insert(&cfs->nodes, &node->link, hash);
	*is_new = true;
	return node;
}

int cfs_node_enter(struct cfs_layer *cfs, Inode *inode, const struct ceph_statx *info,
		   struct dn_node **node, struct dn_attr *attr)
{
	bool is_new = false;
	struct cfs_node *found = node_intern(cfs, inode, info, &is_new);

	if (!is_new)
		ceph_ll_put(cfs->mount, inode);
	if (!found)
		return -ENOMEM;
	*node = (struct dn_node *)found;
	cfs_attr_convert(info, attr);
	return 0;
}

int cfs_node_examine(struct cfs_layer *cfs, Inode *inode, struct dn_node **node,
		     struct dn_attr *attr)
{
	struct ceph_statx info;
	int status = ceph_ll_getattr(cfs->mount, inode, &info, CFS_WANTED, 0, cfs->self);

	if (!status)
		return cfs_node_enter(cfs, inode, &info, node, attr);
	ceph_ll_put(cfs->mount, inode);
	return cfs_result(cfs, status);
}

void cfs_get(struct dn_layer *self, struct dn_node *node)
{
	DN_GUARD(&cfs_of(self)->lock);

	cfs_node_of(node)->refs++;
}

void cfs_put(struct dn_layer *self, struct dn_node *dropped)
{
	struct cfs_layer *cfs = cfs_of(self);
	struct cfs_node *node = cfs_node_of(dropped);

	pthread_mutex_lock(&cfs->lock);

	bool last = !--node->refs;

	if (last)
		dn_table_remove(&cfs->nodes, &node->link);
	pthread_mutex_unlock(&cfs->lock);
	if (!last)
		return;
	cfs_idle(self, dropped);
	ceph_ll_put(cfs->mount, node->inode);
	if (node->above)
		cfs_put(self, (struct dn_node *)node->above);
	free(node);
}

int cfs_token_make(struct dn_layer *self, struct dn_node *node, struct dn_token *token)
{
	(void)self;
	if (cfs_is_frozen(node))
		return -EROFS;
	*token = (struct dn_token){0};
	memcpy(token, &cfs_node_of(node)->id, sizeof(struct cfs_identity));
	return 0;
}

int cfs_token_find(struct dn_layer *self, const struct dn_token *token, struct dn_node **node,
		   struct dn_attr *attr)
{
	struct cfs_layer *cfs = cfs_of(self);
	CFS_ASKING(cfs);
	struct cfs_identity id;
	Inode *inode;

	memcpy(&id, token, sizeof(id));
	if (id.snapshot != CEPH_NOSNAP)
		return -ESTALE;

	int status = ceph_ll_lookup_inode(cfs->mount, (inodeno_t){id.ino}, &inode);

	if (!status && (status = cfs_number_restore(cfs, inode, &id)))
		ceph_ll_put(cfs->mount, inode);
	if (!status)
		status = cfs_node_examine(cfs, inode, node, attr);
	/* A file that awaits purging may have no path left for the key to allow. */
	if (status)
		return status == -ENOENT || status == -EACCES ? -ESTALE : cfs_result(cfs, status);

	struct timespec born = cfs_node_of(*node)->id.born;

	if (attr->nlink && born.tv_sec == id.born.tv_sec && born.tv_nsec == id.born.tv_nsec)
		return 0;
	cfs_put(self, *node);
	return -ESTALE;
}
