#include "libservices/quota.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <utlist.h>

#include "common/account.h"
#include "common/clock.h"
#include "common/util.h"
#include "libservices/forward.h"

#define REMINDER_PAUSE_NS (100 * DN_NS_PER_MS)

enum {
	REPORT_BLOCK_BYTES = 4096
};

struct quota {
	struct dn_forward forward;
	struct dn_quota_config config;

	pthread_rwlock_t lock; /* shared for a change, and exclusive to measure */
	_Atomic bool measured, exact;
	_Atomic int64_t used_bytes;	  /* with what changes in progress have reserved */
	_Atomic uint64_t unsettled_ns;	  /* the last change or measurement */
	_Atomic uint64_t lingering_bytes; /* freed, and perhaps still in the backend's sum */
	_Atomic uint64_t reminded_ns;
};

/* A name that the walk has still to look at. */
struct entry {
	struct entry *next;
	struct dn_node *dir; /* referenced */
	char name[];
};

struct walk {
	struct entry *entries, *listed;
	unsigned names_left;
	uint64_t bytes;
};

static struct quota *quota_of(struct dn_layer *self)
{
	return DN_CONTAINER(self, struct quota, forward.layer);
}

static int entry_note(void *context, const char *name, uint64_t ino, uint32_t type)
{
	struct walk *walk = context;

	(void)ino;
	(void)type;
	if (!walk->names_left--)
		return -E2BIG;

	struct entry *entry = malloc(sizeof(*entry) + strlen(name) + 1);

	if (!entry)
		return -ENOMEM;
	strcpy(entry->name, name);
	LL_PREPEND(walk->listed, entry);
	return 0;
}

static int dir_list(struct dn_layer *layer, struct walk *walk, struct dn_node *dir)
{
	int status = DN_CALL(layer, list, dir, entry_note, walk);

	while (walk->listed) {
		struct entry *entry = walk->listed;

		walk->listed = entry->next;
		entry->dir = dir;
		DN_CALL(layer, get, dir);
		LL_PREPEND(walk->entries, entry);
	}
	return status;
}

static int entry_measure(struct dn_layer *layer, struct walk *walk, const struct entry *entry)
{
	struct dn_node *node;
	struct dn_attr attr;
	int status = DN_CALL(layer, lookup, entry->dir, entry->name, &node, &attr);

	if (status < 0)
		return status == -ENOENT ? 0 : status;
	if (S_ISDIR(attr.mode))
		status = dir_list(layer, walk, node);
	else
		walk->bytes += attr.size / dn_max(attr.nlink, 1); /* each name brings its part */
	DN_CALL(layer, put, node);
	return status;
}

static int tree_walk(struct quota *quota, struct dn_node *root, uint64_t *bytes)
{
	struct dn_layer *layer = quota->forward.below;
	struct walk walk = {.names_left = quota->config.walk_names_max};
	int status = dir_list(layer, &walk, root);

	while (walk.entries) {
		struct entry *entry = walk.entries;

		walk.entries = entry->next;
		if (!status)
			status = entry_measure(layer, &walk, entry);
		DN_CALL(layer, put, entry->dir);
		free(entry);
	}
	*bytes = walk.bytes;
	return status;
}

static bool wants_measuring(const struct quota *quota, bool again)
{
	return !quota->measured ||
	       (again && !quota->exact &&
		dn_monotonic_ns() - quota->unsettled_ns >= quota->config.settle_ns);
}

/* With the exclusive lock. No program asked for this work, so none pays for it. */
static int tree_measure(struct quota *quota)
{
	struct dn_layer *layer = quota->forward.below;
	struct dn_node *root;
	struct dn_attr attr;
	uint64_t bytes;
	DN_ON_ACCOUNT(dn_account_current());
	int status = DN_CALL(layer, root, &root, &attr);

	if (status < 0)
		return status;

	bool walked = !tree_walk(quota, root, &bytes);

	status = walked ? 0 : quota->config.sum(quota->config.sum_context, &bytes);
	DN_CALL(layer, put, root);
	if (status < 0)
		return status;
	quota->used_bytes = (int64_t)dn_min(bytes, INT64_MAX / 2);
	quota->exact = walked && layer->stable;
	quota->unsettled_ns = dn_monotonic_ns();
	quota->measured = true;
	return 0;
}

