/* The options for weights, limits and quotas.
 *
 * Each function takes a run of options that begins at first. It returns 0, or complains and returns
 * DN_EXIT_USAGE.
 */
#pragma once

#include "cli/command.h"
#include "engine/terms.h"

/* Both runs are this long, and begin with the limits. */
enum {
	DN_TERMS_OPTION_COUNT = 4
};

// clang-format off
#define DN_RATE_OPTIONS(first) \
	[first] = {"iops", "N", "at most so many backend calls a second"}, \
	[(first) + 1] = {"bandwidth", "SIZE", "at most so much data a second, read and written"}

#define DN_TERMS_OPTIONS(first) \
	DN_RATE_OPTIONS(first), \
	[(first) + 2] = {"weight", "N", "its share of the backend and the cache (default: 1)"}, \
	[(first) + 3] = {"quota", "SIZE", "the most that it may store in CephFS; 0: no limit"}

#define DN_SCHEDULER_OPTIONS(first) \
	DN_RATE_OPTIONS(first), \
	[(first) + 2] = {"scheduler", "POLICY", "drr (the default), strict or fifo"}, \
	[(first) + 3] = {"window", "N", "calls in a contended backend (default: measured)"}
// clang-format on

/* Of one option: from 1 to max, or 0 if it is not given. */
int dn_terms_take_count(const struct dn_arguments *arguments, int option, uint64_t max,
			uint64_t *count);

int dn_terms_take(const struct dn_arguments *arguments, int first, struct dn_terms *terms);
int dn_scheduler_take(const struct dn_arguments *arguments, int first,
		      struct dn_sched_config *config);
