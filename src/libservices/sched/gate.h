/* A gate: threads wait at it, and go through in the order of its rounds whenever it is open.
 *
 * It has no thread of its own. One waiter is the timekeeper, who sleeps until the gate may have
 * opened by itself; the rest sleep until they are let through, or inherit that duty. So a gate at
 * which nobody waits has no timer.
 *
 * All but init and destroy need its lock.
 */
#pragma once

#include <pthread.h>

#include "libservices/sched/rounds.h"

struct gate_waiter {
	struct ticket ticket;
	pthread_cond_t wake;
	bool through;
};

struct gate;

struct gate_ops {
	/* When it opens, if nothing else happens. That time may have passed. It may move earlier
	 * only where sched_gate_advance() follows. */
	uint64_t (*opens_ns)(struct gate *gate, uint64_t now_ns);
	/* The waiter is going through. */
	void (*pass)(struct gate *gate, struct gate_waiter *waiter, uint64_t now_ns);
};

struct gate {
	pthread_mutex_t lock;
	const struct gate_ops *ops;
	struct gate_waiter *timekeeper;
	struct rounds rounds;
};

void sched_gate_init(struct gate *gate, const struct gate_ops *ops, bool by_arrival,
		     unsigned rounds_carried);
void sched_gate_destroy(struct gate *gate);

/* Queues a waiter, whose ticket is filled in. Unless it is through at once, await must follow. */
bool sched_gate_join(struct gate *gate, struct gate_waiter *waiter, uint64_t now_ns);
void sched_gate_await(struct gate *gate, struct gate_waiter *waiter);

/* Lets waiters through for as long as it is open. */
void sched_gate_advance(struct gate *gate, uint64_t now_ns);

/* Lets an account's waiters through, open or not. */
void sched_gate_release(struct gate *gate, dn_account account, uint64_t now_ns);
