/* Segments, and the frames in them.
 *
 * A segment is in the keeper before any frame of it is used, and a slot's old segment is closed
 * before its new one takes memory. Sealed memory cannot be given back in part, so an empty segment
 * stays until another domain needs its slot.
 */
#include "libservices/cache/pool.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "common/cleanup.h"
#include "libservices/cache/state.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

#define HUGE_PAGE_BYTES (2 * DN_MIB)

struct kept_name {
	char text[DN_KEEPER_NAME_MAX + 1];
};

static const char *index_name(struct kept_name *name, const char *prefix)
{
	snprintf(name->text, sizeof(name->text), "%sindex", prefix);
	return name->text;
}

static const char *segment_name(struct kept_name *name, const char *prefix, uint32_t slot)
{
	snprintf(name->text, sizeof(name->text), "%s%u", prefix, slot);
	return name->text;
}

int cache_kept_index(struct dn_keeper *keeper, const char *prefix)
{
	struct kept_name name;

	return dn_keeper_get(keeper, index_name(&name, prefix));
}

int cache_kept_segment(struct dn_keeper *keeper, const char *prefix, uint32_t slot)
{
	struct kept_name name;

	return dn_keeper_get(keeper, segment_name(&name, prefix, slot));
}

/* Small segments share the budget out finely; large ones cost a new process fewer mappings. */
static uint64_t segment_size(uint64_t budget_bytes)
{
	uint64_t size = HUGE_PAGE_BYTES;

	while (budget_bytes / size > (size < 8 * DN_MIB ? 64 : DN_SEGMENTS_MAX))
		size *= 2;
	return size;
}

static int index_create(struct pool *pool, uint64_t segment_bytes)
{
	/* Every block has a page, so blocks cannot run out before frames do. */
	uint32_t block_count = pool->frame_count + 1, bucket_count = 1, hint_shift = 2;
	struct kept_name name;

	while (bucket_count < pool->frame_count)
		bucket_count *= 2;
	while (bucket_count >> hint_shift > DN_PAGE_HINTS)
		hint_shift++;

	size_t size = sizeof(*pool->index) + block_count * sizeof(struct dn_page_block) +
		      bucket_count * sizeof(*pool->buckets);
	int status =
		dn_region_create(&pool->index_region, "danaus-index", size, DN_REGION_PUBLISHED);

	if (status < 0)
		return status;
	pool->index = pool->index_region.base;
	pool->index->segment_bytes = segment_bytes;
	pool->index->segment_slots = pool->frame_count >> pool->slot_shift;
	pool->index->block_count = block_count;
	pool->index->bucket_count = bucket_count;
	pool->index->hint_shift = hint_shift;
	pool->buckets = (void *)&pool->index->blocks[block_count];
	return dn_keeper_put(pool->keeper, index_name(&name, pool->prefix), pool->index_region.fd);
}

int cache_pool_init(struct pool *pool, uint64_t budget_bytes, struct dn_keeper *keeper,
		    const char *prefix)
{
	uint64_t segment_bytes = segment_size(budget_bytes), slots = budget_bytes / segment_bytes;

	pthread_mutex_init(&pool->lock, NULL);
	pthread_cond_init(&pool->changed, NULL);
	pool->keeper = keeper;
	pool->prefix = prefix;
	pool->slot_shift = __builtin_ctzll(segment_bytes / DN_PAGE_BYTES);
	pool->frame_count = slots << pool->slot_shift;
	pool->segments = calloc(slots, sizeof(*pool->segments));
	pool->owners = calloc(pool->frame_count, sizeof(*pool->owners));
	pool->blocks = calloc(pool->frame_count + 1, sizeof(*pool->blocks));
	if (!pool->segments || !pool->owners || !pool->blocks)
		return -ENOMEM;
	return index_create(pool, segment_bytes);
}

void cache_pool_destroy(struct pool *pool)
{
	for (uint32_t slot = 0; pool->index && slot < pool->index->segment_slots; slot++)
		dn_region_close(&pool->segments[slot].region);
	dn_region_close(&pool->index_region);
	free(pool->segments);
	free(pool->owners);
	free(pool->blocks);
}

static int segment_map(struct pool *pool, uint32_t slot)
{
	struct dn_region *region = &pool->segments[slot].region;
	struct kept_name name;

	segment_name(&name, pool->prefix, slot);
	if (region->base)
		dn_keeper_drop(pool->keeper, name.text);
	dn_region_close(region);

	int status = dn_region_create(region, "danaus-cache", pool->index->segment_bytes,
				      DN_REGION_PUBLISHED);

	if (!status)
		status = dn_keeper_put(pool->keeper, name.text, region->fd);
	if (status < 0) {
		dn_region_close(region);
		return status;
	}
	/* The kernel collapses no range that is wholly a hole. If it fails, small pages serve. */
	for (size_t at = 0; at < region->size; at += HUGE_PAGE_BYTES)
		((volatile char *)region->base)[at] = 0;
	madvise(region->base, region->size, MADV_COLLAPSE);
	return 0;
}

