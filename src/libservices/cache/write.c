/* Writes, a block at a time.
 *
 * A piece is applied in one hold of the node's lock, once it has all that it needs: a record, the
 * old bytes of a page that it covers in part, frames in its domain, and room under the dirty limit.
 * Getting any of those lets go of the lock, so afterwards we look at everything again.
 */
#include <string.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "libservices/cache/state.h"

struct piece {
	struct node *node;
	const char *bytes;
	uint64_t number;   /* of the block */
	size_t start, end; /* in the block */
	uint64_t domain;
	struct frames frames;
};

enum {
	LOOK_AGAIN = 1
};

/* Whether the piece leaves bytes of this page that only the backend has. */
static bool page_needs_fetch(const struct piece *piece, const struct block *block, unsigned page)
{
	uint64_t base = piece->number * DN_BLOCK_BYTES, lower_size = piece->node->lower_size;
	size_t start = page * DN_PAGE_BYTES;

	return !block_has(block, page) && base + start < lower_size &&
	       (piece->start > start ||
		piece->end < dn_min(start + DN_PAGE_BYTES, lower_size - base));
}

/* The pages that are absent, or where the piece's bytes must not go. */
static uint16_t pages_to_place(const struct piece *piece, const struct block *block, uint16_t pages)
{
	const struct pool *pool = &piece->node->cache->pool;

	for (uint16_t present = block ? block->present & pages : 0; present;) {
		unsigned page = page_next(&present);
		const struct segment *segment = frame_segment(pool, block_frame(pool, block, page));

		if (segment->domain == piece->domain && !segment->draining)
			pages &= ~(1U << page);
	}
	return pages;
}

/* Trades the piece's frames for count others; with none, waits for room under the dirty limit. */
static int room_await(struct piece *piece, uint32_t count)
{
	struct dn_cache *cache = piece->node->cache;
	int status = -EAGAIN;

	node_unlock(piece->node);
	cache_frames_give(&cache->pool, &piece->frames);
	if (count)
		status = cache_frames_take(&cache->pool, piece->domain, count, &piece->frames);
	if (status == -EAGAIN)
		status = cache_writeback_await(count ? cache_of(piece->frames.obstacle) : cache);
	node_lock(piece->node);
	return status < 0 ? status : LOOK_AGAIN;
}

/* Copies the piece's part of a page into to; the rest comes from old, or is zero. */
static void page_compose(const struct piece *piece, unsigned page, char *to, const char *old)
{
	size_t base = page * DN_PAGE_BYTES, start = dn_max(piece->start, base);
	size_t size = dn_min(piece->end, base + DN_PAGE_BYTES) - start;

	if (size < DN_PAGE_BYTES && old != to) {
		if (old)
			memcpy(to, old, DN_PAGE_BYTES);
		else
			memset(to, 0, DN_PAGE_BYTES);
	}
	memcpy(to + start - base, piece->bytes + start - piece->start, size);
}

static struct block *pages_place(struct piece *piece, const struct block *block, uint16_t pages)
{
	struct node *node = piece->node;
	struct pool *pool = &node->cache->pool;
	const uint32_t *frame = &piece->frames.numbers[piece->frames.used];

	for (uint16_t rest = pages; rest;) {
		unsigned page = page_next(&rest);

		page_compose(piece, page, frame_bytes(pool, *frame++),
			     block_has(block, page) ? block_bytes(pool, block, page) : NULL);
	}
	node->had_data = true;
	return cache_block_attach(pool, &node->file, piece->number, pages, 0, &piece->frames);
}

/* Places the others within the same change, so that no reader sees the one part alone. */
static void pages_overwrite(struct piece *piece, struct block *block, uint16_t pages,
			    uint16_t others)
{
	struct pool *pool = &piece->node->cache->pool;

	cache_block_begin(pool, block);
	if (others)
		pages_place(piece, block, others);
	while (pages) {
		unsigned page = page_next(&pages);
		char *bytes = block_bytes(pool, block, page);

		page_compose(piece, page, bytes, bytes);
	}
	cache_block_end(pool, block);
}

/* Programs take few blocks to mean holes, so where we cannot know we count too many. */
static void attr_advance(struct node *node, uint64_t end, unsigned dirtied)
{
	struct dn_attr *attr = &node->attr;

	attr->size = dn_max(attr->size, end);
	attr->blocks = dn_max(attr->blocks, dn_min(attr->blocks + dirtied * (DN_PAGE_BYTES / 512),
						   dn_round_up(attr->size, DN_PAGE_BYTES) / 512));
	attr->mtime = attr->ctime = dn_wall_time();
	cache_record_update(node, DN_SET_MTIME);
}

