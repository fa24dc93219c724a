/* A histogram of operations' latencies, in a file that the harness reads while they run.
 *
 * The file is an array of 64-bit counts. Below 2 * TALLY_STEPS ns a bucket is 1 ns wide; above,
 * each doubling has TALLY_STEPS buckets, so none is wider than 1.6%. harness/latency.py agrees. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define TALLY_VARIABLE "BENCH_TALLY"

enum {
	TALLY_STEP_BITS = 6,
	TALLY_STEPS = 1 << TALLY_STEP_BITS,
	TALLY_BUCKETS = 36 * TALLY_STEPS,
};

struct tally {
	_Atomic uint64_t counts[TALLY_BUCKETS];
};

/* The file must have its size already. Returns NULL and sets errno on failure. */
struct tally *tally_map(const char *path);

void tally_add(struct tally *tally, uint64_t latency_ns);
