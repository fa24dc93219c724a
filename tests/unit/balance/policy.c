/* The balancer's policy, on made-up pools and a made-up clock. */
#include <stdlib.h>
#include <string.h>

#include "balance/policy.h"
#include "common/util.h"
#include "engine/units.h"
#include "support/test.h"

enum {
	TICK_MS = 100,
	POOLS = 4,
	A = 0,
	B,
	C,
	D,
};

static struct dn_standing pools[POOLS];
static uint64_t now_ms;
static unsigned changes;

/* Each has two cores and a full cache of 256M, and may borrow nothing. */
static int set_up(void **state)
{
	(void)state;
	now_ms = 1000000;
	changes = 0;
	for (int i = 0; i < POOLS; i++) {
		struct dn_sighting *seen = &pools[i].seen;

		*seen = (struct dn_sighting){
			.running = true, .cache_bytes = 256 * DN_MIB, .held_bytes = 256 * DN_MIB};
		CPU_SET(2 * i, &seen->cpus);
		CPU_SET(2 * i + 1, &seen->cpus);
		memset(&seen->may_have, 0xff, sizeof(seen->may_have));
		pools[i].verdict = dn_verdict_first(now_ms);
	}
	return 0;
}

static void load(int pool, unsigned hundredths)
{
	pools[pool].seen.demand = pools[pool].seen.need = hundredths;
}

static const struct dn_loan *loan(int pool)
{
	return &pools[pool].verdict.loan;
}

/* What must hold after every decision. */
static void books_check(void)
{
	cpu_set_t borrowed = {0}, lent = {0}, both;
	uint64_t owed = 0, given = 0;

	for (int i = 0; i < POOLS; i++) {
		const struct dn_sighting *seen = &pools[i].seen;
		unsigned count = CPU_COUNT(&loan(i)->borrowed_cpus);

		CPU_AND(&both, &borrowed, &loan(i)->borrowed_cpus);
		assert_int_equal(CPU_COUNT(&both), 0);
		CPU_OR(&borrowed, &borrowed, &loan(i)->borrowed_cpus);
		CPU_OR(&lent, &lent, &loan(i)->lent_cpus);
		assert_true(!count || count + CPU_COUNT(&seen->cpus) <= seen->cpus_max);
		assert_true(loan(i)->borrowed_bytes <= seen->borrow_bytes_max);
		assert_true(!loan(i)->lent_bytes ||
			    loan(i)->lent_bytes + seen->held_bytes <= seen->cache_bytes);
		if (seen->need >= DN_LOAD_AWAKE)
			assert_true(!CPU_COUNT(&loan(i)->lent_cpus) && !loan(i)->lent_bytes);
		owed += loan(i)->borrowed_bytes;
		given += loan(i)->lent_bytes;
	}
	assert_true(CPU_EQUAL(&borrowed, &lent));
	assert_int_equal(owed, given);
}

/* Pools free what they are told to. */
static void pass(unsigned time_ms)
{
	for (; time_ms; time_ms -= TICK_MS) {
		struct dn_loan before[POOLS];

		for (int i = 0; i < POOLS; i++)
			before[i] = *loan(i);
		dn_policy_decide(pools, POOLS, now_ms += TICK_MS);
		books_check();
		for (int i = 0; i < POOLS; i++) {
			changes += !CPU_EQUAL(&before[i].borrowed_cpus, &loan(i)->borrowed_cpus) ||
				   before[i].borrowed_bytes != loan(i)->borrowed_bytes;
			pools[i].seen.held_bytes =
				dn_min(pools[i].seen.held_bytes, pools[i].verdict.keep_bytes);
		}
	}
}

static void assert_borrows(int pool, const char *list)
{
	char *text = CPU_COUNT(&loan(pool)->borrowed_cpus)
			     ? dn_cpus_format(&loan(pool)->borrowed_cpus)
			     : strdup("");

	assert_string_equal(text, list);
	free(text);
}

static void a_busy_pool_borrows_what_it_can_use_up_to_its_most(void **state)
{
	(void)state;
	pools[A].seen.cpus_max = 5;
	load(A, 150);
	pass(2000);
	assert_borrows(A, "");

	load(A, 300);
	pass(DN_BUSY_MS);
	assert_borrows(A, "2-3");
	load(A, 6400);
	pass(DN_BUSY_MS);
	assert_borrows(A, "2-4");

	load(A, 130);
	pass(DN_SLACK_MS - TICK_MS);
	assert_borrows(A, "2-4");
	pass(TICK_MS);
	assert_borrows(A, "2");
}

static void only_cores_that_it_may_have_and_no_owner_needs_are_lent(void **state)
{
	(void)state;
	pools[A].seen.cpus_max = 8;
	CPU_CLR(7, &pools[A].seen.may_have);
	CPU_SET(2, &pools[C].seen.cpus);
	load(A, 6400);
	load(C, DN_LOAD_AWAKE);
	pass(2000);

	assert_borrows(A, "3,6");
}

