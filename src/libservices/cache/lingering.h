/* Segments that the arena has let go of, and that a client still maps.
 *
 * Their memory cannot be freed: it is sealed, and an idle client runs none of our code. So they are
 * counted, and used again before new ones are made; otherwise each shrinking and growing of the
 * budget could leave another cache's worth with some idle program.
 *
 * Clients get a description of their own, which carries a shared flock. A mapping keeps it open, so
 * the lock stands for exactly as long as anybody maps the segment. A client that drops the lock
 * only spoils the count.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/region.h"

/* The description that clients get of one segment. Zeroed, it has not been opened. */
struct handout {
	bool is_open;
	int fd;
};

/* Returns a descriptor of the region for a client, which the caller owns; or -1. */
int cache_handout_copy(struct handout *handout, const struct dn_region *region);
void cache_handout_close(struct handout *handout);
/* It stays open if the answer is yes. */
bool cache_handout_is_mapped(struct handout *handout, const struct dn_region *region);

struct lingering {
	pthread_mutex_t lock; /* comes after the arena's */
	pthread_cond_t changed;
	struct lingerer *list;
	uint64_t bytes;
	int closings; /* inotify; -1 while there is no thread to read it */
};

void cache_lingering_init(struct lingering *lingering);
void cache_lingering_destroy(struct lingering *lingering);

/* Takes over a region whose handout is closed, and closes it once nobody maps it. */
void cache_lingering_add(struct lingering *lingering, struct dn_region *region, uint64_t domain);

/* Takes back one that belonged to domain. Returns false if there is none. */
bool cache_lingering_reuse(struct lingering *lingering, struct dn_region *region, uint64_t domain);

/* Waits up to patience_ms for busy clients to let go, and returns how much is left. */
uint64_t cache_lingering_measure(struct lingering *lingering, unsigned patience_ms);
