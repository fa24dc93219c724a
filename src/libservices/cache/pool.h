/* The arena: the memory that clients map, and which page of which file each frame of it holds. A
 * pool is one cache's part of it.
 *
 * A segment belongs to one pool and one domain for life, and only that domain's clients may map it.
 * A frame is free, or reserved by the thread that took it, or owned by a block. Each pool draws its
 * segments from a share of the slots, and evicts nothing outside that share.
 *
 * Locks. A file's lock guards its blocks, their entries and the bytes of their frames. The arena's
 * lock, taken second, guards what is free and who owns what; no file data is copied under it.
 */
#pragma once

#include <pthread.h>

#include "common/account.h"
#include "common/keeper.h"
#include "common/region.h"
#include "common/table.h"
#include "libservices/cache/crew.h"
#include "libservices/cache/lingering.h"
#include "libservices/layer.h"
#include "libservices/lender.h"
#include "ring/pages.h"
#include "ring/sizes.h"

/* A domain is a uid, or one of these. */
#define DOMAIN_PRIVATE ((uint64_t)DN_UID_PRIVATE)
#define DOMAIN_PUBLIC (DOMAIN_PRIVATE + 1)

#define FILE_USERS 4

/* A file, as far as the pool knows it. */
struct file {
	pthread_mutex_t lock;
	uint64_t key;
	struct dn_table blocks;
	struct block *dirty; /* those with a dirty page, the longest unsent first */
	unsigned pins;	     /* evictors waiting for lock; guarded by the arena's */
	dn_account writer;   /* whose its dirty pages are */
	/* Some accounts that have used it, and may inherit what is cached of it. Only hints. */
	_Atomic dn_account users[FILE_USERS];
};

/* The service's side of the struct dn_page_block with the same index. The masks are of pages. */
struct block {
	struct dn_link link;
	struct file *file;
	uint64_t number;
	struct block *prev, *next; /* among the file's dirty blocks, or the arena's free ones */
	struct block *gathered;	   /* scratch for cache_file_erase() */
	uint64_t sent_in;	   /* the last of the file's sendings to take a page from here */
	uint16_t present;
	uint16_t dirty;	 /* the backend has not committed it */
	uint16_t unsent; /* nor been given it since it changed */
	uint8_t changes; /* begun and not ended */
};

enum segment_state {
	SEGMENT_EMPTY,
	SEGMENT_CHANGING, /* being replaced by a thread that has let go of the lock */
	SEGMENT_LIVE,
};

struct segment {
	struct dn_region region;
	struct handout handout;
	enum segment_state state;
	struct pool *owner; /* NULL if it is empty */
	uint64_t domain;
	uint32_t free_count;
	uint32_t rover;		       /* where the search for free frames resumes */
	_Atomic uint32_t dirty_frames; /* changes under the files' locks */
	_Atomic bool draining;	       /* another domain needs the slot: put nothing more here */
};

/* Frames of one segment that are reserved. Never hold any while waiting for more. */
struct frames {
	uint32_t count, used;
	uint32_t numbers[DN_BLOCK_PAGES];
	struct pool *obstacle; /* after -EAGAIN: whose write-back will make room */
};

/* Guarded by the arena's lock. */
struct share {
	uint64_t budget_bytes;
	uint64_t reserved_bytes; /* of those, spent outside the arena */
	uint32_t slots;		 /* that its pools have */
	uint32_t hand;
	void (*age)(void *context); /* the borrower's, or NULL */
	void *age_context;
	uint32_t frames_of[DN_ACCOUNTS]; /* by payer */
};

/* What the clock has learnt from the hints of one group of frames. */
struct use {
	uint32_t seen_s : 31;	 /* when it last found one set */
	uint32_t referenced : 1; /* and the group has not been spared for that yet */
};

/* How a share's frames are divided, as seen by one account that wants more. */
struct portions {
	const struct share *share;
	double level; /* frames for each unit of weight */
	dn_account asker;
	bool asker_grows; /* others have too much, so its own frames are sheltered too */
};

/* How hard a sweep tries. */
enum vigour {
	SWEEP_GENTLE,
	SWEEP_FIRM,	/* ignores the hints */
	SWEEP_RUTHLESS, /* and the portions */
};

struct pool {
	struct dn_arena *arena;
	struct share *share; /* its own, or the common one, whose pools end together */
	uint64_t dirty_bytes_max;
	_Atomic uint32_t frame_count; /* that its share allows */
	_Atomic uint64_t dirty_pages;
	_Atomic uint32_t dirty_pages_of[DN_ACCOUNTS];
	struct dn_lender lender;

