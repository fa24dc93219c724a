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
