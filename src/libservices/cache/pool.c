/* Segments, and the frames in them.
 *
 * A segment is in the keeper before any frame of it is used, and a slot's old segment is closed
 * before its new one takes memory. Sealed memory cannot be given back in part, so an empty segment
 * stays until another domain needs its slot.
 */
#include "libservices/cache/pool.h"

#include "common/cleanup.h"
#include "libservices/cache/state.h"

static void segment_unmap(struct dn_arena *arena, uint32_t slot, uint64_t domain)
{
	struct segment *segment = &arena->segments[slot];

	if (!segment->region.base)
		return;
	dn_keeper_drop(arena->keeper, cache_segment_name(arena->prefix, slot).text);
	cache_handout_close(&segment->handout);
	cache_lingering_add(&arena->lingering, &segment->region, domain);
}

static int segment_map(struct dn_arena *arena, uint32_t slot)
{
	struct dn_region *region = &arena->segments[slot].region;
	int status = 0;

	if (!cache_lingering_reuse(&arena->lingering, region, arena->segments[slot].domain))
		status = dn_region_create(region, "danaus-cache", arena->index->segment_bytes,
					  DN_REGION_PUBLISHED);
	if (!status)
		status = dn_keeper_put(arena->keeper, cache_segment_name(arena->prefix, slot).text,
				       region->fd);
	if (status < 0) {
		dn_region_close(region);
		return status;
	}
	dn_region_collapse(region); /* If it fails, small pages serve. */
	return 0;
}

/* Tells the clients that the slot's segment is gone, and lets go of the lock. */
static void change_begin(struct dn_arena *arena, uint32_t slot, uint64_t next_domain)
{
	struct segment *segment = &arena->segments[slot];
	uint64_t domain = segment->domain;

	segment->domain = next_domain;
	arena->index->generations[slot] = 0;
	if (segment->state == SEGMENT_LIVE)
		arena->index->retirements++;
	segment->state = SEGMENT_CHANGING;
	pthread_mutex_unlock(&arena->lock);
	segment_unmap(arena, slot, domain);
}

static void change_end(struct dn_arena *arena, uint32_t slot, bool live)
{
	struct segment *segment = &arena->segments[slot];

	pthread_mutex_lock(&arena->lock);
	pthread_cond_broadcast(&arena->changed);
	segment->state = live ? SEGMENT_LIVE : SEGMENT_EMPTY;
	segment->free_count = segment_frames(segment->owner);
	segment->rover = 0;
	segment->draining = false;
	if (!++arena->generation)
		arena->generation = 1;
	if (live) {
		arena->index->generations[slot] = arena->generation;
	} else {
		segment->owner->share->slots--;
		segment->owner = NULL;
	}
}

void cache_segment_retire(struct dn_arena *arena, uint32_t slot)
{
	change_begin(arena, slot, arena->segments[slot].domain);
	change_end(arena, slot, false);
}

/* Puts a new segment in a slot with no frame in use. Lets go of the lock meanwhile. */
static int segment_replace(struct pool *pool, uint32_t slot, uint64_t domain)
{
	struct dn_arena *arena = pool->arena;
	struct segment *segment = &arena->segments[slot];

	pool->share->slots += segment->state == SEGMENT_EMPTY;
	segment->owner = pool;
	change_begin(arena, slot, domain);

	int status = segment_map(arena, slot);

	change_end(arena, slot, !status);
	return status;
}

static bool segment_serves(const struct segment *segment, const struct pool *pool, uint64_t domain,
			   uint32_t count)
{
	return segment->state == SEGMENT_LIVE && segment->owner == pool &&
	       segment->domain == domain && segment->free_count >= count && !segment->draining;
}

