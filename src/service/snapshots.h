/* Ceph snapshots as immutable trees.
 *
 * A snapshot never changes, but its name can: it may be renamed, or deleted and another taken under
 * the same. So a mount's record pins each by its inode number, which holds the snapshot's id, and
 * the mount is only ever opened again on the snapshots that it began with.
 */
#pragma once

#include "engine/mount_record.h"
#include "service/fs.h"

/* Adds the pins to a request for a mount of tree, unless it has them. A snapshot that is missing is
 * left for the mount to report. */
int dn_snapshots_pin(struct dn_service *service, const struct dn_tree *tree, json_t *request,
		     struct dn_error *error);

/* Where one of the tree's immutable paths is now. Gives -ESTALE if its snapshot has been deleted.
 */
int dn_snapshots_locate(const struct dn_fs *fs, const struct dn_tree *tree, const char *path,
			struct dn_pathname *now, struct dn_error *error);
