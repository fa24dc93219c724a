/* What a filesystem service is made of, in the pool's state directory.
 *
 * A service has a number, which names its file here and its part of the kept memory. The first two
 * have no file, as the pool's own settings describe them. Only commands write the files. One is
 * marked pending while its service is being added or removed, and a process that finds it so opens
 * the service only if it has mounts: a command that is killed thus loses nothing.
 */
#pragma once

#include "engine/pool.h"
#include "libservices/cache/cache.h"

#define DN_FS_DEFAULT "default"
#define DN_FS_IMAGES "images"

enum {
	DN_FS_NUMBER_DEFAULT,
	DN_FS_NUMBER_IMAGES,
	DN_FS_NUMBER_FIRST_ADDED,
	DN_FS_MAX = DN_CACHES_MAX,
};

struct dn_fs_config {
	const char *name;
	/* Its session is set for a directory too: it tells this service from a namesake. */
	struct dn_backend_config backend;
	uint64_t memory_bytes; /* or 0 */
	uint64_t cache_bytes;  /* 0 for the first two, which share what the others leave */
	struct dn_writeback_config writeback;
	bool pending;
};

int dn_fs_record_save(const struct dn_pool *pool, uint32_t number,
		      const struct dn_fs_config *config, struct dn_error *error);
void dn_fs_record_delete(const struct dn_pool *pool, uint32_t number);

/* Describes any service, the first two included. Gives -ENOENT for a free number. The caller owns
 * *json, which holds the config's strings. */
int dn_fs_record_load(const struct dn_pool *pool, uint32_t number, json_t **json,
		      struct dn_fs_config *config, struct dn_error *error);

/* The service that holds the pool's images: DN_FS_IMAGES, or NULL for the default one. */
const char *dn_pool_images_service(const struct dn_pool *pool);

/* A format that takes the pool's name, the service's, and the pool's again. */
#define DN_NO_SUCH_SERVICE                                                                         \
	"pool '%s' has no service '%.80s'; `danaus service list %s` lists its services"
