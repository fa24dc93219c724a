/* What the files of the dir libservice share.
 *
 * A node says which file is meant and how to find it again. While it is in use it also has a
 * dir_file, whose anchor is an O_PATH descriptor. Every system call goes through an anchor, with at
 * most one name after it, so none follows a symbolic link or opens a FIFO or a device.
 *
 * Lock order: dir_file.lock (two by address), dir_layer.modes, dir_layer.lock. The last is never
 * held across I/O.
 */
#pragma once

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "common/cleanup.h"
#include "common/table.h"
#include "common/util.h"
#include "libservices/dir/uring.h"
#include "libservices/layer.h"

enum {
	DIR_HANDLE_BYTES = 40
};

/* Tells a file from every other, past and present. A token is one of these. */
struct dir_identity {
	uint64_t ino;	/* as the layer reports it */
	uint64_t birth; /* differs between files that had one inode number in turn */
	int32_t handle_type;
	uint16_t handle_size; /* 0: there is no handle that we may open */
	uint16_t trail_size;
	union {
		uint8_t handle[DIR_HANDLE_BYTES];
		uint8_t trail[DIR_HANDLE_BYTES]; /* in tokens: see search.c */
	};
};

struct dir_name {
	struct dir_name *next;
	struct dir_node *parent; /* referenced */
	char text[];
};

/* The identity and the type never change; dir_layer.lock guards the rest. */
struct dir_node {
	struct dn_link link;
	struct dir_identity id;
	uint32_t type;
	bool lost; /* a search has failed since it was last seen */
	size_t refs;
	struct dir_name *names; /* the latest first; none if it has a handle */
	struct dir_file *file;
};

enum dir_access {
	DIR_READ,
	DIR_WRITE,
	DIR_READ_DIRECT,
	DIR_WRITE_DIRECT,
	DIR_ACCESSES
};

struct dir_file {
	struct dir_layer *dir;
	struct dir_node *node;
	int anchor;
	/* Keeps a directory's entries in step with their nodes' names: lookups share it, changes
	 * own it. For a regular file, see data.c. */
	pthread_rwlock_t lock;

	/* Guarded by dir_layer.lock. */
	int fds[DIR_ACCESSES]; /* or -1 */
	unsigned holders;
	bool pinned;		      /* the anchor is the only way to the file, so it stays open */
	struct dir_file *prev, *next; /* in dir_layer.idle; prev is NULL outside it */
};

struct dir_device {
	struct dir_device *next;
	dev_t number;
	uint64_t ino_tag;
	bool lasting_handles;
};

struct dir_layer {
	struct dn_layer layer;
	struct dir_node *root;
	int root_fd; /* readable, as syncfs() and open_by_handle_at() need */
	int root_mount;
	dev_t root_device;
	bool opens_handles;
	bool privileged;
	unsigned idle_fds_max;
	struct dir_uring uring;
	pthread_rwlock_t modes; /* see owner.c */

	pthread_mutex_t lock;
	struct dn_table nodes;
	struct dir_device *devices;
	struct dir_file *idle; /* nobody holds them; the least recently used first */
	unsigned idle_fds;
};

static inline struct dir_layer *dir_of(struct dn_layer *layer)
{
	return DN_CONTAINER(layer, struct dir_layer, layer);
}

static inline struct dir_node *dir_node_of(struct dn_node *node)
{
	return (struct dir_node *)node;
}

/* Many calls refuse an O_PATH descriptor, but take its name under /proc. That name leads to the
 * file itself, even if it is a symbolic link or has been unlinked. */
static inline const char *dir_proc_path(char path[static 32], int fd)
{
	snprintf(path, 32, "/proc/self/fd/%d", fd);
	return path;
}

#define DIR_PATH(fd) dir_proc_path((char[32]){0}, fd)

/* identity.c */

int dir_stat(struct dir_layer *dir, int fd, struct dn_attr *attr);
int dir_identify(struct dir_layer *dir, int fd, struct dir_identity *id, struct dn_attr *attr);
/* Describes the entry name of the directory fd; "" is the directory itself. */
int dir_stat_entry(struct dir_layer *dir, int fd, const char *name, struct dn_attr *attr,
		   uint64_t *ino_tag);
/* Returns an anchor, or -errno. */
int dir_handle_open(struct dir_layer *dir, const struct dir_identity *id);
void dir_handles_probe(struct dir_layer *dir);

static inline bool dir_identity_equal(const struct dir_identity *a, const struct dir_identity *b)
{
	return a->ino == b->ino && a->birth == b->birth;
}

/* nodes.c */

/* Takes the anchor, which was opened as name in parent (or NULL), and holds its node's file. */
int dir_node_enter(struct dir_layer *dir, int anchor, struct dir_node *parent, const char *name,
		   struct dir_file **file, struct dn_attr *attr);
/* The same for an entry of a directory whose lock the caller has. */
int dir_entry_hold(struct dir_file *parent, const char *name, struct dir_file **file,
		   struct dn_attr *attr);
/* Gives the caller of an operation its reference. */
struct dn_node *dir_node_export(struct dir_file *file);
void dir_node_get(struct dir_layer *dir, struct dir_node *node);
void dir_node_put(struct dir_layer *dir, struct dir_node *node);
void dir_name_add(struct dir_file *file, struct dir_node *parent, const char *name);
void dir_name_remove(struct dir_file *file, struct dir_node *parent, const char *name);

/* files.c. A held file stays open, and keeps a reference to its node. */

