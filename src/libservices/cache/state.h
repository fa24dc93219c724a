/* What the parts of the cache share.
 *
 * Locks, in order: a node's (two directories by address; a directory before a file), then either
 * the cache's or the arena's. None is held across a call to the backend or a wait for write-back.
 * To keep others out for that long there are claims: on a name, on pages being fetched, on sending
 * a file, on a whole file.
 */
#pragma once

#include <errno.h>

#include "libservices/cache/bounce.h"
#include "libservices/cache/cache.h"
#include "libservices/cache/crew.h"
#include "libservices/cache/leases.h"
#include "libservices/cache/ledger.h"
#include "libservices/cache/pool.h"

struct branch {
	struct dn_layer layer;
	struct dn_cache *cache;
	enum dn_consistency mode;
	uint64_t tag;		    /* of its path */
	struct dn_node *lower_root; /* of a shared branch */
	struct node *root;	    /* of any other */
	struct branch *next;	    /* the cache's branches_lock guards these three */
	unsigned openers;
	size_t leases; /* that have not been disposed of; guarded by their lock */
	enum dn_retention retention;
	/* Failures to write back, guarded by the cache's lock. */
	int error;
	size_t failed_nodes; /* whose failure nobody has been told of */
	uint64_t reports;    /* each covers every node */
	/* Whether names may be pending: see pending.c. */
	_Atomic uint64_t failed_ns; /* when write-back last did */
	_Atomic uint64_t makers[16];
	_Atomic bool removes;
	char path[];
};

struct node_list {
	struct node *head;
	size_t count;
};

/* What a cache remembers on one account. The cache's lock guards the lists. */
struct tenant {
	struct node_list idle_bare, idle_with_data;
	struct directory *directories; /* that hold names, the next to lose them first */
	_Atomic size_t name_bytes;
};

struct node {
	struct file file;	/* its lock is the node's */
	pthread_cond_t changed; /* a claim has ended */
	struct dn_cache *cache;
	struct dn_node *_Atomic lower; /* NULL until it is delivered */
	uint64_t ino;
	uint32_t type;
	_Atomic bool had_data, was_changed;
	_Atomic size_t references; /* leaves and reaches 0 under the cache's lock */

	/* Guarded by the node's lock. */
	struct dn_attr attr;
	uint64_t lower_size; /* the backend has no bytes beyond this */
	struct fill *fills;
	struct directory *directory;
	struct pending *pending; /* its name; changed under its directory's lock too */
	struct xattrs *xattrs;
	uint64_t xattrs_version;
	char *target;
	uint64_t sendings;
	uint64_t attr_sent_in; /* the last sending to take attributes */
	uint32_t unsent_fields;
	bool sending;
	bool idle_owed; /* tell the backend that the file is idle, once it is clean */
	bool exclusive; /* see cache_node_exclude() */
	bool held;	/* the backend may have the file open: see flush.c */

	/* Changed under both locks. */
	struct record *record; /* NULL if the node is clean */
	dn_account account;    /* of the mount that made it dirty, which write-back works for */
	bool deleted;

	/* Guarded by the cache's lock. */
	struct dn_link link;
	struct branch *branch;	/* NULL for a recovered file that no branch has met */
	uint64_t orphan_tag;	/* meanwhile, that of the branch that it had */
	struct node_list *list; /* a dirty node is on one, and so is one without references */
	struct node *prev, *next;
	uint64_t due_ns; /* when to write it back */
	int error;
	uint64_t error_reports; /* the branch's reports at the time */
};

struct dn_cache {
	struct dn_layer *backend;
	uint32_t number;
	bool owns_arena;
	uint64_t age_ns;
	bool (*inherits)(void *context, uint64_t tree);
	void *inherits_context;
	uint64_t spare_bytes;
	/* These follow the pool's share. */
	_Atomic uint64_t dirty_limit; /* in pages */
	_Atomic size_t dirty_nodes_max, idle_nodes_max, name_bytes_max;
	struct pool pool;
	struct bounce_store bounces;
	struct crew readers, writers;
	struct leases leases;
	struct dn_region ledger_region;
	struct ledger *ledger;
	_Atomic uint64_t fetched_bytes, flushed_bytes, name_bytes;
	_Atomic uint64_t waiting_writers, room_waits;
	_Atomic size_t orphans; /* nodes without a branch */

