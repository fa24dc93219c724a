/* Cached file data, as a client reads it: a page index, and the segments that it points into.
 *
 * Only the service can write to either. A reader takes no lock, makes no system call and uses no
 * C library. It never faults, whatever it reads: a client retires a mapping by mapping zeros over
 * it, the index first, and never unmaps one.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
	DN_SEGMENTS_MAX = 1024,
	DN_PAGE_HINTS = 1 << 16,
};

/* A slot holds one segment after another, each with a new generation, never 0. */
struct dn_segment_id {
	uint32_t slot;
	uint32_t generation;
};

/* The index's memfd begins with this. */
struct dn_page_index {
	uint64_t segment_bytes; /* a multiple of 2 MiB */
	uint32_t segment_slots;
	_Atomic uint32_t retirements;		       /* moves when a segment is freed */
	_Atomic uint32_t generations[DN_SEGMENTS_MAX]; /* 0 for an empty slot */
};

/* A client's own state. It reserves segment_slots * segment_bytes of readable address space at
 * data, aligned to 2 MiB, and maps each segment over its slot's part: first storing 0 in mapped[],
 * and afterwards the segment's generation. */
struct dn_page_reader {
	const struct dn_page_index *index;
	const char *data;
	_Atomic uint8_t *hints; /* DN_PAGE_HINTS of them */
	_Atomic uint32_t mapped[DN_SEGMENTS_MAX];
	uint64_t geometry[4]; /* dn_pages_init()'s copy of what it needs to stay in bounds */
};

/* Call once index, data and hints are set. */
void dn_pages_init(struct dn_page_reader *reader);

/* Copies from the file cached under key, and returns how many of the first bytes it found. The
 * caller keeps the range within the file's size. What it copied and then doubted, it wipes. If it
 * stopped at a segment that is not mapped, it names that in *wanted; else wanted->generation is 0.
 */
size_t dn_pages_copy(struct dn_page_reader *reader, uint64_t key, uint64_t offset, void *buffer,
		     size_t size, struct dn_segment_id *wanted);
