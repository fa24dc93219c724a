#include "libservices/sched/rounds.h"

#include <utlist.h>

#include "common/util.h"

/* Keeps the rounding of cost / weight below 0.1%. At 100 GB/s the level lasts for 8 days, and then
 * wraps; so only differences are compared. */
#define SCALE ((uint64_t)1 << 20)

static struct lane *lane_of(struct rounds *rounds, const struct ticket *ticket)
{
	return &rounds->lanes[rounds->by_arrival ? 0 : ticket->account];
}

static uint64_t price(dn_account account, uint64_t cost)
{
	return cost * SCALE / dn_account_weight(account);
}

static int64_t credit(const struct rounds *rounds, const struct lane *lane)
{
	return (int64_t)(rounds->level - lane->spent);
}

void sched_rounds_add(struct rounds *rounds, struct ticket *ticket)
{
	struct lane *lane = lane_of(rounds, ticket);
	/* More than any call overdraws: such a lane has been away while the level went round. */
	const int64_t debt_max = (int64_t)1 << 48;
	int64_t carried = (int64_t)(rounds->carried * rounds->step);

	if (!lane->tickets) {
		if (credit(rounds, lane) > carried || credit(rounds, lane) < -debt_max)
			lane->spent = rounds->level - carried;
		DL_APPEND(rounds->waiting, lane);
	}
	DL_APPEND(lane->tickets, ticket);
}

void sched_rounds_remove(struct rounds *rounds, struct ticket *ticket)
{
	struct lane *lane = lane_of(rounds, ticket);

	DL_DELETE(lane->tickets, ticket);
	if (!lane->tickets)
		DL_DELETE(rounds->waiting, lane);
}

static struct lane *solvent_find(const struct rounds *rounds)
{
	struct lane *lane = rounds->waiting;

	while (lane && credit(rounds, lane) <= 0)
		lane = lane->next;
	return lane;
}

/* Skips the rounds that would give nobody a turn. Returns a lane that has one now. */
static struct lane *round_begin(struct rounds *rounds)
{
	struct lane *lane, *nearest = rounds->waiting;

	rounds->step = 0;
	DL_FOREACH(rounds->waiting, lane) {
		rounds->step = dn_max(rounds->step, price(lane->tickets->account, ROUND_COST));
		if (credit(rounds, lane) > credit(rounds, nearest))
			nearest = lane;
	}
	rounds->level = nearest->spent + rounds->step;
	return nearest;
}

struct ticket *sched_rounds_take(struct rounds *rounds)
{
	if (!rounds->waiting)
		return NULL;

	struct lane *lane = solvent_find(rounds) ?: round_begin(rounds);
	struct ticket *ticket = lane->tickets;

	lane->spent += price(ticket->account, ticket->cost);
	DL_DELETE(lane->tickets, ticket);
	DL_DELETE(rounds->waiting, lane);
	if (lane->tickets)
		DL_APPEND(rounds->waiting, lane);
	return ticket;
}

void sched_rounds_refund(struct rounds *rounds, const struct ticket *ticket, uint64_t cost)
{
	if (cost < ticket->cost)
		lane_of(rounds, ticket)->spent -= price(ticket->account, ticket->cost - cost);
}
