/* The scheduler with threads: who waits, for what, and what ends the wait. No test needs a thread
 * to be quick; those that must wait have limits that would take hours. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "libservices/dir/dir.h"
#include "libservices/sched/window.h"
#include "support/faulty.h"
#include "support/layers.h"
#include "support/scratch.h"

enum {
	A = 1,
	B,
	C,
	THREADS_MAX = 12,
};

static struct {
	char *path;
	struct dn_layer *dir, *faulty, *layer;
	struct dn_node *file;
	struct dn_sched *sched;
	pthread_t threads[THREADS_MAX];
	unsigned thread_count;
} rig;

static void rig_open(struct dn_sched_config config)
{
	rig.path = scratch_create();
	assert_ok(dn_dir_create(&(struct dn_dir_config){.path = rig.path}, &rig.dir, NULL));
	put_file(rig.dir, "/file", "0123456789");
	rig.layer = rig.faulty = faulty_create(rig.dir);
	rig.sched = dn_sched_create(&config);
	assert_ok(dn_sched_wrap(rig.sched, &rig.layer));
	rig.file = node_at(rig.layer, "/file");
	dn_account_take_deferred();
}

static void threads_join(void)
{
	while (rig.thread_count)
		pthread_join(rig.threads[--rig.thread_count], NULL);
}

static int rig_close(void **state)
{
	(void)state;
	threads_join();
	dn_account_switch(DN_ACCOUNT_POOL);
	DN_CALL(rig.layer, put, rig.file);
	DN_CALL(rig.layer, destroy);
	DN_CALL(rig.dir, destroy);
	dn_sched_destroy(rig.sched);
	scratch_remove(rig.path);
	return 0;
}

static void thread_add(void *(*body)(void *), uintptr_t account)
{
	assert_ok(pthread_create(&rig.threads[rig.thread_count++], NULL, body, (void *)account));
}

static void *read_once(void *account)
{
	char bytes[64];

	dn_account_switch((dn_account)(uintptr_t)account);
	DN_CALL(rig.layer, read, rig.file, bytes, sizeof(bytes), 0, DN_AUDIENCE_PRIVATE);
	return NULL;
}

static void *read_and_pay_often(void *account)
{
	for (int i = 0; i < 200; i++) {
		read_once(account);
		dn_sched_pay(rig.sched, dn_account_current(), dn_account_take_deferred());
	}
	return NULL;
}

static void *pay_dearly(void *account)
{
	dn_sched_pay(rig.sched, (dn_account)(uintptr_t)account, (struct dn_work){10000, DN_GIB});
	return NULL;
}

static struct dn_sched_usage usage_of(dn_account account)
{
	struct dn_sched_usage usage;

	dn_sched_get_usage(rig.sched, account, &usage);
	return usage;
}

static void waiting_await(dn_account account, enum dn_throttle cause, unsigned count)
{
	while (usage_of(account).waiting[cause] != count)
		usleep(1000);
}

static void calls_are_counted_and_go_on_the_tab_unless_prepaid(void **state)
{
	struct dn_attr attr;

	(void)state;
	rig_open((struct dn_sched_config){0});
	dn_sched_open(rig.sched, A, 1, (struct dn_rates){0});
	read_once((void *)A);
	assert_ok(DN_CALL(rig.layer, fsync, rig.file));
	assert_ok(DN_CALL(rig.layer, getattr, rig.file, &attr));
	{
		DN_ON_ACCOUNT(A);

		read_once((void *)A);
	}

	struct dn_work tab = dn_account_take_deferred();

	assert_int_equal(tab.calls, 2);
	assert_int_equal(tab.bytes, 10);
	assert_int_equal(usage_of(A).calls, 3);
	assert_int_equal(usage_of(A).bytes, 20);
	assert_int_equal(usage_of(A).cost, 2 + DN_COST_METADATA);
	dn_sched_close(rig.sched, A);
	dn_sched_open(rig.sched, A, 1, (struct dn_rates){0});
	assert_int_equal(usage_of(A).cost, 0);
}

static void stuck_calls_give_up_their_places(void **state)
{
	(void)state;
	rig_open((struct dn_sched_config){.policy = DN_POLICY_STRICT, .window_calls = 2});
	faulty_block(rig.faulty, FAULTY_READ, 0);

	uint64_t began_ns = dn_monotonic_ns();

	for (int i = 0; i < 3; i++)
		thread_add(read_once, A);
	faulty_await_blocked(rig.faulty, 3);
	/* So the third was kept out until then. */
	assert_true(dn_monotonic_ns() - began_ns >= WINDOW_PATIENCE_NS);
	dn_account_switch(B);
	put_dir(rig.layer, "/made");
	faulty_unblock(rig.faulty);
}

static void an_account_without_rivals_is_not_kept_to_the_narrow_window(void **state)
{
	(void)state;
	rig_open((struct dn_sched_config){.window_calls = 1});
	faulty_block(rig.faulty, FAULTY_READ, 0);
	for (int i = 0; i < THREADS_MAX; i++)
		thread_add(read_once, DN_ACCOUNT_POOL);
	faulty_await_blocked(rig.faulty, THREADS_MAX);
	faulty_unblock(rig.faulty);
	threads_join();
	assert_int_equal(usage_of(DN_ACCOUNT_POOL).queued_ns, 0);
}

