/* The union's own types, and what its files offer each other. docs/union.md has the design.
 *
 * A plain node is a file that a program made, and calls on it go straight to the upper layer.
 * Every other node has an origin in the base, and from its first change a copy in the upper layer.
 *
 * Each change becomes visible by one call on the upper layer, and the calls before that one show
 * nothing. The few that cannot be arranged so go through the journal.
 *
 * Locks, in order: claims on names; one node's lock; the tombstones' file lock; the mutexes, under
 * which no layer is called.
 */
#pragma once

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>

#include "common/table.h"
#include "common/util.h"
#include "libservices/union/base.h"
#include "libservices/union/format.h"
#include "libservices/union/union.h"

enum {
	UNION_RECORD_SPILLED = 1 << 0, /* the origin's path is in a file of the index */
	UNION_RECORD_MAPPED = 1 << 1,  /* so is a block map */
	UNION_RECORD_CLEARED = 1 << 2, /* a directory that shows none of its origin's entries */
	/* A change has begun, and the record's pending tells whether it was made. */
	UNION_RECORD_ADOPTING =
		1 << 3,		       /* one more name is covered, if the copy has so many links */
	UNION_RECORD_CUTTING = 1 << 4, /* that is the limit, if the copy is no longer */
};

/* More than any map has, so that one which is being rebuilt counts as damaged. */
#define UNION_SETTLED_UNKNOWN UINT32_MAX

/* What a copy, or a merged directory, says about itself. */
struct union_record {
	uint8_t flags;
	uint32_t type;
	uint32_t depth;
	uint64_t ino;	       /* of the origin, in its layer */
	uint64_t data_stamp;   /* of its size and mtime */
	uint32_t change_stamp; /* of its ctime */
	uint64_t limit;	       /* bytes from here on owe nothing to the origin */
	uint32_t covered;      /* how many of the origin's names the upper layer covers */
	uint32_t settled;      /* the map has at least so many settled blocks below the limit */
	uint64_t pending;
};

/* For each block of a span: the copy has been given it; and has it durably. */
struct union_span {
	uint64_t touched;
	uint64_t settled;
};

/* What we know of the blocks that are touched but not settled. */
enum union_trust {
	UNION_SOUND,
	UNION_UNVERIFIED, /* a crash may have lost pages of them */
	UNION_PATCHY,	  /* one did, and they could not be written again */
};

struct union_blocks {
	struct union_span *spans;
	size_t span_count;
	struct dn_node *map;
	uint64_t unsettled_count; /* at most */
	enum union_trust trust;
	bool resend; /* an fsync failed, so pages that read well may still never reach the disk */
	unsigned layer_failures; /* as many of the union's as resend has taken account of */
	int sync_error;		 /* that an fsync of ours took from the program's next one */
};

struct union_node {
	struct dn_link link;		/* guarded by nodes.mutex, like the next two */
	struct union_node *prev, *next; /* while it is kept without a reference */
	size_t kept_bytes;
	atomic_size_t references;

	uint64_t id;
	uint32_t type;
	bool plain;
	atomic_bool ready;		 /* loaded; origin is constant from then on */
	atomic_bool gone;		 /* has lost its last name; not kept for plain files */
	_Atomic(struct dn_node *) upper; /* set once */
	struct union_origin *origin;

	pthread_rwlock_t lock; /* guards the rest, except as noted */
	struct union_record record;
	bool record_stale; /* the stored one is right only until the size or link count changes */
	bool entry_synced; /* the copy's entry in the index is durable */
	struct union_blocks blocks;

	/* Of a directory. */
	struct union_node *parent; /* until it is copied up, which it must be to move */
	atomic_uint subdirs;
	atomic_bool cleared; /* changed under a claim on all its names */
};

struct union_nodes {
	pthread_mutex_t mutex;
	struct dn_table table;
	struct union_node *kept; /* oldest first */
	size_t kept_bytes;
};

/* Which files of the base have copies. */
struct union_index {
	pthread_mutex_t mutex;
	struct dn_table by_id;
	struct dn_table by_ino;
	struct dn_table by_path;
	atomic_size_t count;
};

struct union_claim {
	struct union_node *dir;
	const char *name; /* NULL for all of them, "" for the directory's own attributes */
	bool write;
};

