/* The buckets in which the service counts its answers by how long they took. The command reads them
 * from services of any version, so they do not change. */
#pragma once

#include "common/util.h"

enum {
	DN_LATENCY_BUCKETS = 48
};

/* 1, 1.5, 2, 3, 4, 6 microseconds, and so on. The last bucket also has all that is slower. */
static inline uint64_t dn_latency_bound_ns(unsigned bucket)
{
	return (uint64_t)(bucket % 2 ? 1500 : 1000) << bucket / 2;
}

static inline unsigned dn_latency_bucket(uint64_t time_ns)
{
	if (time_ns <= 1000)
		return 0;

	uint64_t halves = (time_ns - 1) / 500;
	unsigned octave = 62 - __builtin_clzll(halves);

	return (unsigned)dn_min(2 * octave + (halves >> octave & 1) + 1, DN_LATENCY_BUCKETS - 1);
}
