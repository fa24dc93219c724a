/* The union beside a plain directory, on the dir backend. */
#include "model.h"

RIG_CASE(random_operations_give_what_a_plain_directory_gives)
{
	model_run(rig, 3000, true);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(random_operations_give_what_a_plain_directory_gives),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
