/* The life of the cache and of its branches.
 *
 * A branch ends with its last opener. One that was retained lies dormant instead, and gives way to
 * any branch through which it could be changed.
 */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/log.h"
#include "libservices/cache/state.h"
#include "libservices/path.h"

#define DORMANT_MAX 256

static void dormant_end(struct dn_cache *cache, const char *path, enum dn_retention longest);

static struct dn_cache *cache_allocate(struct dn_layer *backend,
				       const struct dn_cache_config *config)
{
	struct dn_cache *cache = calloc(1, sizeof(*cache));

	if (!cache || cache_bounce_init(&cache->bounces) < 0) {
		free(cache);
		return NULL;
	}
	cache->backend = backend;
	cache->number = config->number;
	cache->spare_bytes = config->spare_bytes;
	cache->inherits = config->inherits;
	cache->inherits_context = config->context;
	cache->pool.dirty_bytes_max = config->dirty_bytes;
	cache->age_ns = (config->writeback_age_ms ?: DN_WRITEBACK_AGE_DEFAULT_MS) * DN_NS_PER_MS;
	pthread_mutex_init(&cache->branches_lock, NULL);
	pthread_mutex_init(&cache->nameless_lock, NULL);
	pthread_mutex_init(&cache->lock, NULL);
	pthread_cond_init(&cache->progress, NULL);
	pthread_mutex_init(&cache->leases.lock, NULL);
	pthread_cond_init(&cache->leases.gone, NULL);
	pthread_cond_init(&cache->flusher_work, NULL);
	cache_crew_init(&cache->readers, "dn-read-ahead");
	cache_crew_init(&cache->writers, "dn-write-back");
	return cache;
}

/* Leaves the last service's changes in the keeper. */
static void cache_free(struct dn_cache *cache)
{
	cache_writeback_stop(cache);
	cache_nodes_purge(cache, NULL);
	cache_crew_destroy(&cache->readers);
	cache_crew_destroy(&cache->writers);
	cache_pool_leave(&cache->pool);
	cache_bounce_destroy(&cache->bounces);
	dn_region_close(&cache->ledger_region);
	free(cache);
}

static int cache_inherit(struct dn_cache *cache, struct dn_error *error)
{
	struct dn_region old = {0};
	int status = cache_old_ledger_open(cache->pool.arena, cache->number, &old, error);

	if (!status)
		status = cache_recover(cache, old.base, error);
	dn_region_close(&old);
	return status;
}

static int cache_start(struct dn_cache *cache, struct dn_error *error)
{
	struct dn_arena *arena = cache->pool.arena;
	int status = cache_ledger_create(cache, arena->epoch);

	if (!status)
		status = cache_writeback_start(cache);
	if (!status && dn_arena_has_bequest(arena, cache->number) &&
	    (status = cache_inherit(cache, error)) < 0)
		return status;
	if (!status && cache->number)
		status = dn_keeper_put(arena->keeper,
				       cache_ledger_name(arena->prefix, cache->number).text,
				       cache->ledger_region.fd);
	if (!status && !cache->number)
		arena->first_ledger = cache->ledger_region.fd;
	return status < 0 ? cache_setup_failed(status, error) : 0;
}

int dn_cache_open(struct dn_arena *arena, struct dn_layer *backend,
		  const struct dn_cache_config *config, struct dn_cache **cache,
		  struct dn_error *error)
{
	struct dn_cache *made = cache_allocate(backend, config);

	if (!made)
		return dn_fail(error, -ENOMEM, "no memory for the cache");
	cache_pool_join(&made->pool, arena, config->budget_bytes);

	int status = cache_start(made, error);

	if (status < 0)
		cache_free(made);
	else
		*cache = made;
	return status;
}

int dn_cache_create(struct dn_layer *backend, const struct dn_cache_config *config,
		    struct dn_cache **cache, struct dn_error *error)
{
	struct dn_cache_config only = *config;
	struct dn_arena *arena;
	int status = dn_arena_create(config->keeper, config->budget_bytes, &arena, error);

	*cache = NULL;
	if (status < 0)
		return status;
	only.budget_bytes = 0;
	status = dn_cache_open(arena, backend, &only, cache, error);
	if (!status)
		status = dn_arena_settle(arena, error);
	if (!status) {
		(*cache)->owns_arena = true;
		return 0;
	}
	if (*cache)
		cache_free(*cache);
	*cache = NULL;
	cache_arena_free(arena);
	return status;
}

int dn_cache_drain(struct dn_cache *cache)
{
	return cache_writeback_branch(cache, NULL, false);
}

