/* Ending a pool's life on this host, whether its daemons are well, stuck or dead: what stopping,
 * destroying and starting after a crash have in common. The backend is never touched. */
#pragma once

#include "engine/pool.h"

/* Unmounts, writes back and ends the daemons, as dn_pool_destroy() describes. *orderly says whether
 * they were alive and left nothing behind. */
int dn_pool_halt(const struct dn_pool *pool, bool force, bool *orderly, struct dn_error *warning,
		 struct dn_error *error);

/* Then removes the cgroups and the runtime directory. */
int dn_pool_vacate(const struct dn_pool *pool, struct dn_error *error);
