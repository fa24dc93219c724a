/* The life of the arena: its index, and its succession to the last service's.
 *
 * Its segments keep the size that its first budget gave them. It has room for DN_SEGMENTS_MAX.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "libservices/cache/geometry.h"
#include "libservices/cache/state.h"

#define BUDGET_MAX_BYTES (2048 * DN_GIB) /* frames must fit an entry */
#define KEYS_PER_EPOCH ((uint64_t)1 << 44)

struct kept_name cache_index_name(const char *prefix)
{
	struct kept_name name;

	snprintf(name.text, sizeof(name.text), "%sindex", prefix);
	return name;
}

struct kept_name cache_segment_name(const char *prefix, uint32_t slot)
{
	struct kept_name name;

	snprintf(name.text, sizeof(name.text), "%s%u", prefix, slot);
	return name;
}

struct kept_name cache_ledger_name(const char *prefix, uint32_t number)
{
	struct kept_name name = {LEDGER_NAME};

	if (number)
		snprintf(name.text, sizeof(name.text), "%sledger%u", prefix, number);
	return name;
}

int cache_setup_failed(int status, struct dn_error *error)
{
	return dn_fail(error, status,
		       "cannot set up the cache: %s; check the limits on memory and open files",
		       strerror(-status));
}

int cache_old_ledger_open(const struct dn_arena *arena, uint32_t number, struct dn_region *old,
			  struct dn_error *error)
{
	int fd = dn_keeper_get(arena->keeper,
			       cache_ledger_name(ledger_prefix(arena->epoch - 1), number).text);

	if (fd < 0)
		return fd;

	int status = dn_region_open(old, fd, DN_REGION_KEPT);

	if (status < 0)
		return dn_fail(error, status, "cannot map the last service's cache: %s",
			       strerror(-status));

	const struct ledger *ledger = old->base;

	if (old->size >= sizeof(ledger->format) && ledger->format != LEDGER_FORMAT)
		return dn_fail(
			error, -EPROTO,
			"the last service was another version of Danaus, whose cache this one "
			"cannot read; put that version back until the pool has stopped");
	if (old->size < sizeof(*ledger) ||
	    ledger->record_count > (old->size - sizeof(*ledger)) / LEDGER_ENTRY_BYTES)
		return dn_fail(error, -EUCLEAN,
			       "the last service's list of changed files is damaged");
	return 0;
}

int cache_old_index_open(const struct dn_arena *arena, struct dn_region *old)
{
	int fd = dn_keeper_get(arena->keeper,
			       cache_index_name(ledger_prefix(arena->epoch - 1)).text);
	int status = fd < 0 ? fd : dn_region_open(old, fd, DN_REGION_PUBLISHED);
	const struct dn_page_index *index = old->base;

	if (status < 0)
		return status;
	if (old->size >= sizeof(*index) && index->segment_bytes >= DN_SEGMENT_MIN_BYTES &&
	    !(index->segment_bytes & (index->segment_bytes - 1)) &&
	    index->block_count <= (old->size - sizeof(*index)) / sizeof(struct dn_page_block))
		return 0;
	dn_region_close(old);
	return -EUCLEAN;
}

static bool ledger_has_changes(const struct ledger *ledger)
{
	/* Records come into use in order, and one that has been used has a mode. */
	for (uint32_t i = 0; i < ledger->record_count && ledger->records[i].mode; i++)
		if (ledger->records[i].key)
			return true;
	return false;
}

/* The first ledger tells the epoch, and so the names of the others. */
static int bequests_find(struct dn_arena *arena, struct dn_error *error)
{
	for (uint32_t number = 0; number < (arena->epoch ? DN_CACHES_MAX : 1); number++) {
		struct dn_region old = {0};
		int status = cache_old_ledger_open(arena, number, &old, error);

		if (!status && !number)
			arena->epoch = ((const struct ledger *)old.base)->epoch + 1;
		if (!status && ledger_has_changes(old.base))
			arena->bequests |= 1U << number;
		dn_region_close(&old);
		if (status < 0 && status != -ENOENT)
			return status;
	}
	return 0;
}

/* Frees the last service's segments that hold nothing dirty, before ours begin to take memory. */
static void clean_segments_drop(const struct dn_arena *arena)
{
	const char *prefix = ledger_prefix(arena->epoch - 1);
	bool dirty[DN_SEGMENTS_MAX] = {false};
	struct dn_region region = {0};

	if (cache_old_index_open(arena, &region) < 0)
		return;

	const struct dn_page_index *index = region.base;

	for (uint32_t i = 1; i < index->block_count && index->blocks[i].version; i++) {
		for (unsigned page = 0; page < DN_BLOCK_PAGES; page++) {
			uint32_t entry = index->blocks[i].entries[page];
			uint64_t at = ((entry & DN_ENTRY_FRAME) - 1) * DN_PAGE_BYTES;

			if (entry & DN_ENTRY_DIRTY && at / index->segment_bytes < DN_SEGMENTS_MAX)
				dirty[at / index->segment_bytes] = true;
		}
	}
	for (uint32_t slot = 0; slot < dn_min(index->segment_slots, DN_SEGMENTS_MAX); slot++)
		if (!dirty[slot])
			dn_keeper_drop(arena->keeper, cache_segment_name(prefix, slot).text);
	dn_region_close(&region);
}

static uint32_t frames_most(const struct dn_arena *arena)
{
	return DN_SEGMENTS_MAX << arena->slot_shift;
}

