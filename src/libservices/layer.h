/* The contract of a libservice: a stackable filesystem layer with no global state.
 *
 * Results. Operations return 0 or a count, or -errno, with the errno that ext4 gives.
 *
 * Nodes. A node stands for one file, whatever its names. An operation that yields a node gives
 * the caller one reference, to drop with put(). While a file's node is referenced, every lookup of
 * the file yields that same pointer, and the node keeps working after a rename and after its last
 * name is gone. There is no open(): a layer that needs a handle below makes one when first needed,
 * and bounds their number itself, as callers may hold millions of nodes.
 *
 * Names are one component of at most NAME_MAX bytes, never "", "." or "..".
 *
 * Permission is the file table's business. A layer checks none, applies no umask and clears no
 * set-id bit of its own accord. The file table also sees to it that the types fit the operation
 * (no read of a directory), and that no directory is renamed into itself. POSIX ACLs are attributes
 * named system.posix_acl_*, which a layer keeps in step with the mode and which new files inherit.
 *
 * Threads. Any thread may call any operation at any time, and may block in it. A slow call must
 * not delay calls on other files. Pointers are borrowed until the call returns.
 *
 * Durability has two degrees. What commit() covers survives the death of this process; what
 * fsync() covers survives that of the host. Changes to names, extended attributes and truncations
 * need no commit(), and neither does anything done to the cache or to a layer above it.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/statvfs.h>
#include <sys/types.h>

#include "common/attr.h"
#include "ring/lock.h"

struct dn_layer;

/* Each layer casts this to and from a type of its own. */
struct dn_node;

/* Who may map the bytes that a read or a write leaves in the cache. Only the cache acts on it. */
struct dn_audience {
	uint32_t uid; /* the user who may read the file, or DN_UID_PRIVATE */
	bool world;   /* anyone may read it, by its mode and by that of its whole path */
};

/* No user: only clients that may read every file. */
#define DN_UID_PRIVATE UINT32_MAX
#define DN_AUDIENCE_PRIVATE ((struct dn_audience){DN_UID_PRIVATE, false})

/* A file to make: it gets exactly this owner, and this mode as far as a default ACL allows. */
struct dn_new_file {
	uint32_t mode; /* with the type, which may be any */
	uint32_t uid;
	uint32_t gid;
	uint64_t rdev;	    /* of a device */
	const char *target; /* of a symbolic link */
	bool may_wait;	    /* see discard() */
	uint64_t ino;	    /* 0, or for a regular file one from ino_draw() */
};

/* Finds a file again, whatever its name has become, in another process. */
struct dn_token {
	uint8_t bytes[64];
};

/* All tokens of one file begin with this many equal bytes. The rest may be hints. */
#define DN_TOKEN_IDENTITY_BYTES 16

/* A backend's promise that nobody changes a file, here or elsewhere, before it has called recall().
 * A backend that loses touch with its servers recalls nothing, so the promise holds only for some
 * seconds after confirmed_ns. */
struct dn_delegation {
	/* Called once at most, on any thread and under the layer's locks: it may take only a lock
	 * that is never held across a call to the layer. */
	void (*recall)(struct dn_delegation *self);
};

struct dn_delegated {
	struct dn_attr attr;
	uint64_t version;      /* moves with every change */
	uint64_t confirmed_ns; /* of dn_monotonic_ns(): the servers have heard from us since then */
};

/* One owner of locks on one file, as the backend's other clients see them. One thread at a time may
 * use it, and nothing waits for a lock. It needs no node, and lasts as long as the backend. */
struct dn_locker {
	/* As F_SETLK, for the process pid; a refusal is -EAGAIN, and changes nothing. */
	int (*set)(struct dn_locker *self, const struct dn_range *range, int32_t pid);
	/* As F_GETLK. Not for flock. */
	int (*test)(struct dn_locker *self, struct dn_range *range);
	/* Succeeds if the backend still has its locks. */
	int (*confirm)(struct dn_locker *self);
	void (*close)(struct dn_locker *self);
};

/* Takes one entry; type is its S_IFMT bits. A result other than 0 ends the listing and becomes its
 * result. It must not call the layer. */
