/* Dividing the arena's budget, and each cache's spare memory with it.
 *
 * A share's pools never have more segments than its budget pays for, and the budgets add up to the
 * arena's. So a share always finds the slots that it is owed, and whoever lowers a budget frees the
 * difference before anybody else may use it. Only the common share follows the arena's size.
 */
#include <string.h>
#include <utlist.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "libservices/cache/geometry.h"
#include "libservices/cache/state.h"

#define SHRINK_PAUSE_NS (2 * DN_NS_PER_MS)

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

/* The static functions from here up to the lender's need the arena's lock. */

/* What a share can count on: loans from other pools may end at any time. */
static uint64_t share_own_bytes(const struct dn_arena *arena, const struct share *share)
{
	return share->budget_bytes - (share == &arena->common ? arena->borrowed_bytes : 0);
}

static uint64_t spare_now(const struct dn_cache *cache)
{
	const struct dn_arena *arena = cache->pool.arena;
	uint64_t segment_bytes = arena->index->segment_bytes;

	if (!cache->spare_bytes)
		return UINT64_MAX;
	if (cache->pool.share != &arena->common)
		return cache->spare_bytes;
	return cache->spare_bytes * (share_own_bytes(arena, &arena->common) / segment_bytes) /
	       (arena->size_bytes / segment_bytes);
}

/* The dirty limit leaves out what is borrowed, which must be quick to give back. */
static void limits_update(struct dn_arena *arena)
{
	arena->common.budget_bytes = arena->size_bytes + arena->borrowed_bytes - arena->aside_bytes;
	for (struct pool *pool = arena->pools; pool; pool = pool->next) {
		const struct share *share = pool->share;
		uint64_t own_slots = (share_own_bytes(arena, share) - share->reserved_bytes) /
				     arena->index->segment_bytes;
		uint64_t most = (own_slots << arena->slot_shift) / 2;
		uint64_t wanted = pool->dirty_bytes_max / DN_PAGE_BYTES;

		pool->frame_count = share_slots_max(arena, share) << arena->slot_shift;
		cache_of(pool)->dirty_limit = wanted ? dn_min(wanted, most) : most;
		spare_divide(cache_of(pool), spare_now(cache_of(pool)));
	}
}

static bool is_sooner_free(const struct segment *a, const struct segment *b)
{
	if (a->dirty_frames != b->dirty_frames)
		return a->dirty_frames < b->dirty_frames;
	if (a->draining != b->draining)
		return a->draining;
	/* One that a client maps would linger. */
	if (a->handout.is_open != b->handout.is_open)
		return b->handout.is_open;
	return a->free_count > b->free_count;
}

/* Returns -1 if there is none, as when all of the share's segments are changing. Without
 * passed_over, it chooses among those that are not draining yet. */
static int victim_choose(const struct dn_arena *arena, const struct share *share,
			 const bool *passed_over)
{
	int best = -1;

	for (int slot = 0; slot < (int)arena->index->segment_slots; slot++) {
		const struct segment *segment = &arena->segments[slot];

		if (segment_in_share(segment, share) &&
		    !(passed_over ? passed_over[slot] : segment->draining) &&
		    (best < 0 || is_sooner_free(segment, &arena->segments[best])))
			best = slot;
	}
	return best;
}

/* Keeps new pages off as many segments as must go, so that one write-back frees them all. */
static void excess_drain(struct dn_arena *arena, const struct share *share)
{
	uint32_t staying = share->slots;

	for (uint32_t slot = 0; slot < arena->index->segment_slots; slot++)
		staying -= segment_in_share(&arena->segments[slot], share) &&
			   arena->segments[slot].draining;
	for (int slot; staying > share_slots_max(arena, share) &&
		       (slot = victim_choose(arena, share, NULL)) >= 0;
	     staying--)
		arena->segments[slot].draining = true;
}

/* Evicts what is clean in a segment, and frees it if that was all. Lets go of the lock at times.
 * Returns the pool whose write-back it waits for, or NULL. */
static struct pool *segment_shed(struct dn_arena *arena, const struct share *share, uint32_t slot)
{
	struct segment *segment = &arena->segments[slot];

	cache_evict_segment(arena, slot);
	if (!segment_in_share(segment, share))
		return NULL;
	if (segment->free_count < segment_frames(segment->owner))
		return segment->owner;
	cache_segment_retire(arena, slot);
	return NULL;
}

static void shrink_pause(struct dn_arena *arena)
{
	dn_cond_wait_until(&arena->changed, &arena->lock, dn_monotonic_ns() + SHRINK_PAUSE_NS);
}

