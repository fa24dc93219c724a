/* Whose turn it is with a file's bytes: the ring's, or the kernel's. ring/borrow.h has the terms.
 *
 * The node's lock is held: exclusively to change any of this, except as noted.
 */
#pragma once

#include "service/files/state.h"

/* Whether a ring call must be handed over. */
bool dn_sharing_kernel_reads(const struct dn_vnode *node);
bool dn_sharing_kernel_writes(const struct dn_vnode *node);
bool dn_sharing_watched(const struct dn_vnode *node, uint32_t events);

/* Whether every change of size since the kernel made its inode has gone through the kernel. */
bool dn_sharing_kernel_knows_size(const struct dn_vnode *node);

/* The ring is about to change the bytes. */
void dn_sharing_ring_writes(struct dn_vnode *node);

/* The kernel is reading or writing them. A shared lock is enough. */
void dn_sharing_kernel_copies(struct dn_vnode *node);

/* Counts a handle in (step 1) or out (-1). */
void dn_sharing_count(struct dn_vnode *node, uint32_t handle_flags, int step);

/* Returns 0 if the kernel may open the node, or the error to give it. */
int dn_sharing_kernel_may_open(const struct dn_vnode *node, uint32_t open_flags);

/* Before the handle of the kernel's open is made: returns its flags, and advises the kernel. */
uint32_t dn_sharing_kernel_opens(const struct dn_call *call, struct dn_vnode *node,
				 uint32_t open_flags, struct dn_opened *opened);

/* The kernel has finished an open, and so has dropped any pages that it was told to. */
void dn_sharing_kernel_opened(struct dn_vnode *node);