static void a_debtor_holds_nobody_up_and_can_be_excused(void **state)
{
	(void)state;
	rig_open((struct dn_sched_config){.window_calls = 1});
	dn_sched_open(rig.sched, A, 1, (struct dn_rates){.iops = 1});
	dn_sched_open(rig.sched, B, 1, (struct dn_rates){.bandwidth_bytes = 4096});
	dn_sched_open(rig.sched, C, 1, (struct dn_rates){0});
	thread_add(pay_dearly, A);
	thread_add(pay_dearly, B);
	waiting_await(A, DN_THROTTLE_IOPS, 1);
	waiting_await(B, DN_THROTTLE_BANDWIDTH, 1);
	read_and_pay_often((void *)C);
	/* Its write-back goes on, and so do its cache hits. */
	read_once((void *)A);
	dn_sched_pay(rig.sched, A, (struct dn_work){0});

	dn_sched_excuse(rig.sched, A);
	waiting_await(A, DN_THROTTLE_IOPS, 0);
	assert_true(usage_of(A).throttled_ns[DN_THROTTLE_IOPS] > 0);
	assert_int_equal(usage_of(B).waiting[DN_THROTTLE_BANDWIDTH], 1);
	dn_sched_oblige(rig.sched, A);
	thread_add(read_and_pay_often, A);
	waiting_await(A, DN_THROTTLE_IOPS, 1);
	dn_sched_excuse(rig.sched, A);
	dn_sched_excuse(rig.sched, B);
}

static void the_pools_limit_binds_every_account_until_it_is_excused(void **state)
{
	(void)state;
	rig_open((struct dn_sched_config){.rates.iops = 1});
	dn_sched_open(rig.sched, A, 1, (struct dn_rates){0});
	dn_sched_open(rig.sched, B, 1, (struct dn_rates){0});
	pay_dearly((void *)A);
	for (int i = 0; i < 4; i++)
		thread_add(pay_dearly, A + i % 2);
	waiting_await(A, DN_THROTTLE_POOL_IOPS, 2);
	waiting_await(B, DN_THROTTLE_POOL_IOPS, 2);
	dn_sched_excuse(rig.sched, B);
	waiting_await(B, DN_THROTTLE_POOL_IOPS, 0);
	assert_int_equal(usage_of(A).waiting[DN_THROTTLE_POOL_IOPS], 2);
	dn_sched_excuse(rig.sched, A);
}

static void what_is_excused_is_no_debt_of_the_others(void **state)
{
	(void)state;
	rig_open((struct dn_sched_config){.rates.iops = 1});
	dn_sched_open(rig.sched, A, 1, (struct dn_rates){0});
	dn_sched_open(rig.sched, B, 1, (struct dn_rates){0});
	dn_sched_excuse(rig.sched, A);
	pay_dearly((void *)A);
	pay_dearly((void *)B);
	assert_int_equal(usage_of(B).throttled_ns[DN_THROTTLE_POOL_IOPS], 0);
}

static void strict_lends_no_idle_accounts_share(void **state)
{
	(void)state;
	rig_open((struct dn_sched_config){.policy = DN_POLICY_STRICT, .rates.iops = 200000});
	dn_sched_open(rig.sched, A, 1, (struct dn_rates){0});
	for (unsigned idle = B; idle < 200; idle++)
		dn_sched_open(rig.sched, idle, DN_WEIGHT_MAX, (struct dn_rates){0});
	thread_add(pay_dearly, A);
	waiting_await(A, DN_THROTTLE_SHARE, 1);
	dn_sched_excuse(rig.sched, A);
}

static void no_call_is_lost_among_many_threads(void **state)
{
	const enum dn_policy policy = *(enum dn_policy *)*state;
	const uint64_t calls = 200 * THREADS_MAX, iops = 20000;

	rig_open((struct dn_sched_config){.policy = policy, .window_calls = 2, .rates.iops = iops});
	for (unsigned account = A; account <= C; account++)
		dn_sched_open(rig.sched, account, account, (struct dn_rates){.iops = iops / 2});

	uint64_t began_ns = dn_monotonic_ns();

	for (int i = 0; i < THREADS_MAX; i++)
		thread_add(read_and_pay_often, A + i % 3);
	threads_join();
	assert_true(dn_monotonic_ns() - began_ns >= calls * DN_NS_PER_S / iops - 51 * DN_NS_PER_MS);
	for (unsigned account = A; account <= C; account++)
		assert_int_equal(usage_of(account).calls, calls / 3);
}

#define TEST(name) cmocka_unit_test_teardown(name, rig_close)
#define POLICY_TEST(name, policy)                                                                  \
	cmocka_unit_test_prestate_setup_teardown(name, NULL, rig_close, &(enum dn_policy){policy})

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(calls_are_counted_and_go_on_the_tab_unless_prepaid),
		TEST(stuck_calls_give_up_their_places),
		TEST(an_account_without_rivals_is_not_kept_to_the_narrow_window),
		TEST(a_debtor_holds_nobody_up_and_can_be_excused),
		TEST(the_pools_limit_binds_every_account_until_it_is_excused),
		TEST(what_is_excused_is_no_debt_of_the_others),
		TEST(strict_lends_no_idle_accounts_share),
		POLICY_TEST(no_call_is_lost_among_many_threads, DN_POLICY_DRR),
		POLICY_TEST(no_call_is_lost_among_many_threads, DN_POLICY_STRICT),
		POLICY_TEST(no_call_is_lost_among_many_threads, DN_POLICY_FIFO),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
