/* The pulse: what each thread of the service is doing, in memory that the supervisor reads.
 *
 * It tells a service that is hung from one that waits for its backend. The supervisor looks only
 * after a call has rung for it, so an idle pool wakes nobody. Until dn_pulse_start(), as in tests
 * of a single part, the calls below do nothing.
 */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/util.h"

enum {
	DN_PULSE_THREADS = 1 << 15
};

/* Where a call comes from. One may wait for a call of a later kind, never of an earlier. */
enum dn_pulse_source {
	DN_PULSE_RING = 1,
	DN_PULSE_KERNEL,
	DN_PULSE_ATTACH,
};

/* Only its thread writes it. Each count is odd while the thread is inside. */
struct dn_pulse_thread {
	alignas(DN_CACHE_LINE) _Atomic bool taken;
	_Atomic uint32_t source;
	_Atomic uint32_t calls;
	_Atomic uint32_t backend_calls;
	/* Of the wait for the backend, for the service's own use. */
	_Atomic(const char *) operation;
	_Atomic uint64_t since_ns;
	_Atomic uint64_t node;
};

DN_ASSERT_OWN_LINES(struct dn_pulse_thread);

struct dn_pulse {
	_Atomic bool watched;	/* the supervisor will look again without being rung */
	_Atomic uint32_t limit; /* no thread from here on was ever used */
	struct dn_pulse_thread threads[DN_PULSE_THREADS];
};

/* Before any other thread starts. bell is an eventfd; both are borrowed for good. */
void dn_pulse_start(struct dn_pulse *pulse, int bell);

/* Around the work for a program. Beginning never returns once its source has been drained. */
void dn_pulse_call_begin(enum dn_pulse_source source);
void dn_pulse_call_end(void);

/* Around anything that takes as long as the backend does. Any thread may call, and they nest.
 * Without an operation it is a wait for a limit, which is no more a hang, but is not counted below.
 */
void dn_pulse_backend_enter(const char *operation);
void dn_pulse_backend_leave(void);

/* Until its end, the call is about this node of the file table. */
void dn_pulse_call_concerns(uint64_t node);

struct dn_pulse_wait {
	const char *operation; /* a constant */
	uint64_t since_ns;
	uint64_t node; /* 0 for work of the service's own */
};

/* Counts the waits for the backend that began before until_ns, and finds the oldest. */
unsigned dn_pulse_waits(uint64_t until_ns, struct dn_pulse_wait *oldest);

/* Admits no more calls from this source or an earlier one, for good. Returns whether those in
 * progress had ended by the deadline, of dn_monotonic_ns(). */
bool dn_pulse_drain(enum dn_pulse_source source, uint64_t deadline_ns);
