/* What the files of the ceph libservice share. Its prefix is cfs, as libcephfs has taken ceph.
 *
 * The layer remembers nothing about a file: libcephfs answers locally while it holds the caps, and
 * asks the metadata server otherwise. cfs_layer.lock is never held across a call to libcephfs,
 * whose callbacks take it.
 */
#pragma once

#include <cephfs/libcephfs.h>

#include "common/cleanup.h"
#include "common/table.h"
#include "common/util.h"
#include "libservices/ceph/ceph.h"
#include "libservices/ceph/stalls.h"

#define CFS_SNAPDIR ".snap"
#define CFS_WANTED (CEPH_STATX_BASIC_STATS | CEPH_STATX_BTIME)

/* A token is one of these. */
struct cfs_identity {
	uint64_t ino;
	uint64_t snapshot; /* CEPH_NOSNAP for a live file */
	struct timespec born;
	uint64_t mark; /* see cfs_number_mark() */
};

struct cfs_handle {
	/* Guarded by cfs_layer.lock. */
	Fh *fh; /* or NULL */
	unsigned users;
	struct cfs_handle *prev, *next; /* in cfs_layer.idle, while open and unused */
};

struct cfs_node {
	struct dn_link link; /* guarded by cfs_layer.lock */
	size_t refs;	     /* guarded by cfs_layer.lock */
	struct cfs_identity id;
	Inode *inode; /* we hold exactly one of libcephfs's references */
	bool is_dir;
	struct cfs_handle reader, writer;
	_Atomic unsigned openers; /* threads that are opening it; see nudge() */

	/* Guarded by cfs_layer.lock. */
	/* Of a directory in a snapshot, referenced: the snapshot's top, or for that its .snap. */
	struct cfs_node *above;
	uint64_t name_hash;	 /* of a top, as last seen */
	struct cfs_grant *grant; /* its delegation, until libcephfs has that back */
	unsigned changes;	 /* of ours, under way */
	uint64_t disturbed_ns;	 /* when it was last known to be changing */
};

/* A call that libcephfs may hold up until some file's delegation is back. */
struct cfs_naming {
	struct cfs_layer *cfs;
	struct cfs_naming *prev, *next;
	bool may_be_waking;
};

struct cfs_layer {
	struct dn_layer layer;
	struct ceph_mount_info *mount;
	UserPerm *self; /* for every call but those that make a file */
	struct cfs_node *root;
	unsigned idle_max;
	pthread_rwlock_t dentries; /* shared by whoever trusts libcephfs that a name is absent */
	pthread_rwlock_t syncs;	   /* shared during each; it comes after dentries */
	struct cfs_stalls stalls;

	pthread_mutex_t lock;
	struct dn_table nodes;
	struct cfs_handle *idle; /* the least recently used first */
	unsigned idle_count;
	struct cfs_naming *namings; /* the oldest first */
	struct cfs_grant *returns;  /* for the returner, a thread that starts when first needed */
	pthread_t returner;
	pthread_cond_t returner_work;
	unsigned nudges; /* under way */
	bool returner_started, stopping;

	void (*evicted)(void *context);
	void *evicted_context;
	_Atomic bool draws;	/* inode numbers; set under lock */
	_Atomic uint64_t drawn; /* the last */
	_Atomic uint64_t confirmed_ns;
	_Atomic unsigned snapshot_renames; /* that we have caught up with */
	pthread_mutex_t watch_lock;
	bool watching; /* guarded by watch_lock */
};

static inline struct cfs_layer *cfs_of(struct dn_layer *layer)
{
	return DN_CONTAINER(layer, struct cfs_layer, layer);
}

static inline struct cfs_node *cfs_node_of(struct dn_node *node)
{
	return (struct cfs_node *)node;
}

/* Some changes to a snapshot abort the process, and a mkdir in .snap takes one. */
static inline bool cfs_is_frozen(struct dn_node *node)
{
	return cfs_node_of(node)->id.snapshot != CEPH_NOSNAP;
}

