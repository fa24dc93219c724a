/* Cached file data, as a client reads it: a page index, and the segments that it points into.
 *
 * Only the service can write to either. A reader takes no lock, makes no system call and uses no
 * C library. It never faults, whatever it reads: a client retires a mapping by mapping zeros over
 * it, the index first, and never unmaps one.
 */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/attr.h"
#include "common/util.h"

enum {
	DN_SEGMENTS_MAX = 1024,
	DN_PAGE_HINTS = 1 << 16,
	DN_PAGE_LEASES = 1 << 15,
	DN_BLOCK_PAGES = DN_BLOCK_BYTES / DN_PAGE_BYTES,
};

/* A slot holds one segment after another, each with a new generation, never 0. */
struct dn_segment_id {
	uint32_t slot;
	uint32_t generation;
};

/* A frame is a page's worth of a segment; frames are numbered through all slots. A page's entry is
 * 0 if it is not cached, or else 1 + its frame, with these flags. */
#define DN_ENTRY_DIRTY ((uint32_t)1 << 31) /* for the next service; readers ignore it */
#define DN_ENTRY_ASK ((uint32_t)1 << 30)   /* a miss, so that the service sees a stream advance */
#define DN_ENTRY_FRAME (DN_ENTRY_ASK - 1)

/* Describes one block of one file. */
struct dn_page_block {
	/* Odd while a cached page changes or leaves; a page may arrive at any time. Never 0. */
	alignas(2 * DN_CACHE_LINE) _Atomic uint64_t version;
	_Atomic uint64_t key;
	_Atomic uint64_t number; /* the offset in the file, in blocks */
	_Atomic uint32_t next;	 /* in its bucket; block 0 is never used, and ends the chain */
	_Atomic uint32_t entries[DN_BLOCK_PAGES];
};

DN_ASSERT_OWN_LINES(struct dn_page_block);

/* The longest that a lease has left to run, by dn_rough_ns(). */
#define DN_LEASE_NS ((uint64_t)2000000000)

/* Says that a file which others may change is still as it was cached under a key. Neither a cluster
 * that is out of reach nor a stopped service can end a lease, so it runs out unless it is renewed.
 */
struct dn_page_lease {
	_Atomic uint64_t key;	/* 0 if free; a key that has left never returns */
	_Atomic uint64_t until; /* by dn_rough_ns(); 0 before the key leaves */
};

/* The index's memfd holds this, then the blocks, then the buckets, then the leases. */
struct dn_page_index {
	uint64_t segment_bytes;		/* a power of two, and at least 2 MiB */
	_Atomic uint32_t segment_slots; /* in use; it rises with the budget, and never falls */
	uint32_t block_count;
	uint32_t bucket_count;	      /* a power of two */
	_Atomic uint32_t hint_shift;  /* a frame's hint is frame >> this; it rises likewise */
	_Atomic uint32_t retirements; /* moves when those do, or a segment is freed */
	_Atomic uint32_t generations[DN_SEGMENTS_MAX]; /* 0 for an empty slot */
	struct dn_page_block blocks[];
};

/* A file's blocks take consecutive buckets, so that few cache lines hold them all. */
static inline uint32_t dn_page_bucket(uint64_t key, uint64_t number, uint32_t bucket_count)
{
	return (uint32_t)(dn_mix(key) + number) & (bucket_count - 1);
}

/* The first of DN_PAGE_LEASES. A key's is number key % DN_PAGE_LEASES. */
static inline struct dn_page_lease *dn_page_leases(const struct dn_page_index *index)
{
	return (void *)((char *)&index->blocks[index->block_count] +
			dn_round_up(index->bucket_count * sizeof(uint32_t), DN_CACHE_LINE));
}

/* Whether it has not been ended, though it may have run out. */
static inline bool dn_page_lease_stands(const struct dn_page_lease *leases, uint64_t key)
{
	return leases[key % DN_PAGE_LEASES].key == key;
}

/* For a key that has had the lease. The time is read first, so it is not that of a later key; and a
 * time in the past wraps round to a large difference. */
static inline bool dn_page_lease_runs(const struct dn_page_lease *leases, uint64_t key,
				      uint64_t now)
{
	uint64_t until = leases[key % DN_PAGE_LEASES].until;

	return until && until - now <= DN_LEASE_NS && dn_page_lease_stands(leases, key);
}

/* A client's own state. It reserves segment_slots * segment_bytes of readable address space at
 * data, aligned to 2 MiB, and maps each segment over its slot's part: first storing 0 in mapped[],
 * and afterwards the segment's generation. */
struct dn_page_reader {
	const struct dn_page_index *index;
	const char *data;
	_Atomic uint8_t *hints; /* DN_PAGE_HINTS of them */
	_Atomic uint32_t mapped[DN_SEGMENTS_MAX];
	/* dn_pages_init()'s copy of what it needs to stay in bounds */
	struct {
		const _Atomic uint32_t *buckets;
		const struct dn_page_lease *leases;
		uint32_t bucket_count;
		uint32_t block_count;
		uint32_t slot_shift;
		uint32_t hint_shift;
	} geometry;
};

/* Call once index, data and hints are set. */
void dn_pages_init(struct dn_page_reader *reader);

/* Copies from the file cached under key, and returns how many of the first bytes it found. The
 * caller keeps the range within the file's size. What it copied and then doubted, it wipes. If it
 * stopped at a segment that is not mapped, it names that in *wanted; else wanted->generation is 0.
 */
size_t dn_pages_copy(struct dn_page_reader *reader, uint64_t key, uint64_t offset, void *buffer,
		     size_t size, struct dn_segment_id *wanted);
