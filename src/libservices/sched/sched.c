/* The scheduler's accounts: their terms, and what they have used. */
#include <string.h>
#include <sys/mman.h>

#include "common/cleanup.h"
#include "libservices/sched/state.h"

/* A limited reader pays for a read-ahead window at once, and should wait only this part of a
 * second. */
#define READ_AHEAD_PER_SECOND 16

struct dn_sched *dn_sched_create(const struct dn_sched_config *config)
{
	/* Mapped, so that the cores and accounts that are never used take no memory. */
	struct dn_sched *sched = mmap(NULL, sizeof(*sched), PROT_READ | PROT_WRITE,
				      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (sched == MAP_FAILED)
		return NULL;
	sched->policy = config->policy;
	sched->window_calls = config->window_calls;
	sched->rates = config->rates;
	sched_toll_init(sched);
	return sched;
}

void dn_sched_destroy(struct dn_sched *sched)
{
	pthread_cond_destroy(&sched->excused);
	sched_gate_destroy(&sched->toll);
	munmap(sched, sizeof(*sched));
}

/* Relaxed: they are only reported. */
void sched_usage_add(struct dn_sched *sched, dn_account account, struct dn_work work, uint64_t cost)
{
	struct tally *tally = &sched->cores[sched_core()].accounts[account];

	atomic_fetch_add_explicit(&tally->calls, work.calls, memory_order_relaxed);
	atomic_fetch_add_explicit(&tally->bytes, work.bytes, memory_order_relaxed);
	atomic_fetch_add_explicit(&tally->cost, cost, memory_order_relaxed);
}

static struct dn_sched_usage tallies_sum(const struct dn_sched *sched, dn_account account)
{
	struct dn_sched_usage sum = {0};

	for (unsigned core = 0; core < SCHED_CORES; core++) {
		const struct tally *tally = &sched->cores[core].accounts[account];

		sum.calls += tally->calls;
		sum.bytes += tally->bytes;
		sum.cost += tally->cost;
	}
	return sum;
}

static uint64_t read_ahead_bytes(const struct dn_sched *sched, struct dn_rates rates)
{
	return dn_min(rates.bandwidth_bytes ?: UINT64_MAX,
		      sched->rates.bandwidth_bytes ?: UINT64_MAX) /
	       READ_AHEAD_PER_SECOND;
}

void dn_sched_open(struct dn_sched *sched, dn_account account, uint32_t weight,
		   struct dn_rates rates)
{
	DN_GUARD(&sched->toll.lock);
	struct party *party = &sched->parties[account];
	struct dn_sched_usage before = tallies_sum(sched, account);

	party->weight = weight;
	party->rates = rates;
	party->calls = party->bytes = (struct meter){0};
	party->share_of_calls = party->share_of_bytes = party->share_of_time = (struct meter){0};
	party->calls_before = before.calls;
	party->bytes_before = before.bytes;
	party->cost_before = before.cost;
	party->queued_ns = 0;
	party->busy_ns = 0;
	memset(party->throttled_ns, 0, sizeof(party->throttled_ns));
	party->metered = rates.iops || rates.bandwidth_bytes || sched->rates.iops ||
			 sched->rates.bandwidth_bytes || sched->policy == DN_POLICY_STRICT;
	sched->weights += weight;
	dn_account_set_weight(account, weight);
	dn_account_set_read_ahead(account, read_ahead_bytes(sched, rates));
}

void dn_sched_close(struct dn_sched *sched, dn_account account)
{
	DN_GUARD(&sched->toll.lock);
	struct party *party = &sched->parties[account];

	sched->weights -= party->weight;
	party->weight = 0;
	party->metered = false;
	dn_account_set_weight(account, DN_WEIGHT_DEFAULT);
	dn_account_set_read_ahead(account, UINT64_MAX);
}

void dn_sched_get_usage(struct dn_sched *sched, dn_account account, struct dn_sched_usage *usage)
{
	DN_GUARD(&sched->toll.lock);
	const struct party *party = &sched->parties[account];

	*usage = tallies_sum(sched, account);
	usage->calls -= party->calls_before;
	usage->bytes -= party->bytes_before;
	usage->cost -= party->cost_before;
	usage->queued_ns = party->queued_ns;
	memcpy(usage->throttled_ns, party->throttled_ns, sizeof(usage->throttled_ns));
	memcpy(usage->waiting, party->waiting, sizeof(usage->waiting));
}