int dir_file_hold(struct dn_layer *self, struct dn_node *node, struct dir_file **file);
/* The same, but it does not search the tree for a file that somebody else has moved. */
int dir_file_hold_known(struct dir_layer *dir, struct dir_node *node, struct dir_file **file);
/* With dir_layer.lock: holds the node's file, made of *anchor if there is none. NULL: no memory. */
struct dir_file *dir_file_attach(struct dir_layer *dir, struct dir_node *node, int *anchor);
/* With dir_layer.lock: parts a file that nobody holds from its node, for dir_file_free(). */
void dir_file_detach(struct dir_file *file);
void dir_file_free(struct dir_file *file);
void dir_file_release(struct dir_file **file);
/* Returns a descriptor that lasts while the file is held, or -errno. */
int dir_file_fd(struct dir_file *file, enum dir_access access);
/* Returns a descriptor that the caller owns, or -errno. */
int dir_file_open(struct dir_file *file, int flags);
void dir_idle(struct dn_layer *self, struct dn_node *node);

#define dir_held __attribute__((cleanup(dir_file_release)))

/* owner.c */

struct dir_loan {
	struct dir_layer *dir;
	size_t count;
	struct {
		int fd;
		mode_t mode;
	} files[4];
};

/* Notes the modes of the anchors (any may be -1), and adds the bits of extra to them. */
void dir_loan_begin(struct dir_loan *loan, struct dir_layer *dir, const int *anchors, size_t count,
		    mode_t extra);
/* Puts the modes back. Preserves errno. */
void dir_loan_end(struct dir_loan *loan);
/* Begins a loan, if changing the file's data would cost it a set-id bit. End it in any case. */
void dir_loan_set_id(struct dir_loan *loan, struct dir_file *file);

/* Makes a system call; if it is denied, makes it again with the owner's rights to the anchors that
 * follow. Yields its result, or -errno. */
#define DIR_AS_OWNER(dir, call, ...)                                                               \
	({                                                                                         \
		ssize_t dir_result = (call);                                                       \
		if (dir_result < 0 && errno == EACCES) {                                           \
			const int dir_anchors[] = {__VA_ARGS__};                                   \
			struct dir_loan dir_loan;                                                  \
			dir_loan_begin(&dir_loan, dir, dir_anchors, DN_COUNT(dir_anchors),         \
				       S_IRWXU);                                                   \
			dir_result = (call);                                                       \
			dir_loan_end(&dir_loan);                                                   \
		}                                                                                  \
		dir_result < 0 ? -errno : dir_result;                                              \
	})

/* search.c */

/* Walks the tree for a file, and holds it. Gives -ESTALE if it is not there. */
int dir_search(struct dir_layer *dir, const struct dir_identity *id, struct dir_file **file);
int dir_token_make(struct dn_layer *self, struct dn_node *node, struct dn_token *token);
int dir_token_find(struct dn_layer *self, const struct dn_token *token, struct dn_node **node,
		   struct dn_attr *attr);

/* names.c */

int dir_file_lookup(struct dir_file *parent, const char *name, struct dir_file **file,
		    struct dn_attr *attr);
int dir_file_list(struct dir_file *file, dn_list_visitor *visit, void *context);
int dir_lookup(struct dn_layer *self, struct dn_node *dir, const char *name, struct dn_node **node,
	       struct dn_attr *attr);
int dir_list(struct dn_layer *self, struct dn_node *dir, dn_list_visitor *visit, void *context);
int dir_make(struct dn_layer *self, struct dn_node *dir, const char *name,
	     const struct dn_new_file *wanted, struct dn_node **node, struct dn_attr *attr);
int dir_link(struct dn_layer *self, struct dn_node *node, struct dn_node *dir, const char *name);
int dir_unlink(struct dn_layer *self, struct dn_node *dir, const char *name);
int dir_rmdir(struct dn_layer *self, struct dn_node *dir, const char *name);
int dir_rename(struct dn_layer *self, struct dn_node *from_dir, const char *from,
	       struct dn_node *to_dir, const char *to, unsigned flags);

/* attrs.c */

int dir_file_setattr(struct dir_file *file, const struct dn_attr *attr, uint32_t fields);
int dir_getattr(struct dn_layer *self, struct dn_node *node, struct dn_attr *attr);
int dir_setattr(struct dn_layer *self, struct dn_node *node, const struct dn_attr *attr,
		uint32_t fields);
ssize_t dir_readlink(struct dn_layer *self, struct dn_node *node, char *target, size_t size);
ssize_t dir_getxattr(struct dn_layer *self, struct dn_node *node, const char *name, void *value,
		     size_t size);
ssize_t dir_listxattr(struct dn_layer *self, struct dn_node *node, char *names, size_t size);
int dir_setxattr(struct dn_layer *self, struct dn_node *node, const char *name, const void *value,
		 size_t size, int flags);
int dir_removexattr(struct dn_layer *self, struct dn_node *node, const char *name);

/* data.c */

int dir_file_truncate(struct dir_file *file, uint64_t size);
ssize_t dir_read(struct dn_layer *self, struct dn_node *node, void *buffer, size_t size,
		 uint64_t offset, struct dn_audience audience);
ssize_t dir_write(struct dn_layer *self, struct dn_node *node, const void *buffer, size_t size,
		  uint64_t offset, struct dn_audience audience);
int dir_fallocate(struct dn_layer *self, struct dn_node *node, int mode, uint64_t offset,
		  uint64_t size);
int64_t dir_seek(struct dn_layer *self, struct dn_node *node, uint64_t offset, int whence);
int dir_fsync(struct dn_layer *self, struct dn_node *node);
