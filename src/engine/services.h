/* A pool's filesystem services, as the commands see them. */
#pragma once

#include "engine/fs_record.h"

/* Both need the pool's exclusive lock. The first returns once the service can be mounted, and
 * chooses its session. With force, the second gives up changes that cannot be written back. */
int dn_pool_add_service(const struct dn_pool *pool, const struct dn_fs_config *wanted,
			struct dn_error *error);
int dn_pool_remove_service(const struct dn_pool *pool, const char *name, bool force,
			   struct dn_error *error);

/* The service would wait for itself if a path that it uses led through one of its mounts. These
 * refuse a mount point that overlaps one such path, which may be NULL, or any of a backend's. */
int dn_overlap_check(const char *point, const char *what, const char *path, struct dn_error *error);
int dn_services_overlap_check(const struct dn_pool *pool, const char *point,
			      struct dn_error *error);

/* Refuses a config whose memory or cache is too small for the pool's added services. */
int dn_services_size_check(const struct dn_pool *pool, struct dn_error *error);
