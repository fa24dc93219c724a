#include "common/pulse.h"

#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/clock.h"

#define DRAIN_PAUSE_US 200

static struct dn_pulse *shared;
static int supervisor_bell;
static pthread_key_t at_thread_exit;
static _Atomic uint32_t drained; /* the last source that is, or 0 */

static _Thread_local struct dn_pulse_thread *own;
static _Thread_local unsigned backend_depth;
static _Thread_local uint64_t concerned_node;

static void thread_release(void *thread)
{
	own = NULL;
	((struct dn_pulse_thread *)thread)->taken = false;
}

void dn_pulse_start(struct dn_pulse *pulse, int bell)
{
	if (pthread_key_create(&at_thread_exit, thread_release))
		return;
	supervisor_bell = bell;
	shared = pulse;
}

static struct dn_pulse_thread *thread_claim(void)
{
	static _Thread_local struct dn_pulse_thread unseen;

	for (uint32_t i = 0; i < DN_PULSE_THREADS; i++) {
		struct dn_pulse_thread *thread = &shared->threads[i];
		uint32_t limit = shared->limit;

		if (thread->taken || atomic_exchange(&thread->taken, true))
			continue;
		while (limit <= i && !atomic_compare_exchange_weak(&shared->limit, &limit, i + 1))
			;
		pthread_setspecific(at_thread_exit, thread);
		return thread;
	}
	return &unseen;
}

static struct dn_pulse_thread *thread_own(void)
{
	if (dn_unlikely(!own))
		own = thread_claim();
	return own;
}

/* Release, so that whoever drains sees the work of a call that has ended. */
static void count_step(_Atomic uint32_t *count)
{
	atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + 1,
			      memory_order_release);
}

void dn_pulse_call_begin(enum dn_pulse_source source)
{
	if (!shared)
		return;

	struct dn_pulse_thread *thread = thread_own();

	/* Published by the count. */
	atomic_store_explicit(&thread->source, source, memory_order_relaxed);
	/* We count and then read both flags; the supervisor and dn_pulse_drain() each write theirs
	 * and then read the counts. So the call is seen, or else sees the flag. */
	thread->calls++;
	if (dn_unlikely(source <= drained)) {
		count_step(&thread->calls);
		for (;;)
			pause();
	}
	if (dn_unlikely(!shared->watched) && !atomic_exchange(&shared->watched, true))
		eventfd_write(supervisor_bell, 1);
}

void dn_pulse_call_concerns(uint64_t node)
{
	concerned_node = node;
}

void dn_pulse_call_end(void)
{
	concerned_node = 0;
	if (shared)
		count_step(&own->calls);
}

void dn_pulse_backend_enter(const char *operation)
{
	if (!shared || backend_depth++)
		return;

	struct dn_pulse_thread *thread = thread_own();

	/* Published by the count. */
	atomic_store_explicit(&thread->operation, operation, memory_order_relaxed);
	atomic_store_explicit(&thread->since_ns, dn_monotonic_ns(), memory_order_relaxed);
	atomic_store_explicit(&thread->node, concerned_node, memory_order_relaxed);
	count_step(&thread->backend_calls);
}

void dn_pulse_backend_leave(void)
{
	if (shared && !--backend_depth)
		count_step(&own->backend_calls);
}

unsigned dn_pulse_waits(uint64_t until_ns, struct dn_pulse_wait *oldest)
{
	unsigned count = 0;

	for (uint32_t i = 0; shared && i < shared->limit; i++) {
		const struct dn_pulse_thread *thread = &shared->threads[i];
		uint32_t calls = thread->backend_calls;
		struct dn_pulse_wait wait = {thread->operation, thread->since_ns, thread->node};

		if (calls % 2 && calls == thread->backend_calls && wait.operation &&
		    wait.since_ns < until_ns && (!count++ || wait.since_ns < oldest->since_ns))
			*oldest = wait;
	}
	return count;
}

bool dn_pulse_drain(enum dn_pulse_source source, uint64_t deadline_ns)
{
	drained = source;
	for (uint32_t i = 0; shared && i < shared->limit; i++) {
		const struct dn_pulse_thread *thread = &shared->threads[i];

		while (thread->calls % 2 && thread->source <= source) {
			if (dn_monotonic_ns() >= deadline_ns)
				return false;
			usleep(DRAIN_PAUSE_US);
		}
	}
	return true;
}
