/* The cache libservice: one per service, over its backend, in memory that clients map.
 *
 * The cache is used through branches. Each is a layer rooted at one directory of the backend, with
 * one consistency mode; all draw on one budget.
 */
#pragma once

#include "common/error.h"
#include "common/keeper.h"
#include "libservices/layer.h"
#include "ring/pages.h"

#define DN_CACHE_MIN_BYTES ((uint64_t)16 << 20)

enum dn_consistency {
	DN_IMMUTABLE, /* nobody changes it */
	DN_EXCLUSIVE, /* only this branch changes it; writes are written back */
	DN_SHARED,    /* others change it too; as coherent as the backend */
};

struct dn_cache_config {
	uint64_t budget_bytes;
	unsigned writeback_age_ms; /* 0 for the default, 5 s */
	struct dn_keeper *keeper;  /* borrowed; the cache's names begin with "cache/" */
};

struct dn_cache_stats {
	uint64_t budget_bytes;
	uint64_t used_bytes;
	uint64_t dirty_bytes;
	uint64_t fetched_bytes; /* read from the backend */
	uint64_t flushed_bytes; /* written to it */
};

struct dn_cache;

/* Takes over whatever dirty data and attributes a dead process left in the keeper. */
int dn_cache_create(struct dn_layer *backend, const struct dn_cache_config *config,
		    struct dn_cache **cache, struct dn_error *error);

/* Every branch must have been destroyed. */
void dn_cache_destroy(struct dn_cache *cache);

/* Opens the directory at path; create makes it if it is missing. Immutable branches of one path
 * share everything, until the last is destroyed. An exclusive branch gives -EBUSY if it overlaps
 * another that is cached. Destroying a branch writes it back; fsync() it first to learn of errors.
 */
int dn_cache_branch_open(struct dn_cache *cache, const char *path, enum dn_consistency mode,
			 bool create, struct dn_layer **branch, struct dn_error *error);

void dn_cache_get_stats(struct dn_cache *cache, struct dn_cache_stats *stats);

/* The memfd of the page index, which every client may map. It stays the cache's. */
int dn_cache_index_fd(struct dn_cache *cache);

/* Gives up to max segments that uid may map (DN_UID_PRIVATE: all), going round from slot first.
 * The caller owns the descriptors. Returns how many. */
size_t dn_cache_lend_segments(struct dn_cache *cache, uint32_t uid, uint32_t first,
			      struct dn_segment_id *ids, int *fds, size_t max);

/* Clients mark their hits in arrays of DN_PAGE_HINTS bytes, which eviction reads and clears. The
 * array is borrowed until it is removed. Adding gives -ENOSPC past DN_IDENTITIES_MAX. */
int dn_cache_hints_add(struct dn_cache *cache, _Atomic uint8_t *hints);
void dn_cache_hints_remove(struct dn_cache *cache, _Atomic uint8_t *hints);
