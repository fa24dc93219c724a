/* Attributes, extended attributes and the targets of symbolic links.
 *
 * Under exclusive caps libcephfs changes attributes locally, and a reclaimed session loses them.
 * Where the contract promises that a change needs no commit, we flush it at once.
 */
#include <linux/limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "libservices/ceph/internal.h"

int cfs_getattr(struct dn_layer *self, struct dn_node *node, struct dn_attr *attr)
{
	struct cfs_layer *cfs = cfs_of(self);
	CFS_ASKING(cfs);
	struct ceph_statx info;
	int status = ceph_ll_getattr(cfs->mount, cfs_node_of(node)->inode, &info,
				     CEPH_STATX_BASIC_STATS, 0, cfs->self);

	if (!status)
		cfs_attr_convert(&info, attr);
	return cfs_result(cfs, status);
}

/* libcephfs overwrites info with the outcome. */
static int attrs_send(struct cfs_layer *cfs, struct dn_node *node, struct ceph_statx *info,
		      int mask)
{
	CFS_JOURNALLING(cfs);

	return cfs_result(
		cfs, ceph_ll_setattr(cfs->mount, cfs_node_of(node)->inode, info, mask, cfs->self));
}

static bool is_before(struct timespec a, struct timespec b)
{
	return a.tv_sec != b.tv_sec ? a.tv_sec < b.tv_sec : a.tv_nsec < b.tv_nsec;
}

/* Apart from the other fields, because the server would replace an mtime sent with a size. */
static int size_set(struct dn_layer *self, struct dn_node *node, uint64_t size,
		    const struct dn_attr *before)
{
	struct ceph_statx info = {.stx_size = size};
	int status = size > INT64_MAX ? -EFBIG
				      : attrs_send(cfs_of(self), node, &info, CEPH_SETATTR_SIZE);

	return status || size <= before->size ? status : cfs_fsync(self, node);
}

static int mask_of(uint32_t fields)
{
	return (fields & DN_SET_MODE ? CEPH_SETATTR_MODE : 0) |
	       (fields & DN_SET_UID ? CEPH_SETATTR_UID : 0) |
	       (fields & DN_SET_GID ? CEPH_SETATTR_GID : 0) |
	       (fields & DN_SET_ATIME ? CEPH_SETATTR_ATIME : 0) |
	       (fields & (DN_SET_MTIME | DN_SET_SIZE) ? CEPH_SETATTR_MTIME : 0);
}

int cfs_setattr(struct dn_layer *self, struct dn_node *node, const struct dn_attr *attr,
		uint32_t fields)
{
	CFS_CHANGING(cfs_of(self), node);
	struct timespec start = dn_wall_time();
	struct dn_attr before = {0};
	int status = cfs_is_frozen(node) ? -EROFS : 0, mask = mask_of(fields);

	if (!status && fields & (DN_SET_UID | DN_SET_GID | DN_SET_SIZE))
		status = cfs_getattr(self, node, &before);
	if (!status && fields & DN_SET_SIZE)
		status = size_set(self, node, attr->size, &before);
	if (status)
		return status;
	/* Ceph clears set-id bits with a change of owner, unless it is given the mode. */
	if (before.mode & (S_ISUID | S_ISGID))
		mask |= CEPH_SETATTR_MODE;

	struct ceph_statx info = {
		.stx_mode = (fields & DN_SET_MODE ? attr->mode : before.mode) & ALLPERMS,
		.stx_uid = attr->uid,
		.stx_gid = attr->gid,
		.stx_atime = attr->atime,
		.stx_mtime = fields & DN_SET_MTIME ? attr->mtime : start,
	};

	status = attrs_send(cfs_of(self), node, &info, mask);
	/* libcephfs skips a change to the same value. An empty mask moves ctime alone. */
	if (!status && mask && is_before(info.stx_ctime, start))
		status = attrs_send(cfs_of(self), node, &info, 0);
	/* Until a directory's mtime is flushed, it overrides those that changes of entries bring.
	 */
	if (!status && fields & (DN_SET_ATIME | DN_SET_MTIME) && cfs_node_of(node)->is_dir)
		status = cfs_fsync(self, node);
	return status;
}

