/* Passing each call to the commands that trace the pool.
 *
 * A record goes down a pipe, in one write that never waits: what does not fit is counted as lost.
 * It is text, ended by a NUL, as a path may hold anything else:
 *
 *	LOST TIME_NS PID ACCOUNT VIA OPERATION RESULT TOOK_NS LENGTH COMMAND_AND_PATH
 *
 * LENGTH is that of the command, which the path follows at once. TOOK_NS is -1 if it is not known.
 * An empty record comes first, and says that tracing has begun.
 */
#pragma once

#include <stdatomic.h>

#include "service/insight/tally.h"

enum {
	DN_TRACERS_MAX = 8
};

struct dn_traced_process {
	int32_t pid;
	char command[64];
};

struct dn_traced {
	struct dn_traced_process process;
	dn_account account;
	enum dn_via via;
	const char *operation;
	int64_t result, took_ns;
	const char *dir, *name; /* the path is whichever is not empty, or both */
};

extern _Atomic unsigned dn_tracer_count;

static inline bool dn_tracer_listens(void)
{
	return atomic_load_explicit(&dn_tracer_count, memory_order_relaxed);
}

/* The pipe is borrowed until it is removed. Gives -EBUSY if there are too many. */
int dn_tracer_add(int pipe);
void dn_tracer_remove(int pipe);

/* Of a thread that is waiting for us, and so is still there. */
struct dn_traced_process dn_tracer_identify(int32_t thread);

/* Turns a client's span of dn_rough_ns() into true time. */
int64_t dn_tracer_calibrate(uint64_t rough_ns);

void dn_tracer_send(const struct dn_traced *call);
