/* The client's half of the page index; the service's is libservices/cache/blocks.c.
 *
 * Every word of the index is one that the service stored, or zero. Either keeps us in bounds, but
 * nothing read counts until the block's version has been seen to be the same before and after.
 */
#include "ring/pages.h"

#include "common/processor.h"

enum {
	/* Blocks are reused while we walk a chain, so it may seem to have no end. */
	CHAIN_STEPS_MAX = 64,
	/* A write to a page takes less time than asking over the ring, but we never wait for one.
	 */
	ATTEMPTS_MAX = 4,
};

/* The part of a read that lies in one block. */
struct piece {
	uint64_t key;
	uint64_t number;
	size_t start; /* in the block */
	size_t size;
	char *buffer;
	size_t copied;
};

/* Relaxed, for what the version check covers. */
#define PEEK(word) atomic_load_explicit(word, memory_order_relaxed)

void dn_pages_init(struct dn_page_reader *reader)
{
	const struct dn_page_index *index = reader->index;

	reader->geometry.block_count = index->block_count;
	reader->geometry.bucket_count = index->bucket_count ? index->bucket_count : 1;
	reader->geometry.buckets = (const void *)&index->blocks[reader->geometry.block_count];
	reader->geometry.leases = dn_page_leases(index);
	reader->geometry.slot_shift =
		__builtin_ctzll(dn_max(index->segment_bytes / DN_PAGE_BYTES, 1));
	reader->geometry.hint_shift = index->hint_shift;
}

static const struct dn_page_block *block_find(const struct dn_page_reader *reader,
					      const struct piece *piece, uint64_t *version)
{
	uint32_t bucket = dn_page_bucket(piece->key, piece->number, reader->geometry.bucket_count);
	uint32_t at = PEEK(&reader->geometry.buckets[bucket]);

	for (int step = 0; step < CHAIN_STEPS_MAX; step++) {
		if (!at || at >= reader->geometry.block_count)
			break;

		const struct dn_page_block *block = &reader->index->blocks[at];

		__builtin_prefetch(&block->entries[piece->start / DN_PAGE_BYTES]);
		/* Pairs with the release in cache_block_end(); without it we could copy bytes
		 * older than this version. */
		*version = atomic_load_explicit(&block->version, memory_order_acquire);
		if (PEEK(&block->key) == piece->key && PEEK(&block->number) == piece->number)
			return *version ? block : NULL;
		at = PEEK(&block->next);
	}
	return NULL;
}

/* Returns 1 + the page's frame, or 0. */
static uint32_t entry_read(const struct dn_page_block *block, size_t page)
{
	/* Pairs with the release in entry_store(): a page arrives without a new version. */
	uint32_t entry = atomic_load_explicit(&block->entries[page], memory_order_acquire);

	return entry & DN_ENTRY_ASK ? 0 : entry & DN_ENTRY_FRAME;
}

/* Stores only to a hint that is clear, so that hot ones stay in every core's cache. */
static void hints_mark(const struct dn_page_reader *reader, uint32_t first, uint32_t last)
{
	uint32_t shift = reader->geometry.hint_shift;

	for (uint32_t i = first >> shift; i <= last >> shift; i++) {
		_Atomic uint8_t *hint = &reader->hints[i % DN_PAGE_HINTS];

		if (!PEEK(hint))
			atomic_store_explicit(hint, 1, memory_order_relaxed);
	}
}

/* The copy of one page is over before the processor's own prefetching is up to speed. Only on Zen 5
 * has this been measured, and there backwards is best. */
static void short_run_prefetch(const char *bytes, size_t size)
{
	if (size > DN_PAGE_BYTES || size < DN_PAGE_BYTES / 2 || !dn_processor_is_zen5())
		return;
	for (size_t end = size; end >= DN_CACHE_LINE; end -= DN_CACHE_LINE)
		__builtin_prefetch(bytes + end - DN_CACHE_LINE);
}

/* Copies the next pages of the piece that are adjacent in one segment. Returns whether it did. */
static bool run_copy(const struct dn_page_reader *reader, const struct dn_page_block *block,
		     struct piece *piece, struct dn_segment_id *wanted)
{
	size_t start = piece->start + piece->copied, end = piece->start + piece->size;
	size_t page = start / DN_PAGE_BYTES;
	uint32_t entry = entry_read(block, page), frame = entry - 1, count = 1;
	uint32_t shift = reader->geometry.slot_shift, slot = frame >> shift;

	if (!entry || slot >= DN_SEGMENTS_MAX)
		return false;

	uint32_t generation = PEEK(&reader->index->generations[slot]);

	/* Pairs with the client's store after it maps; without it we could read the old mapping. */
	if (!generation ||
	    atomic_load_explicit(&reader->mapped[slot], memory_order_acquire) != generation) {
		*wanted = (struct dn_segment_id){slot, generation};
		return false;
	}
	while ((page + count) * DN_PAGE_BYTES < end && (frame + count) >> shift == slot &&
	       entry_read(block, page + count) == entry + count)
		count++;

	size_t size = dn_min(end, (page + count) * DN_PAGE_BYTES) - start;
	const char *bytes = reader->data + frame * DN_PAGE_BYTES + start % DN_PAGE_BYTES;

	short_run_prefetch(bytes, size);
	hints_mark(reader, frame, frame + count - 1);
	__builtin_memcpy(piece->buffer + piece->copied, bytes, size);
	/* Keeps the copy before the check that the mapping was not retired under it. */
	atomic_thread_fence(memory_order_acquire);
	if (PEEK(&reader->mapped[slot]) != generation) {
		__builtin_memset(piece->buffer + piece->copied, 0, size);
		return false;
	}
	piece->copied += size;
	return true;
}

static void piece_copy(const struct dn_page_reader *reader, struct piece *piece,
		       struct dn_segment_id *wanted)
{
	for (int attempt = 0; attempt < ATTEMPTS_MAX; attempt++) {
		uint64_t version;
		const struct dn_page_block *block = block_find(reader, piece, &version);

		if (!block)
			return;
		if (version & 1)
			continue;
		while (piece->copied < piece->size && run_copy(reader, block, piece, wanted))
			;
		/* Pairs with the fence in cache_block_begin(); without it we could see changed
		 * bytes and still the old version. */
		atomic_thread_fence(memory_order_acquire);
		if (dn_likely(PEEK(&block->version) == version))
			return;
		__builtin_memset(piece->buffer, 0, piece->copied);
		piece->copied = 0;
		wanted->generation = 0;
	}
}

size_t dn_pages_copy(struct dn_page_reader *reader, uint64_t key, uint64_t offset, void *buffer,
		     size_t size, struct dn_segment_id *wanted)
{
	size_t done = 0;

	wanted->generation = 0;
	while (key && done < size) {
		size_t start = (offset + done) % DN_BLOCK_BYTES;
		struct piece piece = {
			.key = key,
			.number = (offset + done) / DN_BLOCK_BYTES,
			.start = start,
			.size = dn_min(size - done, DN_BLOCK_BYTES - start),
			.buffer = (char *)buffer + done,
		};

		piece_copy(reader, &piece, wanted);
		done += piece.copied;
		if (piece.copied < piece.size)
			break;
	}
	return done;
}
