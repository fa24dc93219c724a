#include "core/table.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

enum {
	THREADS = 4,
	ROUNDS = 50000,
};

static atomic_int releases, faults;

long dn_file_release(struct dn_file *file)
{
	file->ino = 0;
	releases++;
	return -EIO;
}

static struct dn_file *open_at(int fd, dn_node_id node, int flags)
{
	struct dn_file *file = dn_file_new();

	file->node = file->ino = node;
	file->type = S_IFREG;
	file->flags = flags;
	dn_table_set(fd, file);
	dn_file_put(file);
	return file;
}

static bool keep_none(struct dn_file *file)
{
	(void)file;
	return false;
}

static int empty_table(void **state)
{
	(void)state;
	dn_table_inherit(keep_none);
	releases = 0;
	return 0;
}

static void a_file_is_released_with_its_last_descriptor_and_user(void **state)
{
	struct dn_file *file = open_at(3, 7, O_RDONLY), *taken;

	(void)state;
	dn_table_set(9, file);
	assert_ptr_equal(dn_table_get(9), file);
	assert_true(dn_table_take(3, &taken));
	assert_int_equal(dn_file_put(taken), 0);
	dn_table_set(9, NULL);

	assert_false(dn_table_any_light());
	assert_int_equal(releases, 0);
	assert_int_equal(dn_file_put(file), -EIO);
	assert_int_equal(releases, 1);
}

static void numbers_outside_the_table_are_never_light(void **state)
{
	const int numbers[] = {AT_FDCWD, -1, DN_TABLE_FDS, INT32_MAX};
	struct dn_file *taken;

	(void)state;
	open_at(DN_TABLE_FDS - 1, 7, O_RDONLY);

	for (size_t i = 0; i < DN_COUNT(numbers); i++) {
		assert_null(dn_table_get(numbers[i]));
		assert_true(dn_table_take(numbers[i], &taken) && !taken);
	}
	assert_int_equal(dn_table_next_light(0), DN_TABLE_FDS - 1);
	assert_int_equal(dn_table_next_light(DN_TABLE_FDS), -1);
}

static void the_lowest_free_file_is_taken_until_none_is_left(void **state)
{
	struct dn_file *chosen = NULL;

	(void)state;
	for (uint32_t i = 0; i < DN_TABLE_FILES; i++) {
		struct dn_file *file = dn_file_new();

		assert_int_equal(dn_file_index(file), i);
		chosen = i == 100 ? file : chosen;
	}
	assert_null(dn_file_new());
	dn_file_put(chosen);
	assert_ptr_equal(dn_file_new(), chosen);
}

static void a_held_descriptor_can_be_used_but_not_closed(void **state)
{
	struct dn_file *file = open_at(3, 7, O_RDONLY), *other = open_at(4, 8, O_RDONLY), *taken;

	(void)state;
	assert_false(dn_table_hold(3, other));
	assert_true(dn_table_hold(3, file));

	assert_false(dn_table_take(3, &taken));
	assert_ptr_equal(dn_table_get(3), file);
	dn_table_set(3, NULL);
	assert_true(dn_table_take(3, &taken) && !taken);
}

static void peeking_finds_only_readable_regular_files(void **state)
{
	(void)state;
	open_at(3, 7, O_RDWR);
	open_at(4, 8, O_WRONLY);
	open_at(5, 9, O_RDONLY)->type = S_IFDIR;

	assert_int_equal(dn_table_peek_readable(3), 7);
	for (int fd = 4; fd <= 6; fd++)
		assert_int_equal(dn_table_peek_readable(fd), 0);
}

static bool keep_node_7(struct dn_file *file)
{
	return file->node == 7;
}

static void a_child_forgets_the_references_of_threads_it_does_not_have(void **state)
{
	struct dn_file *kept = open_at(3, 7, O_RDONLY);

	(void)state;
	dn_table_set(5, kept);
	open_at(4, 8, O_RDONLY);
	assert_true(dn_table_get(3) && dn_table_get(4) && dn_table_hold(5, kept));

	dn_table_inherit(keep_node_7);

	assert_false(dn_table_is_light(4));
	dn_table_set(3, NULL);
	assert_int_equal(releases, 0);
	assert_true(dn_table_take(5, &kept));
	assert_int_equal(dn_file_put(kept), -EIO);
}

static void *churn(void *unused)
{
	for (int round = 1; round <= ROUNDS; round++) {
		struct dn_file *file;

		open_at(round % 2, round, O_RDONLY);
		if ((file = dn_table_get(round % 3))) {
			faults += !file->ino;
			dn_file_put(file);
		}
		if (round % 5 == 0 && dn_table_take(0, &file) && file)
			dn_file_put(file);
	}
	return unused;
}

static void racing_threads_release_each_file_once_and_use_none_after(void **state)
{
	pthread_t threads[THREADS];

	(void)state;
	for (int i = 0; i < THREADS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, churn, NULL), 0);
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	dn_table_set(0, NULL);
	dn_table_set(1, NULL);

	assert_int_equal(faults, 0);
	assert_int_equal(releases, THREADS * ROUNDS);
	assert_false(dn_table_any_light());
}

static void a_file_whose_user_never_returns_is_released_once(void **state)
{
	struct dn_file *file = open_at(3, 7, O_RDONLY);

	(void)state;
	open_at(4, 8, O_RDONLY);
	assert_false(dn_table_find_orphans());
	assert_ptr_equal(dn_table_get(3), file);
	assert_true(dn_table_find_orphans());
	dn_table_release_orphans();
	assert_int_equal(releases, 0);

	dn_table_set(3, NULL);
	for (int sweep = 0; sweep < 2; sweep++) {
		assert_false(dn_table_find_orphans());
		dn_table_release_orphans();
	}
	assert_ptr_not_equal(open_at(5, 9, O_RDONLY), file);
	dn_file_put(file);
	assert_int_equal(releases, 1);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup(name, empty_table)
	const struct CMUnitTest tests[] = {
		TEST(a_file_is_released_with_its_last_descriptor_and_user),
		TEST(a_file_whose_user_never_returns_is_released_once),
		TEST(numbers_outside_the_table_are_never_light),
		TEST(the_lowest_free_file_is_taken_until_none_is_left),
		TEST(a_held_descriptor_can_be_used_but_not_closed),
		TEST(peeking_finds_only_readable_regular_files),
		TEST(a_child_forgets_the_references_of_threads_it_does_not_have),
		TEST(racing_threads_release_each_file_once_and_use_none_after),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