/* Takes frames in order from the rover, so that a file's pages tend to be adjacent. */
static void segment_take(struct pool *pool, uint32_t slot, uint32_t count, struct frames *frames)
{
	struct dn_arena *arena = pool->arena;
	struct segment *segment = &arena->segments[slot];
	dn_account payer = cache_payer(arena);

	segment->free_count -= count;
	pool->share->frames_of[payer] += count;
	pool->used_frames += count;
	while (frames->count < count) {
		uint32_t frame = slot << arena->slot_shift | segment->rover;

		segment->rover = (segment->rover + 1) & (segment_frames(pool) - 1);
		if (arena->owners[frame] != OWNER_FREE)
			continue;
		arena->owners[frame] = OWNER_RESERVED;
		arena->payers[frame] = payer;
		frames->numbers[frames->count++] = frame;
	}
}

bool cache_frames_grab(struct pool *pool, uint64_t domain, uint32_t count, struct frames *frames)
{
	uint32_t *recent = &pool->recent[dn_mix(domain) % DN_COUNT(pool->recent)];

	for (uint32_t i = 0, slots = pool->arena->index->segment_slots; i < slots; i++) {
		uint32_t slot = (*recent + i) % slots;

		if (segment_serves(&pool->arena->segments[slot], pool, domain, count)) {
			segment_take(pool, slot, count, frames);
			*recent = slot;
			return true;
		}
	}
	return false;
}

/* Returns a slot with no frame in use; or -EBUSY if domain is about to get one, or -ENOSPC. */
static int slot_find(const struct pool *pool, uint64_t domain)
{
	const struct dn_arena *arena = pool->arena;
	bool may_grow = pool->share->slots < share_slots_max(arena, pool->share);
	int found = -ENOSPC;

	for (int slot = (int)arena->index->segment_slots - 1; slot >= 0; slot--) {
		const struct segment *segment = &arena->segments[slot];

		if (segment->state == SEGMENT_CHANGING && segment->owner == pool &&
		    segment->domain == domain)
			return -EBUSY;
		if ((segment->state == SEGMENT_EMPTY && may_grow) ||
		    (found < 0 && segment_in_share(segment, pool->share) &&
		     segment->free_count == segment_frames(pool)))
			found = slot;
	}
	return found;
}

static bool domain_has_segment(const struct pool *pool, uint64_t domain)
{
	for (uint32_t slot = 0; slot < pool->arena->index->segment_slots; slot++) {
		if (segment_serves(&pool->arena->segments[slot], pool, domain, 0))
			return true;
	}
	return false;
}

/* Counts the domain's segments, and those of them that are at least half free. */
static uint32_t domain_count(const struct pool *pool, uint64_t domain, uint32_t *roomy)
{
	uint32_t count = *roomy = 0;

	for (uint32_t slot = 0; slot < pool->arena->index->segment_slots; slot++) {
		const struct segment *segment = &pool->arena->segments[slot];

		count += segment_serves(segment, pool, domain, 0);
		*roomy += segment_serves(segment, pool, domain, segment_frames(pool) / 2);
	}
	return count;
}

/* A failure is left for whoever comes to need the segment to find. */
static void growth_run(struct crew_job *job)
{
	struct pool *pool = DN_CONTAINER(job, struct pool, growth);
	DN_GUARD(&pool->arena->lock);
	uint64_t domain = pool->growing_domain;
	uint32_t roomy;
	int slot = slot_find(pool, domain);

	job->run = NULL;
	domain_count(pool, domain, &roomy);
	if (roomy < 2 && slot >= 0 && pool->arena->segments[slot].state == SEGMENT_EMPTY)
		segment_replace(pool, slot, domain);
}

/* Clearing a segment takes milliseconds. So when a domain that has filled one begins another, the
 * next is made meanwhile. */
static void growth_consider(struct pool *pool, const struct frames *taken)
{
	const struct segment *segment = frame_segment(pool, taken->numbers[0]);
	uint32_t roomy;

	if (segment->free_count + taken->count < segment_frames(pool) || pool->growth.run ||
	    pool->share->slots >= share_slots_max(pool->arena, pool->share) ||
	    domain_count(pool, segment->domain, &roomy) < 2 || roomy > 1)
		return;
	pool->growth.run = growth_run;
	pool->growing_domain = segment->domain;
	cache_crew_submit(&cache_of(pool)->writers, &pool->growth);
}