/* Puts a new segment in a slot with no frame in use. Lets go of the lock meanwhile. */
static int segment_replace(struct pool *pool, uint32_t slot, uint64_t domain)
{
	struct segment *segment = &pool->segments[slot];

	pool->index->generations[slot] = 0;
	if (segment->state == SEGMENT_LIVE)
		pool->index->retirements++;
	segment->state = SEGMENT_CHANGING;
	segment->domain = domain;
	pthread_mutex_unlock(&pool->lock);

	int status = segment_map(pool, slot);

	pthread_mutex_lock(&pool->lock);
	pthread_cond_broadcast(&pool->changed);
	segment->state = status < 0 ? SEGMENT_EMPTY : SEGMENT_LIVE;
	segment->free_count = segment_frames(pool);
	segment->rover = 0;
	segment->draining = false;
	if (!++pool->generation)
		pool->generation = 1;
	if (!status)
		pool->index->generations[slot] = pool->generation;
	return status;
}

static bool segment_serves(const struct segment *segment, uint64_t domain, uint32_t count)
{
	return segment->state == SEGMENT_LIVE && segment->domain == domain &&
	       segment->free_count >= count && !segment->draining;
}

/* Takes frames in order from the rover, so that a file's pages tend to be adjacent. */
static void segment_take(struct pool *pool, uint32_t slot, uint32_t count, struct frames *frames)
{
	struct segment *segment = &pool->segments[slot];

	segment->free_count -= count;
	pool->used_frames += count;
	while (frames->count < count) {
		uint32_t frame = slot << pool->slot_shift | segment->rover;

		segment->rover = (segment->rover + 1) & (segment_frames(pool) - 1);
		if (pool->owners[frame] != OWNER_FREE)
			continue;
		pool->owners[frame] = OWNER_RESERVED;
		frames->numbers[frames->count++] = frame;
	}
}

static bool frames_grab(struct pool *pool, uint64_t domain, uint32_t count, struct frames *frames)
{
	uint32_t *recent = &pool->recent[dn_mix(domain) % DN_COUNT(pool->recent)];

	for (uint32_t i = 0, slots = pool->index->segment_slots; i < slots; i++) {
		uint32_t slot = (*recent + i) % slots;

		if (segment_serves(&pool->segments[slot], domain, count)) {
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
	int found = -ENOSPC;

	for (int slot = (int)pool->index->segment_slots - 1; slot >= 0; slot--) {
		const struct segment *segment = &pool->segments[slot];

		if (segment->state == SEGMENT_CHANGING && segment->domain == domain)
			return -EBUSY;
		if (segment->state == SEGMENT_EMPTY ||
		    (found < 0 && segment->state == SEGMENT_LIVE &&
		     segment->free_count == segment_frames(pool)))
			found = slot;
	}
	return found;
}

static bool domain_has_segment(const struct pool *pool, uint64_t domain)
{
	for (uint32_t slot = 0; slot < pool->index->segment_slots; slot++) {
		if (segment_serves(&pool->segments[slot], domain, 0))
			return true;
	}
	return false;
}

int cache_frames_take(struct pool *pool, uint64_t domain, uint32_t count, struct frames *frames)
{
	uint32_t sweeps = 0, lap = pool->index->segment_slots;
	int failure = 0; /* to make a segment; then we make do with those there are */

	frames->count = frames->used = 0;

	DN_GUARD(&pool->lock);

	while (!frames_grab(pool, domain, count, frames)) {
		int slot = failure ? -ENOSPC : slot_find(pool, domain);

		if (slot >= 0) {
			failure = segment_replace(pool, slot, domain);
		} else if (slot == -EBUSY) {
			pthread_cond_wait(&pool->changed, &pool->lock);
		} else if (sweeps < 3 * lap) {
			/* After two laps the hints are being set as fast as we clear them. */
			cache_evict_sweep(pool, domain, sweeps++ >= 2 * lap);
		} else if (failure) {
			return domain_has_segment(pool, domain) ? -EAGAIN : -ENOMEM;
		} else {
			cache_evict_drain(pool, domain);
			return -EAGAIN;
		}
	}
	return 0;
}

void cache_frame_free(struct pool *pool, uint32_t frame)
{
	pool->owners[frame] = OWNER_FREE;
	frame_segment(pool, frame)->free_count++;
	pool->used_frames--;
}

void cache_frames_give(struct pool *pool, struct frames *frames)
{
	if (frames->used == frames->count)
		return;

	DN_GUARD(&pool->lock);

	while (frames->used < frames->count)
		cache_frame_free(pool, frames->numbers[frames->used++]);
}

size_t dn_cache_lend_segments(struct dn_cache *cache, uint32_t uid, uint32_t first,
			      struct dn_segment_id *ids, int *fds, size_t max)
{
	struct pool *pool = &cache->pool;
	size_t count = 0;

	DN_GUARD(&pool->lock);

	for (uint64_t i = 0, slots = pool->index->segment_slots; i < slots && count < max; i++) {
		uint32_t slot = (first + i) % slots;
		const struct segment *segment = &pool->segments[slot];

		if (segment->state != SEGMENT_LIVE ||
		    (uid != DN_UID_PRIVATE && segment->domain != uid &&
		     segment->domain != DOMAIN_PUBLIC))
			continue;
		fds[count] = fcntl(segment->region.fd, F_DUPFD_CLOEXEC, 0);
		if (fds[count] < 0)
			break;
		ids[count++] = (struct dn_segment_id){slot, pool->index->generations[slot]};
	}
	return count;
}
