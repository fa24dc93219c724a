/* A window: the calls that one backend has been given and has not answered.
 *
 * An account that has the backend to itself has nobody to be fair to. Its calls only take a place
 * in their core's part of a wide window, without a lock. Once accounts compete, calls go through a
 * gate into a narrow one, so that the queue forms here, where it can be ordered.
 *
 * A call that outstays WINDOW_PATIENCE_NS gives up its place: it may be waiting for a server that
 * is down, or for another client, and calls on other files must go on.
 */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>

#include "common/clock.h"
#include "common/util.h"
#include "libservices/sched/gate.h"
#include "libservices/sched/sched.h"
#include "libservices/sched/width.h"

#define WINDOW_PATIENCE_NS (250 * DN_NS_PER_MS)
/* Accounts compete for this long after one has followed another. */
#define WINDOW_RIVALRY_NS (200 * DN_NS_PER_MS)

enum {
	SCHED_CORES = 64, /* further ones share these cores' state */
	WINDOW_CORE_CALLS = 64,
	WINDOW_ROUNDS_CARRIED = 128,
};

struct window_core {
	alignas(DN_CACHE_LINE) _Atomic unsigned calls;
};

/* One call's way through. Zero it, and fill in the operation and the waiter's ticket. */
struct window_pass {
	struct gate_waiter waiter;
	const char *operation;	  /* a constant */
	struct window_core *core; /* if it took a place there */
	/* Guarded by the gate's lock. */
	struct window_pass *prev,
		*next; /* prev is NULL unless it has a place in the narrow window */
	uint64_t since_ns, shared_since_ns;
	/* Results. */
	uint64_t queued_ns;
	uint64_t busy_ns; /* its part of the backend's time, which calls at one moment divide evenly
			   */
};

struct window {
	struct window_core cores[SCHED_CORES];

	/* Hints, written only while accounts compete. */
	alignas(DN_CACHE_LINE) _Atomic dn_account last_account;
	_Atomic uint64_t rivalry_until_ns;
	bool always_narrow;

	alignas(DN_CACHE_LINE) struct gate gate; /* whose lock guards the rest */
	struct width width;
	struct window_pass *placed; /* the oldest first */
	unsigned placed_count;
	uint64_t shared_ns,
		shared_at_ns; /* the sum over time of 1 / placed_count, and as of when */
};

DN_ASSERT_OWN_LINES(struct window_core);
DN_ASSERT_NEW_LINE(struct window, last_account);
DN_ASSERT_NEW_LINE(struct window, gate);

/* calls is the narrow window's size, or 0 to find the best. */
void sched_window_init(struct window *window, enum dn_policy policy, unsigned calls);
void sched_window_destroy(struct window *window);

void sched_window_enter(struct window *window, struct window_pass *pass);
/* cost is what the call has turned out to cost. */
void sched_window_leave(struct window *window, struct window_pass *pass, uint64_t cost);

/* Below SCHED_CORES. The thread may be on another by the time that it is used. */
unsigned sched_core(void);
