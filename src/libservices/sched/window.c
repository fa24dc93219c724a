#include "libservices/sched/window.h"

#include <sched.h>
#include <string.h>
#include <utlist.h>

#include "common/cleanup.h"
#include "common/pulse.h"

unsigned sched_core(void)
{
	return (unsigned)sched_getcpu() % SCHED_CORES;
}

static struct window *window_of(struct gate *gate)
{
	return DN_CONTAINER(gate, struct window, gate);
}

static void shared_time_advance(struct window *window, uint64_t now_ns)
{
	if (window->placed_count)
		window->shared_ns += (now_ns - window->shared_at_ns) / window->placed_count;
	window->shared_at_ns = now_ns;
}

static void place_take(struct gate *gate, struct gate_waiter *waiter, uint64_t now_ns)
{
	struct window *window = window_of(gate);
	struct window_pass *pass = DN_CONTAINER(waiter, struct window_pass, waiter);

	shared_time_advance(window, now_ns);
	pass->since_ns = now_ns;
	pass->shared_since_ns = window->shared_ns;
	DL_APPEND(window->placed, pass);
	window->placed_count++;
}

static void place_give(struct window *window, struct window_pass *pass, uint64_t now_ns)
{
	shared_time_advance(window, now_ns);
	pass->busy_ns = dn_min(window->shared_ns - pass->shared_since_ns, WINDOW_PATIENCE_NS);
	DL_DELETE(window->placed, pass);
	pass->prev = NULL;
	window->placed_count--;
}

static uint64_t place_free_ns(struct gate *gate, uint64_t now_ns)
{
	struct window *window = window_of(gate);

	while (window->placed && window->placed->since_ns + WINDOW_PATIENCE_NS <= now_ns)
		place_give(window, window->placed, now_ns);
	if (!window->placed || window->placed_count < window->width.calls)
		return 0;
	return window->placed->since_ns + WINDOW_PATIENCE_NS;
}

void sched_window_init(struct window *window, enum dn_policy policy, unsigned calls)
{
	static const struct gate_ops ops = {place_free_ns, place_take};

	memset(window, 0, sizeof(*window));
	sched_gate_init(&window->gate, &ops, policy == DN_POLICY_FIFO, WINDOW_ROUNDS_CARRIED);
	sched_width_init(&window->width, calls);
	/* Only the narrow window measures the backend's time. */
	window->always_narrow = policy == DN_POLICY_STRICT;
}

void sched_window_destroy(struct window *window)
{
	sched_gate_destroy(&window->gate);
}

/* Relaxed: a call that goes through the wrong window is only less fair, or slower. */
static bool has_rivals(struct window *window, dn_account account)
{
	uint64_t now_ns = dn_monotonic_ns();

	if (atomic_load_explicit(&window->last_account, memory_order_relaxed) == account)
		return now_ns <
		       atomic_load_explicit(&window->rivalry_until_ns, memory_order_relaxed);
	atomic_store_explicit(&window->last_account, account, memory_order_relaxed);
	atomic_store_explicit(&window->rivalry_until_ns, now_ns + WINDOW_RIVALRY_NS,
			      memory_order_relaxed);
	return true;
}

static bool core_enter(struct window *window, struct window_pass *pass)
{
	struct window_core *core = &window->cores[sched_core()];

	if (core->calls++ < WINDOW_CORE_CALLS)
		pass->core = core;
	else
		core->calls--;
	return pass->core;
}

void sched_window_enter(struct window *window, struct window_pass *pass)
{
	if (!window->always_narrow && !has_rivals(window, pass->waiter.ticket.account) &&
	    core_enter(window, pass))
		return;

	DN_GUARD(&window->gate.lock);
	uint64_t now_ns = dn_monotonic_ns();

	if (sched_gate_join(&window->gate, &pass->waiter, now_ns))
		return;
	dn_pulse_backend_enter(pass->operation);
	sched_gate_await(&window->gate, &pass->waiter);
	dn_pulse_backend_leave();
	pass->queued_ns = pass->since_ns - now_ns;
}

void sched_window_leave(struct window *window, struct window_pass *pass, uint64_t cost)
{
	if (pass->core) {
		pass->core->calls--;
		return;
	}

	DN_GUARD(&window->gate.lock);
	uint64_t now_ns = dn_monotonic_ns();

	if (pass->prev)
		place_give(window, pass, now_ns);
	sched_rounds_refund(&window->gate.rounds, &pass->waiter.ticket, cost);
	sched_width_note(&window->width, cost, window->gate.rounds.waiting, now_ns);
	sched_gate_advance(&window->gate, now_ns);
}