typedef int dn_list_visitor(void *context, const char *name, uint64_t ino, uint32_t type);

struct dn_layer_ops {
	/* Called once, when idle and with no node referenced. Frees self, never the layers below.
	 */
	void (*destroy)(struct dn_layer *self);

	int (*root)(struct dn_layer *self, struct dn_node **node, struct dn_attr *attr);
	int (*lookup)(struct dn_layer *self, struct dn_node *dir, const char *name,
		      struct dn_node **node, struct dn_attr *attr);
	/* Adds a reference to a node that the caller has one to. Never blocks for long. */
	void (*get)(struct dn_layer *self, struct dn_node *node);
	void (*put)(struct dn_layer *self, struct dn_node *node);
	/* A hint that no program has the file open any more. */
	void (*idle)(struct dn_layer *self, struct dn_node *node);

	/* The inode number is unique in the layer, and lasts as long as the file. */
	int (*getattr)(struct dn_layer *self, struct dn_node *node, struct dn_attr *attr);
	/* Sets the fields of attr that the DN_SET_ bits name. A size comes with a new mtime, unless
	 * DN_SET_MTIME gives one. Always moves ctime. */
	int (*setattr)(struct dn_layer *self, struct dn_node *node, const struct dn_attr *attr,
		       uint32_t fields);
	/* Returns the length of the target, which is cut to size and not terminated. */
	ssize_t (*readlink)(struct dn_layer *self, struct dn_node *node, char *target, size_t size);
	/* Visits the whole directory, in any order, without "." and "..". */
	int (*list)(struct dn_layer *self, struct dn_node *dir, dn_list_visitor *visit,
		    void *context);

	/* Gives -EEXIST if the name is taken. */
	int (*make)(struct dn_layer *self, struct dn_node *dir, const char *name,
		    const struct dn_new_file *file, struct dn_node **node, struct dn_attr *attr);
	int (*link)(struct dn_layer *self, struct dn_node *node, struct dn_node *dir,
		    const char *name);
	int (*unlink)(struct dn_layer *self, struct dn_node *dir, const char *name);
	int (*rmdir)(struct dn_layer *self, struct dn_node *dir, const char *name);
	/* flags: RENAME_NOREPLACE or RENAME_EXCHANGE; -EINVAL for one that the layer cannot do
	 * atomically. Without flags it replaces atomically. */
	int (*rename)(struct dn_layer *self, struct dn_node *from_dir, const char *from,
		      struct dn_node *to_dir, const char *to, unsigned flags);

	/* Short only at the end of the file. */
	ssize_t (*read)(struct dn_layer *self, struct dn_node *node, void *buffer, size_t size,
			uint64_t offset, struct dn_audience audience);
	/* Short only if the rest would fail. Moves mtime and ctime. */
	ssize_t (*write)(struct dn_layer *self, struct dn_node *node, const void *buffer,
			 size_t size, uint64_t offset, struct dn_audience audience);
	/* As fallocate(2). Modes 0, KEEP_SIZE and PUNCH_HOLE | KEEP_SIZE work in every layer. */
	int (*fallocate)(struct dn_layer *self, struct dn_node *node, int mode, uint64_t offset,
			 uint64_t size);
	/* SEEK_DATA or SEEK_HOLE. A layer may report a hole as data, never the reverse. */
	int64_t (*seek)(struct dn_layer *self, struct dn_node *node, uint64_t offset, int whence);
	/* Describes the span that holds offset, without I/O. NULL in a layer below the cache. */
	void (*locate)(struct dn_layer *self, struct dn_node *node, uint64_t offset,
		       struct dn_source *source);

	/* As their namesakes: size 0 asks for the size, and too little room gives -ERANGE. */
	ssize_t (*getxattr)(struct dn_layer *self, struct dn_node *node, const char *name,
			    void *value, size_t size);
	ssize_t (*listxattr)(struct dn_layer *self, struct dn_node *node, char *names, size_t size);
	int (*setxattr)(struct dn_layer *self, struct dn_node *node, const char *name,
			const void *value, size_t size, int flags);
	int (*removexattr)(struct dn_layer *self, struct dn_node *node, const char *name);