/* Whoever still needs a segment emptied marks it again. */
static void draining_end(struct dn_arena *arena, const struct share *share)
{
	for (uint32_t slot = 0; slot < arena->index->segment_slots; slot++)
		if (segment_in_share(&arena->segments[slot], share))
			arena->segments[slot].draining = false;
}

/* Frees what the share has beyond its budget. Lets go of the lock at times.
 *
 * A clean segment that stays occupied has a frame that is being filled, perhaps from a backend that
 * is stuck. No write-back frees that, so the next one is tried. */
static int share_shrink(struct dn_arena *arena, struct share *share)
{
	bool passed_over[DN_SEGMENTS_MAX] = {0}, drained_in_vain = false;
	int status = 0, paused_for = -1;

	limits_update(arena);
	excess_drain(arena, share);
	while (!status && share->slots > share_slots_max(arena, share)) {
		int slot = victim_choose(arena, share, passed_over);
		struct pool *obstacle = slot < 0 ? NULL : segment_shed(arena, share, slot);

		if (slot < 0) {
			memset(passed_over, 0, sizeof(passed_over));
			shrink_pause(arena);
		} else if (obstacle && !arena->segments[slot].dirty_frames) {
			drained_in_vain |= passed_over[slot] = slot == paused_for;
			paused_for = slot;
			shrink_pause(arena);
		} else if (obstacle) {
			excess_drain(arena, share);
			pthread_mutex_unlock(&arena->lock);
			status = cache_writeback_await(cache_of(obstacle));
			pthread_mutex_lock(&arena->lock);
		}
	}
	if (status || drained_in_vain)
		draining_end(arena, share);
	return status;
}

static int shrink_failed(int status, struct dn_error *error)
{
	return dn_fail(error, status,
		       "cannot free that much of the pool's cache, as its changes cannot be "
		       "written back: %s; check the backend",
		       strerror(-status));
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
	uint64_t least = dn_share_min_bytes(segment_bytes);
	uint64_t bytes = *budget_bytes - *budget_bytes % segment_bytes;
	struct share *common = &arena->common;

	if (bytes < least)
		return dn_fail(error, -EINVAL,
			       "the pool's cache is divided in steps of %juM; give at least %juM",
			       segment_bytes / DN_MIB, least / DN_MIB);

	DN_GUARD(&arena->lock);
	uint64_t unreserved = share_own_bytes(arena, common) - common->reserved_bytes;
	uint64_t spare = unreserved - dn_min(unreserved, least);

	if (bytes > spare)
		return dn_fail(error, -ENOSPC,
			       "the pool's cache has only %juM to spare, as the default service "
			       "keeps %juM; ask for less, remove another service, or give the "
			       "pool a larger --cache with `danaus pool resize`",
			       (spare - spare % segment_bytes) / DN_MIB, least / DN_MIB);
	arena->aside_bytes += bytes;

	int status = share_shrink(arena, common);

	if (status < 0) {
		arena->aside_bytes -= bytes;
		limits_update(arena);
		return shrink_failed(status, error);
	}
	*budget_bytes = bytes;
	return 0;
}

void dn_arena_give_back(struct dn_arena *arena, uint64_t budget_bytes)
{
	DN_GUARD(&arena->lock);

	arena->aside_bytes -= budget_bytes;
	limits_update(arena);
}

/* The least size that leaves the common share its due, before backing files. */
static uint64_t size_least(const struct dn_arena *arena)
{
	return arena->aside_bytes + dn_share_min_bytes(arena->index->segment_bytes);
}

static uint64_t size_most(const struct dn_arena *arena)
{
	return DN_SEGMENTS_MAX * arena->index->segment_bytes;
}

/* Whether the common share could have its own part of a size, and keep its backing files. */
static bool backings_fit(const struct dn_arena *arena, uint64_t size_bytes)
{
	uint64_t own = size_bytes - arena->aside_bytes;
	uint64_t least = dn_max(own / 2, DN_SHARE_SLOTS_MIN * arena->index->segment_bytes);

	return size_bytes >= arena->size_bytes || arena->common.reserved_bytes + least <= own;
}

/* The first ageing forgets what was used lately, so that the second repays all that is idle. */
static void backings_recall(struct dn_arena *arena, uint64_t size_bytes)
{
	for (int lap = 0; lap < 2 && arena->common.age && !backings_fit(arena, size_bytes); lap++) {
		const struct share common = arena->common;

		pthread_mutex_unlock(&arena->lock);
		common.age(common.age_context);
		pthread_mutex_lock(&arena->lock);
	}
}

