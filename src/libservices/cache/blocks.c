/* The service's half of the page index; the client's is ring/pages.c.
 *
 * Clients read the index while it changes, and the next service reads it as we left it, at any
 * instruction. One rule serves both: an entry changes in a single store, which comes after its new
 * frame is filled and before its old frame is freed.
 */
#include <string.h>
#include <utlist.h>

#include "common/cleanup.h"
#include "libservices/cache/pool.h"

struct block *cache_block_find(const struct file *file, uint64_t number)
{
	/* The number is its own hash. */
	struct dn_link *link = dn_table_find(&file->blocks, number);

	return link ? DN_CONTAINER(link, struct block, link) : NULL;
}

static void version_step(struct dn_page_block *published, memory_order order)
{
	uint64_t version = atomic_load_explicit(&published->version, memory_order_relaxed);

	atomic_store_explicit(&published->version, version + 1, order);
}

void cache_block_begin(struct pool *pool, struct block *block)
{
	if (block->changes++)
		return;
	version_step(block_published(pool, block), memory_order_relaxed);
	/* Pairs with the fence in piece_copy(); without it a change could show before the version.
	 */
	atomic_thread_fence(memory_order_release);
}

void cache_block_end(struct pool *pool, struct block *block)
{
	/* Pairs with the acquire in block_find(); without it the version could show too soon. */
	if (!--block->changes)
		version_step(block_published(pool, block), memory_order_release);
}

static void entry_store(struct pool *pool, struct block *block, unsigned page, uint32_t entry)
{
	/* Pairs with the acquire in entry_read(); without it a frame could be read unfilled. */
	atomic_store_explicit(&block_published(pool, block)->entries[page], entry,
			      memory_order_release);
}

static _Atomic uint32_t *bucket_of(struct pool *pool, const struct block *block)
{
	return &pool->arena->buckets[dn_page_bucket(block->file->key, block->number,
						    pool->arena->index->bucket_count)];
}

static struct block *block_create(struct pool *pool, struct file *file, uint64_t number)
{
	struct block *block = pool->arena->free_blocks;

	if (block)
		pool->arena->free_blocks = block->next;
	else
		block = &pool->arena->blocks[++pool->arena->blocks_touched];
	*block = (struct block){.file = file, .number = number};
	dn_table_insert(&file->blocks, &block->link, number);

	struct dn_page_block *published = block_published(pool, block);
	_Atomic uint32_t *bucket = bucket_of(pool, block);

	cache_block_begin(pool, block);
	published->key = file->key;
	published->number = number;
	published->next = *bucket;
	cache_block_end(pool, block);
	*bucket = block - pool->arena->blocks;
	return block;
}

/* Leaves next as it is, for a reader on its way through. */
static void block_free(struct pool *pool, struct block *block)
{
	_Atomic uint32_t *link = bucket_of(pool, block);

	while (*link != block - pool->arena->blocks)
		link = &pool->arena->index->blocks[*link].next;
	*link = block_published(pool, block)->next;
	dn_table_remove(&block->file->blocks, &block->link);
	block->file = NULL;
	block->next = pool->arena->free_blocks;
	pool->arena->free_blocks = block;
}

static void hint_set(struct pool *pool, uint32_t frame)
{
	_Atomic uint8_t *hint = &pool->arena->hints[frame >> pool->arena->index->hint_shift];

	/* Relaxed: a lost hint costs at most a miss. */
	if (!atomic_load_explicit(hint, memory_order_relaxed))
		atomic_store_explicit(hint, 1, memory_order_relaxed);
}

static void page_attach(struct pool *pool, struct block *block, unsigned page, uint32_t frame,
			uint32_t flags)
{
	uint32_t old = block_entry(pool, block, page), old_frame = (old & DN_ENTRY_FRAME) - 1;

	entry_store(pool, block, page, (frame + 1) | flags | (old & ~DN_ENTRY_FRAME));
	pool->arena->owners[frame] = block - pool->arena->blocks;
	hint_set(pool, frame);
	if (old & DN_ENTRY_DIRTY) {
		frame_segment(pool, frame)->dirty_frames++;
		frame_segment(pool, old_frame)->dirty_frames--;
	}
	if (!old)
		return;
	cache_frame_recharge(pool->arena, frame, pool->arena->payers[old_frame]);
	cache_frame_free(pool, old_frame);
}

struct block *cache_block_attach(struct pool *pool, struct file *file, uint64_t number,
				 uint16_t pages, uint16_t ask, struct frames *frames)
{
	struct block *block = cache_block_find(file, number);
	bool replaces = block && block->present & pages;

	DN_GUARD(&pool->arena->lock);

	if (!block)
		block = block_create(pool, file, number);
	block->present |= pages;
	if (replaces)
		cache_block_begin(pool, block);
	while (pages) {
		unsigned page = page_next(&pages);

		page_attach(pool, block, page, frames->numbers[frames->used++],
			    ask >> page & 1 ? DN_ENTRY_ASK : 0);
	}
	if (replaces)
		cache_block_end(pool, block);
	return block;
}