/* session.c */

/* Every result of libcephfs passes through here, where an eviction is noticed. */
int cfs_result(struct cfs_layer *cfs, int result);
/* Fails if libcephfs knows the session to be lost. It is answered locally, as a rule. */
int cfs_session_check(struct cfs_layer *cfs);
/* Asks the metadata server, and moves confirmed_ns. */
int cfs_session_confirm(struct cfs_layer *cfs);
/* libcephfs's callback for a file whose caps have gone. */
void cfs_session_suspect(void *cfs, vinodeno_t ino, int64_t offset, int64_t size);
/* Whether that looks at the session, so that an eviction is noticed without a call. */
void cfs_session_watch(struct cfs_layer *cfs, bool watching);

/* delegations.c */

void cfs_delegations_start(struct cfs_layer *cfs);
void cfs_delegations_stop(struct cfs_layer *cfs);
int cfs_delegate(struct dn_layer *self, struct dn_node *node, struct dn_delegation *holder,
		 struct dn_delegated *file);
void cfs_undelegate(struct dn_layer *self, struct dn_node *node, struct dn_delegation *holder);

struct cfs_change {
	struct cfs_layer *cfs;
	struct cfs_node *node;
};

struct cfs_change cfs_change_begin(struct cfs_layer *cfs, struct dn_node *node);
void cfs_change_end(struct cfs_change *change);
void cfs_naming_begin(struct cfs_layer *cfs, struct cfs_naming *naming);
void cfs_naming_end(struct cfs_naming *naming);

/* Until the end of the scope, we change the file's data or attributes. */
#define CFS_CHANGING(cfs, node)                                                                    \
	struct cfs_change cfs_change __attribute__((cleanup(cfs_change_end), unused)) =            \
		cfs_change_begin(cfs, node)

/* Until the end of the scope, we give some file a name or take one away. */
#define CFS_NAMING(cfs)                                                                            \
	struct cfs_naming cfs_naming __attribute__((cleanup(cfs_naming_end)));                     \
	cfs_naming_begin(cfs, &cfs_naming)

/* locks.c */

int cfs_locker_open(struct dn_layer *self, struct dn_node *node, bool flock, const char *path,
		    struct dn_locker **locker);

/* snapshots.c */

/* Notes that node, which is in a snapshot, was found in dir, which is in it too or is a .snap. */
void cfs_snapshot_adopt(struct cfs_layer *cfs, struct cfs_node *dir, const char *name,
			struct cfs_node *node);
/* Asks the metadata server. Returns 0, -ENOENT or another -errno. */
int cfs_snapshot_exists(struct cfs_layer *cfs, struct cfs_node *snapdir, const char *name);
/* Sees to it that libcephfs knows the present name of dir's snapshot. -ESTALE if it is deleted. */
int cfs_snapshot_confirm(struct cfs_layer *cfs, struct cfs_node *dir);

/* settings.c */

/* Makes a client that is ready for ceph_init(). It touches no network. */
int cfs_args_apply(struct ceph_mount_info *mount, const char *args);
int cfs_client_prepare(const struct dn_ceph_config *config, struct ceph_mount_info **mount,
		       struct dn_error *error);

/* connect.c */

/* Sets cfs->mount. */
int cfs_connect(const struct dn_ceph_config *config, struct cfs_layer *cfs, struct dn_error *error);

/* nodes.c */

uint64_t cfs_ino(const struct ceph_statx *info);
void cfs_attr_convert(const struct ceph_statx *info, struct dn_attr *attr);
/* Takes over the caller's reference to inode, even if it fails. */
int cfs_node_enter(struct cfs_layer *cfs, Inode *inode, const struct ceph_statx *info,
		   struct dn_node **node, struct dn_attr *attr);
/* The same, for an inode that came without attributes. */
int cfs_node_examine(struct cfs_layer *cfs, Inode *inode, struct dn_node **node,
		     struct dn_attr *attr);