static int figure_refresh(struct quota *quota, bool again)
{
	if (!wants_measuring(quota, again))
		return 0;
	pthread_rwlock_wrlock(&quota->lock);

	int status = wants_measuring(quota, again) ? tree_measure(quota) : 0;

	pthread_rwlock_unlock(&quota->lock);
	return status;
}

/* The backend refuses by the sum that it last heard of, which may still have freed bytes in it.
 * Asking for that sum brings it up to date. No program pays for the question. */
static void backend_remind(struct quota *quota)
{
	uint64_t lingering = quota->lingering_bytes, used = quota->used_bytes, sum;

	if (!lingering || used + lingering <= quota->config.limit_bytes ||
	    dn_monotonic_ns() - quota->reminded_ns < REMINDER_PAUSE_NS)
		return;

	DN_ON_ACCOUNT(dn_account_current());

	quota->reminded_ns = dn_monotonic_ns();
	/* A hint: bytes that are freed meanwhile may be missed. */
	if (!quota->config.sum(quota->config.sum_context, &sum))
		quota->lingering_bytes = dn_min(lingering, sum);
}

static bool bytes_reserve(struct quota *quota, uint64_t bytes)
{
	int64_t used = quota->used_bytes, limit = (int64_t)quota->config.limit_bytes;

	do
		if (bytes && (used > limit || bytes > (uint64_t)(limit - used)))
			return false;
	while (!atomic_compare_exchange_weak(&quota->used_bytes, &used, used + (int64_t)bytes));
	return true;
}

/* A change that adds at most so many bytes. Unless this fails, change_end() must follow. One that
 * adds none is never refused. */
static int change_begin(struct quota *quota, uint64_t bytes)
{
	int status = bytes ? figure_refresh(quota, true) : 0;

	if (status < 0)
		return status;
	pthread_rwlock_rdlock(&quota->lock);
	if (!bytes_reserve(quota, bytes)) {
		pthread_rwlock_unlock(&quota->lock);
		return -EDQUOT;
	}
	if (bytes)
		backend_remind(quota);
	return 0;
}

/* freed_bytes includes what was reserved and not used. */
static void change_end(struct quota *quota, uint64_t freed_bytes)
{
	int64_t used = quota->used_bytes;

	while (freed_bytes &&
	       !atomic_compare_exchange_weak(&quota->used_bytes, &used,
					     used - (int64_t)dn_min(freed_bytes, used)))
		;
	if (freed_bytes)
		quota->lingering_bytes += freed_bytes;
	if (!quota->exact)
		quota->unsettled_ns = dn_monotonic_ns();
	pthread_rwlock_unlock(&quota->lock);
}

/* A file without a name is in no tree. */
static uint64_t growth(const struct dn_attr *attr, uint64_t size)
{
	return attr->nlink && size > attr->size ? size - attr->size : 0;
}

static ssize_t quota_write(struct dn_layer *self, struct dn_node *node, const void *buffer,
			   size_t size, uint64_t offset, struct dn_audience audience)
{
	struct dn_attr attr;
	int status = DN_FORWARD(self, getattr, node, &attr);
	uint64_t reserved = status || !size ? 0 : growth(&attr, offset + size);

	if (status < 0 || (status = change_begin(quota_of(self), reserved)) < 0)
		return status;

	ssize_t written = DN_FORWARD(self, write, node, buffer, size, offset, audience);

	change_end(quota_of(self), reserved - (written > 0 ? growth(&attr, offset + written) : 0));
	return written;
}

static int quota_fallocate(struct dn_layer *self, struct dn_node *node, int mode, uint64_t offset,
			   uint64_t size)
{
	struct dn_attr attr;
	int status = DN_FORWARD(self, getattr, node, &attr);
	uint64_t reserved = status || mode & FALLOC_FL_KEEP_SIZE ? 0 : growth(&attr, offset + size);

	if (status < 0 || (status = change_begin(quota_of(self), reserved)) < 0)
		return status;
	status = DN_FORWARD(self, fallocate, node, mode, offset, size);
	change_end(quota_of(self), status < 0 ? reserved : 0);
	return status;
}

static int quota_setattr(struct dn_layer *self, struct dn_node *node, const struct dn_attr *wanted,
			 uint32_t fields)
{
	if (!(fields & DN_SET_SIZE))
		return DN_FORWARD(self, setattr, node, wanted, fields);

	struct dn_attr attr;
	int status = DN_FORWARD(self, getattr, node, &attr);
	uint64_t reserved = status ? 0 : growth(&attr, wanted->size);

	if (status < 0 || (status = change_begin(quota_of(self), reserved)) < 0)
		return status;

	uint64_t cut = attr.nlink && wanted->size < attr.size ? attr.size - wanted->size : 0;

	status = DN_FORWARD(self, setattr, node, wanted, fields);
	change_end(quota_of(self), status < 0 ? reserved : cut);
	return status;
}

