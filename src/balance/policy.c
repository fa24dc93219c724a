#include "balance/policy.h"

#include "common/util.h"

struct market {
	struct dn_standing *first, *end;
	uint64_t now_ms;
};

#define MARKET_EACH(pool, market)                                                                  \
	for (struct dn_standing * (pool) = (market)->first; (pool) < (market)->end; (pool)++)

struct dn_verdict dn_verdict_first(uint64_t now_ms)
{
	return (struct dn_verdict){
		.keep_bytes = DN_KEEP_ALL,
		.awake_ms = now_ms,
		.not_full_ms = now_ms,
		.not_slack_ms = now_ms,
		.not_lending_ms = now_ms,
		.rest_ms = DN_REST_FIRST_MS,
	};
}

static unsigned borrowed_count(const struct dn_standing *pool)
{
	return (unsigned)CPU_COUNT(&pool->verdict.loan.borrowed_cpus);
}

static unsigned core_count(const struct dn_standing *pool)
{
	return (unsigned)CPU_COUNT(&pool->seen.cpus) + borrowed_count(pool);
}

/* Brings the pool's times up to date, and clears what is decided afresh each time. */
static void history_advance(struct dn_standing *pool, uint64_t now_ms)
{
	const struct dn_sighting *seen = &pool->seen;
	struct dn_verdict *verdict = &pool->verdict;
	bool lends = CPU_COUNT(&verdict->loan.lent_cpus) || verdict->loan.lent_bytes;

	if (seen->need >= DN_LOAD_AWAKE || seen->starved) {
		if (lends)
			verdict->rest_ms = now_ms - verdict->not_lending_ms < DN_SHORT_LOAN_MS
						   ? dn_min(2 * verdict->rest_ms, DN_REST_MAX_MS)
						   : DN_REST_FIRST_MS;
		verdict->awake_ms = now_ms;
	}
	if (!lends)
		verdict->not_lending_ms = now_ms;
	if (seen->demand < DN_LOAD_FULL * core_count(pool))
		verdict->not_full_ms = now_ms;
	if (seen->demand + DN_LOAD_SLACK >= DN_LOAD_SLACK * core_count(pool))
		verdict->not_slack_ms = now_ms;
	CPU_ZERO(&verdict->loan.lent_cpus);
	verdict->loan.lent_bytes = 0;
	verdict->keep_bytes = DN_KEEP_ALL;
}

static bool is_idle(const struct market *market, const struct dn_standing *pool)
{
	return market->now_ms - pool->verdict.awake_ms >= pool->verdict.rest_ms;
}

/* Those of which every owner is idle. */
static cpu_set_t cores_offered(const struct market *market)
{
	cpu_set_t owned = {0}, needed = {0};

	MARKET_EACH(pool, market) {
		CPU_OR(&owned, &owned, &pool->seen.cpus);
		if (!is_idle(market, pool))
			CPU_OR(&needed, &needed, &pool->seen.cpus);
	}
	CPU_XOR(&owned, &owned, &needed);
	return owned;
}

static bool may_have(const struct dn_standing *pool, int cpu)
{
	return pool->seen.running && CPU_COUNT(&pool->seen.cpus) &&
	       CPU_ISSET(cpu, &pool->seen.may_have) && !CPU_ISSET(cpu, &pool->seen.cpus);
}

static void cores_recall(const struct market *market, struct dn_standing *pool,
			 const cpu_set_t *offered)
{
	cpu_set_t *borrowed = &pool->verdict.loan.borrowed_cpus;
	unsigned most = pool->seen.cpus_max;

	if (market->now_ms - pool->verdict.not_slack_ms >= DN_SLACK_MS)
		most = dn_min(most, pool->seen.demand / DN_LOAD_SLACK + 1);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, borrowed) && (!CPU_ISSET(cpu, offered) || !may_have(pool, cpu)))
			CPU_CLR(cpu, borrowed);
	for (int cpu = CPU_SETSIZE; cpu-- > 0 && core_count(pool) > most;)
		CPU_CLR(cpu, borrowed);
}

static bool wants_core(const struct market *market, const struct dn_standing *pool, int cpu)
{
	return market->now_ms - pool->verdict.not_full_ms >= DN_BUSY_MS && !is_idle(market, pool) &&
	       pool->seen.demand >= DN_LOAD_FULL * core_count(pool) &&
	       core_count(pool) < pool->seen.cpus_max && may_have(pool, cpu);
}

/* To the pool that has borrowed least. It changes hands only if that makes two pools more equal. */
static void core_assign(const struct market *market, int cpu)
{
	struct dn_standing *holder = NULL, *taker = NULL;

	MARKET_EACH(pool, market) {
		if (CPU_ISSET(cpu, &pool->verdict.loan.borrowed_cpus))
			holder = pool;
		else if (wants_core(market, pool, cpu) &&
			 (!taker || borrowed_count(pool) < borrowed_count(taker)))
			taker = pool;
	}
	if (taker && (!holder || borrowed_count(holder) > borrowed_count(taker) + 1)) {
		if (holder)
			CPU_CLR(cpu, &holder->verdict.loan.borrowed_cpus);
		CPU_SET(cpu, &taker->verdict.loan.borrowed_cpus);
		holder = taker;
	}
	MARKET_EACH(pool, market) {
		if (holder && CPU_ISSET(cpu, &pool->seen.cpus))
			CPU_SET(cpu, &pool->verdict.loan.lent_cpus);
	}
}

