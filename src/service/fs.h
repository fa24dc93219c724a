/* A filesystem service: one backend, with a client, a cache and settings of its own.
 *
 * All of a pool's run in its one process, behind one file table, and their caches lie in one arena.
 * After a restart the pool waits for those that have mounts or unwritten changes. The others
 * connect in their own time, so that a backend which nothing uses holds nobody up.
 */
#pragma once

#include "service/control.h"
#include "service/owner/owner.h"

enum dn_fs_state {
	DN_FS_CONNECTING, /* a thread of its own is waiting for the backend */
	DN_FS_OPENING,
	DN_FS_RUNNING,
	DN_FS_REMOVING,
	DN_FS_FAILED, /* and so has the process's start */
};

struct dn_fs {
	struct dn_service *service;
	uint32_t number;
	const char *name;
	json_t *storage; /* holds the config's strings */
	struct dn_fs_config config;
	bool needed; /* for the pool to start */

	/* Constant once it is running. */
	struct dn_layer *backend;
	struct dn_cache *cache;
	struct dn_owner owner;
	uint64_t ceph_client; /* the number by which the cluster knows its session, or 0 */

	/* Guarded by the service's lock. */
	enum dn_fs_state state;
	struct dn_error trouble; /* why it is not running, if that is known */
	unsigned users;
	bool disowned; /* removed while it was connecting: its thread frees it */
};

/* Keeps a service from being removed, until it is put. name is NULL for the default one. It waits a
 * few seconds for one that is not running yet. */
int dn_fs_get(struct dn_service *service, const char *name, struct dn_fs **fs,
	      struct dn_error *error);
/* By number, and without waiting: NULL unless it is running. */
struct dn_fs *dn_fs_get_running(struct dn_service *service, uint32_t number);
void dn_fs_put(struct dn_service *service, struct dn_fs *fs);

/* With the service's lock. NULL if there is none. */
struct dn_fs *dn_fs_find(const struct dn_service *service, const char *name);

/* Reads the pool's services, after its mounts. */
int dn_fs_load_all(struct dn_service *service, struct dn_error *error);

/* Makes the arena and opens them. A process that follows a dead one waits for a backend however
 * long that takes: programs are waiting for it in turn. */
int dn_fs_start_all(struct dn_service *service, struct dn_error *error);

/* Writes back the inherited changes that lie in no mount. */
int dn_fs_drain_all(struct dn_service *service, struct dn_error *error);

/* With the service's lock, for a process about to exit. */
bool dn_fs_any_in_use(const struct dn_service *service);
void dn_fs_stop_all(struct dn_service *service);

/* Returns only if the process's confinement lets it reach the backend as well as the next could. */
void dn_fs_restart_to_reach(const struct dn_fs *fs);

/* For the requests that add and remove them. */

/* Reads one's record. Gives -ENOENT for a free number. */
int dn_fs_load(struct dn_service *service, uint32_t number, struct dn_fs **fs,
	       struct dn_error *error);
/* Opens a new one's backend, in a few seconds or not at all, and its cache. */
int dn_fs_open(struct dn_fs *fs, struct dn_error *error);
void dn_fs_close(struct dn_fs *fs);
void dn_fs_free(struct dn_fs *fs);
