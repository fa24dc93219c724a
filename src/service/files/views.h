/* Writing an identity's view; ring/view.h describes it. These take the identity's lock, and do
 * nothing for one that is closed. */
#pragma once

#include "service/files/state.h"

/* child is 0 for a name that is absent. */
void dn_view_put_name(struct dn_identity *identity, dn_node_id dir, const char *name,
		      dn_node_id child, uint32_t type);
void dn_view_drop_name(struct dn_identity *identity, dn_node_id dir, const char *name);
void dn_view_drop_all_names(struct dn_identity *identity);

/* A blob that the view already has for the node stays. */
void dn_view_put_file(struct dn_identity *identity, const struct dn_view_file *file);
void dn_view_drop_file(struct dn_identity *identity, dn_node_id node);

/* Adds a listing or a link's target to the node's record, if that is there and the blob is small.
 */
void dn_view_put_blob(struct dn_identity *identity, dn_node_id node, const void *blob, size_t size);

void dn_view_put_span(struct dn_identity *identity, dn_node_id node, uint64_t spans_epoch,
		      uint64_t index, uint64_t base_blocks);
void dn_view_drop_span(struct dn_identity *identity, dn_node_id node, uint64_t index);

void dn_views_mounts_changed(struct dn_files *files);
