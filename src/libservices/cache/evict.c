/* Eviction: a clock whose hand moves through the frames in physical order, a segment at a time.
 *
 * In a segment of the domain that needs room it frees the clean frames that nobody has used since
 * it last came by. Another domain's segment helps only if it is emptied, so it is taken whole when
 * little of it is in use, and otherwise left alone. Clients write the hints, so a hint may delay
 * an eviction but never prevents one. Each share has a hand of its own, and another pool's segment
 * counts as another domain's.
 */
#include "common/cleanup.h"
#include "libservices/cache/state.h"

static bool hint_clear(_Atomic uint8_t *hint)
{
	/* Relaxed: a lost hint costs at most a miss. */
	if (!atomic_load_explicit(hint, memory_order_relaxed))
		return false;
	atomic_store_explicit(hint, 0, memory_order_relaxed);
	return true;
}

/* Whether anyone used the group of frames that begins at first, since we last asked. */
static bool group_was_used(struct pool *pool, uint32_t first)
{
	uint32_t number = first >> pool->arena->index->hint_shift;
	bool used = hint_clear(&pool->arena->hints[number]);

	for (size_t i = 0; i < pool->arena->client_count; i++)
		used |= hint_clear(&pool->arena->client_hints[i][number]);
	return used;
}

static struct block *frame_owner(const struct pool *pool, uint32_t frame)
{
	uint32_t owner = pool->arena->owners[frame];

	return owner == OWNER_FREE || owner == OWNER_RESERVED ? NULL : &pool->arena->blocks[owner];
}

/* A file's lock comes before the arena's, so waiting for it means letting go of the arena's. */
static void file_lock_from_pool(struct pool *pool, struct file *file)
{
	if (!pthread_mutex_trylock(&file->lock))
		return;
	file->pins++;
	pthread_mutex_unlock(&pool->arena->lock);
	pthread_mutex_lock(&file->lock);
	pthread_mutex_lock(&pool->arena->lock);
	if (!--file->pins)
		pthread_cond_broadcast(&pool->arena->changed);
}

/* Evicts the clean pages that frame's block has in the frames from there up to end. */
static void frame_evict(struct pool *pool, uint32_t frame, uint32_t end)
{
	struct block *block = frame_owner(pool, frame);

	if (!block)
		return;

	struct file *file = block->file;
	uint16_t victims = 0;

	file_lock_from_pool(pool, file);
	if (block->file == file) {
		for (uint16_t clean = block->present & ~block->dirty; clean;) {
			unsigned page = page_next(&clean);
			uint32_t at = block_frame(pool, block, page);

			victims |= (at >= frame && at < end) << page;
		}
	}
	if (victims)
		cache_block_drop_locked(pool, block, victims);
	pthread_mutex_unlock(&file->lock);
}

static void range_evict(struct pool *pool, uint32_t first, uint32_t end)
{
	for (uint32_t frame = first; frame < end; frame++)
		frame_evict(pool, frame, end);
}

static void own_segment_sweep(struct pool *pool, uint32_t first, bool force)
{
	uint32_t group = 1U << pool->arena->index->hint_shift, end = first + segment_frames(pool);
	uint32_t cold = first;

	for (uint32_t frame = first; frame < end; frame += group) {
		if (group_was_used(pool, frame) && !force) {
			range_evict(pool, cold, frame);
			cold = frame + group;
		}
	}
	range_evict(pool, cold, end);
}

static bool is_last_of_domain(const struct pool *pool, const struct segment *segment)
{
	for (uint32_t slot = 0; slot < pool->arena->index->segment_slots; slot++) {
		const struct segment *other = &pool->arena->segments[slot];

		if (other != segment && other->state == SEGMENT_LIVE &&
		    other->owner == segment->owner && other->domain == segment->domain)
			return false;
	}
	return true;
}

static void other_segment_sweep(struct pool *pool, uint32_t first, bool force)
{
	struct segment *segment = frame_segment(pool, first);
	uint32_t group = 1U << pool->arena->index->hint_shift, end = first + segment_frames(pool);
	uint32_t used = 0;

	for (uint32_t frame = first; frame < end; frame += group)
		used += group_was_used(pool, frame) ? group : 0;

	bool busy = used > segment_frames(pool) / 4 || (used && is_last_of_domain(pool, segment));

	if (segment->dirty_frames || (busy && !force && !segment->draining))
		return;
	segment->draining = true;
	range_evict(pool, first, end);
}

static void loans_age(struct pool *pool)
{
	const struct share lap = *pool->share;

	pthread_mutex_unlock(&pool->arena->lock);
	lap.age(lap.age_context);
	pthread_mutex_lock(&pool->arena->lock);
}

void cache_evict_sweep(struct pool *pool, uint64_t domain, bool force)
{
	const struct dn_arena *arena = pool->arena;
	uint32_t slot = pool->share->hand;
	const struct segment *segment = &arena->segments[slot];

	pool->share->hand = (slot + 1) % arena->index->segment_slots;
	if (!pool->share->hand && pool->share->age)
		loans_age(pool);
	if (!segment_in_share(segment, pool->share))
		return;
	if (segment->owner == pool && segment->domain == domain && !segment->draining)
		own_segment_sweep(pool, slot << arena->slot_shift, force);
	else
		other_segment_sweep(pool, slot << arena->slot_shift, force);
}

/* A pool that has segments of its own does not wait for another's backend. */
struct pool *cache_evict_drain(struct pool *pool, uint64_t domain)
{
	const struct dn_arena *arena = pool->arena;
	struct segment *own = NULL, *foreign = NULL;
	bool has_any = false;

	for (uint32_t slot = 0; slot < arena->index->segment_slots; slot++) {
		struct segment *segment = &arena->segments[slot];
		struct segment **best = segment->owner == pool ? &own : &foreign;

		has_any |= segment->owner == pool;
		if (segment_in_share(segment, pool->share) &&
		    (segment->owner != pool || segment->domain != domain) &&
		    (!*best || segment->dirty_frames < (*best)->dirty_frames))
			*best = segment;
	}
	if (own)
		own->draining = true;
	if (foreign)
		foreign->draining = true;
	return foreign && !has_any ? foreign->owner : pool;
}

void cache_evict_segment(struct dn_arena *arena, uint32_t slot)
{
	struct segment *segment = &arena->segments[slot];

	segment->draining = true;
	range_evict(segment->owner, slot << arena->slot_shift, (slot + 1) << arena->slot_shift);
}

int dn_cache_hints_add(struct dn_cache *cache, _Atomic uint8_t *hints)
{
	struct dn_arena *arena = cache->pool.arena;

	DN_GUARD(&arena->lock);

	if (arena->client_count == DN_COUNT(arena->client_hints))
		return -ENOSPC;
	arena->client_hints[arena->client_count++] = hints;
	return 0;
}

void dn_cache_hints_remove(struct dn_cache *cache, _Atomic uint8_t *hints)
{
	struct dn_arena *arena = cache->pool.arena;

	DN_GUARD(&arena->lock);

	for (size_t i = 0; i < arena->client_count; i++) {
		if (arena->client_hints[i] == hints) {
			arena->client_hints[i] = arena->client_hints[--arena->client_count];
			return;
		}
	}
}
