/* Opens that pass through to a backing file, so that clones map one copy of a program.
 *
 * The kernel wants all of an inode's opens to pass through to one file, or none. Such an open is
 * uncached too: only its mappings use the copy, and its reads come to us, and so follow a copy-up.
 * The exceptions are blind: an execution's and a loader's, during which the file may not change.
 *
 * A file that is to change while such opens remain is renewed. The kernel is given a second inode
 * for it, and ESTALE for whatever it would open by the first, which makes it look the name up
 * again.
 *
 * The node's lock is held exclusively, except as noted.
 */
#pragma once

#include "service/files/state.h"

/* Without the lock, before the kernel changes the bytes: waits a moment for blind opens to end. */
void dn_passthrough_await(struct dn_vnode *node);

/* Returns 0 if the kernel may change the bytes by the inode that it asks with, or its error. */
int dn_passthrough_may_change(const struct dn_call *call, struct dn_vnode *node);

/* Likewise, if it may open that inode. */
int dn_passthrough_may_open(const struct dn_call *call, struct dn_vnode *node, uint32_t open_flags);

/* Before the handle of the kernel's open is made, with these flags. Returns a grant that the handle
 * is to hold, or 0; and adds to the flags. */
uint32_t dn_passthrough_choose(const struct dn_call *call, struct dn_vnode *node, uint32_t *flags);