static void cores_decide(const struct market *market)
{
	cpu_set_t offered = cores_offered(market);

	MARKET_EACH(pool, market)
		cores_recall(market, pool, &offered);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &offered))
			core_assign(market, cpu);
}

static uint64_t whole_steps(uint64_t bytes)
{
	return bytes - bytes % DN_LOAN_STEP_BYTES;
}

static uint64_t *debt_of(struct dn_standing *pool)
{
	return &pool->verdict.loan.borrowed_bytes;
}

static void debt_cut(const struct market *market, struct dn_standing *pool, uint64_t bytes)
{
	if (bytes >= *debt_of(pool))
		return;
	*debt_of(pool) = bytes;
	pool->verdict.cut_ms = market->now_ms;
}

static uint64_t debt_most(const struct market *market, const struct dn_standing *pool)
{
	bool has_use = market->now_ms - pool->verdict.awake_ms < DN_CACHE_SLACK_MS;

	return pool->seen.running && has_use ? whole_steps(pool->seen.borrow_bytes_max) : 0;
}

static bool lends_cache(const struct market *market, struct dn_standing *pool)
{
	return is_idle(market, pool) && !*debt_of(pool);
}

static uint64_t spare_of(const struct market *market, struct dn_standing *pool)
{
	const struct dn_sighting *seen = &pool->seen;

	return lends_cache(market, pool)
		       ? seen->cache_bytes - dn_min(seen->cache_bytes, seen->held_bytes)
		       : 0;
}

/* A starved cache asks to be doubled. One that was cut lately does not ask for a last step up to
 * its bound, which the next small change in its free memory would take again. */
static uint64_t debt_wanted(const struct market *market, struct dn_standing *pool)
{
	uint64_t debt = *debt_of(pool), most = debt_most(market, pool);
	uint64_t cut_ms = pool->verdict.cut_ms;

	if (!pool->seen.starved || (cut_ms && market->now_ms - cut_ms < DN_REGROW_MS) ||
	    (cut_ms && market->now_ms - cut_ms < DN_REST_MAX_MS &&
	     most <= debt + DN_LOAN_STEP_BYTES))
		return debt;
	return dn_min(most, whole_steps(2 * debt + pool->seen.cache_bytes));
}

/* What a pool owes if nobody may owe more than level. */
static uint64_t debt_at(const struct market *market, struct dn_standing *pool, uint64_t level)
{
	return dn_min(debt_wanted(market, pool), level);
}

/* The highest level up to which every pool can have what it wants. */
static uint64_t level_find(const struct market *market, uint64_t supply)
{
	uint64_t low = 0, high = supply / DN_LOAN_STEP_BYTES;

	while (low < high) {
		uint64_t middle = (low + high + 1) / 2, sum = 0;

		MARKET_EACH(pool, market)
			sum += debt_at(market, pool, middle * DN_LOAN_STEP_BYTES);
		if (sum <= supply)
			low = middle;
		else
			high = middle - 1;
	}
	return low * DN_LOAN_STEP_BYTES;
}

/* Says whose spare cache is out, and has idle pools free more for those who go short. Each keeps a
 * quarter of its own. */
static void lenders_charge(const struct market *market, uint64_t owed, uint64_t short_by)
{
	MARKET_EACH(pool, market) {
		const struct dn_sighting *seen = &pool->seen;
		uint64_t loose = seen->held_bytes - dn_min(seen->held_bytes, seen->cache_bytes / 4);

		pool->verdict.loan.lent_bytes = dn_min(owed, spare_of(market, pool));
		owed -= pool->verdict.loan.lent_bytes;
		if (!short_by || !loose || !seen->can_trim || !lends_cache(market, pool))
			continue;
		pool->verdict.keep_bytes = seen->held_bytes - dn_min(loose, short_by);
		short_by -= dn_min(loose, short_by);
	}
}

static void cache_decide(const struct market *market)
{
	uint64_t supply = 0, wanted = 0, owed = 0;

	MARKET_EACH(pool, market) {
		debt_cut(market, pool, debt_most(market, pool));
		supply += spare_of(market, pool);
		wanted += debt_wanted(market, pool);
	}

	uint64_t level = level_find(market, supply);

	MARKET_EACH(pool, market) {
		uint64_t debt = debt_at(market, pool, level);

		debt_cut(market, pool, debt);
		owed += *debt_of(pool) = debt;
	}
	lenders_charge(market, owed, wanted - dn_min(wanted, supply));
}

void dn_policy_decide(struct dn_standing *pools, size_t count, uint64_t now_ms)
{
	const struct market market = {pools, pools + count, now_ms};

	MARKET_EACH(pool, &market)
		history_advance(pool, now_ms);
	cores_decide(&market);
	cache_decide(&market);
}
