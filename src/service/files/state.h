/* The file table's structures, and its locks.
 *
 * Locks are taken in this order:
 *
 *	1. a mount's rename_lock;
 *	2. nodes: a directory before what it holds, and directories before other files. Only a
 *	   rename holds two nodes of which neither holds the other;
 *	3. a mount's hidden_lock or kernel_lock;
 *	4. the table's lock, listing_lock or replay_lock, or the arbiter's, backings' or loaders';
 *	5. an identity's lock.
 *
 * Those of 4 and 5 are never held across a call to a layer.
 */
#pragma once

#include <pthread.h>

#include "common/region.h"
#include "common/table.h"
#include "ring/view.h"
#include "service/files/arbiter.h"
#include "service/files/backings.h"
#include "service/files/kept.h"
#include "service/files/kernel.h"
#include "service/files/loaders.h"
#include "service/files/slots.h"

#define DN_ACCESS_ACL "system.posix_acl_access"
#define DN_DEFAULT_ACL "system.posix_acl_default"
#define DN_CAPABILITY_XATTR "security.capability"

struct dn_listing;

enum dn_mount_state {
	DN_MOUNT_EMPTY,
	DN_MOUNT_OPEN,
	DN_MOUNT_CLOSED, /* ring calls wait, as the unmount may yet be refused */
	DN_MOUNT_LEAVING,
};

struct dn_mount {
	struct dn_files *files;
	uint32_t slot;
	_Atomic uint32_t state; /* changes under the table's lock */
	struct dn_layer *layer;
	uint32_t flags;
	dev_t dev;
	char *path;
	uint64_t tag;	       /* names its hidden directory */
	struct dn_vnode *root; /* referenced */
	_Atomic uint32_t node_count;
	_Atomic bool unlisted; /* the kernel has unmounted it; what is open goes on working */
	pthread_mutex_t rename_lock;

	pthread_mutex_t hidden_lock;
	struct dn_node *hidden_dir; /* guarded by hidden_lock; on a stable mount, constant */

	pthread_mutex_t kernel_lock;
	pthread_cond_t kernel_known;
	bool kernel_awaited;	  /* guarded by kernel_lock */
	struct dn_kernel *kernel; /* likewise */
};

/* How many handles a node has. All but the first count those of a regular file only. */
struct dn_opens {
	uint32_t all;
	uint32_t ring_writers;
	uint32_t kernel;
	uint32_t executing, loud; /* of the kernel's */
	uint32_t mappable;	  /* of the loud: read-write */
	uint32_t passing, blind;  /* of the kernel's; see passthrough.h */
};

/* A thread is about to make a quiet open. */
struct dn_open_notice {
	uint32_t thread, uid;
	uint64_t until_ns;
};

/* The threads that were last sent to a file's second inode, and have not come again. */
struct dn_detours {
	uint64_t count; /* of all that ever were */
	struct dn_detour {
		dn_node_id node;
		uint32_t thread;
	} all[1024];
};

/* A node of the table: one file of one mount. Its memory is never anything else, so a stale id may
 * be checked against it without a lock. */
struct dn_vnode {
	/* 0 while the slot is free; else 1, and one more for each call, handle and named child, and
	 * for the kernel's lookups together. */
	alignas(DN_CACHE_LINE) _Atomic uint32_t holds;
	_Atomic bool recent;
	_Atomic bool world; /* as in struct dn_audience, when it was first looked up */
	_Atomic dn_node_id id;
	struct dn_kept_node *kept; /* whose name and parent the table's lock guards */
	struct dn_mount *mount;
	struct dn_node *_Atomic lower; /* NULL after a restart, until it is needed */

	/* Shared to read the file or directory, or to tell anybody about it; exclusive to change
	 * it. */
	pthread_rwlock_t lock;
	struct dn_opens opens; /* guarded by lock, as are the next five */
	struct dn_open_notice notice;
	uint32_t grant; /* of the opens that are passing */
	uint64_t spans_epoch;
	bool unprivileged;	/* known to have no set-id bit and no capabilities */
	bool kernel_pages_good; /* it has none that are stale */
	_Atomic bool kernel_has_attrs;
	_Atomic bool pins_keep_it; /* it is hidden, and only pins may be keeping it */
	_Atomic bool has_absences; /* some may be recorded for this directory */
	/* The identities whose views may hold its record, its spans, or names in it. */
	_Atomic uint64_t record_views, span_views, name_views;

