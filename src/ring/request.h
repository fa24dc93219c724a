/* What a client may ask of the service, and what comes back.
 *
 * Requests name files by node id, and new names by directory and one component: the client walks
 * paths, and the service checks each step. An identity may use only the node ids that it has been
 * given. A node that no program has open or pinned may be forgotten at any time; its id then gives
 * -ESTALE, and the client walks again without its cached names.
 *
 * The service applies every rule of permission, and every error is final, except DN_HAND_OVER.
 */
#pragma once

#include <stdint.h>

#include "common/attr.h"

/* A generation in the high half and an index in the low. Neither kind of id is ever 0. */
typedef uint64_t dn_node_id;
typedef uint64_t dn_handle_id;

/* A result: nothing was done, because the kernel holds a copy. Make the call through FUSE. */
#define DN_HAND_OVER (-4000)

/* After each operation: its fields, [its payload], -> what it returns. Names in a payload end in
 * NUL, and payload_size counts it. "info" is reply.info, of the node that the call is about.
 * "file" is a handle, or else a node that the session has pinned. */
enum dn_op {
	DN_OP_MOUNTS = 1, /* -> count, [struct dn_mount_entry...] */
	DN_OP_LOOKUP,	  /* node, [name, which may be ".."; -EXDEV above the root] -> info */
	DN_OP_GETATTR,	  /* node, offset (of the span to publish) -> info */
	DN_OP_SETATTR,	/* node, handle (to ftruncate), flags (DN_SET_), [struct dn_attr] -> info */
	DN_OP_READLINK, /* node -> length, [target] */
	DN_OP_READDIR,	/* file, offset (0, or a d_off), size -> bytes, [struct dn_dirent...] */

	DN_OP_OPEN,   /* node, flags (O_) -> handle, info */
	DN_OP_CREATE, /* node, flags (O_), mode, umask, [name] -> handle, info; -EEXIST if taken */
	DN_OP_DUP,    /* file, of any session of the identity -> handle, of this session */
	DN_OP_CLOSE,  /* handle */
	DN_OP_UNPIN,  /* node: a pin of it was cleared; see struct dn_session_page */

	DN_OP_READ,	 /* file, offset, size -> bytes, [data] */
	DN_OP_WRITE,	 /* handle, offset, flags (O_APPEND, O_DSYNC), [data] -> bytes, offset */
	DN_OP_FALLOCATE, /* handle, mode, offset, size */
	DN_OP_SEEK,	 /* file, offset, mode (SEEK_DATA or SEEK_HOLE) -> position */
	DN_OP_FSYNC,	 /* file */
	DN_OP_SYNCFS,	 /* node */
	DN_OP_STATFS,	 /* node -> [struct dn_usage] */

	DN_OP_MAKE,   /* node, mode (any type), umask, offset (rdev), [name, link target] -> info */
	DN_OP_LINK,   /* node (directory), other (file), [name] */
	DN_OP_UNLINK, /* node, [name] */
	DN_OP_RMDIR,  /* node, [name] */
	DN_OP_RENAME, /* node, other (new directory), flags (RENAME_), [name, new name] */

	DN_OP_GETXATTR,	   /* node, size, [name] -> length, [value] */
	DN_OP_LISTXATTR,   /* node, size -> length, [names] */
	DN_OP_SETXATTR,	   /* node, flags (XATTR_), [name, then the value] */
	DN_OP_REMOVEXATTR, /* node, [name] */

	/* For making a descriptor real. Both return a length, and [a path with its NUL] that is
	 * relative to the mount's root. */
	DN_OP_PATH,   /* node -> its name now ("" for the root); -ENOENT if it has none */
	DN_OP_TICKET, /* file -> a path that opens it once through FUSE, with the access it has now,
		       * whatever its names and mode have become: with O_CREAT | O_EXCL for a
		       * regular file, and plainly for a directory */