static void an_owner_that_wakes_has_its_cores_back_at_once(void **state)
{
	(void)state;
	pools[A].seen.cpus_max = 8;
	load(A, 6400);
	pass(2000);
	assert_borrows(A, "2-7");

	load(C, DN_LOAD_AWAKE);
	pass(TICK_MS);
	assert_borrows(A, "2-3,6-7");
	pools[A].seen.running = false;
	pass(TICK_MS);
	assert_borrows(A, "");
}

static void borrowers_share_evenly_and_then_nothing_moves(void **state)
{
	(void)state;
	pools[A].seen.cpus_max = pools[B].seen.cpus_max = 8;
	load(A, 6400);
	pass(2000);
	load(B, 6400);
	pass(1000);
	changes = 0;
	pass(20000);

	assert_int_equal(CPU_COUNT(&loan(A)->borrowed_cpus), 2);
	assert_int_equal(CPU_COUNT(&loan(B)->borrowed_cpus), 2);
	assert_int_equal(changes, 0);
}

static void an_owner_that_keeps_waking_soon_lends_no_more(void **state)
{
	(void)state;
	pools[A].seen.cpus_max = 3;
	load(A, 6400);
	load(C, 100);
	load(D, 100);
	for (int round = 0; round < 20; round++) {
		load(B, 0);
		pass(3000);
		load(B, 100);
		pass(TICK_MS);
	}

	assert_int_equal(changes, 4);
}

static void a_starved_cache_grows_on_what_idle_pools_free(void **state)
{
	(void)state;
	pools[A].seen.borrow_bytes_max = DN_GIB;
	pools[A].seen.starved = true;
	pools[B].seen.can_trim = true;
	pools[C].seen.held_bytes = 200 * DN_MIB;
	pass(2000);
	assert_int_equal(pools[B].seen.held_bytes, 64 * DN_MIB);
	assert_int_equal(loan(A)->borrowed_bytes, (192 + 56) * DN_MIB);

	load(B, DN_LOAD_AWAKE);
	pass(TICK_MS);
	assert_int_equal(loan(A)->borrowed_bytes, 56 * DN_MIB);
	pools[A].seen.borrow_bytes_max = 20 * DN_MIB;
	pass(TICK_MS);
	assert_int_equal(loan(A)->borrowed_bytes, 16 * DN_MIB);
	pools[A].seen.starved = false;
	pass(DN_CACHE_SLACK_MS);
	assert_int_equal(loan(A)->borrowed_bytes, 0);
}

static void nothing_is_freed_for_a_cache_that_is_large_enough(void **state)
{
	(void)state;
	pools[A].seen.borrow_bytes_max = DN_GIB;
	pools[B].seen.can_trim = true;
	load(A, 200);
	pass(5000);

	assert_int_equal(pools[B].seen.held_bytes, 256 * DN_MIB);
	assert_int_equal(changes, 0);
}

static void the_books_balance_whatever_pools_do(void **state)
{
	(void)state;
	for (uint64_t step = 1; step < 1000; step++) {
		uint64_t dice = dn_mix(dn_mix(step));
		struct dn_sighting *seen = &pools[dice % POOLS].seen;

		load((int)(dice % POOLS), dice >> 2 & 1 ? 0 : (dice >> 3) % 900);
		seen->running = (dice >> 16) % 8;
		seen->cpus_max = (dice >> 20) % 9;
		seen->held_bytes = (dice >> 24) % 300 * DN_MIB;
		seen->borrow_bytes_max = (dice >> 36) % 600 * DN_MIB;
		seen->starved = seen->need && dice >> 48 & 1;
		seen->can_trim = dice >> 49 & 1;
		pass((1 + (dice >> 50) % 8) * TICK_MS);
	}
	assert_true(changes > 20);
}

#define POLICY_TEST(test) cmocka_unit_test_setup(test, set_up)

int main(void)
{
	const struct CMUnitTest tests[] = {
		POLICY_TEST(a_busy_pool_borrows_what_it_can_use_up_to_its_most),
		POLICY_TEST(only_cores_that_it_may_have_and_no_owner_needs_are_lent),
		POLICY_TEST(an_owner_that_wakes_has_its_cores_back_at_once),
		POLICY_TEST(borrowers_share_evenly_and_then_nothing_moves),
		POLICY_TEST(an_owner_that_keeps_waking_soon_lends_no_more),
		POLICY_TEST(a_starved_cache_grows_on_what_idle_pools_free),
		POLICY_TEST(nothing_is_freed_for_a_cache_that_is_large_enough),
		POLICY_TEST(the_books_balance_whatever_pools_do),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