static void slots_provide(struct dn_arena *arena)
{
	arena->borrowed_bytes =
		dn_min(arena->borrowed_bytes,
		       size_most(arena) - dn_min(arena->size_bytes, size_most(arena)));
	cache_arena_widen(arena, (arena->size_bytes + arena->borrowed_bytes) /
					 arena->index->segment_bytes);
	limits_update(arena);
}

static bool size_suits(const struct dn_arena *arena, uint64_t size_bytes)
{
	return size_bytes >= size_least(arena) &&
	       size_bytes / arena->index->segment_bytes <= DN_SEGMENTS_MAX;
}

int dn_arena_resize(struct dn_arena *arena, uint64_t size_bytes, struct dn_error *error)
{
	DN_GUARD(&arena->lock);

	if (size_suits(arena, size_bytes))
		backings_recall(arena, size_bytes);
	if (!size_suits(arena, size_bytes))
		return dn_fail(error, -ERANGE,
			       "the pool's cache is divided in steps of %juM, which do not suit "
			       "that size; run `danaus pool restart`",
			       arena->index->segment_bytes / DN_MIB);
	if (!backings_fit(arena, size_bytes))
		return dn_fail(error, -EBUSY,
			       "running programs and their libraries take %juM of the cache, and "
			       "may have half of it; end some, or give a larger --cache",
			       dn_round_up(arena->common.reserved_bytes, DN_MIB) / DN_MIB);
	arena->size_bytes = size_bytes;
	slots_provide(arena);
	return 0;
}

void dn_arena_borrow(struct dn_arena *arena, uint64_t bytes)
{
	DN_GUARD(&arena->lock);

	arena->borrowed_bytes = bytes;
	slots_provide(arena);
}

/* Learns which of the common share's segments clients map now. */
static void handouts_review(struct dn_arena *arena)
{
	for (uint32_t slot = 0; slot < arena->index->segment_slots; slot++) {
		struct segment *segment = &arena->segments[slot];

		if (segment_in_share(segment, &arena->common))
			cache_handout_is_mapped(&segment->handout, &segment->region);
	}
}

int dn_arena_shed(struct dn_arena *arena, struct dn_error *error)
{
	DN_GUARD(&arena->lock);

	if (arena->common.slots > share_slots_max(arena, &arena->common))
		handouts_review(arena);

	int status = share_shrink(arena, &arena->common);

	return status < 0 ? shrink_failed(status, error) : 0;
}

static uint64_t held_bytes(const struct dn_arena *arena)
{
	return arena->common.slots * arena->index->segment_bytes + arena->common.reserved_bytes +
	       arena->aside_bytes;
}

void dn_arena_trim(struct dn_arena *arena, uint64_t keep_bytes)
{
	DN_GUARD(&arena->lock);

	if (held_bytes(arena) > keep_bytes)
		handouts_review(arena);
	for (uint32_t slot = arena->index->segment_slots;
	     slot-- > 0 && held_bytes(arena) > keep_bytes;) {
		const struct segment *segment = &arena->segments[slot];

		if (segment_in_share(segment, &arena->common) && !segment->dirty_frames &&
		    !segment->handout.is_open)
			segment_shed(arena, &arena->common, slot);
	}
}

void dn_arena_get_stats(struct dn_arena *arena, unsigned patience_ms, struct dn_arena_stats *stats)
{
	uint64_t lingering_bytes = cache_lingering_measure(&arena->lingering, patience_ms);
	DN_GUARD(&arena->lock);

	*stats = (struct dn_arena_stats){
		.size_bytes = arena->size_bytes,
		.borrowed_bytes = arena->borrowed_bytes,
		.held_bytes = held_bytes(arena),
		.lingering_bytes = lingering_bytes,
		.is_full = arena->common.slots >= share_slots_max(arena, &arena->common),
	};
}

void dn_cache_limit_memory(struct dn_cache *cache, uint64_t spare_bytes)
{
	DN_GUARD(&cache->pool.arena->lock);

	cache->spare_bytes = spare_bytes;
	limits_update(cache->pool.arena);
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
	uint64_t own = share_own_bytes(arena, share), unreserved = own - share->reserved_bytes;
	uint64_t least = dn_max(own / 2, DN_SHARE_SLOTS_MIN * arena->index->segment_bytes);

	if (bytes + least > own)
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
