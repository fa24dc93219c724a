/* The operations of immutable and exclusive branches, translated for the parts that do the work. */
#include "libservices/cache/pending.h"

/* Anyone may map a page only if nobody can change who may read it. */
static uint64_t domain_for(struct dn_layer *self, struct dn_audience audience)
{
	return audience.world && branch_of(self)->mode == DN_IMMUTABLE ? DOMAIN_PUBLIC
								       : audience.uid;
}

static int yield(int status, struct node *found, struct dn_node **node, struct dn_attr *attr)
{
	if (status < 0)
		return status;
	*node = (struct dn_node *)found;
	cache_file_note_user(found->cache->pool.arena, &found->file);
	cache_getattr(found, attr);
	return 0;
}

static void cached_get(struct dn_layer *self, struct dn_node *node)
{
	(void)self;
	node_of(node)->references++;
}

static void cached_put(struct dn_layer *self, struct dn_node *node)
{
	(void)self;
	cache_node_put(node_of(node));
}

static int cached_root(struct dn_layer *self, struct dn_node **node, struct dn_attr *attr)
{
	branch_of(self)->root->references++;
	return yield(0, branch_of(self)->root, node, attr);
}

static int cached_lookup(struct dn_layer *self, struct dn_node *dir, const char *name,
			 struct dn_node **node, struct dn_attr *attr)
{
	struct node *found = NULL;
	int status = node_of(dir)->directory
			     ? cache_lookup(branch_of(self), node_of(dir), name, &found)
			     : -ENOTDIR;

	return yield(status, found, node, attr);
}

/* Write-back will need the backend's handle of a dirty file. */
static void cached_idle(struct dn_layer *self, struct dn_node *handle)
{
	struct node *node = node_of(handle);

	(void)self;
	node_lock(node);

	bool dirty = node->idle_owed = node->record;

	node_unlock(node);
	if (!dirty)
		node_idle(node);
}

static int cached_getattr(struct dn_layer *self, struct dn_node *node, struct dn_attr *attr)
{
	(void)self;
	cache_getattr(node_of(node), attr);
	return 0;
}

static int cached_setattr(struct dn_layer *self, struct dn_node *node, const struct dn_attr *attr,
			  uint32_t fields)
{
	return self->read_only ? -EROFS : cache_setattr(node_of(node), attr, fields);
}

static ssize_t cached_readlink(struct dn_layer *self, struct dn_node *node, char *target,
			       size_t size)
{
	(void)self;
	return cache_readlink(node_of(node), target, size);
}

static int cached_list(struct dn_layer *self, struct dn_node *dir, dn_list_visitor *visit,
		       void *context)
{
	(void)self;
	return node_of(dir)->directory ? cache_list(node_of(dir), visit, context) : -ENOTDIR;
}

static int cached_make(struct dn_layer *self, struct dn_node *dir, const char *name,
		       const struct dn_new_file *file, struct dn_node **node, struct dn_attr *attr)
{
	struct node *made = NULL;
	int status = self->read_only ? -EROFS
				     : cache_make(branch_of(self), node_of(dir), name, file, &made);

	return yield(status, made, node, attr);
}

static int cached_link(struct dn_layer *self, struct dn_node *node, struct dn_node *dir,
		       const char *name)
{
	return self->read_only ? -EROFS : cache_link(node_of(node), node_of(dir), name);
}

static int cached_unlink(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	return self->read_only ? -EROFS
			       : cache_remove(branch_of(self), node_of(dir), name, REMOVE_FILE);
}

static int cached_discard(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	return self->read_only
		       ? -EROFS
		       : cache_remove(branch_of(self), node_of(dir), name, REMOVE_FILE_LATER);
}

static int cached_rmdir(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	return self->read_only
		       ? -EROFS
		       : cache_remove(branch_of(self), node_of(dir), name, REMOVE_DIRECTORY);
}

static int cached_rename(struct dn_layer *self, struct dn_node *from_dir, const char *from,
			 struct dn_node *to_dir, const char *to, unsigned flags)
{
	if (self->read_only)
		return -EROFS;
	return cache_rename(branch_of(self), node_of(from_dir), from, node_of(to_dir), to, flags);
}

static ssize_t cached_read(struct dn_layer *self, struct dn_node *node, void *buffer, size_t size,
			   uint64_t offset, struct dn_audience audience)
{
	return cache_read(node_of(node), buffer, size, offset, domain_for(self, audience));
}

static ssize_t cached_write(struct dn_layer *self, struct dn_node *node, const void *buffer,
			    size_t size, uint64_t offset, struct dn_audience audience)
{
	if (self->read_only)
		return -EROFS;
	return cache_write(node_of(node), buffer, size, offset, audience.uid);
}

static int cached_fallocate(struct dn_layer *self, struct dn_node *node, int mode, uint64_t offset,
			    uint64_t size)
{
	return self->read_only ? -EROFS : cache_fallocate(node_of(node), mode, offset, size);
}

static int64_t cached_seek(struct dn_layer *self, struct dn_node *node, uint64_t offset, int whence)
{
	(void)self;
	return cache_seek(node_of(node), offset, whence);
}

static void cached_locate(struct dn_layer *self, struct dn_node *node, uint64_t offset,
			  struct dn_source *source)
{
	(void)offset;
	*source = (struct dn_source){.key = node_of(node)->file.key,
				     .immutable = branch_of(self)->mode == DN_IMMUTABLE};
}

static ssize_t cached_getxattr(struct dn_layer *self, struct dn_node *node, const char *name,
			       void *value, size_t size)
{
	(void)self;
	return cache_getxattr(node_of(node), name, value, size);
}

static ssize_t cached_listxattr(struct dn_layer *self, struct dn_node *node, char *names,
				size_t size)
{
	(void)self;
	return cache_listxattr(node_of(node), names, size);
}

static int cached_setxattr(struct dn_layer *self, struct dn_node *node, const char *name,
			   const void *value, size_t size, int flags)
{
	return self->read_only ? -EROFS : cache_setxattr(node_of(node), name, value, size, flags);
}

static int cached_removexattr(struct dn_layer *self, struct dn_node *node, const char *name)
{
	return self->read_only ? -EROFS : cache_removexattr(node_of(node), name);
}

static int cached_fsync(struct dn_layer *self, struct dn_node *node)
{
	if (self->read_only)
		return 0;

	int removed = cache_deliver_removals(branch_of(self));

	if (node)
		return removed ?: cache_flush_node(node_of(node), true);
	/* This tries a failed removal again, and saves all else whatever becomes of it. */
	return cache_writeback_branch(branch_of(self)->cache, branch_of(self), true);
}

const struct dn_layer_ops cache_cached_ops = {
	.destroy = cache_branch_destroy,
	.statfs = cache_branch_statfs,
	.root = cached_root,
	.lookup = cached_lookup,
	.get = cached_get,
	.put = cached_put,
	.idle = cached_idle,
	.getattr = cached_getattr,
	.setattr = cached_setattr,
	.readlink = cached_readlink,
	.list = cached_list,
	.make = cached_make,
	.link = cached_link,
	.unlink = cached_unlink,
	.rmdir = cached_rmdir,
	.rename = cached_rename,
	.read = cached_read,
	.write = cached_write,
	.fallocate = cached_fallocate,
	.seek = cached_seek,
	.locate = cached_locate,
	.getxattr = cached_getxattr,
	.listxattr = cached_listxattr,
	.setxattr = cached_setxattr,
	.removexattr = cached_removexattr,
	.fsync = cached_fsync,
	.discard = cached_discard,
};
