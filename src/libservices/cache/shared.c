/* The operations of shared branches. Others change their files, so only data under a lease is kept:
 * the nodes are the backend's own, and what it might lose with us is committed before the call
 * returns. The backend ends a lease before any change, ours included. */
#include <limits.h>
#include <stdio.h>

#include "libservices/cache/state.h"

#define PASS(self, operation, ...)                                                                 \
	DN_CALL(branch_of(self)->cache->backend, operation, ##__VA_ARGS__)

static ssize_t committed(struct dn_layer *self, ssize_t result)
{
	int status = result < 0 ? 0 : PASS(self, commit);

	return status < 0 ? status : result;
}

static int shared_root(struct dn_layer *self, struct dn_node **node, struct dn_attr *attr)
{
	int status = PASS(self, getattr, branch_of(self)->lower_root, attr);

	if (status < 0)
		return status;
	*node = branch_of(self)->lower_root;
	PASS(self, get, *node);
	return 0;
}

static int yield(struct dn_layer *self, int status, struct dn_node **node, struct dn_attr *attr)
{
	if (!status && (status = cache_orphan_flush(branch_of(self)->cache, *node, attr)) < 0)
		PASS(self, put, *node);
	return status;
}

static int shared_lookup(struct dn_layer *self, struct dn_node *dir, const char *name,
			 struct dn_node **node, struct dn_attr *attr)
{
	return yield(self, PASS(self, lookup, dir, name, node, attr), node, attr);
}

static void shared_locate(struct dn_layer *self, struct dn_node *node, uint64_t offset,
			  struct dn_source *source)
{
	(void)offset;
	*source = (struct dn_source){.key = cache_lease_key(branch_of(self), node)};
}

static void shared_get(struct dn_layer *self, struct dn_node *node)
{
	PASS(self, get, node);
}

static void shared_put(struct dn_layer *self, struct dn_node *node)
{
	PASS(self, put, node);
}

static void shared_idle(struct dn_layer *self, struct dn_node *node)
{
	PASS(self, idle, node);
}

/* A client that finds a lease run out may ask for the attributes first. */
static int shared_getattr(struct dn_layer *self, struct dn_node *node, struct dn_attr *attr)
{
	struct node *leased = cache_lease_get(branch_of(self), node, false);

	if (leased)
		cache_node_put(leased);
	return PASS(self, getattr, node, attr);
}

static int shared_setattr(struct dn_layer *self, struct dn_node *node, const struct dn_attr *attr,
			  uint32_t fields)
{
	/* If we died with the file open, Ceph would move its mtime to that of the last write. */
	if (fields & DN_SET_MTIME)
		PASS(self, idle, node);
	return (int)committed(self, PASS(self, setattr, node, attr, fields));
}

static ssize_t shared_readlink(struct dn_layer *self, struct dn_node *node, char *target,
			       size_t size)
{
	return PASS(self, readlink, node, target, size);
}

static int shared_list(struct dn_layer *self, struct dn_node *dir, dn_list_visitor *visit,
		       void *context)
{
	return PASS(self, list, dir, visit, context);
}

static int shared_make(struct dn_layer *self, struct dn_node *dir, const char *name,
		       const struct dn_new_file *file, struct dn_node **node, struct dn_attr *attr)
{
	return PASS(self, make, dir, name, file, node, attr);
}

static int shared_link(struct dn_layer *self, struct dn_node *node, struct dn_node *dir,
		       const char *name)
{
	return PASS(self, link, node, dir, name);
}

static int shared_unlink(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	return PASS(self, unlink, dir, name);
}

static int shared_rmdir(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	return PASS(self, rmdir, dir, name);
}

static int shared_rename(struct dn_layer *self, struct dn_node *from_dir, const char *from,
			 struct dn_node *to_dir, const char *to, unsigned flags)
{
	return PASS(self, rename, from_dir, from, to_dir, to, flags);
}

static ssize_t shared_read(struct dn_layer *self, struct dn_node *node, void *buffer, size_t size,
			   uint64_t offset, struct dn_audience audience)
{
	struct node *leased = cache_lease_get(branch_of(self), node, true);

	if (!leased)
		return PASS(self, read, node, buffer, size, offset, audience);

	ssize_t result = cache_read(leased, buffer, size, offset, audience.uid);
	/* Pages fetched after a recall may be of a file that has changed, or shrunk. */
	bool good = cache_lease_stands(leased);

	cache_node_put(leased);
	return good ? result : PASS(self, read, node, buffer, size, offset, audience);
}

static ssize_t shared_write(struct dn_layer *self, struct dn_node *node, const void *buffer,
			    size_t size, uint64_t offset, struct dn_audience audience)
{
	return committed(self, PASS(self, write, node, buffer, size, offset, audience));
}

static int shared_fallocate(struct dn_layer *self, struct dn_node *node, int mode, uint64_t offset,
			    uint64_t size)
{
	return (int)committed(self, PASS(self, fallocate, node, mode, offset, size));
}

static int64_t shared_seek(struct dn_layer *self, struct dn_node *node, uint64_t offset, int whence)
{
	return PASS(self, seek, node, offset, whence);
}

static ssize_t shared_getxattr(struct dn_layer *self, struct dn_node *node, const char *name,
			       void *value, size_t size)
{
	return PASS(self, getxattr, node, name, value, size);
}

static ssize_t shared_listxattr(struct dn_layer *self, struct dn_node *node, char *names,
				size_t size)
{
	return PASS(self, listxattr, node, names, size);
}

static int shared_setxattr(struct dn_layer *self, struct dn_node *node, const char *name,
			   const void *value, size_t size, int flags)
{
	return PASS(self, setxattr, node, name, value, size, flags);
}

static int shared_removexattr(struct dn_layer *self, struct dn_node *node, const char *name)
{
	return PASS(self, removexattr, node, name);
}

static int shared_fsync(struct dn_layer *self, struct dn_node *node)
{
	return PASS(self, fsync, node);
}

static int shared_token_make(struct dn_layer *self, struct dn_node *node, struct dn_token *token)
{
	return PASS(self, token_make, node, token);
}

static int shared_token_find(struct dn_layer *self, const struct dn_token *token,
			     struct dn_node **node, struct dn_attr *attr)
{
	return yield(self, PASS(self, token_find, token, node, attr), node, attr);
}

static int shared_locker_open(struct dn_layer *self, struct dn_node *node, bool flock,
			      const char *path, struct dn_locker **locker)
{
	const struct branch *branch = branch_of(self);
	char whole[PATH_MAX];

	if (!branch->cache->backend->ops->locker_open)
		return -EOPNOTSUPP;
	if (path &&
	    (size_t)snprintf(whole, sizeof(whole), "%s/%s", branch->path, path) >= sizeof(whole))
		path = NULL;
	return PASS(self, locker_open, node, flock, path ? whole : NULL, locker);
}

static void shared_destroy(struct dn_layer *self)
{
	cache_leases_end(branch_of(self));
	cache_branch_destroy(self);
}

const struct dn_layer_ops cache_shared_ops = {
	.destroy = shared_destroy,
	.statfs = cache_branch_statfs,
	.root = shared_root,
	.lookup = shared_lookup,
	.get = shared_get,
	.put = shared_put,
	.idle = shared_idle,
	.getattr = shared_getattr,
	.setattr = shared_setattr,
	.readlink = shared_readlink,
	.list = shared_list,
	.make = shared_make,
	.link = shared_link,
	.unlink = shared_unlink,
	.rmdir = shared_rmdir,
	.rename = shared_rename,
	.read = shared_read,
	.write = shared_write,
	.fallocate = shared_fallocate,
	.seek = shared_seek,
	.locate = shared_locate,
	.getxattr = shared_getxattr,
	.listxattr = shared_listxattr,
	.setxattr = shared_setxattr,
	.removexattr = shared_removexattr,
	.fsync = shared_fsync,
	.token_make = shared_token_make,
	.token_find = shared_token_find,
	.locker_open = shared_locker_open,
};