	/* Guarded by the arena's lock. */
	struct pool *next;
	struct share own_share;
	uint32_t recent[64]; /* by a hash of the domain: the slot that it last took from */
	uint64_t used_frames;
	uint64_t reserved_bytes;
	struct crew_job growth; /* makes a domain's next segment; run is NULL unless it is due */
	uint64_t growing_domain;
};

struct dn_arena {
	struct dn_keeper *keeper;
	uint64_t epoch;		   /* how many services came before */
	const char *prefix;	   /* of our names in the keeper */
	_Atomic uint32_t bequests; /* a bit for each cache whose predecessor left changes */
	int first_ledger;	   /* cache 0's, which stays that cache's */
	struct dn_region index_region;
	struct dn_page_index *index;
	_Atomic uint32_t *buckets;
	struct block *blocks;
	struct segment *segments;
	uint32_t slot_shift;		      /* log2 of the frames in a segment */
	_Atomic uint8_t hints[DN_PAGE_HINTS]; /* for the hits that the service itself serves */
	_Atomic uint64_t last_key;
	struct lingering lingering;

	pthread_mutex_t lock;
	pthread_cond_t changed; /* a segment was replaced, or a file unpinned */
	struct pool *pools;
	struct share common;	 /* its budget is the next two, less the third */
	uint64_t size_bytes;	 /* the pool's own */
	uint64_t borrowed_bytes; /* from other pools, who may want it back at any time */
	uint64_t aside_bytes;	 /* the budgets of the other shares */
	uint32_t *owners;	 /* per frame: a block's index, OWNER_FREE or OWNER_RESERVED */
	dn_account *payers;	 /* per frame that is not free */
	struct use uses[DN_PAGE_HINTS];
	uint32_t shelter_s; /* how long a frame that nobody uses stays sheltered */
	/* The accounts that have a mount. These change under the lock. */
	_Atomic bool admitted[DN_ACCOUNTS];
	_Atomic dn_account accounts_end;
	_Atomic uint64_t fetched_bytes_of[DN_ACCOUNTS];
	struct block *free_blocks;
	uint32_t blocks_touched;
	uint32_t generation;
	_Atomic uint8_t *client_hints[DN_IDENTITIES_MAX];
	size_t client_count;
};

#define OWNER_FREE 0
#define OWNER_RESERVED UINT32_MAX

static inline struct segment *frame_segment(const struct pool *pool, uint32_t frame)
{
	return &pool->arena->segments[frame >> pool->arena->slot_shift];
}

static inline uint32_t segment_frames(const struct pool *pool)
{
	return (uint32_t)1 << pool->arena->slot_shift;
}

/* With the arena's lock: how many segments its pools may have. */
static inline uint32_t share_slots_max(const struct dn_arena *arena, const struct share *share)
{
	return (share->budget_bytes - share->reserved_bytes) / arena->index->segment_bytes;
}

static inline bool segment_in_share(const struct segment *segment, const struct share *share)
{
	return segment->state == SEGMENT_LIVE && segment->owner->share == share;
}

static inline char *frame_bytes(const struct pool *pool, uint32_t frame)
{
	return (char *)frame_segment(pool, frame)->region.base +
	       (frame & (segment_frames(pool) - 1)) * DN_PAGE_BYTES;
}

static inline struct dn_page_block *block_published(const struct pool *pool,
						    const struct block *block)
{
	return &pool->arena->index->blocks[block - pool->arena->blocks];
}

/* Relaxed: entries change only under the file's lock, which the caller holds. */
static inline uint32_t block_entry(const struct pool *pool, const struct block *block,
				   unsigned page)
{
	return atomic_load_explicit(&block_published(pool, block)->entries[page],
				    memory_order_relaxed);
}

static inline uint32_t block_frame(const struct pool *pool, const struct block *block,
				   unsigned page)
{
	return (block_entry(pool, block, page) & DN_ENTRY_FRAME) - 1;
}

static inline char *block_bytes(const struct pool *pool, const struct block *block, unsigned page)
{
	return frame_bytes(pool, block_frame(pool, block, page));
}

static inline bool block_has(const struct block *block, unsigned page)
{
	return block && block->present >> page & 1;
}

/* The pages of a block that hold any of its bytes from start up to end, which is greater. */
static inline uint16_t page_mask(size_t start, size_t end)
{
	return (2U << (end - 1) / DN_PAGE_BYTES) - (1U << start / DN_PAGE_BYTES);
}

/* The lowest page of a mask, which it leaves: while (mask) use(page_next(&mask)). */
static inline unsigned page_next(uint16_t *mask)
{
	unsigned page = __builtin_ctz(*mask);

	*mask &= *mask - 1;
	return page;
}

/* arena.c */

struct kept_name {
	char text[DN_KEEPER_NAME_MAX + 1];
};

