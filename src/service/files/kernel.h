/* What the FUSE server needs of the file table, beyond the file operations. */
#pragma once

#include "service/files/calls.h"

/* The directory, in a mount's root, whose entries are tickets. It exists in the FUSE server alone.
 */
#define DN_TICKET_DIR DN_RESERVED_PREFIX

struct dn_kernel {
	/* Makes the kernel forget a node's attributes, without blocking. Gives -ENOENT if it has no
	 * such inode. */
	int (*drop_attrs)(struct dn_kernel *self, dn_node_id node);
	/* Whether it has sent a request that dn_kernel_lock_release() may yet be called for. */
	bool (*is_behind)(struct dn_kernel *self);
	/* Registers a memfd with DN_BACKING_SEALS for opens to pass through to. Returns its id, or
	 * -errno; -EPERM is for good. NULL if the connection has no passthrough. */
	int32_t (*backing_add)(struct dn_kernel *self, int fd);
	void (*backing_remove)(struct dn_kernel *self, int32_t id);
};

#define DN_BACKING_SEALS (F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL)

/* In the flags of a node's info: the kernel must be given a second inode for it, and keep the
 * attributes of neither. See passthrough.h. */
#define DN_NODE_RENEWED (1U << 31)

/* In those flags, after a lookup that gave -ENOENT: the kernel may keep that answer. But only
 * briefly, as a call whose caller was killed may yet make the name. */
#define DN_NODE_STAYS_ABSENT (1U << 30)
#define DN_ABSENCE_S 1

struct dn_kernel_mount {
	dn_node_id root;
	bool stable;
};

void dn_kernel_describe(struct dn_files *files, uint32_t slot, struct dn_kernel_mount *mount);

/* Ring calls that must tell the kernel something wait for this. NULL once the connection is over.
 */
void dn_kernel_connect(struct dn_files *files, uint32_t slot, struct dn_kernel *kernel);

void dn_kernel_forget(struct dn_call *call, dn_node_id node, uint64_t lookups);
void dn_kernel_count_request(struct dn_files *files, bool is_read);

/* The caller has reached the mount's root; see DN_MOUNT_UNPROVEN. */
void dn_kernel_admit(struct dn_call *call);

/* In the flags of an open that is for execve(2). */
#define DN_OPEN_TO_EXECUTE 040

/* The ioctls of ring/borrow.h. */
int dn_kernel_lend(struct dn_call *call, dn_handle_id handle, bool quiet, dn_node_id *node);
int dn_kernel_announce(struct dn_call *call, dn_handle_id handle);

/* Redeem a ticket of dn_call_ticket(), for a regular file or for a directory. Each is a lookup. */
int dn_kernel_ticket_open(struct dn_call *call, const char *name, uint32_t flags,
			  struct dn_opened *opened);
int dn_kernel_ticket_lookup(struct dn_call *call, const char *name, struct dn_node_info *info);
