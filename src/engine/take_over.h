/* Taking an exclusive tree from the pools that hold it. */
#pragma once

#include "engine/channel.h"
#include "engine/mount_record.h"

/* Returns once they can write no more, and the tree is free to be mounted. */
int dn_tree_take_over(const struct dn_pool *pool, const struct dn_tree *tree,
		      struct dn_error *error);
