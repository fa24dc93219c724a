#include "libservices/forward.h"

static int forward_root(struct dn_layer *self, struct dn_node **node, struct dn_attr *attr)
{
	return DN_FORWARD(self, root, node, attr);
}

static int forward_lookup(struct dn_layer *self, struct dn_node *dir, const char *name,
			  struct dn_node **node, struct dn_attr *attr)
{
	return DN_FORWARD(self, lookup, dir, name, node, attr);
}

static void forward_get(struct dn_layer *self, struct dn_node *node)
{
	DN_FORWARD(self, get, node);
}

static void forward_put(struct dn_layer *self, struct dn_node *node)
{
	DN_FORWARD(self, put, node);
}

static void forward_idle(struct dn_layer *self, struct dn_node *node)
{
	DN_FORWARD(self, idle, node);
}

static int forward_getattr(struct dn_layer *self, struct dn_node *node, struct dn_attr *attr)
{
	return DN_FORWARD(self, getattr, node, attr);
}

static int forward_setattr(struct dn_layer *self, struct dn_node *node, const struct dn_attr *attr,
			   uint32_t fields)
{
	return DN_FORWARD(self, setattr, node, attr, fields);
}

static ssize_t forward_readlink(struct dn_layer *self, struct dn_node *node, char *target,
				size_t size)
{
	return DN_FORWARD(self, readlink, node, target, size);
}

static int forward_list(struct dn_layer *self, struct dn_node *dir, dn_list_visitor *visit,
			void *context)
{
	return DN_FORWARD(self, list, dir, visit, context);
}

static int forward_make(struct dn_layer *self, struct dn_node *dir, const char *name,
			const struct dn_new_file *file, struct dn_node **node, struct dn_attr *attr)
{
	return DN_FORWARD(self, make, dir, name, file, node, attr);
}

static int forward_link(struct dn_layer *self, struct dn_node *node, struct dn_node *dir,
			const char *name)
{
	return DN_FORWARD(self, link, node, dir, name);
}

static int forward_unlink(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	return DN_FORWARD(self, unlink, dir, name);
}

static int forward_discard(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	return DN_FORWARD(self, discard, dir, name);
}

static uint64_t forward_ino_draw(struct dn_layer *self, const char *name)
{
	return DN_FORWARD(self, ino_draw, name);
}

static int forward_rmdir(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	return DN_FORWARD(self, rmdir, dir, name);
}

static int forward_rename(struct dn_layer *self, struct dn_node *from_dir, const char *from,
			  struct dn_node *to_dir, const char *to, unsigned flags)
{
	return DN_FORWARD(self, rename, from_dir, from, to_dir, to, flags);
}

static ssize_t forward_read(struct dn_layer *self, struct dn_node *node, void *buffer, size_t size,
			    uint64_t offset, struct dn_audience audience)
{
	return DN_FORWARD(self, read, node, buffer, size, offset, audience);
}

static ssize_t forward_write(struct dn_layer *self, struct dn_node *node, const void *buffer,
			     size_t size, uint64_t offset, struct dn_audience audience)
{
	return DN_FORWARD(self, write, node, buffer, size, offset, audience);
}

static int forward_fallocate(struct dn_layer *self, struct dn_node *node, int mode, uint64_t offset,
			     uint64_t size)
{
	return DN_FORWARD(self, fallocate, node, mode, offset, size);
}

static int64_t forward_seek(struct dn_layer *self, struct dn_node *node, uint64_t offset,
			    int whence)
{
	return DN_FORWARD(self, seek, node, offset, whence);
}

static ssize_t forward_getxattr(struct dn_layer *self, struct dn_node *node, const char *name,
				void *value, size_t size)
{
	return DN_FORWARD(self, getxattr, node, name, value, size);
}

static ssize_t forward_listxattr(struct dn_layer *self, struct dn_node *node, char *names,
				 size_t size)
{
	return DN_FORWARD(self, listxattr, node, names, size);
}

static int forward_setxattr(struct dn_layer *self, struct dn_node *node, const char *name,
			    const void *value, size_t size, int flags)
{
	return DN_FORWARD(self, setxattr, node, name, value, size, flags);
}

static int forward_removexattr(struct dn_layer *self, struct dn_node *node, const char *name)
{
	return DN_FORWARD(self, removexattr, node, name);
}

static int forward_fsync(struct dn_layer *self, struct dn_node *node)
{
	return DN_FORWARD(self, fsync, node);
}

static int forward_statfs(struct dn_layer *self, struct statvfs *usage)
{
	return DN_FORWARD(self, statfs, usage);
}

static int forward_commit(struct dn_layer *self)
{
	return DN_FORWARD(self, commit);
}

static int forward_token_make(struct dn_layer *self, struct dn_node *node, struct dn_token *token)
{
	return DN_FORWARD(self, token_make, node, token);
}

static int forward_token_find(struct dn_layer *self, const struct dn_token *token,
			      struct dn_node **node, struct dn_attr *attr)
{
	return DN_FORWARD(self, token_find, token, node, attr);
}

static int forward_delegate(struct dn_layer *self, struct dn_node *node,
			    struct dn_delegation *holder, struct dn_delegated *file)
{
	return DN_FORWARD(self, delegate, node, holder, file);
}

static void forward_undelegate(struct dn_layer *self, struct dn_node *node,
			       struct dn_delegation *holder)
{
	DN_FORWARD(self, undelegate, node, holder);
}

static int forward_locker_open(struct dn_layer *self, struct dn_node *node, bool flock,
			       const char *path, struct dn_locker **locker)
{
	return DN_FORWARD(self, locker_open, node, flock, path, locker);
}

static void forward_locate(struct dn_layer *self, struct dn_node *node, uint64_t offset,
			   struct dn_source *source)
{
	DN_FORWARD(self, locate, node, offset, source);
}

#define OFFER(operation) .operation = below->ops->operation ? forward_##operation : NULL

void dn_forward_init(struct dn_forward *forward, struct dn_layer *below)
{
	forward->below = below;
	forward->ops = (struct dn_layer_ops){
		OFFER(root),	   OFFER(lookup),      OFFER(get),	  OFFER(put),
		OFFER(idle),	   OFFER(getattr),     OFFER(setattr),	  OFFER(readlink),
		OFFER(list),	   OFFER(make),	       OFFER(link),	  OFFER(unlink),
		OFFER(rmdir),	   OFFER(rename),      OFFER(read),	  OFFER(write),
		OFFER(fallocate),  OFFER(seek),	       OFFER(getxattr),	  OFFER(listxattr),
		OFFER(setxattr),   OFFER(removexattr), OFFER(fsync),	  OFFER(statfs),
		OFFER(commit),	   OFFER(token_make),  OFFER(token_find), OFFER(delegate),
		OFFER(undelegate), OFFER(locker_open), OFFER(locate),	  OFFER(discard),
		OFFER(ino_draw),
	};
	forward->layer = *below;
	forward->layer.ops = &forward->ops;
}
