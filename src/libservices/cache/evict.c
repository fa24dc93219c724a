/* Eviction: a clock whose hand moves through the frames in physical order, a segment at a time.
 *
 * In a segment of the domain that needs room it frees the clean frames that nobody has used since
 * it last came by. Another domain's segment helps only if it is emptied, so it is taken whole when
 * little of it is in use, and otherwise left alone. Clients write the hints, so a hint may delay
 * an eviction but never prevents one. Each share has a hand of its own, and another pool's segment
 * counts as another domain's.
 *
 * A scan drives the hand round faster than a slow reader sets its hints. So the hand passes over
 * frames that are sheltered by their payer's portion (portions.c), and leaves them their second
 * chance. Those in a segment that is to be emptied move to another.
 */
#include "common/cleanup.h"
#include "common/clock.h"
#include "libservices/cache/state.h"

struct sweep {
	struct pool *pool;
	enum vigour vigour;
	struct portions portions;
	uint32_t now_s;
	uint32_t slot, generation;
	uint32_t first, end; /* the segment's frames */
	uint32_t group;	     /* frames to a hint */
};

/* Of a segment's frames. */
struct census {
	uint32_t sheltered;
	uint32_t used; /* of the others, lately */
};

static struct sweep sweep_begin(struct pool *pool, uint32_t slot, enum vigour vigour)
{
	struct portions portions = cache_portions(pool);

	portions.asker_grows &= vigour == SWEEP_GENTLE;
	return (struct sweep){
		.pool = pool,
		.vigour = vigour,
		.portions = portions,
		.now_s = dn_monotonic_ns() / DN_NS_PER_S,
		.slot = slot,
		.generation = pool->arena->index->generations[slot],
		.first = slot << pool->arena->slot_shift,
		.end = (slot + 1) << pool->arena->slot_shift,
		.group = 1U << pool->arena->index->hint_shift,
	};
}

/* It may have been replaced while we did not have the lock. */
static bool segment_remains(const struct sweep *sweep)
{
	return sweep->pool->arena->index->generations[sweep->slot] == sweep->generation;
}

static bool hint_clear(_Atomic uint8_t *hint)
{
	/* Relaxed: a lost hint costs at most a miss. */
	if (!atomic_load_explicit(hint, memory_order_relaxed))
		return false;
	atomic_store_explicit(hint, 0, memory_order_relaxed);
	return true;
}

static struct use *use_of(const struct sweep *sweep, uint32_t frame)
{
	return &sweep->pool->arena->uses[frame >> sweep->pool->arena->index->hint_shift];
}

static void hints_collect(const struct sweep *sweep)
{
	struct dn_arena *arena = sweep->pool->arena;
	uint32_t shift = arena->index->hint_shift;

	for (uint32_t number = sweep->first >> shift; number < sweep->end >> shift; number++) {
		bool used = hint_clear(&arena->hints[number]);

		for (size_t i = 0; i < arena->client_count; i++)
			used |= hint_clear(&arena->client_hints[i][number]);
		if (used)
			arena->uses[number] = (struct use){sweep->now_s, true};
	}
}

static bool may_shelter(const struct sweep *sweep, uint32_t frame)
{
	return sweep->vigour != SWEEP_RUTHLESS &&
	       (uint64_t)use_of(sweep, frame)->seen_s + sweep->pool->arena->shelter_s >
		       sweep->now_s;
}

/* For a frame that is not free. Nobody has had the chance to use a reserved one. */
static bool frame_is_sheltered(const struct sweep *sweep, uint32_t frame)
{
	const struct dn_arena *arena = sweep->pool->arena;

	return (may_shelter(sweep, frame) ||
		(sweep->vigour != SWEEP_RUTHLESS && arena->owners[frame] == OWNER_RESERVED)) &&
	       cache_portion_shelters(&sweep->portions, arena->payers[frame]);
}

/* Counts the group that begins at first, and spends its second chance if that is needed. */
static struct census group_visit(const struct sweep *sweep, uint32_t first)
{
	struct use *use = use_of(sweep, first);
	struct census census = {0};
	uint32_t exposed = 0;

	for (uint32_t frame = first; frame < first + sweep->group; frame++) {
		if (sweep->pool->arena->owners[frame] == OWNER_FREE)
			continue;
		if (frame_is_sheltered(sweep, frame))
			census.sheltered++;
		else
			exposed++;
	}
	if (exposed && use->referenced) {
		use->referenced = false;
		census.used = sweep->vigour == SWEEP_GENTLE ? exposed : 0;
	}
	return census;
}