	struct dn_link by_ino;			    /* guarded by the table's lock; not once GONE */
	struct dn_vnode *hidden_prev, *hidden_next; /* likewise */
	struct dn_listing *listing;		    /* guarded by listing_lock */
};

struct dn_identity {
	struct dn_files *files;
	uint32_t slot;
	struct dn_kept_identity *kept;

	pthread_mutex_t lock;
	struct dn_region view;		 /* written under lock; not mapped while closed */
	struct dn_ring_segment *segment; /* changes under lock; NULL while closed */
};

struct dn_files {
	struct dn_region region;
	struct dn_kept *kept;
	struct dn_vnode *nodes;	   /* parallel to kept->nodes */
	struct dn_region absences; /* kept too; see absences.h */

	alignas(DN_CACHE_LINE) pthread_mutex_t lock;
	pthread_cond_t mount_changed;
	struct dn_table by_ino; /* guarded by lock, as are the next four and the tickets */
	struct dn_slots node_slots, handle_slots;
	struct dn_vnode *hidden;
	_Atomic uint32_t handle_count;
	_Atomic uint32_t node_count;
	_Atomic uint64_t spare_bytes;
	_Atomic uint32_t trim_hand, trim_debt;
	_Atomic float trim_level; /* nodes that a mount keeps, for each unit of its weight */

	pthread_mutex_t listing_lock;
	struct dn_listing *listings; /* guarded by listing_lock; the least recently used first */
	size_t listing_bytes;	     /* likewise */

	/* Each core begins its search on a line of its own. */
	alignas(DN_CACHE_LINE) _Atomic bool intent_taken[DN_INTENTS_MAX];
	pthread_mutex_t replay_lock;
	struct dn_intent *left[DN_INTENTS_MAX]; /* by a dead service; guarded by replay_lock */
	_Atomic uint32_t left_count;
	uint64_t replay_deadline_ns;

	struct dn_arbiter arbiter;

	uint64_t passthrough_bytes; /* the largest file to get a backing file */
	struct dn_detours detours;  /* guarded by lock */
	struct dn_backings backings;
	struct dn_loaders loaders;

	void (*settle)(void *context);
	void *settle_context;
	dn_mount_lister *list_mounts;

	struct dn_mount mounts[DN_MOUNTS_MAX];
	struct dn_identity identities[DN_IDENTITIES_MAX];
};

DN_ASSERT_OWN_LINES(struct dn_vnode);
DN_ASSERT_NEW_LINE(struct dn_files, lock);
DN_ASSERT_NEW_LINE(struct dn_files, intent_taken);

/* Calls the layer of a node's mount, on that node. */
#define DN_NODE_CALL(node, operation, ...)                                                         \
	DN_CALL((node)->mount->layer, operation, (node)->lower, ##__VA_ARGS__)

static inline uint64_t dn_identity_bit(const struct dn_identity *identity)
{
	return (uint64_t)1 << identity->slot;
}

/* What the kernel vouches for goes to all of a user's identities, as their processes trust each
 * other. */
uint64_t dn_identities_of(struct dn_files *files, uint32_t uid);

/* Takes the lowest identity out of a set that is not empty. */
static inline struct dn_identity *dn_identity_pop(struct dn_files *files, uint64_t *set)
{
	int slot = __builtin_ctzll(*set);

	*set &= *set - 1;
	return &files->identities[slot];
}

static inline bool dn_mount_has_kernel(const struct dn_mount *mount)
{
	return !(mount->flags & DN_MOUNT_NO_FUSE);
}

static inline bool dn_mount_read_only(const struct dn_mount *mount)
{
	return mount->flags & DN_MOUNT_READ_ONLY;
}

/* Never 0. */
static inline uint32_t dn_next_generation(struct dn_files *files)
{
	uint32_t generation;

	while (!(generation = ++files->kept->generation))
		;
	return generation;
}
