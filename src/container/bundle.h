/* A container's OCI bundle, in its runtime directory. */
#pragma once

#include "container/container.h"

#define DN_BUNDLE_CONFIG "config.json"

/* Where the root (index 0) and each volume are mounted before the runtime takes them. */
struct dn_pathname dn_bundle_mount_point(const struct dn_container *container, size_t index);

/* Writes the configuration. The root must be mounted, and the caller in the pool.
 * library is the path of the preload library, if the record wants it. console_size may be NULL. */
int dn_bundle_write(const struct dn_container *container, const struct dn_container_record *record,
		    const char *library, const json_t *console_size, struct dn_error *error);
