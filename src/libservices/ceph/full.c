/* When its pool is full, the metadata server takes these requests only from a key that may do
 * anything, and answers the others EACCES, as it would a key that may not write. It still lets a
 * key that may write move a ctime, which tells the two apart.
 */
#include "libservices/ceph/full.h"

#include "libservices/ceph/internal.h"

static int explain(struct dn_layer *self, struct dn_node *node, int status)
{
	struct cfs_layer *cfs = cfs_of(self);
	struct ceph_statx info = {0};

	if (status != -EACCES)
		return status;

	CFS_CHANGING(cfs, node);
	int touched = ceph_ll_setattr(cfs->mount, cfs_node_of(node)->inode, &info,
				      CEPH_SETATTR_CTIME, cfs->self);

	return cfs_result(cfs, touched) ? status : -ENOSPC;
}

int cfs_full_make(struct dn_layer *self, struct dn_node *dir, const char *name,
		  const struct dn_new_file *wanted, struct dn_node **node, struct dn_attr *attr)
{
	int status = cfs_make(self, dir, name, wanted, node, attr);

	return S_ISLNK(wanted->mode) ? explain(self, dir, status) : status;
}

int cfs_full_link(struct dn_layer *self, struct dn_node *node, struct dn_node *dir,
		  const char *name)
{
	int status = cfs_link(self, node, dir, name);

	return explain(self, dir, status) == -ENOSPC ? explain(self, node, status) : status;
}

int cfs_full_rename(struct dn_layer *self, struct dn_node *from_dir, const char *from,
		    struct dn_node *to_dir, const char *to, unsigned flags)
{
	int status = cfs_rename(self, from_dir, from, to_dir, to, flags);

	return explain(self, from_dir, status) == -ENOSPC ? explain(self, to_dir, status) : status;
}

int cfs_full_setxattr(struct dn_layer *self, struct dn_node *node, const char *name,
		      const void *value, size_t size, int flags)
{
	return explain(self, node, cfs_setxattr(self, node, name, value, size, flags));
}

int cfs_full_removexattr(struct dn_layer *self, struct dn_node *node, const char *name)
{
	return explain(self, node, cfs_removexattr(self, node, name));
}