/* Puts what write-back will have to do for these pages on the writer's tab. A run of unsent pages
 * takes one call, and another for each bounce buffer that it reaches. */
static void sending_foresee(const struct piece *piece, const struct block *block, uint16_t pages)
{
	uint16_t fresh = pages & ~(block ? block->unsent : 0);

	if (!fresh)
		return;

	unsigned first = __builtin_ctz(fresh);
	bool joins = (piece->number * DN_BLOCK_PAGES + first) % BOUNCE_PAGES;

	if (joins && !first)
		block = cache_block_find(&piece->node->file, piece->number - 1);
	joins = joins && block &&
		block->unsent >> (first + DN_BLOCK_PAGES - 1) % DN_BLOCK_PAGES & 1;
	dn_account_defer(!joins, __builtin_popcount(fresh) * DN_PAGE_BYTES);
}

static int piece_apply(struct piece *piece, struct block *block)
{
	struct node *node = piece->node;
	struct pool *pool = &node->cache->pool;
	uint16_t pages = page_mask(piece->start, piece->end);
	uint16_t placed = pages_to_place(piece, block, pages);
	uint16_t dirtied = pages & ~(block ? block->dirty : 0);

	if (placed &&
	    (uint32_t)__builtin_popcount(placed) > piece->frames.count - piece->frames.used)
		return room_await(piece, __builtin_popcount(placed));
	if (dirtied && !cache_writeback_charge(node, __builtin_popcount(dirtied)))
		return room_await(piece, 0);
	sending_foresee(piece, block, pages);
	if (placed == pages)
		block = pages_place(piece, block, placed);
	else
		pages_overwrite(piece, block, pages & ~placed, placed);
	cache_block_soil(pool, block, pages);
	cache_block_touch(pool, block, pages);
	attr_advance(node, piece->number * DN_BLOCK_BYTES + piece->end,
		     dirtied ? __builtin_popcount(dirtied) : 0);
	return 0;
}

/* A page that must be fetched becomes a piece of its own, which then needs nothing more. */
static int piece_attempt(struct piece *piece)
{
	struct node *node = piece->node;
	uint64_t base = piece->number * DN_BLOCK_PAGES;
	unsigned first = piece->start / DN_PAGE_BYTES, last = (piece->end - 1) / DN_PAGE_BYTES;
	int status;

	if (node->exclusive) {
		cache_frames_give(&node->cache->pool, &piece->frames);
		node_wait(node);
		return LOOK_AGAIN;
	}
	if (!node->record) {
		cache_frames_give(&node->cache->pool, &piece->frames);
		status = cache_record_open(node);
		return status < 0 ? status : LOOK_AGAIN;
	}
	if (node->fills && cache_fetch_await(node, base + first, base + last + 1))
		return LOOK_AGAIN;

	struct block *block = cache_block_find(&node->file, piece->number);

	if (page_needs_fetch(piece, block, first)) {
		piece->end = dn_min(piece->end, (first + 1) * DN_PAGE_BYTES);
		if (piece->frames.used == piece->frames.count)
			return room_await(piece, 1);
		status = cache_fetch_page(node, base + first, &piece->frames);
		return status < 0 ? status : LOOK_AGAIN;
	}
	if (page_needs_fetch(piece, block, last))
		piece->end = last * DN_PAGE_BYTES;
	return piece_apply(piece, block);
}

/* May shorten the piece. */
static int piece_write(struct piece *piece)
{
	int status;

	DN_GUARD(&piece->node->file.lock);

	while ((status = piece_attempt(piece)) == LOOK_AGAIN)
		;
	cache_frames_give(&piece->node->cache->pool, &piece->frames);
	return status;
}

ssize_t cache_write(struct node *node, const char *buffer, size_t size, uint64_t offset,
		    uint64_t domain)
{
	size_t done = 0;

	if (!size)
		return 0;
	if (offset > INT64_MAX || size > INT64_MAX - offset)
		return -EFBIG;

	int status = cache_size_vet(node, offset + size);

	while (!status && done < size) {
		size_t start = (offset + done) % DN_BLOCK_BYTES;
		struct piece piece = {
			.node = node,
			.bytes = buffer + done,
			.number = (offset + done) / DN_BLOCK_BYTES,
			.start = start,
			.end = dn_min(DN_BLOCK_BYTES, start + size - done),
			.domain = domain,
		};

		status = piece_write(&piece);
		if (!status)
			done += piece.end - piece.start;
	}
	return done ? (ssize_t)done : status;
}
