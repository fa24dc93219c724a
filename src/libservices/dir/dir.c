/* The dir libservice's life, and its table of operations. */
#include "libservices/dir/dir.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <utlist.h>

#include "libservices/dir/internal.h"

enum {
	IDLE_FDS_MAX = 4096
};

static void dir_destroy(struct dn_layer *self)
{
	struct dir_layer *dir = dir_of(self);
	struct dir_device *device, *next;

	if (dir->root)
		dir_node_put(dir, dir->root);
	LL_FOREACH_SAFE(dir->devices, device, next)
		free(device);
	dir_uring_destroy(&dir->uring);
	dn_close_at(&dir->root_fd);
	pthread_rwlock_destroy(&dir->modes);
	pthread_mutex_destroy(&dir->lock);
	free(dir);
}

static int dir_root(struct dn_layer *self, struct dn_node **node, struct dn_attr *attr)
{
	struct dir_layer *dir = dir_of(self);
	int status = dir_stat(dir, dir->root_fd, attr);

	if (status)
		return status;
	dir_node_get(dir, dir->root);
	*node = (struct dn_node *)dir->root;
	return 0;
}

static void dir_get(struct dn_layer *self, struct dn_node *node)
{
	dir_node_get(dir_of(self), dir_node_of(node));
}

static void dir_put(struct dn_layer *self, struct dn_node *node)
{
	dir_node_put(dir_of(self), dir_node_of(node));
}

static int dir_statfs(struct dn_layer *self, struct statvfs *usage)
{
	return fstatvfs(dir_of(self)->root_fd, usage) < 0 ? -errno : 0;
}

/* Whatever has returned is in the kernel already. */
static int dir_commit(struct dn_layer *self)
{
	(void)self;
	return 0;
}

static const struct dn_layer_ops dir_ops = {
	.destroy = dir_destroy,
	.root = dir_root,
	.lookup = dir_lookup,
	.get = dir_get,
	.put = dir_put,
	.idle = dir_idle,
	.getattr = dir_getattr,
	.setattr = dir_setattr,
	.readlink = dir_readlink,
	.list = dir_list,
	.make = dir_make,
	.link = dir_link,
	.unlink = dir_unlink,
	.rmdir = dir_rmdir,
	.rename = dir_rename,
	.read = dir_read,
	.write = dir_write,
	.fallocate = dir_fallocate,
	.seek = dir_seek,
	.getxattr = dir_getxattr,
	.listxattr = dir_listxattr,
	.setxattr = dir_setxattr,
	.removexattr = dir_removexattr,
	.fsync = dir_fsync,
	.statfs = dir_statfs,
	.commit = dir_commit,
	.token_make = dir_token_make,
	.token_find = dir_token_find,
};

static unsigned default_idle_fds(void)
{
	struct rlimit limit = {0};

	getrlimit(RLIMIT_NOFILE, &limit);
	return dn_min(limit.rlim_cur / 4, IDLE_FDS_MAX);
}

static const char *remedy_for(int code)
{
	if (code == ENOENT)
		return "create it, or name another";
	if (code == EACCES)
		return "give this user access to it, or name another";
	return "name a directory that this user can open";
}

static int root_open(struct dir_layer *dir, const struct dn_dir_config *config,
		     struct dn_error *error)
{
	dir_held struct dir_file *file = NULL;
	struct dn_attr attr;
	struct stat info;

	dir->root_fd = open(config->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (dir->root_fd < 0 || fstat(dir->root_fd, &info) < 0)
		return dn_fail(error, -errno, "cannot open the backend directory %s: %s; %s",
			       config->path, strerror(errno), remedy_for(errno));
	dir->root_device = info.st_dev;
	if (!config->no_handles)
		dir_handles_probe(dir);

	int anchor = open(DIR_PATH(dir->root_fd), O_PATH | O_CLOEXEC);

	if (anchor < 0)
		return dn_fail(error, -errno,
			       "cannot reach %s through /proc/self/fd: %s; mount /proc",
			       config->path, strerror(errno));

	int status = dir_node_enter(dir, anchor, NULL, NULL, &file, &attr);

	if (status)
		return dn_fail(error, status, "cannot examine the backend directory %s: %s",
			       config->path, strerror(-status));
	file->pinned = true;
	dir->root = dir_node_of(dir_node_export(file));
	return 0;
}

int dn_dir_create(const struct dn_dir_config *config, struct dn_layer **layer,
		  struct dn_error *error)
{
	struct dir_layer *dir = calloc(1, sizeof(*dir));

	if (!dir)
		return dn_fail(error, -ENOMEM, "no memory for the backend %s", config->path);
	dir->layer.ops = &dir_ops;
	dir->privileged = !geteuid();
	dir->idle_fds_max = config->idle_fds_max ? config->idle_fds_max : default_idle_fds();
	pthread_mutex_init(&dir->lock, NULL);
	pthread_rwlock_init(&dir->modes, NULL);
	dir_uring_init(&dir->uring, !config->no_uring);

	int status = root_open(dir, config, error);

	if (status) {
		dir_destroy(&dir->layer);
		return status;
	}

	struct statvfs usage;

	dir->layer.read_only = !dir_statfs(&dir->layer, &usage) && usage.f_flag & ST_RDONLY;
	*layer = &dir->layer;
	return 0;
}

int dn_dir_node_open(struct dn_layer *layer, struct dn_node *node)
{
	dir_held struct dir_file *file = NULL;
	int status = dir_file_hold(layer, node, &file);

	return status ? status : dir_file_open(file, O_RDONLY);
}