	/* node, mode (a thread id): that thread's next FUSE open of the node is quiet; see borrow.h
	 */
	DN_OP_EXPECT_OPEN,
	/* node, flags (DN_WATCH_): an inotify watch has been added. Until the kernel forgets the
	 * node, calls on it and on its entries are handed over, so that the watcher hears of them.
	 */
	DN_OP_WATCH,

	/* On a mount without FUSE; see lock.h. A pinned node serves only to end POSIX locks. */
	DN_OP_LOCK,	 /* file, flags, offset (a wait's id), [struct dn_file_lock] -> 0 or
			    DN_LOCK_QUEUED */
	DN_OP_TEST_LOCK, /* handle, [struct dn_file_lock] -> its size, [the one in its way] */

	/* Only while the segment is_traced. mode (a system call's number), flags (not 0 if the ring
	 * helped), node (or 0), offset (its result), size (how long it took, roughly), [path] */
	DN_OP_TRACE,

	DN_OP_COUNT
};

enum {
	DN_WATCH_CHANGES = 1 << 0,
	DN_WATCH_READS = 1 << 1, /* opens, reads and closes too */
};

struct dn_request {
	uint16_t op;
	uint16_t umask;
	uint32_t flags;
	union {
		uint32_t mode;
		/* For DN_OP_READ and DN_OP_WRITE. Unless it is 0, the data is not in the payload
		 * but at this offset, less one, in chunks that the session owns; or else -EFAULT.
		 */
		uint32_t shared;
	};
	uint32_t payload_size;
	dn_node_id node;
	union {
		dn_handle_id handle;
		dn_node_id other;
	};
	uint64_t offset;
	uint64_t size;
};

/* What an identity may do with a node, and how. */
enum {
	DN_MAY_EXECUTE = 1, /* as X_OK, W_OK and R_OK */
	DN_MAY_WRITE = 2,
	DN_MAY_READ = 4,
	/* It may be mapped shared and writable, or its reads are watched: its data must be read
	 * through the kernel. */
	DN_NODE_KERNEL_DATA = 1 << 3,
	/* It may be opened for reading by pinning it, with no request. */
	DN_NODE_PINNABLE = 1 << 4,
	/* In a view: the record counts only while the page index has a lease for its key. */
	DN_NODE_LEASED = 1 << 5,
};

struct dn_node_info {
	dn_node_id id;
	uint32_t flags;
	uint32_t mount; /* its slot */
	struct dn_attr attr;
};

struct dn_reply {
	int64_t result; /* or -errno, or DN_HAND_OVER */
	union {
		dn_handle_id handle;
		uint64_t offset; /* where a write began */
	};
	struct dn_node_info info; /* valid only where the operation returns it */
};

/* As getdents64(2) gives it. Entries come in order of their offsets, "." and ".." first; an offset
 * depends on the name alone, so it stays good whatever happens to the directory. */
struct dn_dirent {
	uint64_t ino;
	uint64_t offset; /* to resume after this entry */
	uint16_t size;
	uint8_t type;
	char name[];
};

enum {
	DN_MOUNT_READ_ONLY = 1 << 0,
	DN_MOUNT_NO_FUSE = 1 << 1, /* the kernel has no such mount, and nothing is handed over */
	/* The service cannot tell whether the identity may reach the mount point. Its root gives
	 * DN_HAND_OVER until the identity has shown that, by a statfs(2) of the root through FUSE.
	 */
	DN_MOUNT_UNPROVEN = 1 << 2,
};

struct dn_mount_entry {
	uint32_t size; /* of this entry, a multiple of 8 */
	uint32_t slot;
	uint32_t flags;
	uint32_t dev_major, dev_minor; /* as stat reports, and as mountinfo lists it */
	dn_node_id root;
	char path[]; /* the mount point, as given to danaus mount */
};

struct dn_usage {
	uint64_t block_bytes, blocks, blocks_free, blocks_available, files, files_free;
};
