/* The scheduler's decisions, without threads and on a clock of our own. */
#include <string.h>

#include "common/util.h"
#include "libservices/sched/meter.h"
#include "libservices/sched/rounds.h"
#include "libservices/sched/sched.h"
#include "libservices/sched/width.h"
#include "support/test.h"

#define START_NS (1000 * DN_NS_PER_S)

enum {
	A = 1,
	B,
	C,
	DEPTH_MAX = 32,
	CARRIED = 32,
};

static struct rounds rounds;
static struct ticket tickets[C + 1][DEPTH_MAX];
static uint64_t served[C + 1];

static int reset(void **state)
{
	(void)state;
	memset(&rounds, 0, sizeof(rounds));
	rounds.carried = CARRIED;
	return 0;
}

static void arrive(dn_account account, uint32_t weight, unsigned depth, uint64_t cost)
{
	dn_account_set_weight(account, weight);
	for (unsigned i = 0; i < depth; i++) {
		tickets[account][i] = (struct ticket){.account = account, .cost = cost};
		sched_rounds_add(&rounds, &tickets[account][i]);
	}
}

/* Each call is followed by another like it. */
static void serve(unsigned calls)
{
	memset(served, 0, sizeof(served));
	while (calls--) {
		struct ticket *ticket = sched_rounds_take(&rounds);

		served[ticket->account] += ticket->cost;
		sched_rounds_add(&rounds, ticket);
	}
}

static void assert_near(uint64_t value, uint64_t wanted)
{
	assert_in_range(value, wanted - wanted / 50, wanted + wanted / 50);
}

static void more_outstanding_calls_bring_no_more_service(void **state)
{
	(void)state;
	arrive(A, 1, 1, 1);
	arrive(B, 1, 8, 1);
	arrive(C, 1, 24, 1);
	serve(30000);
	assert_near(served[A], 10000);
	assert_near(served[C], 10000);
}

static void by_arrival_they_do(void **state)
{
	(void)state;
	rounds.by_arrival = true;
	arrive(A, 4, 8, 1);
	arrive(B, 1, 24, 1);
	serve(32000);
	assert_int_equal(served[A], 8000);
}

static void cost_follows_weight_whatever_the_size_of_calls(void **state)
{
	(void)state;
	arrive(A, 1, 4, 256);
	arrive(B, 2, 4, 1);
	arrive(C, 4, 4, 16);
	serve(200000);
	assert_near(served[B], 2 * served[A]);
	assert_near(served[C], 4 * served[A]);
}

static void large_weights_make_no_long_rounds(void **state)
{
	(void)state;
	arrive(A, 500, 1, 1);
	arrive(B, 1000, 1, 1);
	serve(100);
	for (int i = 0; i < 100; i++) {
		serve(4 * ROUND_COST);
		assert_true(served[A] && served[B]);
	}
}

static void an_absent_account_lends_its_share_and_keeps_bounded_credit(void **state)
{
	const uint64_t carried = CARRIED * ROUND_COST;

	(void)state;
	arrive(A, 1, 4, 1);
	serve(100000);
	assert_int_equal(served[A], 100000);
	arrive(B, 1, 4, 1);
	serve(10000);
	assert_in_range(served[B] - served[A], carried - 2 * ROUND_COST, carried + 2 * ROUND_COST);
}

static void a_short_read_costs_what_it_moved(void **state)
{
	(void)state;
	arrive(A, 1, 1, 256);
	arrive(B, 1, 1, 1);
	memset(served, 0, sizeof(served));
	for (int i = 0; i < 20000; i++) {
		struct ticket *ticket = sched_rounds_take(&rounds);

		served[ticket->account]++;
		sched_rounds_refund(&rounds, ticket, 1);
		sched_rounds_add(&rounds, ticket);
	}
	assert_near(served[A], 10000);
}

static void shares_hold_while_the_level_wraps(void **state)
{
	(void)state;
	rounds.level = rounds.lanes[A].spent = rounds.lanes[B].spent = UINT64_MAX - (1U << 30);
	arrive(A, 1, 4, 1);
	arrive(B, 3, 4, 1);
	serve(40000);
	assert_near(served[A], 10000);
}

