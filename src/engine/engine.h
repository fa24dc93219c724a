/* The engine: what the commands do to pools. Each call that fails explains why, and what to do. */
#pragma once

#include "engine/channel.h"
#include "engine/mount_record.h"

/* Makes the located pool from its config, and returns once it serves. The engine chooses the
 * cgroups, beneath cgroup_parent or else the caller's own; the Ceph session's name; and the
 * backend, if there is none. On failure nothing is left. */
int dn_pool_create(struct dn_pool *pool, const char *cgroup_parent, struct dn_error *error);

/* Unmounts, writes back, ends the daemons and forgets the located pool. With force, neither
 * programs nor a stuck backend prevent it, and *warning (empty otherwise) says what was lost. */
int dn_pool_destroy(struct dn_pool *pool, bool force, struct dn_error *warning,
		    struct dn_error *error);

/* Does the same, but keeps the pool's settings and a list of its mounts and containers. */
int dn_pool_stop(struct dn_pool *pool, bool force, struct dn_error *warning,
		 struct dn_error *error);

/* Brings those back, whether the located pool was stopped or died. One that fails does not keep the
 * rest from being tried, and is tried again by the next call. */
int dn_pool_start(struct dn_pool *pool, struct dn_error *error);

/* Locks the located pool against other commands, and loads it. With force, one that holds the lock
 * is not waited for long, and damaged settings are taken as empty. */
int dn_pool_seize(struct dn_pool *pool, bool force, struct dn_error *error);

/* Replaces a locked pool's daemons by those installed beside the caller. Programs keep their files.
 * With force it neither writes back nor waits for calls first, which loses no more than a crash. */
int dn_pool_restart(const struct dn_pool *pool, bool force, struct dn_error *error);

/* Starts the daemons, and returns once they serve. On failure none is left. */
int dn_pool_launch(const struct dn_pool *pool, struct dn_error *error);

/* The last steps of destroying: ending the daemons, then removing the cgroups and the files. Unless
 * it is told to abort, the service gets a few seconds to leave its backend in good order. */
int dn_pool_stop_daemons(const struct dn_pool *pool, bool abort, struct dn_error *error);
int dn_pool_erase(const struct dn_pool *pool, struct dn_error *error);

/* These change the calling process: to the pool's cores; to those and its cgroups; and to those and
 * its IPC namespace. */
int dn_pool_take_cpus(const struct dn_pool *pool, struct dn_error *error);
int dn_pool_take_limits(const struct dn_pool *pool, struct dn_error *error);
int dn_pool_enter(const struct dn_pool *pool, struct dn_error *error);

/* The value for LD_PRELOAD: what it holds now, with the preload library or without. The caller
 * frees *list. */
int dn_pool_preload_list(const struct dn_pool *pool, bool with_library, char **list,
			 struct dn_error *error);

/* Mounts in the caller's namespace. The engine chooses the record's id and dev. */
int dn_pool_mount(const struct dn_pool *pool, const struct dn_mount_record *wanted,
		  struct dn_error *error);

/* Ends other pools' holds on the tree of a mount that is about to be made. Returns once they can
 * write no more. */
int dn_pool_take_over(const struct dn_pool *pool, const struct dn_mount_record *wanted,
		      struct dn_error *error);

/* Returns once the mount's data is durable. With force, programs that use it lose it. It waits for
 * the write-back as long as the channel's patient() says, or for ever. */
int dn_pool_unmount(struct dn_channel *channel, const char *point, bool force,
		    struct dn_error *error);
