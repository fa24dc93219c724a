/* A pool, as the commands and the daemons find it on disk.
 *
 * It exists while its pool.json does, which is written before anything else is made and deleted
 * after everything else: whatever a killed command leaves, `pool destroy` can find. It is running
 * while a supervisor holds its lock.
 */
#pragma once

#include <stdint.h>

#include "engine/backend.h"
#include "engine/places.h"
#include "engine/store.h"
#include "engine/terms.h"

enum {
	DN_POOLS_MAX = 4096 /* of one state directory */
};

enum dn_limit {
	DN_LIMIT_CPUS,
	DN_LIMIT_MEMORY,
	DN_LIMITS
};

/* What is not set is NULL or 0. Paths on the host are resolved. */
struct dn_pool_config {
	const char *cpus;
	uint64_t memory_bytes;
	uint64_t cache_bytes;
	/* With what it borrows. The first is a number of cores, or a list. */
	const char *max_cpus;
	uint64_t max_cache_bytes;
	struct dn_writeback_config writeback;
	uint64_t passthrough_bytes; /* the largest file whose pages clones share */
	unsigned hang_timeout_s;    /* 0 for never */
	struct dn_sched_config sched;
	bool private_ipc;
	bool share_cpus;
	bool pin_threads;
	const char *cgroups[DN_LIMITS]; /* directories */

	struct dn_backend_config backend; /* the default service's */
	/* A store apart from the backend, if its path is set. It uses the backend's Ceph settings.
	 */
	struct dn_backend_config images;
};

#define DN_PASSTHROUGH_DEFAULT_BYTES ((uint64_t)128 << 20)
#define DN_HANG_TIMEOUT_DEFAULT_S 10

/* Sets the image store's Ceph user too. */
void dn_pool_set_backend(struct dn_pool_config *config, const struct dn_backend_config *backend);

struct dn_pool {
	const char *name; /* borrowed */
	struct dn_places places;
	struct dn_pool_config config;
	json_t *storage; /* holds the strings of a config that was loaded */
	struct dn_pathname chosen_cgroups[DN_LIMITS]; /* and these, those that were chosen since */
	int lock;				      /* or -1 */
};

/* Files in the pool's state directory, and in its runtime directory. "" is the directory. */
#define DN_POOL_CONFIG "pool.json"
#define DN_POOL_MOUNTS "mounts"
#define DN_POOL_PARKED "parked"
#define DN_POOL_SERVICES "services"
#define DN_POOL_NOTES "notes" /* what the service may write, besides its mounts */
#define DN_POOL_FORMATS DN_POOL_NOTES "/formats.json"
#define DN_POOL_LOG "log"
struct dn_pathname dn_pool_state_file(const struct dn_pool *pool, const char *file);

#define DN_POOL_ATTACH "attach"
#define DN_POOL_CONTROL "control"
#define DN_POOL_SUPERVISOR_LOCK "supervisor.lock" /* in both, as either may be erased */
#define DN_POOL_PRELOAD_LINK "libdanaus-preload.so"
struct dn_pathname dn_pool_runtime_file(const struct dn_pool *pool, const char *file);

#define DN_POOL_INIT                                                                               \
	{                                                                                          \
		.lock = -1                                                                         \
	}
#define dn_pool_auto __attribute__((cleanup(dn_pool_close))) struct dn_pool

/* Names a pool that need not exist. */
int dn_pool_locate(struct dn_pool *pool, const char *name, struct dn_error *error);
int dn_pool_load(struct dn_pool *pool, struct dn_error *error);
int dn_pool_save(const struct dn_pool *pool, struct dn_error *error);

/* The names in the state directory, sorted, which the caller owns. Some may have no pool. */
int dn_pools_list(json_t **names, struct dn_error *error);

/* Locates and loads. */
int dn_pool_open(struct dn_pool *pool, const char *name, struct dn_error *error);
void dn_pool_close(struct dn_pool *pool);

/* Until the pool is closed: LOCK_EX to create or destroy it or a service, LOCK_SH to change its
 * mounts. Gives -ENOENT if its directory is missing, and -EBUSY after timeout_ms. */
int dn_pool_lock(struct dn_pool *pool, int kind, int timeout_ms, struct dn_error *error);

/* Makes the directories that its daemons need. */
int dn_pool_make_dirs(const struct dn_pool *pool, struct dn_error *error);

/* The supervisor's pid, 0 if there is none, or -1 if it is outside our PID namespace. */
pid_t dn_pool_supervisor(const struct dn_pool *pool);

/* A pidfd of the supervisor, which the caller owns; -ESRCH if there is none. */
int dn_pool_supervisor_open(const struct dn_pool *pool, struct dn_error *error);

/* Explains that the pool is not running. Returns -ESRCH. */
int dn_pool_stopped(const struct dn_pool *pool, struct dn_error *error);

/* The pool's settings, as `pool list` and `status` report them. */
json_t *dn_pool_describe(const struct dn_pool *pool);