typedef uint64_t charger(struct meter *meter, uint64_t price_ns, uint64_t now_ns);

/* How many calls a program completes in that time, if it wakes so late after each wait. */
static uint64_t calls_within(charger *charge, struct meter *meter, uint64_t from_ns,
			     uint64_t time_ns, uint64_t late_ns)
{
	uint64_t calls = 0;

	for (uint64_t now_ns = from_ns;; calls++) {
		uint64_t until_ns = charge(meter, sched_meter_price_ns(1, 1000), now_ns);

		now_ns = until_ns > now_ns ? until_ns + late_ns : now_ns;
		if (now_ns >= from_ns + time_ns)
			return calls;
	}
}

static void a_limit_holds_however_late_its_payer_wakes(void **state)
{
	(void)state;
	for (uint64_t late_ms = 0; late_ms <= 40; late_ms += 10)
		assert_near(calls_within(sched_meter_pace, &(struct meter){0}, START_NS,
					 10 * DN_NS_PER_S, late_ms * DN_NS_PER_MS),
			    10000);
}

static void a_pause_saves_up_little(void **state)
{
	(void)state;
	assert_int_equal(calls_within(sched_meter_pace, &(struct meter){0}, START_NS, 1, 0),
			 METER_SLACK_NS / DN_NS_PER_MS);
}

static void an_epoch_gives_its_quota_at_once_and_saves_none(void **state)
{
	const uint64_t quota = METER_EPOCH_NS / DN_NS_PER_MS;

	(void)state;
	assert_in_range(calls_within(sched_meter_ration, &(struct meter){0}, START_NS, 1, 0),
			quota - 1, quota);
	assert_in_range(calls_within(sched_meter_ration, &(struct meter){0}, START_NS,
				     10 * METER_EPOCH_NS, 0),
			10 * quota - 1, 10 * quota);
}

static void an_overdraft_takes_later_epochs(void **state)
{
	(void)state;
	assert_int_equal(
		sched_meter_ration(&(struct meter){0}, 7 * METER_EPOCH_NS / 2, START_NS + 1),
		START_NS + 3 * METER_EPOCH_NS);
}

/* Half a minute of a backend that serves so many calls at once, each in 2 ms. */
static void backend_run(struct width *width, unsigned parallel, uint64_t *now_ns)
{
	for (uint64_t end_ns = *now_ns + 30 * DN_NS_PER_S; *now_ns < end_ns;) {
		*now_ns += 2 * DN_NS_PER_MS / dn_min(width->calls, parallel);
		sched_width_note(width, 1, true, *now_ns);
	}
}

static void the_window_follows_what_the_backend_can_serve_at_once(void **state)
{
	static const unsigned parallel[] = {128, 16, 1, 64};
	uint64_t now_ns = START_NS;
	struct width width;

	(void)state;
	sched_width_init(&width, 0);
	for (size_t i = 0; i < DN_COUNT(parallel); i++) {
		backend_run(&width, parallel[i], &now_ns);
		assert_int_equal(width.usual, dn_max(parallel[i], WIDTH_MIN));
	}
}

static void a_given_window_stays(void **state)
{
	uint64_t now_ns = START_NS;
	struct width width;

	(void)state;
	sched_width_init(&width, 3);
	backend_run(&width, 100, &now_ns);
	assert_int_equal(width.calls, 3);
}

#define TEST(name) cmocka_unit_test_setup(name, reset)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(more_outstanding_calls_bring_no_more_service),
		TEST(by_arrival_they_do),
		TEST(cost_follows_weight_whatever_the_size_of_calls),
		TEST(large_weights_make_no_long_rounds),
		TEST(an_absent_account_lends_its_share_and_keeps_bounded_credit),
		TEST(a_short_read_costs_what_it_moved),
		TEST(shares_hold_while_the_level_wraps),
		TEST(a_limit_holds_however_late_its_payer_wakes),
		TEST(a_pause_saves_up_little),
		TEST(an_epoch_gives_its_quota_at_once_and_saves_none),
		TEST(an_overdraft_takes_later_epochs),
		TEST(the_window_follows_what_the_backend_can_serve_at_once),
		TEST(a_given_window_stays),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
