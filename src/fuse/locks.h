/* FUSE's requests for file locks, which only a shared mount asks to be sent. */
#pragma once

#include "fuse/operations.h"

void dn_fuse_getlk(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file,
		   struct flock *lock);
void dn_fuse_setlk(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file,
		   struct flock *lock, int may_wait);
void dn_fuse_flock(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file, int operation);
void dn_fuse_flush(fuse_req_t request, fuse_ino_t id, struct fuse_file_info *file);

/* Sees each message as soon as it is read, and frees the locks of a file that is being released. */
void dn_fuse_locks_preview(const struct dn_fuse_mount *mount, const struct fuse_buf *message);
