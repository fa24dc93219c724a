/* Page-aligned buffers for the backend's reads and writes, so that no frame is held during I/O.
 *
 * Large ones are few. Whoever finds none free makes do with a small one, and never waits.
 */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>

#include "common/attr.h"
#include "common/util.h"

#define BOUNCE_BYTES DN_MIB
#define BOUNCE_PAGES (BOUNCE_BYTES / DN_PAGE_BYTES)

enum {
	BOUNCES_MAX = 24
};

struct bounce_store {
	char *memory;
	_Atomic uint32_t count; /* that may be used */
	_Atomic uint32_t taken; /* a bit for each buffer */
};

/* Lives on its user's stack. */
struct bounce {
	alignas(DN_PAGE_BYTES) char small[2 * DN_BLOCK_BYTES];
	char *bytes;
	size_t size;
};

int cache_bounce_init(struct bounce_store *store);
void cache_bounce_destroy(struct bounce_store *store);

/* Uses only so many from now on, and frees the memory of the rest. */
void cache_bounce_limit(struct bounce_store *store, uint32_t count);

/* Sets bytes and size, which may be more or less than wanted. */
void cache_bounce_take(struct bounce_store *store, struct bounce *bounce, size_t wanted);
void cache_bounce_give(struct bounce_store *store, struct bounce *bounce);
