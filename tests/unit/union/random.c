/* The union beside a plain directory, on the dir backend. */
#include "model.h"

RIG_CASE(random_operations_give_what_a_plain_directory_gives)
{
	model_run(rig, 3000, true);
}

RIG_CASE(they_do_so_where_names_wait_and_losing_those_damages_nothing)
{
	struct dn_layer *disk = rig->disk;

	rig->disk = faulty_create(layer_draw_inos(disk));
	rig->disk_is_faulty = true;
	model_run(rig, 1500, true);
	DN_CALL(rig->disk, destroy);
	rig->disk = disk;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(random_operations_give_what_a_plain_directory_gives),
		RIG_TEST(they_do_so_where_names_wait_and_losing_those_damages_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