/* A writer that has had its portion waits for its own write-back, if that can help. */
static enum vigour vigour_most(const struct pool *pool, uint64_t domain)
{
	if (cache_payer_has_dirt(pool) && domain_has_segment(pool, domain))
		return SWEEP_FIRM;
	return SWEEP_RUTHLESS;
}

static int frames_find(struct pool *pool, uint64_t domain, uint32_t count, struct frames *frames)
{
	struct dn_arena *arena = pool->arena;
	uint32_t sweeps = 0, lap = arena->index->segment_slots;
	int failure = 0; /* to make a segment; then we make do with those there are */

	DN_GUARD(&arena->lock);

	while (!cache_frames_grab(pool, domain, count, frames)) {
		int slot = failure ? -ENOSPC : slot_find(pool, domain);

		if (slot >= 0 && pool->share->slots > share_slots_max(arena, pool->share)) {
			cache_segment_retire(arena, slot);
		} else if (slot >= 0) {
			failure = segment_replace(pool, slot, domain);
		} else if (slot == -EBUSY) {
			pthread_cond_wait(&arena->changed, &arena->lock);
		} else if (sweeps < 3 * lap) {
			/* After two laps the hints are being set as fast as we clear them. */
			cache_evict_sweep(pool, domain,
					  sweeps++ < 2 * lap ? SWEEP_GENTLE : SWEEP_FIRM);
		} else if (sweeps++ < 4 * lap && vigour_most(pool, domain) == SWEEP_RUTHLESS) {
			cache_evict_sweep(pool, domain, SWEEP_RUTHLESS);
		} else if (failure) {
			return domain_has_segment(pool, domain) ? -EAGAIN : -ENOMEM;
		} else {
			frames->obstacle =
				cache_evict_drain(pool, domain, vigour_most(pool, domain));
			return -EAGAIN;
		}
	}
	growth_consider(pool, frames);
	return 0;
}

int cache_frames_take(struct pool *pool, uint64_t domain, uint32_t count, struct frames *frames)
{
	frames->count = frames->used = 0;
	frames->obstacle = pool;

	int status = frames_find(pool, domain, count, frames);

	if (frames->obstacle != pool)
		cache_writeback_hurry(cache_of(frames->obstacle));
	return status;
}

void cache_frame_free(struct pool *pool, uint32_t frame)
{
	struct segment *segment = frame_segment(pool, frame);

	pool->arena->owners[frame] = OWNER_FREE;
	segment->free_count++;
	segment->owner->used_frames--;
	segment->owner->share->frames_of[pool->arena->payers[frame]]--;
}

void cache_frames_give(struct pool *pool, struct frames *frames)
{
	if (frames->used == frames->count)
		return;

	DN_GUARD(&pool->arena->lock);

	while (frames->used < frames->count)
		cache_frame_free(pool, frames->numbers[frames->used++]);
}

size_t dn_cache_lend_segments(struct dn_cache *cache, uint32_t uid, uint32_t first,
			      struct dn_segment_id *ids, int *fds, size_t max)
{
	struct dn_arena *arena = cache->pool.arena;
	size_t count = 0;

	DN_GUARD(&arena->lock);

	for (uint64_t i = 0, slots = arena->index->segment_slots; i < slots && count < max; i++) {
		uint32_t slot = (first + i) % slots;
		struct segment *segment = &arena->segments[slot];

		if (segment->state != SEGMENT_LIVE ||
		    (uid != DN_UID_PRIVATE && segment->domain != uid &&
		     segment->domain != DOMAIN_PUBLIC))
			continue;
		fds[count] = cache_handout_copy(&segment->handout, &segment->region);
		if (fds[count] < 0)
			break;
		ids[count++] = (struct dn_segment_id){slot, arena->index->generations[slot]};
	}
	return count;
}