/* A symbolic link counts by its length. It is not refused, as CephFS would not refuse it. */
static int quota_make(struct dn_layer *self, struct dn_node *dir, const char *name,
		      const struct dn_new_file *file, struct dn_node **node, struct dn_attr *attr)
{
	if (!S_ISLNK(file->mode))
		return DN_FORWARD(self, make, dir, name, file, node, attr);
	change_begin(quota_of(self), 0);

	int status = DN_FORWARD(self, make, dir, name, file, node, attr);

	if (!status)
		quota_of(self)->used_bytes += (int64_t)attr->size;
	change_end(quota_of(self), 0);
	return status;
}

/* What the tree would lose with that name. */
static uint64_t name_worth(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	struct dn_node *node;
	struct dn_attr attr;

	if (DN_FORWARD(self, lookup, dir, name, &node, &attr) < 0)
		return 0;
	DN_FORWARD(self, put, node);
	return !S_ISDIR(attr.mode) && attr.nlink == 1 ? attr.size : 0;
}

static int name_remove(struct dn_layer *self, struct dn_node *dir, const char *name, bool may_wait)
{
	change_begin(quota_of(self), 0);

	uint64_t worth = name_worth(self, dir, name);
	int status = may_wait ? DN_FORWARD(self, discard, dir, name)
			      : DN_FORWARD(self, unlink, dir, name);

	change_end(quota_of(self), status < 0 ? 0 : worth);
	return status;
}

static int quota_unlink(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	return name_remove(self, dir, name, false);
}

static int quota_discard(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	return name_remove(self, dir, name, true);
}

/* It holds the lock even if it replaces nothing, as a walk could meet a moving name twice. */
static int quota_rename(struct dn_layer *self, struct dn_node *from_dir, const char *from,
			struct dn_node *to_dir, const char *to, unsigned flags)
{
	bool replaces = !(flags & (RENAME_NOREPLACE | RENAME_EXCHANGE)) &&
			(from_dir != to_dir || strcmp(from, to));

	change_begin(quota_of(self), 0);

	uint64_t worth = replaces ? name_worth(self, to_dir, to) : 0;
	int status = DN_FORWARD(self, rename, from_dir, from, to_dir, to, flags);

	change_end(quota_of(self), status < 0 ? 0 : worth);
	return status;
}

static int quota_statfs(struct dn_layer *self, struct statvfs *usage)
{
	struct quota *quota = quota_of(self);
	int status = figure_refresh(quota, true) ?: DN_FORWARD(self, statfs, usage);
	uint64_t limit = quota->config.limit_bytes;

	if (status < 0)
		return status;

	uint64_t left = (limit - dn_min(limit, quota->used_bytes)) / REPORT_BLOCK_BYTES;

	/* A cluster without a manager reports a size of 0. */
	usage->f_bavail =
		usage->f_blocks
			? dn_min(left, usage->f_bavail * usage->f_frsize / REPORT_BLOCK_BYTES)
			: left;
	usage->f_bfree = left;
	usage->f_blocks = limit / REPORT_BLOCK_BYTES;
	usage->f_bsize = usage->f_frsize = REPORT_BLOCK_BYTES;
	return 0;
}

static void quota_destroy(struct dn_layer *self)
{
	DN_FORWARD(self, destroy);
	pthread_rwlock_destroy(&quota_of(self)->lock);
	free(quota_of(self));
}

int dn_quota_wrap(const struct dn_quota_config *config, struct dn_layer **layer)
{
	struct quota *quota = calloc(1, sizeof(*quota));

	if (!quota)
		return -ENOMEM;

	struct dn_layer_ops *ops = &quota->forward.ops;

	dn_forward_init(&quota->forward, *layer);
	quota->config = *config;
	quota->lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
	ops->destroy = quota_destroy;
	ops->write = quota_write;
	ops->fallocate = quota_fallocate;
	ops->setattr = quota_setattr;
	ops->make = quota_make;
	ops->unlink = quota_unlink;
	ops->discard = ops->discard ? quota_discard : NULL;
	ops->rename = quota_rename;
	ops->statfs = quota_statfs;
	*layer = &quota->forward.layer;
	return 0;
}
