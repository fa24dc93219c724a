/* Open files. A handle records who may do what with a node; the position is its owner's business.
 */
#pragma once

#include "service/files/state.h"

/* Returns the node of the caller's handle, or 0. It asks nothing of the layer. */
dn_node_id dn_handle_node(const struct dn_call *call, dn_handle_id id, uint32_t *flags);

/* Takes a reference to the node of a file that the caller has open, with the DN_MAY_ rights wanted.
 * flags, unless NULL, receives the handle's. */
int dn_file_get(struct dn_call *call, struct dn_file_ref file, uint32_t wanted,
		struct dn_vnode **node, uint32_t *flags);

/* Opens a node that the caller has just reached by name, with rights that have been checked. The
 * handle goes into the call's intent, and one found there is reused. The node's lock is held
 * exclusively. */
int dn_handle_open_entry(struct dn_call *call, struct dn_vnode *node, uint32_t flags,
			 struct dn_opened *opened);

/* Closes every handle that doomed() chooses. No lock may be held. */
void dn_handles_close_if(struct dn_files *files,
			 bool (*doomed)(struct dn_files *files, const struct dn_kept_handle *handle,
					const void *context),
			 const void *context);

/* Counts the kept handles into their restored nodes. */
void dn_handles_restore(struct dn_files *files);

/* Whether the handle's session still exists, as the kernel's always does. */
bool dn_handle_owned(const struct dn_files *files, const struct dn_kept_handle *handle);

/* The DN_MAY_ rights that open flags give. */
uint32_t dn_open_rights(uint32_t flags);

/* dn_loss_report(), which also counts as a report of the caller's own lost locks. */
int dn_handle_report_loss(const struct dn_call *call, dn_handle_id id);
