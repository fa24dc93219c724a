#include "libservices/watched.h"

#include <errno.h>
#include <stdlib.h>

#include "common/pulse.h"
#include "common/util.h"

struct watched {
	struct dn_layer layer;
	struct dn_layer *backend;
	struct dn_layer_ops ops; /* without those that the backend lacks */
};

static struct dn_layer *backend_enter(struct dn_layer *self, const char *operation)
{
	dn_pulse_backend_enter(operation);
	return DN_CONTAINER(self, struct watched, layer)->backend;
}

static void backend_leave(struct dn_layer **backend)
{
	(void)backend;
	dn_pulse_backend_leave();
}

#define WATCH(self, operation, ...)                                                                \
	({                                                                                         \
		__attribute__((cleanup(backend_leave))) struct dn_layer *backend =                 \
			backend_enter(self, #operation);                                           \
		DN_CALL(backend, operation, ##__VA_ARGS__);                                        \
	})

static void watched_destroy(struct dn_layer *self)
{
	WATCH(self, destroy);
	free(DN_CONTAINER(self, struct watched, layer));
}

static int watched_root(struct dn_layer *self, struct dn_node **node, struct dn_attr *attr)
{
	return WATCH(self, root, node, attr);
}

static int watched_lookup(struct dn_layer *self, struct dn_node *dir, const char *name,
			  struct dn_node **node, struct dn_attr *attr)
{
	return WATCH(self, lookup, dir, name, node, attr);
}

static void watched_get(struct dn_layer *self, struct dn_node *node)
{
	WATCH(self, get, node);
}

static void watched_put(struct dn_layer *self, struct dn_node *node)
{
	WATCH(self, put, node);
}

static void watched_idle(struct dn_layer *self, struct dn_node *node)
{
	WATCH(self, idle, node);
}

static int watched_getattr(struct dn_layer *self, struct dn_node *node, struct dn_attr *attr)
{
	return WATCH(self, getattr, node, attr);
}

static int watched_setattr(struct dn_layer *self, struct dn_node *node, const struct dn_attr *attr,
			   uint32_t fields)
{
	return WATCH(self, setattr, node, attr, fields);
}

static ssize_t watched_readlink(struct dn_layer *self, struct dn_node *node, char *target,
				size_t size)
{
	return WATCH(self, readlink, node, target, size);
}

static int watched_list(struct dn_layer *self, struct dn_node *dir, dn_list_visitor *visit,
			void *context)
{
	return WATCH(self, list, dir, visit, context);
}

static int watched_make(struct dn_layer *self, struct dn_node *dir, const char *name,
			const struct dn_new_file *file, struct dn_node **node, struct dn_attr *attr)
{
	return WATCH(self, make, dir, name, file, node, attr);
}

static int watched_link(struct dn_layer *self, struct dn_node *node, struct dn_node *dir,
			const char *name)
{
	return WATCH(self, link, node, dir, name);
}

static int watched_unlink(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	return WATCH(self, unlink, dir, name);
}

static int watched_rmdir(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	return WATCH(self, rmdir, dir, name);
}

static int watched_rename(struct dn_layer *self, struct dn_node *from_dir, const char *from,
			  struct dn_node *to_dir, const char *to, unsigned flags)
{
	return WATCH(self, rename, from_dir, from, to_dir, to, flags);
}

static ssize_t watched_read(struct dn_layer *self, struct dn_node *node, void *buffer, size_t size,
			    uint64_t offset, struct dn_audience audience)
{
	return WATCH(self, read, node, buffer, size, offset, audience);
}

static ssize_t watched_write(struct dn_layer *self, struct dn_node *node, const void *buffer,
			     size_t size, uint64_t offset, struct dn_audience audience)
{
	return WATCH(self, write, node, buffer, size, offset, audience);
}

static int watched_fallocate(struct dn_layer *self, struct dn_node *node, int mode, uint64_t offset,
			     uint64_t size)
{
	return WATCH(self, fallocate, node, mode, offset, size);
}

static int64_t watched_seek(struct dn_layer *self, struct dn_node *node, uint64_t offset,
			    int whence)
{
	return WATCH(self, seek, node, offset, whence);
}

static ssize_t watched_getxattr(struct dn_layer *self, struct dn_node *node, const char *name,
				void *value, size_t size)
{
	return WATCH(self, getxattr, node, name, value, size);
}

static ssize_t watched_listxattr(struct dn_layer *self, struct dn_node *node, char *names,
				 size_t size)
{
	return WATCH(self, listxattr, node, names, size);
}

static int watched_setxattr(struct dn_layer *self, struct dn_node *node, const char *name,
			    const void *value, size_t size, int flags)
{
	return WATCH(self, setxattr, node, name, value, size, flags);
}

static int watched_removexattr(struct dn_layer *self, struct dn_node *node, const char *name)
{
	return WATCH(self, removexattr, node, name);
}

static int watched_fsync(struct dn_layer *self, struct dn_node *node)
{
	return WATCH(self, fsync, node);
}

static int watched_statfs(struct dn_layer *self, struct statvfs *usage)
{
	return WATCH(self, statfs, usage);
}

static int watched_commit(struct dn_layer *self)
{
	return WATCH(self, commit);
}

static int watched_token_make(struct dn_layer *self, struct dn_node *node, struct dn_token *token)
{
	return WATCH(self, token_make, node, token);
}

static int watched_token_find(struct dn_layer *self, const struct dn_token *token,
			      struct dn_node **node, struct dn_attr *attr)
{
	return WATCH(self, token_find, token, node, attr);
}

static int watched_delegate(struct dn_layer *self, struct dn_node *node,
			    struct dn_delegation *holder, struct dn_delegated *file)
{
	return WATCH(self, delegate, node, holder, file);
}

static void watched_undelegate(struct dn_layer *self, struct dn_node *node,
			       struct dn_delegation *holder)
{
	WATCH(self, undelegate, node, holder);
}

static int watched_locker_open(struct dn_layer *self, struct dn_node *node, bool flock,
			       const char *path, struct dn_locker **locker)
{
	return WATCH(self, locker_open, node, flock, path, locker);
}

static int watched_discard(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	return WATCH(self, discard, dir, name);
}

static uint64_t watched_ino_draw(struct dn_layer *self, const char *name)
{
	return WATCH(self, ino_draw, name);
}

static const struct dn_layer_ops watched_ops = {
	.destroy = watched_destroy,
	.root = watched_root,
	.lookup = watched_lookup,
	.get = watched_get,
	.put = watched_put,
	.idle = watched_idle,
	.getattr = watched_getattr,
	.setattr = watched_setattr,
	.readlink = watched_readlink,
	.list = watched_list,
	.make = watched_make,
	.link = watched_link,
	.unlink = watched_unlink,
	.rmdir = watched_rmdir,
	.rename = watched_rename,
	.read = watched_read,
	.write = watched_write,
	.fallocate = watched_fallocate,
	.seek = watched_seek,
	.getxattr = watched_getxattr,
	.listxattr = watched_listxattr,
	.setxattr = watched_setxattr,
	.removexattr = watched_removexattr,
	.fsync = watched_fsync,
	.statfs = watched_statfs,
	.commit = watched_commit,
	.token_make = watched_token_make,
	.token_find = watched_token_find,
};

int dn_watched_wrap(struct dn_layer **backend)
{
	const struct dn_layer_ops *offered = (*backend)->ops;
	struct watched *watched = malloc(sizeof(*watched));

	if (!watched) {
		DN_CALL(*backend, destroy);
		*backend = NULL;
		return -ENOMEM;
	}
	*watched = (struct watched){**backend, *backend, watched_ops};
	watched->ops.delegate = offered->delegate ? watched_delegate : NULL;
	watched->ops.undelegate = offered->undelegate ? watched_undelegate : NULL;
	watched->ops.locker_open = offered->locker_open ? watched_locker_open : NULL;
	watched->ops.discard = offered->discard ? watched_discard : NULL;
	watched->ops.ino_draw = offered->ino_draw ? watched_ino_draw : NULL;
	watched->layer.ops = &watched->ops;
	*backend = &watched->layer;
	return 0;
}