	pthread_mutex_t branches_lock; /* comes before all others */
	struct branch *branches;
	_Atomic unsigned exclusive_branches;
	pthread_mutex_t nameless_lock; /* next; for DN_NAMELESS_NAME, and the root that has it */

	pthread_mutex_t lock;
	struct dn_table nodes; /* by inode number; without the deleted */
	struct node_list dirty, dirty_deleted;
	_Atomic uint32_t dirty_files_of[DN_ACCOUNTS];
	struct tenant tenants[DN_ACCOUNTS];
	size_t idle_count;	     /* on their lists */
	_Atomic uint64_t departures; /* of nodes that had changed */
	uint64_t departed_at[256];   /* by inode number: departures, as of the last such */
	struct record *free_records;
	uint32_t records_touched;
	struct name_record *free_names;
	size_t pending_count;
	struct directory *removing; /* those with pending removals */

	/* Write-back, also under lock. */
	pthread_t flusher;
	pthread_cond_t flusher_work, progress;
	bool flusher_started, flusher_timed, stopping;
	bool room_wanted;
	uint64_t rounds_begun, rounds_ended;
	bool failing;	     /* and the log says so */
	int round_error;     /* of the last round, if it cleaned nothing */
	uint64_t retry_ns;   /* after such a round, when to try again unasked */
	unsigned purges;     /* waiting for the next to be 0 */
	size_t nodes_in_use; /* by write-back, or on their way out */
};

static inline struct dn_cache *cache_of(struct pool *pool)
{
	return DN_CONTAINER(pool, struct dn_cache, pool);
}

static inline struct branch *branch_of(struct dn_layer *layer)
{
	return DN_CONTAINER(layer, struct branch, layer);
}

static inline struct node *node_of(struct dn_node *node)
{
	return (struct node *)node;
}

static inline void node_lock(struct node *node)
{
	pthread_mutex_lock(&node->file.lock);
}

static inline void node_unlock(struct node *node)
{
	pthread_mutex_unlock(&node->file.lock);
}

static inline void node_wait(struct node *node)
{
	pthread_cond_wait(&node->changed, &node->file.lock);
}

/* deliver.c, with no lock: gives an undelivered file its backend node. */
int cache_lower_obtain(struct node *node);