/* The hints come first, as each frame must have one. Clients look again when retirements moves. */
void cache_arena_widen(struct dn_arena *arena, uint32_t slots)
{
	struct dn_page_index *index = arena->index;
	uint32_t hint_shift = 2;

	if (slots <= index->segment_slots)
		return;
	/* Each widening costs every client a new range of addresses, so they are few. */
	slots = dn_min(dn_max(slots, 2 * (uint64_t)index->segment_slots), DN_SEGMENTS_MAX);
	while (((slots << arena->slot_shift) - 1) >> hint_shift >= DN_PAGE_HINTS)
		hint_shift++;
	index->hint_shift = hint_shift;
	index->segment_slots = slots;
	index->retirements++;
}

/* It has room for every slot, and takes memory for the blocks that have been used. */
static int index_create(struct dn_arena *arena, uint64_t segment_bytes)
{
	/* Every block has a page, so blocks cannot run out before frames do. */
	uint32_t block_count = frames_most(arena) + 1, bucket_count = 1;

	/* However the budget grows, a bucket has one whole block, or 16 of a page each. */
	while (bucket_count <
	       dn_max(arena->size_bytes / DN_PAGE_BYTES, frames_most(arena) / DN_BLOCK_PAGES))
		bucket_count *= 2;

	size_t size = sizeof(*arena->index) + block_count * sizeof(struct dn_page_block) +
		      dn_round_up(bucket_count * sizeof(*arena->buckets), DN_CACHE_LINE) +
		      DN_PAGE_LEASES * sizeof(struct dn_page_lease);
	int status =
		dn_region_create(&arena->index_region, "danaus-index", size, DN_REGION_PUBLISHED);

	if (status < 0)
		return status;
	arena->index = arena->index_region.base;
	arena->index->segment_bytes = segment_bytes;
	arena->index->block_count = block_count;
	arena->index->bucket_count = bucket_count;
	arena->buckets = (void *)&arena->index->blocks[block_count];
	cache_arena_widen(arena, arena->size_bytes / segment_bytes);
	return dn_keeper_put(arena->keeper, cache_index_name(arena->prefix).text,
			     arena->index_region.fd);
}

/* For each frame that there could ever be, and one more. It takes memory where it is touched. */
static void *array_map(const struct dn_arena *arena, size_t element_bytes)
{
	void *array = mmap(NULL, (frames_most(arena) + 1) * element_bytes, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (array == MAP_FAILED)
		return NULL;
	madvise(array, (frames_most(arena) + 1) * element_bytes, MADV_NOHUGEPAGE);
	return array;
}

static void array_unmap(const struct dn_arena *arena, void *array, size_t element_bytes)
{
	if (array)
		munmap(array, (frames_most(arena) + 1) * element_bytes);
}

static int arena_build(struct dn_arena *arena, uint64_t budget_bytes)
{
	uint64_t segment_bytes = dn_segment_bytes(budget_bytes);

	arena->prefix = ledger_prefix(arena->epoch);
	arena->last_key = arena->epoch * KEYS_PER_EPOCH;
	arena->common.budget_bytes = arena->size_bytes = budget_bytes;
	arena->slot_shift = __builtin_ctzll(segment_bytes / DN_PAGE_BYTES);
	/* A predecessor may have died while it was doing the same. */
	dn_keeper_sweep(arena->keeper, arena->prefix, NULL);
	if (arena->epoch)
		clean_segments_drop(arena);
	arena->segments = calloc(DN_SEGMENTS_MAX, sizeof(*arena->segments));
	arena->owners = array_map(arena, sizeof(*arena->owners));
	arena->blocks = array_map(arena, sizeof(*arena->blocks));
	arena->payers = array_map(arena, sizeof(*arena->payers));
	if (!arena->segments || !arena->owners || !arena->payers || !arena->blocks)
		return -ENOMEM;
	return index_create(arena, segment_bytes);
}

int dn_arena_create(struct dn_keeper *keeper, uint64_t budget_bytes, struct dn_arena **arena,
		    struct dn_error *error)
{
	if (budget_bytes < DN_CACHE_MIN_BYTES || budget_bytes > BUDGET_MAX_BYTES)
		return dn_fail(error, -EINVAL, "a cache of %llu bytes will not do; give 16M to 2T",
			       (unsigned long long)budget_bytes);

	struct dn_arena *made = calloc(1, sizeof(*made));

	if (!made)
		return dn_fail(error, -ENOMEM, "no memory for the cache");
	made->keeper = keeper;
	made->shelter_s = DN_SHELTER_S;
	pthread_mutex_init(&made->lock, NULL);
	pthread_cond_init(&made->changed, NULL);
	cache_lingering_init(&made->lingering);

	int status = bequests_find(made, error);

	if (!status && (status = arena_build(made, budget_bytes)) < 0)
		cache_setup_failed(status, error);
	if (status < 0)
		cache_arena_free(made);
	else
		*arena = made;
	return status;
}

bool dn_arena_has_bequest(struct dn_arena *arena, uint32_t number)
{
	return arena->bequests >> number & 1;
}

int dn_arena_settle(struct dn_arena *arena, struct dn_error *error)
{
	int status = dn_keeper_put(arena->keeper, LEDGER_NAME, arena->first_ledger);

	if (status < 0)
		return cache_setup_failed(status, error);
	arena->bequests = 0;
	dn_keeper_sweep(arena->keeper, ledger_prefix(arena->epoch - 1), NULL);
	return 0;
}

void cache_arena_free(struct dn_arena *arena)
{
	cache_lingering_destroy(&arena->lingering);
	dn_region_close(&arena->index_region);
	free(arena->segments);
	array_unmap(arena, arena->owners, sizeof(*arena->owners));
	array_unmap(arena, arena->blocks, sizeof(*arena->blocks));
	array_unmap(arena, arena->payers, sizeof(*arena->payers));
	free(arena);
}

void dn_arena_destroy(struct dn_arena *arena)
{
	dn_keeper_sweep(arena->keeper, "cache/", NULL);
	cache_arena_free(arena);
}
