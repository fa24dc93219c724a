/* Dividing the arena's budget, and each cache's spare memory with it.
 *
 * A share's pools never have more segments than its budget pays for, and the budgets add up to the
 * arena's. So a share always finds the slots that it is owed, and whoever lowers a budget frees the
 * difference before anybody else may use it.
 */
#include <string.h>
#include <utlist.h>

#include "common/cleanup.h"
#include "libservices/cache/state.h"

/* One for pages that anybody may map, and one for the rest. */
#define SHARE_SLOTS_MIN 2

enum {
	/* With the backend's copies of it. */
	TRANSFER_BYTES = 5 * BOUNCE_BYTES / 2,
	TRANSFERS_MIN = 2,
	/* With the backend's node, which for Ceph is most of it. */
	NODE_BYTES = 4 << 10,
	NODES_MIN = 128,
	IDLE_NODES_MAX = 32768,
};

#define NAME_BYTES_MIN (256 * DN_KIB)
#define NAME_BYTES_MAX (24 * DN_MIB)

static uint64_t clamp(uint64_t value, uint64_t least, uint64_t most)
{
	return dn_min(dn_max(value, least), most);
}

/* Three eighths for transfers, one for names, and two each for dirty and for idle files. */
static void spare_divide(struct dn_cache *cache, uint64_t spare_bytes)
{
	uint64_t eighth = spare_bytes / 8;
	unsigned transfers = clamp(3 * eighth / TRANSFER_BYTES, TRANSFERS_MIN, BOUNCES_MAX);

	cache_bounce_limit(&cache->bounces, transfers);
	/* A thread that gets no large buffer makes do with a small one. */
	cache->readers.threads_max = cache->writers.threads_max =
		dn_min(2 * (uint64_t)transfers, CREW_THREADS_MAX);
	cache->name_bytes_max = clamp(eighth, NAME_BYTES_MIN, NAME_BYTES_MAX);
	cache->dirty_nodes_max = clamp(2 * eighth / NODE_BYTES, NODES_MIN, LEDGER_RECORDS);
	cache->idle_nodes_max = clamp(2 * eighth / NODE_BYTES, NODES_MIN, IDLE_NODES_MAX);
}

static uint64_t spare_now(const struct dn_cache *cache)
{
	const struct dn_arena *arena = cache->pool.arena;
	uint64_t slots = arena->common.budget_bytes / arena->index->segment_bytes;

	if (!cache->spare_bytes)
		return UINT64_MAX;
	if (cache->pool.share != &arena->common)
		return cache->spare_bytes;
	return cache->spare_bytes * slots / arena->index->segment_slots;
}

/* With the arena's lock, as are the next three. */
static void limits_update(struct dn_arena *arena)
{
	for (struct pool *pool = arena->pools; pool; pool = pool->next) {
		uint32_t frames = share_slots_max(arena, pool->share) << arena->slot_shift;
		uint64_t wanted = pool->dirty_bytes_max / DN_PAGE_BYTES;

		pool->frame_count = frames;
		cache_of(pool)->dirty_limit = wanted ? dn_min(wanted, frames / 2) : frames / 2;
		spare_divide(cache_of(pool), spare_now(cache_of(pool)));
	}
}

static bool is_sooner_free(const struct segment *a, const struct segment *b)
{
	if (a->dirty_frames != b->dirty_frames)
		return a->dirty_frames < b->dirty_frames;
	return a->draining != b->draining ? a->draining : a->free_count > b->free_count;
}

/* Returns -1 if all of the share's segments are changing. */
static int victim_choose(const struct dn_arena *arena, const struct share *share)
{
	int best = -1;

	for (int slot = 0; slot < (int)arena->index->segment_slots; slot++)
		if (segment_in_share(&arena->segments[slot], share) &&
		    (best < 0 || is_sooner_free(&arena->segments[slot], &arena->segments[best])))
			best = slot;
	return best;
}

/* Frees what the share has beyond its budget. Lets go of the lock at times. */
static int share_shrink(struct dn_arena *arena, struct share *share)
{
	int status = 0;

	limits_update(arena);
	while (!status && share->slots > share_slots_max(arena, share)) {
		int slot = victim_choose(arena, share);

		if (slot < 0) {
			pthread_cond_wait(&arena->changed, &arena->lock);
			continue;
		}

		struct segment *segment = &arena->segments[slot];
		struct pool *owner = segment->owner;

		cache_evict_segment(arena, slot);
		if (!segment_in_share(segment, share))
			continue;
		if (segment->free_count == segment_frames(owner)) {
			cache_segment_retire(arena, slot);
			continue;
		}
		pthread_mutex_unlock(&arena->lock);
		status = cache_writeback_await(cache_of(owner));
		pthread_mutex_lock(&arena->lock);
	}
	return status;
}

