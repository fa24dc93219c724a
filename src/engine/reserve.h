/* A pool's share of the host: its cores, and the cgroups that hold it to them and to its memory. */
#pragma once

#include "engine/pool.h"

/* Names the cgroups of a new pool, beneath parent or else the caller's own. */
int dn_pool_choose_cgroups(struct dn_pool *pool, const char *parent, struct dn_error *error);

/* Saves a new pool, unless another of its state directory has one of its cores and it is not to
 * share them. A pool has its cores until it is destroyed. */
int dn_pool_save_new(const struct dn_pool *pool, struct dn_error *error);

/* Makes a saved pool's cgroups, which may be there already, before its daemons start. If their
 * parent has gone, as after a reboot, it chooses others and saves the pool. */
int dn_pool_reserve(struct dn_pool *pool, struct dn_error *error);

/* The rest is for resizing. The pool has its new config, and old is the one before. */

/* Names the cgroups for the limits that it did not have. */
int dn_pool_choose_more_cgroups(struct dn_pool *pool, const char *parent, struct dn_error *error);

/* Refuses cores that its cgroup cannot have. Unless it is to share them, both also refuse new ones
 * that another pool has; the second then saves the pool. */
int dn_pool_check_cores(const struct dn_pool *pool, const char *old_cpus, bool share,
			struct dn_error *error);
int dn_pool_save_cores(const struct dn_pool *pool, const char *old_cpus, bool share,
		       struct dn_error *error);

/* Makes those cgroups, the one for memory as yet without its limit; and undoes that. */
int dn_pool_reserve_more(const struct dn_pool *pool, const struct dn_pool_config *old,
			 struct dn_error *error);
void dn_pool_release_more(const struct dn_pool_config *config, const struct dn_pool_config *old);

/* Moves its programs into them. Returns false if there is no telling which those are. */
bool dn_pool_gather_programs(const struct dn_pool *pool, const struct dn_pool_config *old);
