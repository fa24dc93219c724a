#include "libservices/sched/gate.h"

#include <string.h>
#include <utlist.h>

#include "common/clock.h"
#include "common/util.h"

static struct gate_waiter *waiter_of(struct ticket *ticket)
{
	return DN_CONTAINER(ticket, struct gate_waiter, ticket);
}

void sched_gate_init(struct gate *gate, const struct gate_ops *ops, bool by_arrival,
		     unsigned rounds_carried)
{
	memset(gate, 0, sizeof(*gate));
	pthread_mutex_init(&gate->lock, NULL);
	gate->ops = ops;
	gate->rounds.by_arrival = by_arrival;
	gate->rounds.carried = rounds_carried;
}

void sched_gate_destroy(struct gate *gate)
{
	pthread_mutex_destroy(&gate->lock);
}

static void waiter_pass(struct gate *gate, struct gate_waiter *waiter, uint64_t now_ns)
{
	gate->ops->pass(gate, waiter, now_ns);
	waiter->through = true;
	if (gate->timekeeper == waiter)
		gate->timekeeper = NULL;
	/* Under the lock, as the waiter's memory goes when it does. */
	pthread_cond_signal(&waiter->wake);
}

/* The last of a lane, so that the duty seldom changes hands. */
static void timekeeper_appoint(struct gate *gate)
{
	if (gate->timekeeper || !gate->rounds.waiting)
		return;
	gate->timekeeper = waiter_of(gate->rounds.waiting->prev->tickets->prev);
	pthread_cond_signal(&gate->timekeeper->wake);
}

void sched_gate_advance(struct gate *gate, uint64_t now_ns)
{
	while (gate->rounds.waiting && gate->ops->opens_ns(gate, now_ns) <= now_ns)
		waiter_pass(gate, waiter_of(sched_rounds_take(&gate->rounds)), now_ns);
	timekeeper_appoint(gate);
}

void sched_gate_release(struct gate *gate, dn_account account, uint64_t now_ns)
{
	struct lane *lane = &gate->rounds.lanes[gate->rounds.by_arrival ? 0 : account];
	struct ticket *ticket, *next;

	DL_FOREACH_SAFE(lane->tickets, ticket, next) {
		if (ticket->account != account)
			continue;
		sched_rounds_remove(&gate->rounds, ticket);
		waiter_pass(gate, waiter_of(ticket), now_ns);
	}
	timekeeper_appoint(gate);
}

bool sched_gate_join(struct gate *gate, struct gate_waiter *waiter, uint64_t now_ns)
{
	waiter->wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
	waiter->through = false;
	sched_rounds_add(&gate->rounds, &waiter->ticket);
	sched_gate_advance(gate, now_ns);
	return waiter->through;
}

void sched_gate_await(struct gate *gate, struct gate_waiter *waiter)
{
	while (!waiter->through) {
		if (gate->timekeeper != waiter) {
			pthread_cond_wait(&waiter->wake, &gate->lock);
			continue;
		}
		dn_cond_wait_until(&waiter->wake, &gate->lock,
				   gate->ops->opens_ns(gate, dn_monotonic_ns()));
		sched_gate_advance(gate, dn_monotonic_ns());
	}
	pthread_cond_destroy(&waiter->wake);
}