void dn_cache_destroy(struct dn_cache *cache)
{
	struct dn_arena *arena = cache->pool.arena;
	bool owns_arena = cache->owns_arena;
	int status = dn_cache_drain(cache);

	if (status < 0)
		dn_log("lost recovered changes, which could not be written back: %s",
		       strerror(-status));
	dn_keeper_drop(arena->keeper, cache_ledger_name(arena->prefix, cache->number).text);
	dormant_end(cache, "/", DN_RETAIN_ALWAYS);
	cache_free(cache);
	if (owns_arena)
		dn_arena_destroy(arena);
}

void dn_cache_get_stats(struct dn_cache *cache, struct dn_cache_stats *stats)
{
	const struct pool *pool = &cache->pool;

	DN_GUARD(&pool->arena->lock);

	*stats = (struct dn_cache_stats){
		.budget_bytes = pool->share->budget_bytes,
		.used_bytes = pool->used_frames * DN_PAGE_BYTES + pool->reserved_bytes,
		.dirty_bytes = pool->dirty_pages * DN_PAGE_BYTES,
		.dirty_limit_bytes = cache->dirty_limit * DN_PAGE_BYTES,
		.fetched_bytes = cache->fetched_bytes,
		.flushed_bytes = cache->flushed_bytes,
		.waiting_writers = cache->waiting_writers,
		.room_waits = cache->room_waits,
	};
}

int dn_cache_index_fd(struct dn_cache *cache)
{
	return cache->pool.arena->index_region.fd;
}

static bool overlaps(const struct branch *branch, const char *path)
{
	return dn_path_within_live(path, branch->path) || dn_path_within_live(branch->path, path);
}

static const struct branch *conflict_find(const struct dn_cache *cache, const char *path,
					  enum dn_consistency mode)
{
	for (const struct branch *other = cache->branches; other; other = other->next) {
		if (mode != DN_SHARED && other->mode != DN_SHARED &&
		    (mode == DN_EXCLUSIVE || other->mode == DN_EXCLUSIVE) && overlaps(other, path))
			return other;
	}
	return NULL;
}

static int root_open(struct branch *branch, bool create)
{
	struct dn_cache *cache = branch->cache;
	uint64_t stamp = cache_nodes_stamp(cache);
	struct dn_node *lower;
	struct dn_attr attr;
	int status = dn_path_open_dir(cache->backend, branch->path, create, &lower, &attr);

	if (status < 0)
		return status;
	if (branch->mode != DN_SHARED)
		return cache_node_obtain(cache, branch, lower, &attr, stamp, &branch->root);
	branch->lower_root = lower;
	return 0;
}

static int branch_create(struct dn_cache *cache, const char *path, enum dn_consistency mode,
			 bool create, struct dn_layer **layer)
{
	struct branch *branch = calloc(1, sizeof(*branch) + strlen(path) + 1);

	if (!branch)
		return -ENOMEM;
	branch->layer.ops = mode == DN_SHARED ? &cache_shared_ops : &cache_cached_ops;
	branch->layer.stable = mode != DN_SHARED;
	branch->layer.read_only = mode == DN_IMMUTABLE || cache->backend->read_only;
	branch->layer.realm = cache->backend->realm;
	branch->layer.keeps_mtime = mode == DN_EXCLUSIVE;
	branch->cache = cache;
	branch->mode = mode;
	branch->tag = dn_cache_tree_tag(path);
	branch->openers = 1;
	strcpy(branch->path, path);

	int status = root_open(branch, create);

	if (status < 0) {
		free(branch);
		return status;
	}
	LL_PREPEND(cache->branches, branch);
	cache->exclusive_branches += mode == DN_EXCLUSIVE;
	*layer = &branch->layer;
	return 0;
}

/* Write-back may still be at work on a deleted file. */
static struct node *root_take(struct branch *branch)
{
	DN_GUARD(&branch->cache->nameless_lock);
	struct node *root = branch->root;

	branch->root = NULL;
	return root;
}

static void branch_empty(struct branch *branch)
{
	int status =
		branch->layer.read_only ? 0 : cache_writeback_branch(branch->cache, branch, false);

	cache_node_put(root_take(branch));

	size_t dirty = cache_nodes_purge(branch->cache, branch);

	if (dirty && status < 0)
		dn_log("lost changes to %zu files under %s, which could not be written back: %s",
		       dirty, branch->path, strerror(-status));
}