void cache_pool_join(struct pool *pool, struct dn_arena *arena, uint64_t budget_bytes)
{
	DN_GUARD(&arena->lock);

	pool->arena = arena;
	pool->own_share.budget_bytes = budget_bytes;
	pool->share = budget_bytes ? &pool->own_share : &arena->common;
	LL_PREPEND(arena->pools, pool);
	limits_update(arena);
}

void cache_pool_leave(struct pool *pool)
{
	struct dn_arena *arena = pool->arena;

	DN_GUARD(&arena->lock);

	for (uint32_t slot = 0; slot < arena->index->segment_slots; slot++)
		if (arena->segments[slot].owner == pool)
			cache_segment_retire(arena, slot);
	LL_DELETE(arena->pools, pool);
}

int dn_arena_set_aside(struct dn_arena *arena, uint64_t *budget_bytes, struct dn_error *error)
{
	uint64_t segment_bytes = arena->index->segment_bytes;
	uint64_t least = dn_max(DN_CACHE_MIN_BYTES, SHARE_SLOTS_MIN * segment_bytes);
	uint64_t bytes = *budget_bytes - *budget_bytes % segment_bytes;
	struct share *common = &arena->common;

	if (bytes < least)
		return dn_fail(error, -EINVAL,
			       "the pool's cache is divided in steps of %juM; give at least %juM",
			       segment_bytes / DN_MIB, least / DN_MIB);

	DN_GUARD(&arena->lock);
	uint64_t unreserved = common->budget_bytes - common->reserved_bytes;
	uint64_t spare = unreserved - dn_min(unreserved, least);

	if (bytes > spare)
		return dn_fail(error, -ENOSPC,
			       "the pool's cache has only %juM to spare, as the default service "
			       "keeps %juM; ask for less, remove another service, or create the "
			       "pool with a larger --cache",
			       (spare - spare % segment_bytes) / DN_MIB, least / DN_MIB);
	common->budget_bytes -= bytes;

	int status = share_shrink(arena, common);

	if (status < 0) {
		common->budget_bytes += bytes;
		limits_update(arena);
		return dn_fail(error, status,
			       "cannot free that much of the pool's cache, as its changes cannot "
			       "be written back: %s; check the backend",
			       strerror(-status));
	}
	*budget_bytes = bytes;
	return 0;
}

void dn_arena_give_back(struct dn_arena *arena, uint64_t budget_bytes)
{
	DN_GUARD(&arena->lock);

	arena->common.budget_bytes += budget_bytes;
	limits_update(arena);
}

static struct pool *pool_of(struct dn_lender *lender)
{
	return DN_CONTAINER(lender, struct pool, lender);
}

static int loan_take(struct dn_lender *self, uint64_t bytes)
{
	struct dn_arena *arena = pool_of(self)->arena;
	struct share *share = pool_of(self)->share;

	DN_GUARD(&arena->lock);
	uint64_t unreserved = share->budget_bytes - share->reserved_bytes;
	uint64_t least =
		dn_max(share->budget_bytes / 2, SHARE_SLOTS_MIN * arena->index->segment_bytes);

	if (bytes + least > share->budget_bytes)
		return -EFBIG;
	if (bytes > unreserved || unreserved - bytes < least)
		return -ENOSPC;
	share->reserved_bytes += bytes;

	int status = share_shrink(arena, share);

	if (status < 0) {
		share->reserved_bytes -= bytes;
		limits_update(arena);
		return status;
	}
	pool_of(self)->reserved_bytes += bytes;
	return 0;
}

static void loan_repay(struct dn_lender *self, uint64_t bytes)
{
	struct pool *pool = pool_of(self);
	DN_GUARD(&pool->arena->lock);

	pool->share->reserved_bytes -= bytes;
	pool->reserved_bytes -= bytes;
	limits_update(pool->arena);
}

static void loans_watch(struct dn_lender *self, void (*age)(void *context), void *context)
{
	struct pool *pool = pool_of(self);
	DN_GUARD(&pool->arena->lock);

	pool->share->age = age;
	pool->share->age_context = context;
}

struct dn_lender *dn_cache_lender(struct dn_cache *cache)
{
	cache->pool.lender = (struct dn_lender){loan_take, loan_repay, loans_watch};
	return &cache->pool.lender;
}