/* Calls the backend on a node's behalf, having delivered it. */
#define LOWER(node, operation, ...)                                                                \
	(((node)->lower ? 0 : cache_lower_obtain(node))                                            \
		 ?: DN_CALL((node)->cache->backend, operation, (node)->lower, ##__VA_ARGS__))

static inline void node_idle(struct node *node)
{
	if (node->lower)
		DN_CALL(node->cache->backend, idle, node->lower);
}

/* nodes.c */

/* Take this before asking the backend for a node, to pass to cache_node_obtain(). */
uint64_t cache_nodes_stamp(struct dn_cache *cache);
/* Trades the reference to lower, even on failure, for one to its node. branch may be NULL. */
int cache_node_obtain(struct dn_cache *cache, struct branch *branch, struct dn_node *lower,
		      struct dn_attr *attr, uint64_t stamp, struct node **node);
/* A node that only its creator can find, to be read and never changed; or NULL. */
struct node *cache_node_create_apart(struct dn_cache *cache, struct dn_node *lower,
				     const struct dn_attr *attr);
/* A new file that has neither a name nor a record yet; or NULL. branch may be NULL. */
struct node *cache_node_create_undelivered(struct dn_cache *cache, struct branch *branch,
					   const struct dn_attr *attr);
/* Adds a reference to a node that may have none. An orphan is adopted, unless branch is NULL. */
void cache_node_get(struct node *node, struct branch *branch);
/* Returns a reference, or NULL. */
struct node *cache_node_find(struct dn_cache *cache, const struct branch *branch, uint64_t ino);
void cache_node_put(struct node *node);
/* With the cache's lock. */
void cache_node_get_locked(struct node *node);
void cache_node_enlist(struct node *node, struct node_list *list);
/* With the node's lock: its last name has gone. */
void cache_node_delete(struct node *node);
/* Unless a branch has adopted it, its changes go with its last reference. */
void cache_orphan_discard(struct node *node);
/* With the node's lock: opens its record, waits for fetches and sendings, and holds off those and
 * writes until cache_node_admit(). */
int cache_node_exclude(struct node *node);
void cache_node_admit(struct node *node);
/* Frees the nodes of a branch, or the orphans. Returns how many were dirty. */
size_t cache_nodes_purge(struct dn_cache *cache, const struct branch *branch);

/* idle.c, with the cache's lock */

/* The node is clean, and has lost its last reference. */
void cache_idle_add(struct node *node);
/* Returns the idle node to forget, if there are too many; or NULL. */
struct node *cache_idle_surplus(struct dn_cache *cache);
/* Returns, locked, the directory whose names to forget; or NULL. */
struct node *cache_idle_directory(struct dn_cache *cache);

/* portions.c */

/* Whether the account may add to the total of dirty pages, or of dirty files, of which held_by has
 * each account's part. The limit itself is the caller's to enforce. */
bool cache_dirt_allowed(const struct dn_cache *cache, const _Atomic uint32_t *held_by,
			dn_account account, uint64_t total, uint64_t limit);

/* ledger.c, with the node's lock */

int cache_ledger_create(struct dn_cache *cache, uint64_t epoch);
/* Gives the node a record, which it keeps while the lock is held or the node is excluded. If it
 * had none, this lets go of the lock meanwhile. */
int cache_record_open(struct node *node);
/* The node's attributes have changed, and the backend must be given these fields. */
void cache_record_update(struct node *node, uint32_t fields);
/* The backend is about to be truncated to size; with LEDGER_NO_CUT, that is over. */
void cache_record_cut(struct node *node, uint64_t size);
/* With the cache's lock too. */
void cache_record_close(struct node *node);
/* Returns false, and does not wait, if there is none to be had. */
bool cache_record_open_undelivered(struct node *node);
void cache_record_deliver(struct node *node, const struct dn_token *token);

/* ledger.c, with the directory's lock */

/* Returns NULL if limit are in use. The name counts once it has been set. */
struct name_record *cache_name_record_open(struct dn_cache *cache, const char *text, size_t limit);
void cache_name_record_set(struct name_record *kept, const struct node *dir,
			   const struct node *file);
void cache_name_record_close(struct dn_cache *cache, struct name_record *kept);

/* fetch.c, with the node's lock, which these let go of at times */

/* Waits for one fetch of any page from first up to end. Returns false if there is none. */
bool cache_fetch_await(struct node *node, uint64_t first, uint64_t end);
void cache_fetch_stop(struct node *node);
/* Fetches page first, which is absent, the rest up to end, and what seems likely to follow. Gives
 * -EAGAIN if there was no room. */
int cache_fetch_demand(struct node *node, uint64_t first, uint64_t end, uint64_t domain);
/* A stream has come to the DN_ENTRY_ASK that lies before page end. */
void cache_fetch_ahead(struct node *node, uint64_t end, uint64_t domain);
/* Fetches one absent page into the next of the frames. */
int cache_fetch_page(struct node *node, uint64_t page, struct frames *frames);
/* Reads from the backend, past the cache; what it lacks is zeros. */
int cache_fetch_bytes(struct node *node, char *buffer, size_t size, uint64_t offset);

/* read.c and write.c */

ssize_t cache_read(struct node *node, char *buffer, size_t size, uint64_t offset, uint64_t domain);
ssize_t cache_write(struct node *node, const char *buffer, size_t size, uint64_t offset,
		    uint64_t domain);

/* attrs.c */

void cache_getattr(struct node *node, struct dn_attr *attr);
int cache_setattr(struct node *node, const struct dn_attr *attr, uint32_t fields);
int cache_fallocate(struct node *node, int mode, uint64_t offset, uint64_t size);
int64_t cache_seek(struct node *node, uint64_t offset, int whence);
ssize_t cache_readlink(struct node *node, char *target, size_t size);
/* With the node's lock: the backend has made a change of its own to the file. */
void cache_ctime_move(struct node *node);
/* Lets the backend refuse, now, a size that it might not accept later. */
int cache_size_vet(struct node *node, uint64_t size);

/* xattrs.c */

ssize_t cache_getxattr(struct node *node, const char *name, void *value, size_t size);
ssize_t cache_listxattr(struct node *node, char *names, size_t size);
int cache_setxattr(struct node *node, const char *name, const void *value, size_t size, int flags);
int cache_removexattr(struct node *node, const char *name);
/* A new file has none, unless its directory had a default ACL. */
uint64_t cache_xattrs_before_make(struct node *dir);
void cache_xattrs_after_make(struct node *node, struct node *dir, uint64_t before);
/* With the node's lock: the backend has been given these fields, or data (DN_SET_SIZE). */
void cache_xattrs_sent(struct node *node, uint32_t fields);
void cache_xattrs_forget(struct node *node);
/* With the node's lock: it is new, and has none. */
void cache_xattrs_clear(struct node *node);

/* flush.c */

struct sending {
	struct node *node;
	uint64_t number; /* 0 if the node turned out to be clean */
	size_t blocks_max;
	bool even_deleted;
	bool files_wait; /* a directory's new ones, for their own sendings */
	int status;
};

/* Gives the backend what it has not seen of a node. */
void cache_flush_send(struct sending *sending);
/* Takes the result of the commit that followed. Returns whether anything became clean. */
bool cache_flush_settle(struct sending *sending, int committed);
/* With the node's lock, which it lets go of, and its claim to send: the attributes alone. */
int cache_flush_attrs(struct node *node, uint32_t fields);
/* Sends, commits and settles. With durable it is an fsync, and reports earlier failures. */
int cache_flush_node(struct node *node, bool durable);
/* With the cache's lock: the node's failure to write back, if nobody has been told of it. */
int cache_error_take(struct node *node);

/* writeback.c */

int cache_writeback_start(struct dn_cache *cache);
void cache_writeback_stop(struct dn_cache *cache);
/* With the node's lock: counts pages as dirty, unless that would pass the limit or a portion. */
bool cache_writeback_charge(struct node *node, uint64_t pages);
/* Waits until write-back may have made room, or gives the reason why it cannot. */
int cache_writeback_await(struct dn_cache *cache);
/* Asks for room, without waiting. */
void cache_writeback_hurry(struct dn_cache *cache);
/* With the cache's lock: a node has become dirty. */
void cache_writeback_schedule(struct node *node);
/* Like cache_flush_node(), for a branch, or for the orphans. */
int cache_writeback_branch(struct dn_cache *cache, struct branch *branch, bool durable);

/* arena.c */

/* Maps the ledger that the last service had for a cache. Gives -ENOENT, unexplained, for none. */
int cache_old_ledger_open(const struct dn_arena *arena, uint32_t number, struct dn_region *old,
			  struct dn_error *error);
/* Likewise its index, whose geometry is checked. */
int cache_old_index_open(const struct dn_arena *arena, struct dn_region *old);
/* Leaves the keeper as it is. */
void cache_arena_free(struct dn_arena *arena);
/* Explains status, and returns it. */
int cache_setup_failed(int status, struct dn_error *error);

/* recover.c */

/* Takes over from the service that wrote old. */
int cache_recover(struct dn_cache *cache, const struct ledger *old, struct dn_error *error);
/* If lower is an orphan's file, writes that back and updates attr. */
int cache_orphan_flush(struct dn_cache *cache, struct dn_node *lower, struct dn_attr *attr);

/* cached.c and shared.c */

extern const struct dn_layer_ops cache_cached_ops, cache_shared_ops;

/* cache.c */

void cache_branch_destroy(struct dn_layer *self);
int cache_branch_statfs(struct dn_layer *self, struct statvfs *usage);
