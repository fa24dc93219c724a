/* The quota libservice: it refuses the change that would take a tree's files past a size.
 *
 * CephFS has the quota too, but learns sizes seconds late, and from a cache only at write-back,
 * when the program has been told that its write succeeded. So this lies above the cache, measures
 * the tree once, and then follows every change of size. Like CephFS it counts sizes, holes
 * included.
 *
 * Its nodes are those of the layer below. It relies on the file table to let one call at a time
 * change a file's size or remove a name of it.
 */
#pragma once

#include "libservices/layer.h"

struct dn_quota_config {
	uint64_t limit_bytes;
	/* A tree of more names than this is not walked: the backend's own sum is taken. */
	unsigned walk_names_max;
	int (*sum)(void *context, uint64_t *bytes);
	void *sum_context;
	/* How long after a change that sum may be behind. A figure that may be wrong, as it came
	 * from there or as others change the tree, is measured again once there has been none for
	 * so long. */
	uint64_t settle_ns;
};

/* Puts one in the place of *layer, which it then owns and destroys. Returns 0, or -ENOMEM having
 * changed nothing. */
int dn_quota_wrap(const struct dn_quota_config *config, struct dn_layer **layer);
