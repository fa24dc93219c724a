/* A union's life cycle, and its table of operations.
 *
 * A lower layer that was once an upper layer makes sense only over its own lowers. It becomes a
 * read-only union with all the layers below it, and that is our last lower.
 */
#include "common/clock.h"
#include "libservices/union/internal.h"

static void union_destroy(struct dn_layer *self)
{
	union_fs_free(union_of(self));
}

static int union_root(struct dn_layer *self, struct dn_node **node, struct dn_attr *attr)
{
	struct union_node *root = union_of(self)->root;
	int status = union_getattr(self, (struct dn_node *)root, attr);

	if (status)
		return status;
	union_node_get(root);
	*node = (struct dn_node *)root;
	return 0;
}

static void union_get(struct dn_layer *self, struct dn_node *node)
{
	(void)self;
	union_node_get(union_node_of(node));
}

static void union_put(struct dn_layer *self, struct dn_node *node)
{
	union_node_put(union_of(self), union_node_of(node));
}

static void union_idle(struct dn_layer *self, struct dn_node *file)
{
	struct union_node *node = union_node_of(file);

	if (node->upper)
		UPPER(union_of(self), idle, node->upper);
	if (node->origin)
		LOWER(node->origin, idle);
}

static int union_statfs(struct dn_layer *self, struct statvfs *usage)
{
	struct union_fs *fs = union_of(self);
	struct dn_layer *layer = fs->upper ? fs->upper : fs->base.lowers[0].layer;
	int status = DN_CALL(layer, statfs, usage);

	if (!status && self->read_only)
		usage->f_flag |= ST_RDONLY;
	return status;
}

static const struct dn_layer_ops union_ops = {
	.destroy = union_destroy,
	.root = union_root,
	.lookup = union_lookup,
	.get = union_get,
	.put = union_put,
	.idle = union_idle,
	.getattr = union_getattr,
	.setattr = union_setattr,
	.readlink = union_readlink,
	.list = union_list,
	.make = union_make,
	.link = union_link,
	.unlink = union_unlink,
	.discard = union_discard,
	.rmdir = union_rmdir,
	.rename = union_rename,
	.read = union_read,
	.write = union_write,
	.fallocate = union_fallocate,
	.seek = union_seek,
	.locate = union_locate,
	.getxattr = union_getxattr,
	.listxattr = union_listxattr,
	.setxattr = union_setxattr,
	.removexattr = union_removexattr,
	.fsync = union_fsync,
	.statfs = union_statfs,
};

const char *union_lower_name(const struct dn_union_config *config, size_t index)
{
	return config->lower_names ? config->lower_names[index] : "unnamed";
}

static int nest(const struct dn_union_config *config, size_t index, struct union_lower *lower,
		struct dn_error *error)
{
	struct dn_union_config below = {
		.upper = config->lowers[index],
		.lowers = config->lowers + index + 1,
		.lower_names = config->lower_names ? config->lower_names + index + 1 : NULL,
		.lower_count = config->lower_count - index - 1,
		.read_only = true,
	};
	struct dn_error why;
	int status = dn_union_create(&below, &lower->layer, &why);

	if (status)
		return dn_fail(error, status,
			       "lower layer %s is another union's upper layer, so that union's "
			       "lower layers must follow it, and no others: %s",
			       union_lower_name(config, index), why.text);
	lower->nested = true;
	return 0;
}

static int add_lowers(struct union_fs *fs, const struct dn_union_config *config,
		      struct dn_error *error)
{
	for (size_t i = 0; i < config->lower_count; i++) {
		int status = union_control_present(config->lowers[i]);

		fs->base.lowers[fs->base.count++].layer = config->lowers[i];
		fs->layer.stable &= config->lowers[i]->stable;
		if (status > 0)
			return nest(config, i, &fs->base.lowers[i], error);
		if (status)
			return dn_fail(error, status, "cannot read lower layer %s: %s",
				       union_lower_name(config, i), strerror(-status));
	}
	return 0;
}

int union_fs_make(const struct dn_union_config *config, struct union_fs **made,
		  struct dn_error *error)
{
	struct dn_layer *upper = config->upper;
	struct timespec now = dn_wall_time();
	struct union_fs *fs;
	int status;

	*made = NULL;
	if ((!upper && !config->lower_count) || config->lower_count > UNION_LOWERS_MAX)
		return dn_fail(error, -EINVAL, "a union needs a layer, and at most %d lower ones",
			       UNION_LOWERS_MAX);
	if (!(*made = fs = malloc(sizeof(*fs))))
		return dn_fail(error, -ENOMEM, "out of memory");
	*fs = (struct union_fs){
		.layer = {.ops = &union_ops,
			  .stable = !upper || upper->stable,
			  .read_only = !upper || upper->read_only || config->read_only},
		.upper = upper,
		.base.lowers = calloc(config->lower_count + 1, sizeof(*fs->base.lowers)),
		.work_serial = now.tv_sec * DN_NS_PER_S + now.tv_nsec,
		.nodes.mutex = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
		.tombstones = {.mutex = PTHREAD_MUTEX_INITIALIZER,
			       .file_lock = PTHREAD_MUTEX_INITIALIZER},
		.index.mutex = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
		.claims = {PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP, PTHREAD_COND_INITIALIZER, NULL},
	};
	if (!fs->base.lowers)
		return dn_fail(error, -ENOMEM, "out of memory");
	if ((status = add_lowers(fs, config, error)))
		return status;
	if ((status = union_base_open_root(&fs->base)))
		return dn_fail(error, status, "cannot read the lower layers: %s",
			       strerror(-status));
	return 0;
}

void union_fs_free(struct union_fs *fs)
{
	if (!fs)
		return;
	if (fs->root)
		union_node_put(fs, fs->root);
	union_nodes_trim(fs, 0);
	union_tombstones_free(fs);
	union_index_clear(&fs->index);
	union_origin_free(fs->base.root);

	struct dn_node *dirs[] = {fs->work, fs->index_dir, fs->control, fs->upper_root};
	for (size_t i = 0; i < DN_COUNT(dirs); i++) {
		if (dirs[i])
			UPPER(fs, put, dirs[i]);
	}
	for (uint32_t i = 0; i < fs->base.count; i++) {
		union_census_free(fs->base.lowers[i].census);
		if (fs->base.lowers[i].nested)
			DN_CALL(fs->base.lowers[i].layer, destroy);
	}
	free(fs->base.lowers);
	free(fs);
}

static int start(struct union_fs *fs, const struct dn_union_config *config, struct dn_error *error)
{
	int status = 0;

	if (fs->upper) {
		if ((status = union_control_open(fs, config, error)) ||
		    (status = union_journal_recover(fs, error)))
			return status;
		status = union_index_load(fs) ?: union_tombstones_load(fs);
	}
	if (status || (status = union_root_load(fs)))
		dn_error_set(error, "cannot read the union's layers: %s", strerror(-status));
	return status;
}

int dn_union_create(const struct dn_union_config *config, struct dn_layer **layer,
		    struct dn_error *error)
{
	struct union_fs *fs;
	int status = union_fs_make(config, &fs, error);

	if (!status)
		status = start(fs, config, error);
	if (status)
		union_fs_free(fs);
	else
		*layer = &fs->layer;
	return status;
}
