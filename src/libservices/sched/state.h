/* What the parts of the scheduler share. It has two kinds of lock, the toll gate's and each
 * window's, and takes no other while it holds one. */
#pragma once

#include "libservices/sched/meter.h"
#include "libservices/sched/window.h"

/* What an account has used on one core. */
struct tally {
	_Atomic uint64_t calls, bytes, cost;
};

struct core_tallies {
	alignas(DN_CACHE_LINE) struct tally accounts[DN_ACCOUNTS];
};

DN_ASSERT_OWN_LINES(struct core_tallies);

/* An account, as the scheduler knows it. */
struct party {
	_Atomic bool metered; /* some limit applies to it */
	_Atomic uint64_t queued_ns;
	_Atomic uint64_t busy_ns; /* of the backends' time, and not yet charged to its share */

	/* Guarded by the toll gate's lock. */
	uint32_t weight; /* 0 unless it is open */
	unsigned excuses;
	struct dn_rates rates;
	struct meter calls, bytes;
	struct meter share_of_calls, share_of_bytes, share_of_time;
	uint64_t throttled_ns[DN_THROTTLES];
	unsigned waiting[DN_THROTTLES];
	uint64_t calls_before, bytes_before, cost_before; /* the tallies when it was opened */
};

struct dn_sched {
	enum dn_policy policy;
	unsigned window_calls;
	struct dn_rates rates;

	struct gate
		toll; /* open while the pool's own limits are paid; its lock guards the next four */
	struct meter calls, bytes;
	uint64_t weights;	/* of the open accounts */
	pthread_cond_t excused; /* an account has been */

	struct party parties[DN_ACCOUNTS];
	struct core_tallies cores[SCHED_CORES];
};

static inline uint64_t sched_cost_of_bytes(uint64_t bytes)
{
	return bytes ? (bytes - 1) / DN_COST_UNIT_BYTES + 1 : 1;
}

/* sched.c */
void sched_usage_add(struct dn_sched *sched, dn_account account, struct dn_work work,
		     uint64_t cost);

/* toll.c */
void sched_toll_init(struct dn_sched *sched);