void cache_block_move(struct pool *pool, struct block *block, uint16_t pages, struct frames *frames)
{
	const uint32_t *frame = &frames->numbers[frames->used];

	for (uint16_t rest = pages; rest;)
		memcpy(frame_bytes(pool, *frame++), block_bytes(pool, block, page_next(&rest)),
		       DN_PAGE_BYTES);
	cache_block_attach(pool, block->file, block->number, pages, 0, frames);
}

void cache_block_soil(struct pool *pool, struct block *block, uint16_t pages)
{
	uint16_t fresh = pages & ~block->dirty;

	if (!block->dirty)
		DL_APPEND(block->file->dirty, block);
	block->dirty |= pages;
	block->unsent |= pages;
	while (fresh) {
		unsigned page = page_next(&fresh);

		entry_store(pool, block, page, block_entry(pool, block, page) | DN_ENTRY_DIRTY);
		frame_segment(pool, block_frame(pool, block, page))->dirty_frames++;
	}
}

void cache_block_clean(struct pool *pool, struct block *block, uint16_t pages)
{
	pages &= block->dirty;
	if (!pages)
		return;
	block->dirty &= ~pages;
	block->unsent &= ~pages;
	if (!block->dirty)
		DL_DELETE(block->file->dirty, block);
	pool->dirty_pages_of[block->file->writer] -= __builtin_popcount(pages);
	pool->dirty_pages -= __builtin_popcount(pages);
	while (pages) {
		unsigned page = page_next(&pages);

		entry_store(pool, block, page, block_entry(pool, block, page) & ~DN_ENTRY_DIRTY);
		frame_segment(pool, block_frame(pool, block, page))->dirty_frames--;
	}
}

void cache_block_drop_locked(struct pool *pool, struct block *block, uint16_t pages)
{
	pages &= block->present;
	cache_block_clean(pool, block, pages);
	block->present &= ~pages;
	cache_block_begin(pool, block);
	while (pages) {
		unsigned page = page_next(&pages);
		uint32_t frame = block_frame(pool, block, page);

		entry_store(pool, block, page, 0);
		cache_frame_free(pool, frame);
	}
	if (!block->present)
		block_published(pool, block)->key = 0;
	cache_block_end(pool, block);
	if (!block->present)
		block_free(pool, block);
}

void cache_block_drop(struct pool *pool, struct block *block, uint16_t pages)
{
	DN_GUARD(&pool->arena->lock);

	cache_block_drop_locked(pool, block, pages);
}

bool cache_block_touch(struct pool *pool, struct block *block, uint16_t pages)
{
	bool asked = false;

	while (pages) {
		unsigned page = page_next(&pages);
		uint32_t entry = block_entry(pool, block, page);

		hint_set(pool, (entry & DN_ENTRY_FRAME) - 1);
		if (entry & DN_ENTRY_ASK) {
			entry_store(pool, block, page, entry & ~DN_ENTRY_ASK);
			asked = true;
		}
	}
	return asked;
}

static void block_erase(struct pool *pool, struct block *block, uint64_t start, uint64_t end)
{
	uint64_t base = block->number * DN_BLOCK_BYTES;
	uint16_t whole = 0;

	if (end <= base || start >= base + DN_BLOCK_BYTES)
		return;
	start = dn_max(start, base) - base;
	end = dn_min(end - base, DN_BLOCK_BYTES);
	cache_block_begin(pool, block);
	for (uint16_t pages = block->present & page_mask(start, end); pages;) {
		unsigned page = page_next(&pages);
		size_t from = dn_max(start, page * DN_PAGE_BYTES);
		size_t size = dn_min(end, (page + 1) * DN_PAGE_BYTES) - from;

		if (size == DN_PAGE_BYTES)
			whole |= 1U << page;
		else
			memset(block_bytes(pool, block, page) + from % DN_PAGE_BYTES, 0, size);
	}
	cache_block_end(pool, block);
	if (whole)
		cache_block_drop(pool, block, whole);
}

void cache_file_erase(struct pool *pool, struct file *file, uint64_t start, uint64_t end)
{
	uint64_t first = start / DN_BLOCK_BYTES, last = (end - 1) / DN_BLOCK_BYTES;
	struct block *block, *found = NULL;

	if (start >= end)
		return;
	if (last - first < file->blocks.count) {
		for (uint64_t number = first; number <= last; number++) {
			if ((block = cache_block_find(file, number)))
				block_erase(pool, block, start, end);
		}
		return;
	}
	/* Dropping a block changes the table, so gather them first. */
	for (struct dn_link *link = NULL; (link = dn_table_walk(&file->blocks, link));) {
		block = DN_CONTAINER(link, struct block, link);
		block->gathered = found;
		found = block;
	}
	while ((block = found)) {
		found = block->gathered;
		block_erase(pool, block, start, end);
	}
}

void cache_file_destroy(struct pool *pool, struct file *file)
{
	pthread_mutex_lock(&file->lock);
	cache_file_erase(pool, file, 0, UINT64_MAX);
	pthread_mutex_unlock(&file->lock);

	pthread_mutex_lock(&pool->arena->lock);
	while (file->pins)
		pthread_cond_wait(&pool->arena->changed, &pool->arena->lock);
	pthread_mutex_unlock(&pool->arena->lock);
	pthread_mutex_destroy(&file->lock);
}
