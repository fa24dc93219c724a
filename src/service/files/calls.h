/* The file operations, as both the back driver and the FUSE server call them.
 *
 * They return 0 or a count, -errno, or (for a ring client only) DN_HAND_OVER. Any thread may call,
 * and may block. ring/request.h gives the meaning of the arguments. Names and attributes must be
 * private copies; file data may lie in shared memory.
 */
#pragma once

#include "service/files/files.h"

struct dn_identity;
struct dn_intent;

/* One request. Zero it, fill in the caller, make one call, reply, and then dn_call_finish(). */
struct dn_call {
	struct dn_files *files;
	uint64_t request; /* the same when a request is served again after a restart */

	/* A ring client, whose every right is checked here; or NULL for the kernel, which has
	 * checked them itself. */
	struct dn_identity *identity;
	uint32_t session;
	struct dn_request asked; /* so that another request cannot pose as a repeat of this one */

	/* From the kernel only. */
	uint32_t mount;
	uint32_t uid, gid, thread;
	bool kill_setid; /* a write that bypassed its cache, by one who may not keep set-id bits */
	bool by_first_inode;	/* it names the file, and not by the id of a renewed one */
	_Atomic bool abandoned; /* its caller has been killed, and the kernel told that it failed */
	bool (*in_group)(struct dn_call *call, uint32_t gid);

	struct dn_intent *intent; /* the table's own, as is the rest */
	bool enlisted;		  /* see stragglers.h */
	int32_t pid;
	struct dn_call *prev, *next;
};

/* Until this, a restart still knows that the request has been carried out. */
void dn_call_finish(struct dn_call *call);

/* A file is named by a handle or, where that is 0, by a node. */
struct dn_file_ref {
	dn_node_id node;
	dn_handle_id handle;
};

struct dn_opened {
	dn_handle_id handle;
	struct dn_node_info info;
	/* For the kernel: */
	bool keep_pages; /* those it has of the file are still good */
	bool uncached;	 /* the open must bypass its cache, as when it appends at an unsure size */
	bool better_uncached; /* so should its reads, if the file can still be mapped then */
	int32_t backing;      /* the id of the file that it passes through to, or 0 */
};

/* Each info given to the kernel by a lookup, make, create or link counts as one lookup, until
 * dn_kernel_forget(). */
int dn_call_lookup(struct dn_call *call, dn_node_id dir, const char *name,
		   struct dn_node_info *info);
int dn_call_make(struct dn_call *call, dn_node_id dir, const char *name,
		 const struct dn_new_file *file, uint32_t umask, struct dn_node_info *info);
int dn_call_create(struct dn_call *call, dn_node_id dir, const char *name, uint32_t flags,
		   uint32_t mode, uint32_t umask, struct dn_opened *opened);
int dn_call_link(struct dn_call *call, dn_node_id node, dn_node_id dir, const char *name,
		 struct dn_node_info *info);
int dn_call_remove(struct dn_call *call, dn_node_id dir, const char *name, bool directory);
int dn_call_rename(struct dn_call *call, dn_node_id from_dir, const char *from, dn_node_id to_dir,
		   const char *to, uint32_t flags);

int dn_call_getattr(struct dn_call *call, dn_node_id node, uint64_t offset,
		    struct dn_node_info *info);
int dn_call_setattr(struct dn_call *call, struct dn_file_ref file, const struct dn_attr *attr,
		    uint32_t fields, struct dn_node_info *info);
ssize_t dn_call_readlink(struct dn_call *call, dn_node_id node, char *target, size_t size);
ssize_t dn_call_readdir(struct dn_call *call, struct dn_file_ref dir, uint64_t offset,
			void *entries, size_t size);
int dn_call_statfs(struct dn_call *call, dn_node_id node, struct dn_usage *usage);

int dn_call_open(struct dn_call *call, dn_node_id node, uint32_t flags, struct dn_opened *opened);
int dn_call_dup(struct dn_call *call, struct dn_file_ref file, dn_handle_id *copy);
int dn_call_close(struct dn_call *call, dn_handle_id handle);
void dn_call_unpin(struct dn_call *call);

ssize_t dn_call_read(struct dn_call *call, struct dn_file_ref file, void *buffer, size_t size,
		     uint64_t offset);
/* With O_APPEND in flags, *offset becomes the place where the data went. */
ssize_t dn_call_write(struct dn_call *call, dn_handle_id handle, const void *buffer, size_t size,
		      uint64_t *offset, uint32_t flags);
int dn_call_fallocate(struct dn_call *call, dn_handle_id handle, int mode, uint64_t offset,
		      uint64_t size);
int64_t dn_call_seek(struct dn_call *call, struct dn_file_ref file, uint64_t offset, int whence);
int dn_call_fsync(struct dn_call *call, struct dn_file_ref file);
int dn_call_syncfs(struct dn_call *call, dn_node_id node);

ssize_t dn_call_getxattr(struct dn_call *call, dn_node_id node, const char *name, void *value,
			 size_t size);
ssize_t dn_call_listxattr(struct dn_call *call, dn_node_id node, char *names, size_t size);
/* A NULL value removes the attribute. */
int dn_call_setxattr(struct dn_call *call, dn_node_id node, const char *name, const void *value,
		     size_t size, int flags);

ssize_t dn_call_mounts(struct dn_call *call, void *entries, size_t size);
ssize_t dn_call_path(struct dn_call *call, dn_node_id node, char *path, size_t size);
int dn_call_expect_open(struct dn_call *call, dn_node_id node, uint32_t thread);
int dn_call_watch(struct dn_call *call, dn_node_id node, uint32_t events);
ssize_t dn_call_ticket(struct dn_call *call, struct dn_file_ref file, char *path, size_t size);
