#include "support/contract_cases.h"

struct run {
	struct contract test;
	const struct contract_case *promise;
};

struct dn_node *contract_hold(struct contract *test, const char *path)
{
	struct dn_node *node = node_at(test->layer, path);

	assert_true(test->held_count < DN_COUNT(test->held));
	return test->held[test->held_count++] = node;
}

void contract_outwait(struct timespec time)
{
	struct timespec now;

	while (!clock_gettime(CLOCK_REALTIME_COARSE, &now) && contract_ns(now) <= contract_ns(time))
		usleep(500);
}

static int case_setup(void **state)
{
	struct contract *test = &((struct run *)*state)->test;

	test->state = test->fixture->context;
	test->layer = test->fixture->create(&test->state);
	return test->layer ? 0 : -1;
}

static void case_run(void **state)
{
	struct run *run = *state;

	run->promise->run(&run->test, run->test.layer);
}

static int case_teardown(void **state)
{
	struct contract *test = &((struct run *)*state)->test;

	while (test->held_count)
		DN_CALL(test->layer, put, test->held[--test->held_count]);
	test->fixture->destroy(test->layer, test->state);
	return 0;
}

int contract_run(const struct contract_fixture *fixture)
{
	const struct contract_case *lists[] = {contract_names, contract_attrs, contract_data,
					       contract_nodes};
	struct CMUnitTest tests[64];
	struct run runs[DN_COUNT(tests)];
	size_t count = 0;

	for (size_t i = 0; i < DN_COUNT(lists); i++) {
		for (const struct contract_case *each = lists[i]; each->name; each++, count++) {
			assert_true(count < DN_COUNT(tests));
			runs[count] = (struct run){{.fixture = fixture}, each};
			tests[count] = (struct CMUnitTest){each->name, case_run, case_setup,
							   case_teardown, &runs[count]};
		}
	}
	print_message("The contract of %s\n", fixture->name);
	return _cmocka_run_group_tests(fixture->name, tests, count, NULL, NULL);
}
