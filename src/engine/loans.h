/* What `danaus balance` has lent: one file in the runtime directory, which it alone writes.
 *
 * The file is a lease. Unless it is written again it lapses, and each borrower's supervisor then
 * takes the borrowed cores out of the pool's cpuset. So loans end whatever becomes of the daemon.
 */
#pragma once

#include <sched.h>

#include "engine/pool.h"

enum {
	DN_LEASE_MS = 2000
};

struct dn_loan {
	cpu_set_t borrowed_cpus;
	cpu_set_t lent_cpus; /* which the pool still has too */
	uint64_t borrowed_bytes, lent_bytes;
};

/* As the file and `status` have it. */
json_t *dn_loan_to_json(const struct dn_loan *loan);

/* pools has each one's loan under its name; NULL or none ends them all. Returns 0 or -errno. */
int dn_loans_publish(const struct dn_places *places, json_t *pools);

/* Returns the pool's loan, which the caller owns; or NULL. left_ms may be NULL. */
json_t *dn_loan_find(const struct dn_pool *pool, unsigned *left_ms);

/* The cores that a pool may borrow, and how many it may have in all. */
void dn_loan_ceiling(const struct dn_pool_config *config, cpu_set_t *cpus, unsigned *count);
/* How much cache it may borrow. */
uint64_t dn_loan_bytes_max(const struct dn_pool_config *config);

/* Makes the pool's cpuset what its stored settings and its loan now say. Any number of processes
 * may do so at once. Returns whether it changed, or -errno. *left_ms, unless that is NULL, is how
 * long the borrowed cores are good for, or 0 if there are none. */
int dn_pool_settle_cores(const struct dn_pool *pool, unsigned *left_ms, struct dn_error *error);

/* Has the supervisor, if there is one, do the same, and make the rings follow. */
void dn_pool_announce_cores(const struct dn_pool *pool);
