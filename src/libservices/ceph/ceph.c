/* The ceph libservice's life, and its table of operations. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "libservices/ceph/full.h"
#include "libservices/ceph/internal.h"

enum {
	IDLE_HANDLES_MAX = 1024,
	DENTRIES_DEFAULT = 16384,
};

static void cfs_destroy(struct dn_layer *self)
{
	struct cfs_layer *cfs = cfs_of(self);

	cfs_session_watch(cfs, false);
	cfs_delegations_stop(cfs);
	if (cfs->root)
		cfs_put(self, (struct dn_node *)cfs->root);
	cfs_stalls_destroy(&cfs->stalls);
	ceph_shutdown(cfs->mount);
	if (cfs->self)
		ceph_userperm_destroy(cfs->self);
	pthread_cond_destroy(&cfs->returner_work);
	pthread_mutex_destroy(&cfs->watch_lock);
	pthread_mutex_destroy(&cfs->lock);
	free(cfs);
}

static int cfs_root(struct dn_layer *self, struct dn_node **node, struct dn_attr *attr)
{
	struct dn_node *root = (struct dn_node *)cfs_of(self)->root;
	int status = cfs_getattr(self, root, attr);

	if (status)
		return status;
	cfs_get(self, root);
	*node = root;
	return 0;
}

static int cfs_statfs(struct dn_layer *self, struct statvfs *usage)
{
	struct cfs_layer *cfs = cfs_of(self);

	return cfs_result(cfs, ceph_ll_statfs(cfs->mount, cfs->root->inode, usage));
}

static const struct dn_layer_ops cfs_ops = {
	.destroy = cfs_destroy,
	.root = cfs_root,
	.lookup = cfs_lookup,
	.get = cfs_get,
	.put = cfs_put,
	.idle = cfs_idle,
	.getattr = cfs_getattr,
	.setattr = cfs_setattr,
	.readlink = cfs_readlink,
	.list = cfs_list,
	.make = cfs_full_make,
	.link = cfs_full_link,
	.unlink = cfs_unlink,
	.rmdir = cfs_rmdir,
	.rename = cfs_full_rename,
	.read = cfs_read,
	.write = cfs_write,
	.fallocate = cfs_fallocate,
	.seek = cfs_seek,
	.getxattr = cfs_getxattr,
	.listxattr = cfs_listxattr,
	.setxattr = cfs_full_setxattr,
	.removexattr = cfs_full_removexattr,
	.fsync = cfs_fsync,
	.statfs = cfs_statfs,
	.commit = cfs_commit,
	.token_make = cfs_token_make,
	.token_find = cfs_token_find,
	.delegate = cfs_delegate,
	.undelegate = cfs_undelegate,
	.locker_open = cfs_locker_open,
	.ino_draw = cfs_ino_draw,
};

/* A failure is the stalled request's to report. */
static void journal_flush(void *cfs)
{
	cfs_sync(cfs, NULL);
}

static int root_enter(struct cfs_layer *cfs)
{
	struct dn_node *root = NULL;
	struct dn_attr attr;
	Inode *inode;

	cfs->self = ceph_userperm_new(geteuid(), getegid(), 0, NULL);

	int status = cfs->self ? ceph_ll_lookup_root(cfs->mount, &inode) : -ENOMEM;

	if (!status)
		status = cfs_node_examine(cfs, inode, &root, &attr);
	if (status)
		return status;
	cfs->root = cfs_node_of(root);
	cfs->layer.read_only = cfs_is_frozen(root);
	cfs_delegations_start(cfs);
	return 0;
}

int dn_ceph_create(const struct dn_ceph_config *config, struct dn_layer **layer,
		   struct dn_error *error)
{
	struct cfs_layer *cfs = calloc(1, sizeof(*cfs));

	if (!cfs)
		return dn_fail(error, -ENOMEM, "no memory for a Ceph client");
	pthread_mutex_init(&cfs->lock, NULL);
	pthread_mutex_init(&cfs->watch_lock, NULL);
	pthread_cond_init(&cfs->returner_work, NULL);

	int status = cfs_connect(config, cfs, error);

	if (status) {
		free(cfs);
		return status;
	}
	cfs_stalls_init(&cfs->stalls, journal_flush, cfs);
	cfs->layer.ops = &cfs_ops;
	cfs->idle_max = config->idle_handles_max ? config->idle_handles_max : IDLE_HANDLES_MAX;
	cfs->dentries = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
	cfs->syncs = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
	status = root_enter(cfs);
	if (status) {
		cfs_destroy(&cfs->layer);
		return dn_fail(
			error, status,
			"cannot examine the backend's root in CephFS: %s; check 'ceph status'",
			strerror(-status));
	}
	cfs->evicted = config->evicted;
	cfs->evicted_context = config->evicted_context;
	cfs_session_watch(cfs, config->evicted);
	*layer = &cfs->layer;
	return 0;
}

/* Some renames change the setting for a moment, under this lock, and would put the old one back. */
void dn_ceph_limit_dentries(struct dn_layer *layer, unsigned count)
{
	struct cfs_layer *cfs = cfs_of(layer);
	struct timespec deadline;
	char text[16];

	clock_gettime(CLOCK_MONOTONIC, &deadline);
	deadline.tv_sec++;
	if (pthread_rwlock_clockrdlock(&cfs->dentries, CLOCK_MONOTONIC, &deadline))
		return;
	snprintf(text, sizeof(text), "%u", count ? count : DENTRIES_DEFAULT);
	ceph_conf_set(cfs->mount, "client_cache_size", text);
	pthread_rwlock_unlock(&cfs->dentries);
}

uint64_t dn_ceph_client_id(struct dn_layer *layer)
{
	return ceph_get_instance_id(cfs_of(layer)->mount);
}
