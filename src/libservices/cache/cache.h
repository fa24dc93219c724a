/* The cache libservice: one per backend, in memory that clients map.
 *
 * The cache is used through branches. Each is a layer rooted at one directory of the backend, with
 * one consistency mode; all draw on one budget. The caches of a process lie in one arena, so that a
 * client finds all their pages in one index.
 */
#pragma once

#include "common/account.h"
#include "common/error.h"
#include "common/keeper.h"
#include "libservices/layer.h"
#include "libservices/lender.h"
#include "ring/pages.h"

#define DN_CACHE_MIN_BYTES ((uint64_t)16 << 20)
#define DN_DIRTY_MIN_BYTES ((uint64_t)1 << 20)

enum {
	DN_CACHES_MAX = 16,
	DN_WRITEBACK_AGE_DEFAULT_MS = 5000,
	/* A page that nobody has used for this long no longer counts as a working set's. */
	DN_SHELTER_S = 300,
};

enum dn_consistency {
	DN_IMMUTABLE, /* nobody changes it */
	DN_EXCLUSIVE, /* only this branch changes it; writes are written back */
	DN_SHARED,    /* others change it too; as coherent as the backend */
};

struct dn_cache_config {
	uint64_t budget_bytes;
	unsigned writeback_age_ms; /* 0 for the default */
	struct dn_keeper *keeper;  /* borrowed; the cache's names begin with "cache/" */
	uint64_t dirty_bytes;	   /* at most half of the budget, which 0 gives */
	/* Bounds its buffers and what it remembers of files, with the backend's part in those; 0
	 * for the usual bounds. In the common share it shrinks as that does. */
	uint64_t spare_bytes;
	uint32_t number; /* in its arena, below DN_CACHES_MAX; its heir has the same */
	/* Whether to take over a dead process's changes to the branch whose path has that tag, or
	 * to drop them. Asked only while the cache is being opened. NULL takes all. */
	bool (*inherits)(void *context, uint64_t tree);
	void *context;
};

struct dn_cache_stats {
	uint64_t budget_bytes;
	uint64_t used_bytes;
	uint64_t dirty_bytes;
	uint64_t dirty_limit_bytes;
	uint64_t fetched_bytes;		      /* read from the backend */
	uint64_t flushed_bytes;		      /* written to it */
	uint64_t waiting_writers, room_waits; /* for write-back to make room: now, and ever */
};

/* What is charged to one account. */
struct dn_cache_usage {
	uint64_t cached_bytes; /* with the dirty */
	uint64_t dirty_bytes;
	uint64_t fetched_bytes; /* since it was admitted */
};

struct dn_arena_stats {
	uint64_t size_bytes;
	uint64_t borrowed_bytes;
	uint64_t held_bytes;	  /* segments, backing files, and the budgets that are set aside */
	uint64_t lingering_bytes; /* besides: segments that were freed, and that a client maps */
	bool is_full;		  /* the common share may have no more segments */
};

struct dn_arena;
struct dn_cache;

/* The whole budget starts as the common share. */
int dn_arena_create(struct dn_keeper *keeper, uint64_t budget_bytes, struct dn_arena **arena,
		    struct dn_error *error);

/* Whether a dead process left changes in the keeper for the cache of that number. */
bool dn_arena_has_bequest(struct dn_arena *arena, uint32_t number);

/* Takes the place of the dead process's arena. Cache 0 and those with bequests must be open, and
 * nothing changed through them yet. */
int dn_arena_settle(struct dn_arena *arena, struct dn_error *error);

/* Every cache must have been destroyed. */
void dn_arena_destroy(struct dn_arena *arena);

/* Takes a budget for one cache out of the common share, rounding it down to whole segments. It
 * frees that much memory, and may wait for write-back to do so. */
int dn_arena_set_aside(struct dn_arena *arena, uint64_t *budget_bytes, struct dn_error *error);
void dn_arena_give_back(struct dn_arena *arena, uint64_t budget_bytes);

/* An account has a portion of every cache between these two. What it leaves is nobody's.
 * Admitting it again changes nothing. */
void dn_arena_admit(struct dn_arena *arena, dn_account account);
void dn_arena_dismiss(struct dn_arena *arena, dn_account account);
struct dn_cache_usage dn_arena_usage(struct dn_arena *arena, dn_account account);