/* The keeper's names for the parts of the arena under prefix. */
struct kept_name cache_index_name(const char *prefix);
struct kept_name cache_segment_name(const char *prefix, uint32_t slot);
struct kept_name cache_ledger_name(const char *prefix, uint32_t number);

/* With the arena's lock, once there is one: brings at least so many slots into use. */
void cache_arena_widen(struct dn_arena *arena, uint32_t slots);

/* shares.c */

/* With budget_bytes 0 it joins the common share; else those were set aside for it. */
void cache_pool_join(struct pool *pool, struct dn_arena *arena, uint64_t budget_bytes);
/* Frees its segments, of which no frame is in use. */
void cache_pool_leave(struct pool *pool);

/* pool.c */

/* Reserves count frames, evicting if it must; hold no file's lock. Gives -EAGAIN if dirty or
 * reserved frames are in the way, or -ENOMEM. */
int cache_frames_take(struct pool *pool, uint64_t domain, uint32_t count, struct frames *frames);
/* Frees those that were not used. */
void cache_frames_give(struct pool *pool, struct frames *frames);
/* With the arena's lock: reserves count frames that are free already, or returns false. */
bool cache_frames_grab(struct pool *pool, uint64_t domain, uint32_t count, struct frames *frames);
/* With the arena's lock. */
void cache_frame_free(struct pool *pool, uint32_t frame);
/* With that lock, which it lets go of meanwhile: frees a segment of which no frame is in use. */
void cache_segment_retire(struct dn_arena *arena, uint32_t slot);

/* evict.c, with the arena's lock, which a sweep lets go of at times. */

/* Moves the clock's hand over one segment, to make room for domain. */
void cache_evict_sweep(struct pool *pool, uint64_t domain, enum vigour vigour);
/* Stops new dirt from reaching the segment that write-back will free soonest, and returns whose
 * write-back that is. */
struct pool *cache_evict_drain(struct pool *pool, uint64_t domain, enum vigour vigour);
/* Stops new dirt from reaching a live segment, and evicts or moves what is clean in it. */
void cache_evict_segment(struct dn_arena *arena, uint32_t slot);

/* portions.c */

/* The account that the thread's frames and names are charged to. */
dn_account cache_payer(const struct dn_arena *arena);
bool cache_payer_has_dirt(const struct pool *pool);
/* These two need no lock. A user that has gone is given as DN_ACCOUNT_POOL. */
void cache_file_note_user(const struct dn_arena *arena, struct file *file);
dn_account cache_file_user(const struct dn_arena *arena, const struct file *file, unsigned index);

/* The rest need the arena's lock. */
void cache_frame_recharge(struct dn_arena *arena, uint32_t frame, dn_account account);
struct portions cache_portions(const struct pool *pool);
bool cache_portion_shelters(const struct portions *portions, dn_account account);
/* A user of the file whose portion has room for more of its pages, or DN_ACCOUNT_POOL. */
dn_account cache_portion_heir(const struct dn_arena *arena, const struct portions *portions,
			      const struct file *file);

/* blocks.c, with the file's lock. */

struct block *cache_block_find(const struct file *file, uint64_t number);

/* Readers distrust what they copy from a block between these. They nest. */
void cache_block_begin(struct pool *pool, struct block *block);
void cache_block_end(struct pool *pool, struct block *block);

/* Gives each page in the mask the next of the frames, whose bytes are ready, in place of any that
 * it had. A dirty page stays dirty; the page in the mask ask becomes a DN_ENTRY_ASK. */
struct block *cache_block_attach(struct pool *pool, struct file *file, uint64_t number,
				 uint16_t pages, uint16_t ask, struct frames *frames);
/* Copies present pages to the frames, and attaches those. The pages keep their payers. */
void cache_block_move(struct pool *pool, struct block *block, uint16_t pages,
		      struct frames *frames);

/* Forgets pages, dirty or not, and the block with its last. The second needs the arena's lock. */
void cache_block_drop(struct pool *pool, struct block *block, uint16_t pages);
void cache_block_drop_locked(struct pool *pool, struct block *block, uint16_t pages);

/* Makes pages dirty and unsent. The caller has counted the newly dirty in dirty_pages. */
void cache_block_soil(struct pool *pool, struct block *block, uint16_t pages);
void cache_block_clean(struct pool *pool, struct block *block, uint16_t pages);

/* Notes a use of present pages. Returns whether one was a DN_ENTRY_ASK, which it is no longer. */
bool cache_block_touch(struct pool *pool, struct block *block, uint16_t pages);

/* Makes the cached bytes from start up to end zero, by dropping the pages that lie within. */
void cache_file_erase(struct pool *pool, struct file *file, uint64_t start, uint64_t end);

/* Without the file's lock: drops every page, and waits until no evictor knows the file. */
void cache_file_destroy(struct pool *pool, struct file *file);
