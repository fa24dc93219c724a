/* The FUSE server of one mount: a translator between /dev/fuse and the file table. */
#pragma once

#include "common/error.h"
#include "common/keeper.h"
#include "service/files/files.h"

/* What the mount must be made with, besides fd, rootmode, user_id and group_id. Its type is
 * "fuse." DN_FUSE_SUBTYPE, and it is noatime. */
#define DN_FUSE_OPTIONS "default_permissions,allow_other"
#define DN_FUSE_SUBTYPE "danaus"

struct dn_fuse;

/* Serves the mount in slot. device is its /dev/fuse descriptor, which is borrowed and goes to the
 * keeper; or -1, to resume the connection that a dead service left there. */
int dn_fuse_start(struct dn_files *files, uint32_t slot, struct dn_keeper *keeper, int device,
		  struct dn_fuse **fuse, struct dn_error *error);

/* Waits up to timeout_ms for the kernel to end the connection, as it does once the filesystem is
 * unmounted in every mount namespace. */
bool dn_fuse_ended(struct dn_fuse *fuse, unsigned timeout_ms);

/* Waits for the requests in progress, and closes the connection for good. */
void dn_fuse_stop(struct dn_fuse *fuse);

/* Closes the connection that a dead service left for a mount that cannot be resumed. */
void dn_fuse_abandon(struct dn_keeper *keeper, uint32_t slot);
