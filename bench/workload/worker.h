/* A thread that follows a flow. Each step is one operation, of the system calls that Filebench
 * makes for it. A call that fails ends the program. */
#pragma once

#include "profile.h"
#include "tally.h"

struct run {
	pthread_barrier_t start;
	atomic_bool ending;
	struct tally *tally;
};

struct slot {
	int fd;
	struct fileset *fileset;
	struct entry *entry; /* NULL while closed */
	char path[PATH_MAX];
};

struct worker {
	struct run *run;
	const struct flow *flow;
	pthread_t thread;
	uint64_t operations, reads, writes, bytes; /* the thread's own until it is joined */

	uint64_t random, began_ns, memory_bytes;
	char *memory;
	struct slot slots[SLOTS];
};

/* Takes a worker that is zero but for run, flow and random. Waits at the run's start. */
void *worker_main(void *worker);