struct union_claims {
	struct union_claim items[3]; /* up to one whose dir is NULL */
	struct union_fs *fs;	     /* while they are held */
	struct union_claims *prev, *next;
};

struct union_claim_queue {
	pthread_mutex_t mutex;
	pthread_cond_t moved;
	struct union_claims *queue; /* those held and those waiting, oldest first */
};

struct union_tombstones {
	atomic_bool any;
	pthread_mutex_t mutex;
	struct union_name_set set; /* guarded by mutex */

	pthread_mutex_t file_lock; /* guards the rest */
	struct dn_node *file;	   /* the format file, once it has been needed */
	uint64_t end;
	bool synced;
};

struct union_fs {
	struct dn_layer layer;
	struct dn_layer *upper; /* or NULL */
	struct union_base base;
	struct union_node *root;

	/* Directories of the upper layer. */
	struct dn_node *upper_root, *control, *index_dir, *work;
	atomic_uint_fast64_t work_serial;

	struct union_nodes nodes;
	struct union_index index;
	struct union_claim_queue claims;
	struct union_tombstones tombstones;
	atomic_uint layer_failures; /* of fsyncs of the whole upper layer */
	atomic_bool broken; /* a change is stuck half-way, until the next mount finishes it */
};

#define UPPER(fs, operation, ...) DN_CALL((fs)->upper, operation, ##__VA_ARGS__)
#define LOWER(of, operation, ...)                                                                  \
	DN_CALL((of)->top.ref.layer, operation, (of)->top.ref.node, ##__VA_ARGS__)

static inline struct union_fs *union_of(struct dn_layer *layer)
{
	return DN_CONTAINER(layer, struct union_fs, layer);
}

static inline struct union_node *union_node_of(struct dn_node *node)
{
	return (struct union_node *)node;
}

static inline pthread_rwlock_t *union_lock_enter(struct union_node *node, bool exclusive)
{
	if (exclusive)
		pthread_rwlock_wrlock(&node->lock);
	else
		pthread_rwlock_rdlock(&node->lock);
	return &node->lock;
}

static inline void union_lock_leave(pthread_rwlock_t **lock)
{
	pthread_rwlock_unlock(*lock);
}

/* These hold a node's lock until the end of the scope. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it is a declaration. */
#define UNION_LOCK(node, exclusive)                                                                \
	pthread_rwlock_t *union_lock __attribute__((cleanup(union_lock_leave), unused)) =          \
		union_lock_enter(node, exclusive)
/* NOLINTEND(bugprone-macro-parentheses) */
#define UNION_SHARED(node) UNION_LOCK(node, false)
#define UNION_EXCLUSIVE(node) UNION_LOCK(node, true)

/* union.c */

const char *union_lower_name(const struct dn_union_config *config, size_t index);
/* Sets up the base, and nothing of the upper layer. The caller frees fs even after a failure. */
int union_fs_make(const struct dn_union_config *config, struct union_fs **fs,
		  struct dn_error *error);
void union_fs_free(struct union_fs *fs);

/* control.c */

/* Opens the control directory, formatting first if need be, and compares the lowers. */
int union_control_open(struct union_fs *fs, const struct dn_union_config *config,
		       struct dn_error *error);
/* Returns 1 if layer has been formatted as an upper layer, 0 or -errno. */
int union_control_present(struct dn_layer *layer);
/* The parts of union_control_open(). They give -EUCLEAN for damage. Comparing gives -EXDEV for
 * other lowers and -ENOENT without a format file; testing gives -EMLINK for lost hard links. */
int union_control_find(struct union_fs *fs, struct dn_error *error);
int union_control_compare(struct union_fs *fs, const struct dn_union_config *config,
			  struct dn_error *error);
int union_control_open_dirs(struct union_fs *fs, bool create, struct dn_error *error);
int union_control_test_copy(struct union_fs *fs, struct dn_error *error);
int union_control_damaged(struct dn_error *error);
int union_control_write(struct union_fs *fs, const struct dn_union_config *config);
/* A new name in the work directory. Returns its number. */
uint64_t union_work_name(struct union_fs *fs, const char *suffix, struct union_name *room);

/* journal.c */

/* Finishes what was interrupted, and empties the work directory; a read-only union only makes sure
 * that nothing is missing from the tree. Gives -EUCLEAN if something is, and cannot be put back. */
int union_journal_recover(struct union_fs *fs, struct dn_error *error);
/* These take stored names. The caller claims all the names of each directory. */
int union_journal_exchange(struct union_fs *fs, struct dn_node *first_dir, const char *first,
			   struct dn_node *second_dir, const char *second);
/* Moves staged from the work directory into dir, whose mtime stays as it is. */
int union_journal_place(struct union_fs *fs, const char *staged, struct dn_node *dir,
			const char *name);

#define UNION_HELD_SUFFIX "held"

/* record.c */

struct union_record union_record_of_origin(const struct union_origin *origin);
uint64_t union_record_id(const struct union_fs *fs, const struct union_record *record);
/* Gives -ENODATA if file has none, and -EUCLEAN if it is damaged. The caller frees the path. */
int union_record_load(struct union_fs *fs, struct dn_node *file, struct union_record *record,
		      char **path);
/* Sets UNION_RECORD_SPILLED if it must. */
int union_record_store(struct union_fs *fs, struct dn_node *file, struct union_record *record,
		       const char *path);
/* Moves the path out of the attribute, to leave the file's room for attributes to programs. */
int union_record_spill(struct union_fs *fs, struct dn_node *file, struct union_record *record,
		       const char *path);
/* Stores record for node, whose lock is held exclusively, and makes it the node's. */
int union_record_update(struct union_fs *fs, struct union_node *node, struct union_record record);
/* Stores that a change is about to be made. The node's record stays as it is, and becomes stale. */
int union_record_announce(struct union_fs *fs, struct union_node *node, uint8_t flag,
			  uint64_t pending);
/* Decides, by the copy's attributes, what came of an announced change. Returns whether there was
 * one. */
bool union_record_resolve(struct union_record *record, const struct dn_attr *copy);
int union_record_refresh(struct union_fs *fs, struct union_node *node);
/* Whether origin is still the file that the record was made from. */
bool union_record_matches(const struct union_record *record, const struct union_origin *origin);

/* index.c */

struct union_copy {
	struct dn_link by_id, by_ino, by_path;
	uint64_t id;
	uint64_t path_hash; /* of its origin's path */
	uint64_t ino;	    /* in the upper layer */
	uint32_t type;
};

uint64_t union_path_hash(const char *path);
const char *union_copy_name(const struct union_copy *copy, struct union_name *room);
/* Returns whether name is a copy's, and sets all of copy but ino. */
bool union_copy_name_parse(const char *name, struct union_copy *copy);
/* Looks the copy of id up in the index's directory. */
int union_index_open(struct union_fs *fs, uint64_t id, struct union_ref *file,
		     struct union_name *name);
/* Whether some copy was made from a file at this path of the base. */
bool union_index_has_path(struct union_index *index, const char *path);
int union_index_load(struct union_fs *fs);
void union_index_clear(struct union_index *index);
/* Takes over copy, which came from malloc(). */
void union_index_add(struct union_index *index, struct union_copy *copy);
void union_index_forget(struct union_index *index, uint64_t id);
bool union_index_find_id(struct union_index *index, uint64_t id, struct union_copy *copy);
bool union_index_find_ino(struct union_index *index, uint64_t ino, struct union_copy *copy);
/* Removes a file of the index. One that stays behind is harmless, and check finds it. */
int union_index_unlink(struct union_fs *fs, uint64_t id, const char *suffix);

/* Removes all that the index has for a file or a directory. */
int union_index_discard(struct union_fs *fs, uint64_t id, const struct union_record *record);

/* tombstones.c. dir is the directory of the base that has the name. */

int union_tombstones_load(struct union_fs *fs);
void union_tombstones_free(struct union_fs *fs);
bool union_tombstones_hide(struct union_fs *fs, const struct union_origin *dir, const char *name);
int union_tombstones_add(struct union_fs *fs, const struct union_origin *dir, const char *name);
int union_tombstones_sync(struct union_fs *fs);
/* Gives them to a new format file, which has its text. */
int union_tombstones_copy(struct union_fs *fs, struct dn_node *draft);

/* claims.c */

/* Waits until all of them can be had. Gives -EIO if the union is broken. */
int union_claims_take(struct union_fs *fs, struct union_claims *claims);
void union_claims_drop(struct union_claims *claims);
#define UNION_CLAIMS(name, ...)                                                                    \
	struct union_claims name                                                                   \
		__attribute__((cleanup(union_claims_drop))) = {.items = {__VA_ARGS__}}

/* nodes.c */

/* Takes over upper's reference. */
int union_node_plain(struct union_fs *fs, struct union_ref *upper, struct union_node **node);
/* The node of a file with an origin, which may not be ready yet. */
int union_node_obtain(struct union_fs *fs, uint64_t id, uint32_t type, struct union_node **node);
/* Whether this file of the upper layer is known to be plain. */
bool union_node_is_plain(struct union_fs *fs, const struct union_ref *upper);
void union_node_get(struct union_node *node);
void union_node_put(struct union_fs *fs, struct union_node *node);
void union_nodes_trim(struct union_fs *fs, size_t bytes);

/* lookup.c */

/* A name in a directory, and what it stands for. */
struct union_entry {
	struct union_fs *fs;
	struct union_node *dir;
	const char *name;
	struct union_node *node; /* NULL if there is none */
	bool in_upper;
	int no_room;	     /* -errno, if a removal could not copy the directory up */
	bool spares_copy;    /* a removal is not durable, so the file's copy must stay */
	struct dn_attr attr; /* only for a plain node */
	const char *stored;  /* its name in the upper layer */
	struct union_name room;
};

void union_entry_init(struct union_entry *entry, struct union_fs *fs, struct dn_node *dir,
		      const char *name);
void union_entry_drop(struct union_entry *entry);
#define UNION_ENTRY(entry, fs, dir, name)                                                          \
	struct union_entry entry __attribute__((cleanup(union_entry_drop)));                       \
	union_entry_init(&(entry), fs, dir, name)

/* The caller of these claims the name. An absent one is no failure. */
int union_entry_find(struct union_entry *entry);
/* Returns 1 if the base has the name and no whiteout hides it, 0 or -errno. */
int union_entry_shows_base(struct union_entry *entry);
/* Makes a whiteout, if the name needs one. */
int union_entry_cover(struct union_entry *entry);

int union_root_load(struct union_fs *fs);
/* The part of the base that shows in dir, or NULL. */
struct union_origin *union_dir_base(struct union_node *dir);

/* directory.c */

/* Merges a directory of the upper layer with one of the base; either may be NULL. Entries of the
 * upper layer keep the type and number that they have there. */
int union_dir_merge(struct union_fs *fs, struct dn_node *upper, struct union_origin *base,
		    struct union_listing *listing);
/* For a directory that is about to be removed: gives -ENOTEMPTY, or rids it of its whiteouts. */
int union_dir_test_empty(struct union_fs *fs, struct union_node *dir);
int union_dir_clear(struct union_fs *fs, struct union_node *dir);

/* copyup.c. Each does nothing if there is a copy already. */

/* The caller holds the node's lock exclusively. */
int union_copy_up_file(struct union_fs *fs, struct union_node *node);
/* The caller holds no lock and no claim. */
int union_copy_up_dir(struct union_fs *fs, struct union_node *dir);
/* Gives a new upper layer's root the attributes of the base's. */
int union_copy_up_root(struct union_fs *fs);

/* links.c. The caller claims the entry, and its directory has been copied up, unless it is to be
 * removed and there was no room. */

/* The link count of a file with an origin. The caller holds its lock. */
uint32_t union_links_count(const struct union_node *node, uint32_t copy_links);
/* Gives a file of the base an entry in the upper layer, under the name that it has already. */
int union_links_adopt(struct union_entry *entry);
int union_links_add(struct union_node *node, struct union_entry *entry);
/* Calls remove, which takes the entry's name from its file, and keeps the accounts. */
int union_links_remove(struct union_entry *entry, int (*remove)(void *context), void *context);

/* blocks.c. The caller holds the node's lock: exclusively, for those that change anything. */

enum union_block_state {
	UNION_IN_ORIGIN,
	UNION_UNSETTLED,
	UNION_IN_COPY
};

int union_blocks_load(struct union_fs *fs, struct union_node *node, uint64_t size);
void union_blocks_free(struct union_fs *fs, struct union_blocks *blocks);
/* Where the byte at offset is. Lowers *end to where that changes. */
enum union_block_state union_blocks_run(const struct union_node *node, uint64_t offset,
					uint64_t *end);
/* Whether any byte of the range is in this state. */
bool union_blocks_any(const struct union_node *node, uint64_t offset, uint64_t end,
		      enum union_block_state state);
/* Bit i: block i of the span is the origin's. */
uint64_t union_blocks_in_origin(const struct union_node *node, uint64_t span);
uint64_t union_blocks_origin_bytes(const struct union_node *node);
/* Records that the copy has been given the blocks that the range touches. With settle, they go from
 * the origin's to settled in one step. */
int union_blocks_touch(struct union_fs *fs, struct union_node *node, uint64_t offset, uint64_t end,
		       bool settle);
/* Reads the unsettled block at offset, up to the limit, and makes good the pages that a crash lost.
 * Returns whether there were any, or -errno. */
int union_blocks_recover(struct union_fs *fs, struct union_node *node, uint64_t offset, char *block,
			 struct dn_audience audience);
/* Writes those pages again. */
int union_blocks_verify(struct union_fs *fs, struct union_node *node, struct dn_audience audience);
/* Makes the copy and its map durable. */
int union_blocks_settle(struct union_fs *fs, struct union_node *node);
/* The copy is about to be truncated to size, below its limit. */
int union_blocks_announce_cut(struct union_fs *fs, struct union_node *node, uint64_t size);
/* The copy has been truncated to size, as its record announced. */
void union_blocks_cut(struct union_fs *fs, struct union_node *node, uint64_t size);

/* data.c */

/* setattr() for a copy whose size is among the fields. The caller holds its lock exclusively. */
int union_data_resize(struct union_fs *fs, struct union_node *node, const struct dn_attr *attr,
		      uint32_t fields);

/* attrs.c */

/* An origin's attributes, without the markers among them. */
ssize_t union_origin_xattr_names(struct union_origin *origin, char **names);
ssize_t union_origin_getxattr(struct union_origin *origin, const char *name, void *value,
			      size_t size);

/* The operations. */

int union_lookup(struct dn_layer *self, struct dn_node *dir, const char *name,
		 struct dn_node **node, struct dn_attr *attr);
int union_list(struct dn_layer *self, struct dn_node *dir, dn_list_visitor *visit, void *context);

int union_getattr(struct dn_layer *self, struct dn_node *node, struct dn_attr *attr);
int union_setattr(struct dn_layer *self, struct dn_node *node, const struct dn_attr *attr,
		  uint32_t fields);
ssize_t union_readlink(struct dn_layer *self, struct dn_node *node, char *target, size_t size);
ssize_t union_getxattr(struct dn_layer *self, struct dn_node *node, const char *name, void *value,
		       size_t size);
ssize_t union_listxattr(struct dn_layer *self, struct dn_node *node, char *names, size_t size);
int union_setxattr(struct dn_layer *self, struct dn_node *node, const char *name, const void *value,
		   size_t size, int flags);
int union_removexattr(struct dn_layer *self, struct dn_node *node, const char *name);

int union_make(struct dn_layer *self, struct dn_node *dir, const char *name,
	       const struct dn_new_file *file, struct dn_node **node, struct dn_attr *attr);
int union_link(struct dn_layer *self, struct dn_node *node, struct dn_node *dir, const char *name);
int union_unlink(struct dn_layer *self, struct dn_node *dir, const char *name);
int union_discard(struct dn_layer *self, struct dn_node *dir, const char *name);
int union_rmdir(struct dn_layer *self, struct dn_node *dir, const char *name);
int union_rename(struct dn_layer *self, struct dn_node *from_dir, const char *from,
		 struct dn_node *to_dir, const char *to, unsigned flags);

ssize_t union_read(struct dn_layer *self, struct dn_node *node, void *buffer, size_t size,
		   uint64_t offset, struct dn_audience audience);
ssize_t union_write(struct dn_layer *self, struct dn_node *node, const void *buffer, size_t size,
		    uint64_t offset, struct dn_audience audience);
int union_fallocate(struct dn_layer *self, struct dn_node *node, int mode, uint64_t offset,
		    uint64_t size);
int64_t union_seek(struct dn_layer *self, struct dn_node *node, uint64_t offset, int whence);
void union_locate(struct dn_layer *self, struct dn_node *node, uint64_t offset,
		  struct dn_source *source);
int union_fsync(struct dn_layer *self, struct dn_node *node);