static void branch_end(struct branch *branch)
{
	struct dn_cache *cache = branch->cache;

	if (branch->mode == DN_SHARED)
		DN_CALL(cache->backend, put, branch->lower_root);
	else
		branch_empty(branch);
	LL_DELETE(cache->branches, branch);
	cache->exclusive_branches -= branch->mode == DN_EXCLUSIVE;
	free(branch);
}

/* Ends the dormant branches that overlap path, and are retained no longer than this. */
static void dormant_end(struct dn_cache *cache, const char *path, enum dn_retention longest)
{
	struct branch *branch, *next;

	LL_FOREACH_SAFE(cache->branches, branch, next) {
		if (!branch->openers && branch->retention <= longest && overlaps(branch, path))
			branch_end(branch);
	}
}

void dn_cache_forget_deleted(struct dn_cache *cache)
{
	struct branch *branch, *next;
	DN_GUARD(&cache->branches_lock);

	LL_FOREACH_SAFE(cache->branches, branch, next) {
		struct dn_node *dir;
		struct dn_attr attr;

		if (branch->openers)
			continue;
		if (dn_path_open_dir(cache->backend, branch->path, false, &dir, &attr))
			branch_end(branch);
		else
			DN_CALL(cache->backend, put, dir);
	}
}

void dn_cache_branch_retain(struct dn_layer *layer, enum dn_retention retention)
{
	struct branch *branch = branch_of(layer);
	DN_GUARD(&branch->cache->branches_lock);

	if (retention > branch->retention &&
	    (retention == DN_RETAIN_ALWAYS || branch->openers == 1))
		branch->retention = retention;
}

/* The list has the most recent first. */
static void branch_lull(struct branch *branch)
{
	struct dn_cache *cache = branch->cache;
	struct branch *other, *next;
	size_t count = 0;

	LL_DELETE(cache->branches, branch);
	LL_PREPEND(cache->branches, branch);
	LL_FOREACH_SAFE(cache->branches, other, next) {
		if (!other->openers && ++count > DORMANT_MAX)
			branch_end(other);
	}
}

/* A snapshot's name may have passed to another since the branch was opened. */
static bool branch_is_at(const struct branch *branch, const char *path)
{
	struct dn_layer *backend = branch->cache->backend;
	struct dn_node *dir;
	struct dn_attr attr;

	if (strcmp(branch->path, path))
		return false;
	if (!dn_path_snapshot_length(path))
		return true;
	if (dn_path_open_dir(backend, path, false, &dir, &attr) < 0)
		return false;
	DN_CALL(backend, put, dir);
	return attr.ino == branch->root->ino;
}

int dn_cache_branch_open(struct dn_cache *cache, const char *path, enum dn_consistency mode,
			 bool create, struct dn_layer **branch, struct dn_error *error)
{
	char normal[PATH_MAX];
	int status = dn_path_normalize(path, normal, sizeof(normal));

	if (status < 0)
		return dn_fail(error, status, "the path '%s' %s", path,
			       status == -EINVAL ? "contains '..'; give it from the backend's root"
						 : "is too long");

	DN_GUARD(&cache->branches_lock);

	if (mode != DN_IMMUTABLE)
		dormant_end(cache, normal, mode == DN_SHARED ? DN_RETAIN_ONCE : DN_RETAIN_ALWAYS);

	const struct branch *conflict = conflict_find(cache, normal, mode);

	if (conflict)
		return dn_fail(error, -EBUSY,
			       "%s overlaps %s, which is in use, and one of them is exclusive; "
			       "unmount that, or choose another directory",
			       normal, conflict->path);
	for (struct branch *other = cache->branches; other; other = other->next) {
		if (mode == DN_IMMUTABLE && other->mode == mode && branch_is_at(other, normal)) {
			other->openers++;
			if (other->retention == DN_RETAIN_ONCE)
				other->retention = DN_RETAIN_NOT;
			*branch = &other->layer;
			return 0;
		}
	}
	status = branch_create(cache, normal, mode, create, branch);
	if (status < 0)
		return dn_fail(error, status, "cannot open the directory %s in the backend: %s%s",
			       normal, strerror(-status),
			       status == -ENOENT ? "; create it, or correct the path" : "");
	return 0;
}

void cache_branch_destroy(struct dn_layer *self)
{
	struct branch *branch = branch_of(self);
	struct dn_cache *cache = branch->cache;

	DN_GUARD(&cache->branches_lock);

	if (--branch->openers)
		return;
	if (branch->retention == DN_RETAIN_NOT)
		branch_end(branch);
	else
		branch_lull(branch);
}

int cache_branch_statfs(struct dn_layer *self, struct statvfs *usage)
{
	return DN_CALL(branch_of(self)->cache->backend, statfs, usage);
}