void cfs_get(struct dn_layer *self, struct dn_node *node);
void cfs_put(struct dn_layer *self, struct dn_node *node);
int cfs_token_make(struct dn_layer *self, struct dn_node *node, struct dn_token *token);
int cfs_token_find(struct dn_layer *self, const struct dn_token *token, struct dn_node **node,
		   struct dn_attr *attr);

/* numbers.c */

uint64_t cfs_ino_draw(struct dn_layer *self, const char *name);
/* The file's drawn number, or else Ceph's. */
uint64_t cfs_number_of(const struct ceph_statx *info);
/* The part of a drawn number that cannot be lost, or 0 if the file has none. */
uint32_t cfs_number_mark(const struct ceph_statx *info);
/* What to make a file with; cfs_number_complete() follows, and updates info. */
uint64_t cfs_number_rdev(struct cfs_layer *cfs, const struct dn_new_file *wanted);
int cfs_number_complete(struct cfs_layer *cfs, Inode *inode, const struct dn_new_file *wanted,
			struct ceph_statx *info);
/* If the file is that of id, and a dead client had not committed its number. */
int cfs_number_restore(struct cfs_layer *cfs, Inode *inode, const struct cfs_identity *id);

/* names.c */

int cfs_lookup(struct dn_layer *self, struct dn_node *dir, const char *name, struct dn_node **node,
	       struct dn_attr *attr);
int cfs_list(struct dn_layer *self, struct dn_node *dir, dn_list_visitor *visit, void *context);
int cfs_make(struct dn_layer *self, struct dn_node *dir, const char *name,
	     const struct dn_new_file *wanted, struct dn_node **node, struct dn_attr *attr);
int cfs_link(struct dn_layer *self, struct dn_node *node, struct dn_node *dir, const char *name);
int cfs_unlink(struct dn_layer *self, struct dn_node *dir, const char *name);
int cfs_rmdir(struct dn_layer *self, struct dn_node *dir, const char *name);
int cfs_rename(struct dn_layer *self, struct dn_node *from_dir, const char *from,
	       struct dn_node *to_dir, const char *to, unsigned flags);

/* attrs.c */

int cfs_getattr(struct dn_layer *self, struct dn_node *node, struct dn_attr *attr);
int cfs_setattr(struct dn_layer *self, struct dn_node *node, const struct dn_attr *attr,
		uint32_t fields);
ssize_t cfs_readlink(struct dn_layer *self, struct dn_node *node, char *target, size_t size);
ssize_t cfs_getxattr(struct dn_layer *self, struct dn_node *node, const char *name, void *value,
		     size_t size);
ssize_t cfs_listxattr(struct dn_layer *self, struct dn_node *node, char *names, size_t size);
int cfs_setxattr(struct dn_layer *self, struct dn_node *node, const char *name, const void *value,
		 size_t size, int flags);
int cfs_removexattr(struct dn_layer *self, struct dn_node *node, const char *name);

/* data.c */

/* Closes the handle for writing, unless it is in use. */
void cfs_writer_close(struct cfs_layer *cfs, struct cfs_node *node);
void cfs_idle(struct dn_layer *self, struct dn_node *node);
ssize_t cfs_read(struct dn_layer *self, struct dn_node *node, void *buffer, size_t size,
		 uint64_t offset, struct dn_audience audience);
ssize_t cfs_write(struct dn_layer *self, struct dn_node *node, const void *buffer, size_t size,
		  uint64_t offset, struct dn_audience audience);
int cfs_fallocate(struct dn_layer *self, struct dn_node *node, int mode, uint64_t offset,
		  uint64_t size);
int64_t cfs_seek(struct dn_layer *self, struct dn_node *node, uint64_t offset, int whence);
/* Of one inode, or with NULL of all. The result is libcephfs's own. */
int cfs_sync(struct cfs_layer *cfs, Inode *inode);
/* Waits for those of other threads that are under way. */
void cfs_syncs_await(struct cfs_layer *cfs);
int cfs_fsync(struct dn_layer *self, struct dn_node *node);
int cfs_commit(struct dn_layer *self);
