/* Time, for the daemons. */
#pragma once

#include <stdint.h>
#include <time.h>

#define DN_NS_PER_MS ((uint64_t)1000000)
#define DN_NS_PER_S ((uint64_t)1000000000)

static inline uint64_t dn_monotonic_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * DN_NS_PER_S + (uint64_t)now.tv_nsec;
}

/* The time to stamp a file with. */
static inline struct timespec dn_wall_time(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return now;
}
