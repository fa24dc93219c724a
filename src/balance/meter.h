/* How much a pool's threads want to run, as the scheduler counts it. The pool is not disturbed.
 *
 * Time spent waiting for a core counts too. An owner who wakes beside a borrower's many threads
 * gets little time, and would otherwise look idle.
 */
#pragma once

#include "engine/pool.h"

/* In hundredths of a core, since the last reading. */
struct dn_load {
	unsigned demand;  /* running and waiting */
	unsigned need;	  /* without the waiting of the service, which Ceph's timers alone cause */
	unsigned service; /* the service's running */
};

/* Zeroed, it is ready; its first reading is of no load. */
struct dn_meter {
	struct dn_meter_sample *samples; /* in the order of their ids */
	size_t count;
	uint64_t read_ns;
};

struct dn_load dn_meter_read(struct dn_meter *meter, const struct dn_pool_config *config,
			     pid_t supervisor);
void dn_meter_close(struct dn_meter *meter);