	/* Covers a file's data and attributes, or a directory's entries; with node NULL, the whole
	 * layer. Reports, once, a failure to write back since the last report. */
	int (*fsync)(struct dn_layer *self, struct dn_node *node);
	int (*statfs)(struct dn_layer *self, struct statvfs *usage);

	/* The cache needs these three of the layer below it, and a shared branch has the last two;
	 * elsewhere they are NULL. */

	/* Covers every call that has returned. Much cheaper than an fsync() of each file. */
	int (*commit)(struct dn_layer *self);
	/* Cheap: it is called for each file that gets dirty. */
	int (*token_make)(struct dn_layer *self, struct dn_node *node, struct dn_token *token);
	/* Gives -ESTALE if the file is gone, even if another has taken its inode number. */
	int (*token_find)(struct dn_layer *self, const struct dn_token *token,
			  struct dn_node **node, struct dn_attr *attr);

	/* Only a backend that has other clients has these three; a shared branch has the last. */

	/* Gets a delegation of a regular file, or confirms it. Gives -EAGAIN while the file is
	 * being changed, or has another. Whatever the result, undelegate() must follow before the
	 * node is put; after that nothing is recalled. */
	int (*delegate)(struct dn_layer *self, struct dn_node *node, struct dn_delegation *holder,
			struct dn_delegated *file);
	void (*undelegate)(struct dn_layer *self, struct dn_node *node,
			   struct dn_delegation *holder);
	/* For byte ranges, or else for flock, which may need the file's path from the layer's root
	 * (NULL if it has none) and gives -ENOENT if that leads elsewhere. -EOPNOTSUPP means that
	 * nobody else can lock the file. */
	int (*locker_open)(struct dn_layer *self, struct dn_node *node, bool flock,
			   const char *path, struct dn_locker **locker);

	/* Changes to names reach the disk in the order they were made, but for this kind of
	 * unlink() and a make() that may wait. The cache may keep those back until a later change
	 * to the same name, or an fsync(): any, for a removal, else of the file or its directory. A
	 * refusal is then a failure to write back. NULL where it would be the same as unlink(). */
	int (*discard)(struct dn_layer *self, struct dn_node *dir, const char *name);
	/* Only in a backend where changes to names are slow enough to be kept back. Returns, at
	 * once, an inode number that no file has had; or 0 if it cannot, or would refuse the name.
	 * A file that is made with it needs a commit() to keep it; until then, token_find() gives
	 * it back. */
	uint64_t (*ino_draw)(struct dn_layer *self, const char *name);
};

struct dn_layer {
	const struct dn_layer_ops *ops;
	/* Nothing changes except through this layer, so its answers may be remembered. */
	bool stable;
	/* Every change gives -EROFS. */
	bool read_only;
	/* rename() takes DN_RENAME_KEEP_MTIME. */
	bool keeps_mtime;
	/* Layers that are not stable, and have the same, show one backend's inode numbers. */
	uint64_t realm;
};

/* A flag of rename(), alone: to_dir keeps its mtime, even if this process dies meanwhile. */
#define DN_RENAME_KEEP_MTIME (1U << 16)

/* In the root of a mount, names that begin so are the file table's, and hidden from programs. It
 * moves files there that are unlinked while open. */
#define DN_RESERVED_PREFIX ".danaus~"
/* The cache has a file there for a moment, and the file table removes one that a crash has left. */
#define DN_NAMELESS_NAME DN_RESERVED_PREFIX "nameless"

/* Extended attributes whose names begin so say which pool holds a tree. Programs can neither see
 * nor set them. */
#define DN_OWNER_XATTR "user.danaus.owner"

/* DN_CALL(layer, lookup, dir, name, &node, &attr) */
#define DN_CALL(layer, operation, ...) ((layer)->ops->operation((layer), ##__VA_ARGS__))

static inline int dn_layer_discard(struct dn_layer *layer, struct dn_node *dir, const char *name)
{
	return layer->ops->discard ? DN_CALL(layer, discard, dir, name)
				   : DN_CALL(layer, unlink, dir, name);
}
