/* Who has been told what about a node, and taking it back.
 *
 * Copies of a node's state live in the identities' views and in the kernel. They are made under the
 * node's lock, and withdrawn under its exclusive lock before the node changes, so that a death at
 * any point leaves none that is wrong. Where the kernel's copy cannot be withdrawn safely, a ring
 * call is handed over instead.
 */
#pragma once

#include "service/files/state.h"

/* Fills info, which may be NULL, and records that the caller has it. offset chooses the span to
 * publish. The node's lock is held. */
int dn_publish(struct dn_call *call, struct dn_vnode *node, uint64_t offset,
	       struct dn_node_info *info);

/* Likewise for a node reached by name, which counts as a lookup for the kernel. */
int dn_publish_entry(struct dn_call *call, struct dn_vnode *node, struct dn_node_info *info);

/* child is NULL for a name that is absent. The directory's lock is held. */
void dn_publish_name(struct dn_call *call, struct dn_vnode *dir, const char *name,
		     const struct dn_vnode *child);

/* Adds a listing or a link's target to the record that dn_publish() has just made. */
void dn_publish_blob(struct dn_call *call, struct dn_vnode *node, const void *blob, size_t size);

/* What is about to change, beside the attributes. */
enum dn_change {
	DN_CHANGE_ATTRS,
	DN_CHANGE_DATA,
	DN_CHANGE_ENTRIES, /* of a directory */
	DN_CHANGE_NAME,	   /* it gains or loses a name */
	DN_CHANGE_RIGHTS,  /* its mode, owner or ACL */
};

/* Withdraws the node's attributes from everybody. Returns 0 or DN_HAND_OVER. */
int dn_change_begin(struct dn_call *call, struct dn_vnode *node, enum dn_change change);

/* After a change of mode, owner or ACL: withdraws what rested on the old rights. */
void dn_change_rights(struct dn_vnode *node);

void dn_withdraw_record(struct dn_vnode *node);
void dn_withdraw_name(struct dn_vnode *dir, const char *name);

/* For a write of at most a few spans; other changes to data move spans_epoch. */
void dn_withdraw_spans(struct dn_vnode *node, uint64_t offset, uint64_t size);
