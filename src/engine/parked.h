/* Parked mounts: those that `pool start` is to make again.
 *
 * A mount's record is copied here before it is unmounted, and the copy is deleted once it has been
 * mounted again. So whenever a command is killed, or the host goes down, one of the two is there.
 */
#pragma once

#include "engine/mount_record.h"

/* The records in DN_POOL_MOUNTS or DN_POOL_PARKED, each after those that it may be mounted on; or
 * NULL without memory. One that cannot be read is left out. */
json_t *dn_records_list(const struct dn_pool *pool, const char *dir);
const char *dn_record_point(const json_t *record);

/* Parks all that the pool has, except those of its containers. */
int dn_parked_add_all(const struct dn_pool *pool, struct dn_error *error);

/* Mounts them. The first failure is the result, but the others are tried. */
int dn_parked_restore(const struct dn_pool *pool, struct dn_error *error);

/* Returns whether there was one at point. */
bool dn_parked_forget(const struct dn_pool *pool, const char *point);
