/* One of the pool's mounts, as this process has it mounted. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/statvfs.h>

#include "ring/request.h"

struct dn_mount {
	uint32_t id;	  /* the kernel's; or DN_MOUNT_ID_NO_FUSE and the pool's slot */
	uint32_t options; /* ST_ flags */
	uint32_t dev_major, dev_minor;
};

#define DN_MOUNT_ID_NO_FUSE ((uint32_t)1 << 31)

static inline bool dn_mount_has_fuse(const struct dn_mount *mount)
{
	return !(mount->id & DN_MOUNT_ID_NO_FUSE);
}

/* For a call that is rare, or about to fail: the kernel knows best, and otherwise it is error. */
static inline long dn_mount_defer(const struct dn_mount *mount, int error)
{
	return dn_mount_has_fuse(mount) ? DN_HAND_OVER : -error;
}