static uint32_t sheltered_count(const struct sweep *sweep)
{
	uint32_t count = 0;

	for (uint32_t frame = sweep->first; frame < sweep->end; frame++)
		count += sweep->pool->arena->owners[frame] != OWNER_FREE &&
			 frame_is_sheltered(sweep, frame);
	return count;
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

/* The block's clean pages that lie in the frames from first up to end. */
static uint16_t pages_within(const struct pool *pool, const struct block *block, uint32_t first,
			     uint32_t end)
{
	uint16_t found = 0;

	for (uint16_t clean = block->present & ~block->dirty; clean;) {
		unsigned page = page_next(&clean);
		uint32_t frame = block_frame(pool, block, page);

		found |= (frame >= first && frame < end) << page;
	}
	return found;
}

static uint16_t pages_sheltered(const struct sweep *sweep, const struct block *block,
				uint16_t pages)
{
	uint16_t found = 0;

	while (pages) {
		unsigned page = page_next(&pages);

		found |= frame_is_sheltered(sweep, block_frame(sweep->pool, block, page)) << page;
	}
	return found;
}

/* Drops those that are not sheltered, unless another user of the file can take them over: we do
 * not see its hits, and they may be its working set. */
static void pages_evict(const struct sweep *sweep, struct block *block, uint16_t pages)
{
	struct pool *pool = sweep->pool;
	dn_account heir = cache_portion_heir(pool->arena, &sweep->portions, block->file);
	uint16_t victims = 0;

	for (uint16_t exposed = pages & ~pages_sheltered(sweep, block, pages); exposed;) {
		unsigned page = page_next(&exposed);
		uint32_t frame = block_frame(pool, block, page);

		if (heir && may_shelter(sweep, frame))
			cache_frame_recharge(pool->arena, frame, heir);
		else
			victims |= 1U << page;
	}
	if (victims)
		cache_block_drop_locked(pool, block, victims);
}

/* Moves the sheltered pages out of a draining segment if there is room, and drops the rest. The
 * file's lock keeps the block and its segment while we let go of the arena's. */
static void pages_evacuate(const struct sweep *sweep, struct block *block, uint16_t pages)
{
	const struct segment *segment = frame_segment(sweep->pool, sweep->first);
	struct pool *owner = segment->owner;
	uint16_t moving = pages_sheltered(sweep, block, pages);
	struct frames frames = {0};

	if (moving &&
	    !cache_frames_grab(owner, segment->domain, __builtin_popcount(moving), &frames))
		moving = 0;
	if (pages != moving)
		cache_block_drop_locked(owner, block, pages & ~moving);
	if (!moving)
		return;
	pthread_mutex_unlock(&owner->arena->lock);
	cache_block_move(owner, block, moving, &frames);
	pthread_mutex_lock(&owner->arena->lock);
}

typedef void pages_visitor(const struct sweep *sweep, struct block *block, uint16_t pages);

/* Visits, with its file's lock, the clean pages that frame's block has from there up to end. */
static void frame_visit(const struct sweep *sweep, uint32_t frame, uint32_t end,
			pages_visitor *visit)
{
	struct block *block = frame_owner(sweep->pool, frame);

	if (!block)
		return;

	struct file *file = block->file;

	file_lock_from_pool(sweep->pool, file);

	uint16_t pages = block->file == file ? pages_within(sweep->pool, block, frame, end) : 0;

	if (pages && segment_remains(sweep))
		visit(sweep, block, pages);
	pthread_mutex_unlock(&file->lock);
}

static void range_evict(const struct sweep *sweep, uint32_t first, uint32_t end)
{
	for (uint32_t frame = first; frame < end; frame++)
		if (frame_owner(sweep->pool, frame) && !frame_is_sheltered(sweep, frame))
			frame_visit(sweep, frame, end, pages_evict);
}

static void segment_evacuate(const struct sweep *sweep)
{
	frame_segment(sweep->pool, sweep->first)->draining = true;
	for (uint32_t frame = sweep->first; frame < sweep->end; frame++)
		frame_visit(sweep, frame, sweep->end, pages_evacuate);
}

static void own_segment_sweep(const struct sweep *sweep)
{
	uint32_t cold = sweep->first;

	for (uint32_t frame = sweep->first; frame < sweep->end; frame += sweep->group) {
		struct census census = group_visit(sweep, frame);

		if (census.used || census.sheltered == sweep->group) {
			range_evict(sweep, cold, frame);
			cold = frame + sweep->group;
		}
	}
	range_evict(sweep, cold, sweep->end);
}

static bool are_kin(const struct segment *segment, const struct segment *other)
{
	return other != segment && other->state == SEGMENT_LIVE && other->owner == segment->owner &&
	       other->domain == segment->domain;
}

static bool is_last_of_domain(const struct pool *pool, const struct segment *segment)
{
	for (uint32_t slot = 0; slot < pool->arena->index->segment_slots; slot++) {
		if (are_kin(segment, &pool->arena->segments[slot]))
			return false;
	}
	return true;
}

/* The free frames of the domain's other segments, in whole blocks. */
static uint32_t room_beside(const struct pool *pool, const struct segment *segment)
{
	uint32_t room = 0;

	for (uint32_t slot = 0; slot < pool->arena->index->segment_slots; slot++) {
		const struct segment *other = &pool->arena->segments[slot];

		if (are_kin(segment, other) && !other->draining)
			room += other->free_count - other->free_count % DN_BLOCK_PAGES;
	}
	return room;
}

static bool segment_is_needed(const struct sweep *sweep, const struct segment *segment)
{
	struct census total = {0};

	for (uint32_t frame = sweep->first; frame < sweep->end; frame += sweep->group) {
		struct census census = group_visit(sweep, frame);

		total.sheltered += census.sheltered;
		total.used += census.used;
	}
	return total.used > segment_frames(sweep->pool) / 4 ||
	       total.sheltered == segment_frames(sweep->pool) ||
	       ((total.used || total.sheltered) && is_last_of_domain(sweep->pool, segment));
}

/* A segment whose sheltered frames have nowhere to go is only thinned, and takes the next one's. */
static void other_segment_sweep(const struct sweep *sweep)
{
	struct pool *pool = sweep->pool;
	const struct segment *segment = frame_segment(pool, sweep->first);

	if ((segment_is_needed(sweep, segment) && !segment->draining) || segment->dirty_frames)
		return;
	range_evict(sweep, sweep->first, sweep->end);
	if (segment_remains(sweep) &&
	    (segment->draining || sheltered_count(sweep) <= room_beside(pool, segment)))
		segment_evacuate(sweep);
}

static void loans_age(struct pool *pool)
{
	void (*age)(void *context) = pool->share->age;
	void *context = pool->share->age_context;

	pthread_mutex_unlock(&pool->arena->lock);
	age(context);
	pthread_mutex_lock(&pool->arena->lock);
}

void cache_evict_sweep(struct pool *pool, uint64_t domain, enum vigour vigour)
{
	const struct dn_arena *arena = pool->arena;
	uint32_t slot = pool->share->hand;
	const struct segment *segment = &arena->segments[slot];

	pool->share->hand = (slot + 1) % arena->index->segment_slots;
	if (!pool->share->hand && pool->share->age)
		loans_age(pool);
	if (!segment_in_share(segment, pool->share))
		return;

	struct sweep sweep = sweep_begin(pool, slot, vigour);

	hints_collect(&sweep);
	if (segment->owner == pool && segment->domain == domain && !segment->draining)
		own_segment_sweep(&sweep);
	else
		other_segment_sweep(&sweep);
}

static bool segment_may_drain(struct pool *pool, uint32_t slot, enum vigour vigour)
{
	struct sweep sweep = sweep_begin(pool, slot, vigour);

	return !sheltered_count(&sweep);
}

/* A pool that has segments of its own does not wait for another's backend. */
struct pool *cache_evict_drain(struct pool *pool, uint64_t domain, enum vigour vigour)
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
		    (!*best || segment->dirty_frames < (*best)->dirty_frames) &&
		    segment_may_drain(pool, slot, vigour))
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
	struct sweep sweep = sweep_begin(segment->owner, slot, SWEEP_FIRM);

	segment->draining = true;
	hints_collect(&sweep);
	for (uint32_t other = 0; other < arena->index->segment_slots && segment_remains(&sweep);
	     other++) {
		if (!are_kin(segment, &arena->segments[other]))
			continue;
		if (sheltered_count(&sweep) <= room_beside(sweep.pool, segment))
			break;

		struct sweep thinning = sweep_begin(sweep.pool, other, SWEEP_FIRM);

		hints_collect(&thinning);
		own_segment_sweep(&thinning);
	}
	if (segment_remains(&sweep))
		segment_evacuate(&sweep);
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
