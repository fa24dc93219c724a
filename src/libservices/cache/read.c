/* Reads that reach the service. Each leaves its pages where its caller can map them next time.
 *
 * A read never waits for write-back: where there is no room, it is served past the cache.
 */
#include <string.h>

#include "common/cleanup.h"
#include "libservices/cache/state.h"

struct reading {
	struct node *node;
	char *buffer;
	uint64_t offset, end;
	uint64_t domain;
	uint64_t fetched_at; /* the offset of the last fetch */
	uint64_t moved;	     /* the last block that we tried to move */
	bool bypass;
};

/* The block's pages that the reader cannot map. */
static uint16_t pages_out_of_reach(const struct pool *pool, const struct block *block,
				   uint16_t pages, uint64_t domain)
{
	uint16_t found = 0;

	while (pages && domain != DOMAIN_PRIVATE) {
		unsigned page = page_next(&pages);
		uint64_t home = frame_segment(pool, block_frame(pool, block, page))->domain;

		found |= (home != domain && home != DOMAIN_PUBLIC) << page;
	}
	return found;
}

/* Moves all of the block that needs it, to save the reader from asking for each page. */
static void block_bring(struct reading *reading, struct block *block)
{
	struct node *node = reading->node;
	struct pool *pool = &node->cache->pool;
	uint16_t pages = pages_out_of_reach(pool, block, block->present, reading->domain);
	struct frames frames;

	reading->moved = block->number;
	node_unlock(node);

	int status = cache_frames_take(pool, reading->domain, __builtin_popcount(pages), &frames);

	if (status < 0)
		cache_writeback_hurry(node->cache);
	node_lock(node);
	block = cache_block_find(&node->file, reading->moved);
	if (!status && block && block->present & pages)
		cache_block_move(pool, block, block->present & pages, &frames);
	cache_frames_give(pool, &frames);
}

static void advance(struct reading *reading, size_t size)
{
	reading->buffer += size;
	reading->offset += size;
}

/* Copies from the block until its first absent page. */
static void read_present(struct reading *reading, struct block *block)
{
	struct node *node = reading->node;
	struct pool *pool = &node->cache->pool;
	size_t start = reading->offset % DN_BLOCK_BYTES;
	uint16_t pages =
		page_mask(start, dn_min(DN_BLOCK_BYTES, start + reading->end - reading->offset));
	uint16_t absent = pages & ~block->present;

	pages &= (absent & -absent) - 1;
	if (reading->moved != block->number &&
	    pages_out_of_reach(pool, block, pages, reading->domain)) {
		block_bring(reading, block);
		return;
	}

	bool asked = cache_block_touch(pool, block, pages);

	while (pages) {
		size_t within = reading->offset % DN_PAGE_BYTES;
		size_t size = dn_min(DN_PAGE_BYTES - within, reading->end - reading->offset);

		memcpy(reading->buffer, block_bytes(pool, block, page_next(&pages)) + within, size);
		advance(reading, size);
	}
	if (asked)
		cache_fetch_ahead(node, (reading->offset - 1) / DN_PAGE_BYTES + 1, reading->domain);
}

/* Reads from the backend up to the next page that is cached, and so perhaps dirty. */
static int read_past_cache(struct reading *reading)
{
	struct node *node = reading->node;
	uint64_t end = reading->offset - reading->offset % DN_PAGE_BYTES;

	while (end < reading->end && !block_has(cache_block_find(&node->file, end / DN_BLOCK_BYTES),
						end % DN_BLOCK_BYTES / DN_PAGE_BYTES))
		end += DN_PAGE_BYTES;

	size_t size = dn_min(end, reading->end) - reading->offset;
	int status = cache_fetch_bytes(node, reading->buffer, size, reading->offset);

	if (!status)
		advance(reading, size);
	return status;
}

static int read_absent(struct reading *reading)
{
	struct node *node = reading->node;
	uint64_t page = reading->offset / DN_PAGE_BYTES;

	if (node->exclusive) {
		node_wait(node);
		return 0;
	}
	if (cache_fetch_await(node, page, page + 1))
		return 0;
	/* If what we fetched has been evicted already, so might the next be. */
	if (reading->bypass || reading->fetched_at == reading->offset)
		return read_past_cache(reading);
	reading->fetched_at = reading->offset;

	int status = cache_fetch_demand(node, page, (reading->end - 1) / DN_PAGE_BYTES + 1,
					reading->domain);

	if (status == -EAGAIN) {
		reading->bypass = true;
		cache_writeback_hurry(node->cache);
	}
	/* After an error, which may lie in the pages ahead, the next step reads just ours. */
	return 0;
}

ssize_t cache_read(struct node *node, char *buffer, size_t size, uint64_t offset, uint64_t domain)
{
	struct reading reading = {
		.node = node,
		.buffer = buffer,
		.offset = offset,
		.end = offset + dn_min(size, UINT64_MAX - offset),
		.domain = domain,
		.fetched_at = UINT64_MAX,
		.moved = UINT64_MAX,
	};
	int status = 0;

	/* The lock is taken afresh for each block, so that a long read lets others in. */
	while (!status && reading.offset < reading.end) {
		DN_GUARD(&node->file.lock);
		struct block *block =
			cache_block_find(&node->file, reading.offset / DN_BLOCK_BYTES);

		reading.end = dn_min(reading.end, node->attr.size);
		if (reading.offset >= reading.end)
			break;
		if (block_has(block, reading.offset % DN_BLOCK_BYTES / DN_PAGE_BYTES))
			read_present(&reading, block);
		else
			status = read_absent(&reading);
	}
	return status < 0 ? status : (ssize_t)(reading.offset - offset);
}
