/* Who lends what to whom: a pure function of what has been seen, and of the last verdicts.
 *
 * Only an idle pool lends, and it gives up nothing that it would have to ask back. Its cores stay
 * in its cpuset, and its cache keeps its budget: it lends the part that holds no memory. A borrower
 * keeps a loan until the owner stirs, or until it has had no use for it for some time.
 */
#pragma once

#include <stddef.h>

#include "engine/loans.h"

enum {
	/* Loads are in hundredths of a core. */
	DN_LOAD_AWAKE = 5,
	DN_LOAD_FULL = 90,  /* for each core: the pool could use another */
	DN_LOAD_SLACK = 60, /* for each core but one: it could do without that */

	DN_BUSY_MS = 300,
	DN_SLACK_MS = 3000,
	DN_CACHE_SLACK_MS = 10000,
	/* A pool lends after so long at rest. A loan that its waking cuts short doubles that. */
	DN_REST_FIRST_MS = 1000,
	DN_REST_MAX_MS = 64000,
	DN_SHORT_LOAN_MS = 10000,
	/* A loan of cache that was cut does not grow for so long. */
	DN_REGROW_MS = 2000,
};

#define DN_LOAN_STEP_BYTES ((uint64_t)8 << 20)
#define DN_KEEP_ALL UINT64_MAX

/* What is known of a pool now. */
struct dn_sighting {
	bool running;
	cpu_set_t cpus;	    /* its own; empty if it has no cpuset */
	cpu_set_t may_have; /* which others */
	unsigned cpus_max;  /* and how many in all */
	unsigned demand;    /* the load of all that was ready to run */
	unsigned need;	    /* the same, without the waiting of the service's threads */

	uint64_t cache_bytes;	   /* its own */
	uint64_t held_bytes;	   /* that take memory */
	uint64_t borrow_bytes_max; /* that its settings and its free memory allow */
	bool starved;		   /* its cache is full, and it has had to fetch */
	bool can_trim;
};

struct dn_verdict {
	struct dn_loan loan;
	uint64_t keep_bytes; /* it is to free its cache down to this */

	/* The policy's memory. The times are when the pool was last so. */
	uint64_t awake_ms, not_full_ms, not_slack_ms, not_lending_ms, cut_ms;
	uint64_t rest_ms;
};

struct dn_standing {
	struct dn_sighting seen;
	struct dn_verdict verdict;
};

/* For a pool that is seen for the first time. */
struct dn_verdict dn_verdict_first(uint64_t now_ms);

/* Replaces each pool's verdict by the next. */
void dn_policy_decide(struct dn_standing *pools, size_t count, uint64_t now_ms);
