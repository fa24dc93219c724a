/* The kernel's side of a FUSE mount, in the caller's mount namespace.
 *
 * Until the service has the device, whoever touches the mount waits. So nothing here does: a mount
 * is found in mountinfo, by its source "danaus:POOL", its place and its device number.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "common/error.h"
#include "engine/pathname.h"

#define DN_SOURCE_PREFIX "danaus:"

struct dn_kernel_mount_spec {
	const char *pool;
	const char *point; /* resolved */
	bool read_only;
	bool unprivileged; /* through fusermount3 */
};

/* Whether point is a directory on which nothing is mounted. */
int dn_kernel_mount_check(const char *point, struct dn_error *error);

/* Returns the /dev/fuse descriptor, which the caller owns, or -errno. */
int dn_kernel_mount(const struct dn_kernel_mount_spec *wanted, dev_t *dev, struct dn_error *error);

/* The device number of the pool's mount at point, or 0. */
dev_t dn_kernel_mount_find(const char *pool, const char *point);

/* The pool whose mount is on top at point; empty if there is none. */
struct dn_pathname dn_kernel_mount_pool(const char *point);

/* Succeeds too if there is no such mount. Gives -EBUSY if it is in use, unless detach. */
int dn_kernel_unmount(const char *pool, const char *point, dev_t dev, bool detach,
		      struct dn_error *error);