/* These two change the common share at once, and wait for nothing; dn_arena_shed() then frees what
 * it has too much. Resizing gives -ERANGE for a size that this arena's segments cannot make up, and
 * -EBUSY for one that backing files in use would fill. bytes replaces what was borrowed before. */
int dn_arena_resize(struct dn_arena *arena, uint64_t size_bytes, struct dn_error *error);
void dn_arena_borrow(struct dn_arena *arena, uint64_t bytes);
/* It may wait for write-back. */
int dn_arena_shed(struct dn_arena *arena, struct dn_error *error);

/* Frees segments that are clean and that no client maps, until it holds no more than keep_bytes.
 * The budget stays. */
void dn_arena_trim(struct dn_arena *arena, uint64_t keep_bytes);

/* First gives clients up to patience_ms to let go of freed segments. */
void dn_arena_get_stats(struct dn_arena *arena, unsigned patience_ms, struct dn_arena_stats *stats);

/* Makes a cache, which takes over its bequest. Its budget is one that was set aside, or 0 to draw
 * on the common share; caches that do so may be destroyed only when all of them are idle. */
int dn_cache_open(struct dn_arena *arena, struct dn_layer *backend,
		  const struct dn_cache_config *config, struct dn_cache **cache,
		  struct dn_error *error);

/* Makes a cache with an arena of its own, and settles that. */
int dn_cache_create(struct dn_layer *backend, const struct dn_cache_config *config,
		    struct dn_cache **cache, struct dn_error *error);

uint64_t dn_cache_tree_tag(const char *path);

/* Writes back the inherited changes that lie in no branch. */
int dn_cache_drain(struct dn_cache *cache);

/* For the inherited changes that were made in the branch at path, which is not open now. They must
 * be written back, or else dropped, before anybody else has that tree. */
int dn_cache_tree_drain(struct dn_cache *cache, const char *path);
void dn_cache_tree_discard(struct dn_cache *cache, const char *path);

/* Every branch must have been destroyed. */
void dn_cache_destroy(struct dn_cache *cache);

/* Lends up to half of the cache's budget, for as long as the cache lives. */
struct dn_lender *dn_cache_lender(struct dn_cache *cache);

/* Opens the directory at path; create makes it if it is missing. Immutable branches of one path
 * share everything, until the last is destroyed. An exclusive branch gives -EBUSY if it overlaps
 * another that is cached. Destroying a branch writes it back; fsync() it first to learn of errors.
 */
int dn_cache_branch_open(struct dn_cache *cache, const char *path, enum dn_consistency mode,
			 bool create, struct dn_layer **branch, struct dn_error *error);

/* Whether what is cached of an immutable branch outlasts its last opener. */
enum dn_retention {
	DN_RETAIN_NOT,
	DN_RETAIN_ONCE,	  /* for the next opener; it has no effect if there are others now */
	DN_RETAIN_ALWAYS, /* its path will never name anything else */
};

void dn_cache_branch_retain(struct dn_layer *branch, enum dn_retention retention);

/* Lets go of the retained branches whose directories are gone, and so of their files' space. */
void dn_cache_forget_deleted(struct dn_cache *cache);

/* Replaces its config's spare_bytes. */
void dn_cache_limit_memory(struct dn_cache *cache, uint64_t spare_bytes);

void dn_cache_get_stats(struct dn_cache *cache, struct dn_cache_stats *stats);

/* The rest concern the cache's whole arena. */

/* The memfd of the page index, which every client may map. It stays the arena's. */
int dn_cache_index_fd(struct dn_cache *cache);

/* Gives up to max segments that uid may map (DN_UID_PRIVATE: all), going round from slot first.
 * The caller owns the descriptors. Returns how many. */
size_t dn_cache_lend_segments(struct dn_cache *cache, uint32_t uid, uint32_t first,
			      struct dn_segment_id *ids, int *fds, size_t max);

/* Clients mark their hits in arrays of DN_PAGE_HINTS bytes, which eviction reads and clears. The
 * array is borrowed until it is removed. Adding gives -ENOSPC past DN_IDENTITIES_MAX. */
int dn_cache_hints_add(struct dn_cache *cache, _Atomic uint8_t *hints);
void dn_cache_hints_remove(struct dn_cache *cache, _Atomic uint8_t *hints);
