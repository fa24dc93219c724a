/* Time, for the daemons. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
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

/* Waits for a condition. Returns false at the deadline, which is of dn_monotonic_ns(). */
static inline bool dn_cond_wait_until(pthread_cond_t *condition, pthread_mutex_t *lock,
				      uint64_t deadline_ns)
{
	const struct timespec deadline = {(time_t)(deadline_ns / DN_NS_PER_S),
					  (long)(deadline_ns % DN_NS_PER_S)};

	return !pthread_cond_clockwait(condition, lock, CLOCK_MONOTONIC, &deadline);
}

/* The time to stamp a file with. */
static inline struct timespec dn_wall_time(void)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return now;
}
