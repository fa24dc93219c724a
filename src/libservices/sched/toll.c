/* Paying for work. A payer first sleeps off its account's own limits, and its share if the policy
 * is strict. Then it queues at the toll gate for the pool's limits, which weights therefore divide.
 */
#include "common/cleanup.h"
#include "common/pulse.h"
#include "libservices/sched/state.h"

/* A backend that was slow for a while must not leave an account in debt for long after. */
#define TIME_DEBT_MAX_NS (2 * DN_NS_PER_S)
/* Under a low limit a round takes long, and more credit would shut the others out for seconds. */
#define ROUNDS_CARRIED 8

struct payer {
	struct gate_waiter waiter;
	struct dn_work work;
};

/* The longest of the waits that a payment calls for. */
struct due {
	uint64_t until_ns;
	enum dn_throttle cause;
};

static struct dn_sched *sched_of(struct gate *toll)
{
	return DN_CONTAINER(toll, struct dn_sched, toll);
}

static uint64_t pace(struct meter *meter, uint64_t amount, uint64_t per_second, uint64_t now_ns)
{
	if (!amount || !per_second)
		return 0;
	return sched_meter_pace(meter, sched_meter_price_ns(amount, per_second), now_ns);
}

static uint64_t pool_paid_ns(struct gate *toll, uint64_t now_ns)
{
	(void)now_ns;
	return dn_max(sched_of(toll)->calls.paid_ns, sched_of(toll)->bytes.paid_ns);
}

static bool is_let_off(const struct party *party)
{
	return party->excuses || !party->weight;
}

/* One who does not wait pays nothing, or the debt would fall on all the others. */
static void pool_charge(struct gate *toll, struct gate_waiter *waiter, uint64_t now_ns)
{
	struct dn_sched *sched = sched_of(toll);
	struct dn_work work = DN_CONTAINER(waiter, struct payer, waiter)->work;

	if (is_let_off(&sched->parties[waiter->ticket.account]))
		return;
	pace(&sched->calls, work.calls, sched->rates.iops, now_ns);
	pace(&sched->bytes, work.bytes, sched->rates.bandwidth_bytes, now_ns);
}

void sched_toll_init(struct dn_sched *sched)
{
	static const struct gate_ops ops = {pool_paid_ns, pool_charge};

	sched_gate_init(&sched->toll, &ops, sched->policy == DN_POLICY_FIFO, ROUNDS_CARRIED);
	pthread_cond_init(&sched->excused, NULL);
}

static void due_extend(struct due *due, uint64_t until_ns, enum dn_throttle cause)
{
	if (until_ns > due->until_ns)
		*due = (struct due){until_ns, cause};
}

static uint64_t ration(const struct dn_sched *sched, const struct party *party, struct meter *meter,
		       uint64_t amount, uint64_t per_second, uint64_t now_ns)
{
	if (!per_second)
		return 0;
	return sched_meter_ration(
		meter, sched_meter_price_ns(amount * sched->weights, per_second) / party->weight,
		now_ns);
}

/* An account's share is its weight's part of the backends' time, and of the pool's limits. */
static uint64_t share_charge(const struct dn_sched *sched, struct party *party, struct dn_work work,
			     uint64_t now_ns)
{
	uint64_t busy_ns = atomic_exchange(&party->busy_ns, 0);
	uint64_t for_time = ration(sched, party, &party->share_of_time,
				   dn_min(busy_ns, TIME_DEBT_MAX_NS), DN_NS_PER_S, now_ns);
	uint64_t for_calls =
		ration(sched, party, &party->share_of_calls, work.calls, sched->rates.iops, now_ns);
	uint64_t for_bytes = ration(sched, party, &party->share_of_bytes, work.bytes,
				    sched->rates.bandwidth_bytes, now_ns);

	party->share_of_time.paid_ns =
		dn_min(party->share_of_time.paid_ns, now_ns + TIME_DEBT_MAX_NS);
	return dn_max(dn_min(for_time, now_ns + TIME_DEBT_MAX_NS), dn_max(for_calls, for_bytes));
}

static struct due account_charge(const struct dn_sched *sched, struct party *party,
				 struct dn_work work, uint64_t now_ns)
{
	struct due due = {0};

	due_extend(&due, pace(&party->calls, work.calls, party->rates.iops, now_ns),
		   DN_THROTTLE_IOPS);
	due_extend(&due, pace(&party->bytes, work.bytes, party->rates.bandwidth_bytes, now_ns),
		   DN_THROTTLE_BANDWIDTH);
	if (sched->policy == DN_POLICY_STRICT)
		due_extend(&due, share_charge(sched, party, work, now_ns), DN_THROTTLE_SHARE);
	return due;
}

static void wait_begin(struct party *party, enum dn_throttle cause)
{
	party->waiting[cause]++;
	dn_pulse_backend_enter(NULL);
}

static void wait_end(struct party *party, enum dn_throttle cause, uint64_t began_ns)
{
	dn_pulse_backend_leave();
	party->waiting[cause]--;
	party->throttled_ns[cause] += dn_monotonic_ns() - began_ns;
}

static void account_pay(struct dn_sched *sched, struct party *party, struct dn_work work)
{
	uint64_t now_ns = dn_monotonic_ns();
	struct due due = account_charge(sched, party, work, now_ns);

	if (due.until_ns <= now_ns)
		return;
	wait_begin(party, due.cause);
	while (!is_let_off(party) && dn_monotonic_ns() < due.until_ns)
		dn_cond_wait_until(&sched->excused, &sched->toll.lock, due.until_ns);
	wait_end(party, due.cause, now_ns);
}

static void pool_pay(struct dn_sched *sched, dn_account account, struct dn_work work)
{
	struct party *party = &sched->parties[account];
	uint64_t now_ns = dn_monotonic_ns();
	uint64_t cost =
		work.bytes ? sched_cost_of_bytes(work.bytes) : work.calls * DN_COST_METADATA;
	struct payer payer = {.waiter.ticket = {.account = account, .cost = cost}, .work = work};

	if (is_let_off(party) || sched_gate_join(&sched->toll, &payer.waiter, now_ns))
		return;

	enum dn_throttle cause = sched->calls.paid_ns > sched->bytes.paid_ns
					 ? DN_THROTTLE_POOL_IOPS
					 : DN_THROTTLE_POOL_BANDWIDTH;

	wait_begin(party, cause);
	sched_gate_await(&sched->toll, &payer.waiter);
	wait_end(party, cause, now_ns);
}

void dn_sched_pay(struct dn_sched *sched, dn_account account, struct dn_work work)
{
	struct party *party = &sched->parties[account];

	if ((!work.calls && !work.bytes) || !party->metered)
		return;

	DN_GUARD(&sched->toll.lock);

	if (party->weight)
		account_pay(sched, party, work);
	if (sched->rates.iops || sched->rates.bandwidth_bytes)
		pool_pay(sched, account, work);
}

void dn_sched_excuse(struct dn_sched *sched, dn_account account)
{
	DN_GUARD(&sched->toll.lock);

	sched->parties[account].excuses++;
	pthread_cond_broadcast(&sched->excused);
	sched_gate_release(&sched->toll, account, dn_monotonic_ns());
}

void dn_sched_oblige(struct dn_sched *sched, dn_account account)
{
	DN_GUARD(&sched->toll.lock);

	sched->parties[account].excuses--;
}
