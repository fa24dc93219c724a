/* The order in which waiting calls go: deficit round robin over accounts, or else arrival.
 *
 * Each round gives every account credit in proportion to its weight. Those with credit take turns,
 * a call at a time, and may overdraw by their last. A round ends when nobody who waits has credit,
 * so what the absent leave is borrowed; they keep some rounds' worth of it.
 *
 * Credit is not stored, as a round would then have to visit the absent. It is the distance from
 * what an account has spent, for each unit of its weight, up to the level that the rounds have
 * reached.
 *
 * It has no lock and no clock.
 */
#pragma once

#include <stdbool.h>

#include "common/account.h"

enum {
	/* The credit of the lightest account that waits. More would serve the heaviest in bursts,
	 * which it may have too few calls to fill. */
	ROUND_COST = 1,
};

struct ticket {
	dn_account account;
	uint64_t cost;
	struct ticket *prev, *next;
};

struct lane {
	struct ticket *tickets;
	struct lane *prev, *next; /* while it has any */
	uint64_t spent;
};

/* Starts zeroed, but for the first two. */
struct rounds {
	bool by_arrival;
	unsigned carried; /* how many rounds of credit the absent may keep */
	struct lane *waiting;
	uint64_t level, step;
	struct lane lanes[DN_ACCOUNTS];
};

void sched_rounds_add(struct rounds *rounds, struct ticket *ticket);
void sched_rounds_remove(struct rounds *rounds, struct ticket *ticket);

/* Removes the ticket whose turn it is, and charges its cost. NULL if none waits. */
struct ticket *sched_rounds_take(struct rounds *rounds);

/* A ticket that was taken has turned out to cost only so much. */
void sched_rounds_refund(struct rounds *rounds, const struct ticket *ticket, uint64_t cost);
