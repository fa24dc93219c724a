/* The shared cache as this process has it mapped: the view, the page index and the segments.
 *
 * They belong to one epoch of the service. A map is never unmapped, because a thread may be reading
 * it at any time: zeros are mapped over it, in which a reader finds nothing.
 */
#pragma once

#include "core/own.h"
#include "ring/attach.h"
#include "ring/view.h"
#include "ring/wait.h"

struct dn_cache_map {
	const struct dn_beacon *beacon;
	const struct dn_view *view;
	uint32_t epoch;

	/* Guarded by the lock, except that the last two may be read without it. */
	uint64_t view_ino;
	size_t index_bytes, segment_bytes;
	uint32_t segment_slots; /* 0 if there was no room to map any */
	_Atomic uint32_t retirements;
	struct dn_page_reader reader;
};

/* These three need the lock. */

/* Takes up the descriptors of a HELLO, which stay the caller's. */
int dn_cache_map(const int fds[DN_HELLO_FDS], uint32_t epoch);
void dn_cache_retire(void);
bool dn_cache_is_current(void);

/* Tries to catch up with a restarted service. */
struct dn_cache_map *dn_cache_renew(void);

/* Tries to let go of freed segments, and to make room for more. Returns the map to use now. */
struct dn_cache_map *dn_cache_tend(struct dn_cache_map *map);

/* Returns NULL if the ring must be used. */
static inline struct dn_cache_map *dn_cache_get(void)
{
	struct dn_cache_map *map = atomic_load(&dn_own.cache);

	if (!map)
		return NULL;
	if (dn_unlikely(atomic_load(&map->beacon->epoch) != map->epoch))
		return dn_cache_renew();
	if (dn_unlikely(map->retirements != map->reader.index->retirements))
		return dn_cache_tend(map);
	return map;
}

/* As dn_view_file(), but a record whose lease is over is a miss. */
static inline bool dn_cache_file(const struct dn_cache_map *map, dn_node_id node,
				 struct dn_view_file *file)
{
	const struct dn_page_lease *leases = map->reader.geometry.leases;

	return dn_view_file(map->view, node, file) &&
	       (!(file->info.flags & DN_NODE_LEASED) ||
		(leases && dn_page_lease_runs(leases, file->key, dn_rough_ns())));
}

/* Copies what the cache holds of the start of the range, and returns how much that was. *complete
 * says that there is no more to read: the range is filled, or the file ends. */
size_t dn_cache_read(dn_node_id node, uint64_t offset, char *buffer, size_t size, bool *complete);
