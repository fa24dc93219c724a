/* Changing a pool's cores, memory and cache, whether it runs or not. */
#pragma once

#include "engine/pool.h"

struct dn_resize {
	/* The pool's own, with other cpus, memory_bytes, cache_bytes, max_cpus or max_cache_bytes.
	 */
	struct dn_pool_config config;
	bool share_cpus;
	const char *cgroup_parent; /* for a limit that it did not have; or NULL */
};

/* For a pool that is seized. A failure leaves it as it was. *warning is empty, or says what has not
 * taken effect yet. */
int dn_pool_resize(struct dn_pool *pool, const struct dn_resize *wanted, struct dn_error *warning,
		   struct dn_error *error);