ssize_t cfs_readlink(struct dn_layer *self, struct dn_node *node, char *target, size_t size)
{
	struct cfs_layer *cfs = cfs_of(self);

	return cfs_result(cfs, ceph_ll_readlink(cfs->mount, cfs_node_of(node)->inode, target,
						dn_min(size, PATH_MAX), cfs->self));
}

/* Quotas, layouts and statistics: they may be read by name, but are the administrator's. */
static bool is_cephs(const char *name)
{
	return !strncmp(name, "ceph.", strlen("ceph."));
}

ssize_t cfs_getxattr(struct dn_layer *self, struct dn_node *node, const char *name, void *value,
		     size_t size)
{
	struct cfs_layer *cfs = cfs_of(self);
	CFS_ASKING(cfs);

	return cfs_result(cfs, ceph_ll_getxattr(cfs->mount, cfs_node_of(node)->inode, name, value,
						dn_min(size, INT32_MAX), cfs->self));
}

static ssize_t names_filter(const char *all, size_t all_size, char *names, size_t size)
{
	size_t used = 0;

	for (const char *name = all; name < all + all_size; name += strlen(name) + 1) {
		size_t length = strlen(name) + 1;

		if (is_cephs(name))
			continue;
		if (used + length <= size)
			memcpy(names + used, name, length);
		used += length;
	}
	return size && used > size ? -ERANGE : (ssize_t)used;
}

ssize_t cfs_listxattr(struct dn_layer *self, struct dn_node *node, char *names, size_t size)
{
	struct cfs_layer *cfs = cfs_of(self);
	CFS_ASKING(cfs);
	char *all = malloc(XATTR_LIST_MAX);
	size_t all_size = 0;

	if (!all)
		return -ENOMEM;

	ssize_t result =
		cfs_result(cfs, ceph_ll_listxattr(cfs->mount, cfs_node_of(node)->inode, all,
						  XATTR_LIST_MAX, &all_size, cfs->self));

	if (result >= 0)
		result = names_filter(all, all_size, names, size);
	else if (result == -ERANGE)
		result = -E2BIG;
	free(all);
	return result;
}

static int xattr_check(struct dn_node *node, const char *name)
{
	if (cfs_is_frozen(node))
		return -EROFS;
	return is_cephs(name) ? -EPERM : 0;
}

int cfs_setxattr(struct dn_layer *self, struct dn_node *node, const char *name, const void *value,
		 size_t size, int flags)
{
	struct cfs_layer *cfs = cfs_of(self);
	CFS_JOURNALLING(cfs);
	CFS_CHANGING(cfs, node);
	bool sets_mode = !strcmp(name, "system.posix_acl_access");
	struct dn_attr before = {0}, after = {0};
	int status = xattr_check(node, name);

	if (!status && sets_mode)
		status = cfs_getattr(self, node, &before);
	/* A NULL value would remove the attribute. */
	if (!status)
		status = cfs_result(cfs,
				    ceph_ll_setxattr(cfs->mount, cfs_node_of(node)->inode, name,
						     size ? value : "", size, flags, cfs->self));
	if (!status && sets_mode)
		status = cfs_getattr(self, node, &after);
	return status || after.mode == before.mode ? status : cfs_fsync(self, node);
}

int dn_ceph_set_quota(struct dn_layer *layer, struct dn_node *dir, uint64_t bytes)
{
	struct cfs_layer *cfs = cfs_of(layer);
	char text[24];
	int size = snprintf(text, sizeof(text), "%llu", (unsigned long long)bytes);

	return cfs_result(cfs, ceph_ll_setxattr(cfs->mount, cfs_node_of(dir)->inode,
						DN_CEPH_QUOTA_XATTR, text, size, 0, cfs->self));
}

int cfs_removexattr(struct dn_layer *self, struct dn_node *node, const char *name)
{
	struct cfs_layer *cfs = cfs_of(self);
	CFS_JOURNALLING(cfs);
	CFS_CHANGING(cfs, node);
	int status = xattr_check(node, name);

	if (status)
		return status;
	return cfs_result(
		cfs, ceph_ll_removexattr(cfs->mount, cfs_node_of(node)->inode, name, cfs->self));
}
