/* What the engine asks of src/container when a pool stops, starts or is destroyed. The caller holds
 * the pool's lock. Each may be repeated. */
#pragma once

#include "engine/pool.h"

/* A directory in the pool's state directory, and one in its runtime directory. */
#define DN_POOL_CONTAINERS "containers"

/* Ends the running containers, unmounts what they had, and remembers that they ran. With force, or
 * without daemons, it kills them and leaves their mounts to the caller; one that waits for a stuck
 * backend then needs a second call, after the daemons have ended. */
int dn_containers_suspend(const struct dn_pool *pool, bool force, struct dn_error *error);

/* Starts those again. One that fails does not keep the rest from being tried. */
int dn_containers_resume(const struct dn_pool *pool, struct dn_error *error);

bool dn_containers_any_running(const struct dn_pool *pool);

/* Suspends them; but gives -EBUSY if one runs, unless force. */
int dn_containers_discard(const struct dn_pool *pool, bool force, struct dn_error *error);

/* Once the daemons have ended: removes all that the host has of them. The backend keeps them. */
int dn_containers_erase(const struct dn_pool *pool, struct dn_error *error);
