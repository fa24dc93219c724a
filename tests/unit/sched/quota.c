/* The quota libservice, over a directory. */
#include "libservices/quota.h"

#include <fcntl.h>
#include <stdio.h>

#include "libservices/dir/dir.h"
#include "support/faulty.h"
#include "support/layers.h"
#include "support/scratch.h"

#define UNIT ((uint64_t)4096)
#define LIMIT (100 * UNIT)

static struct {
	char *path;
	struct dn_layer *dir, *faulty, *layer;
	uint64_t sum_bytes; /* what the backend says */
	unsigned sums_asked;
} rig;

static int sum(void *context, uint64_t *bytes)
{
	*bytes = *(uint64_t *)context;
	rig.sums_asked++;
	return 0;
}

static int rig_open(void **state)
{
	(void)state;
	rig.path = scratch_create();
	assert_ok(dn_dir_create(&(struct dn_dir_config){.path = rig.path}, &rig.dir, NULL));
	rig.layer = rig.faulty = faulty_create(rig.dir);
	return 0;
}

static void quota_start(bool stable, uint64_t settle_ns)
{
	const struct dn_quota_config config = {LIMIT, 8, sum, &rig.sum_bytes, settle_ns};

	rig.faulty->stable = stable;
	assert_ok(dn_quota_wrap(&config, &rig.layer));
}

static int rig_close(void **state)
{
	(void)state;
	assert_int_equal(faulty_references(rig.faulty), 0);
	DN_CALL(rig.layer, destroy);
	DN_CALL(rig.dir, destroy);
	scratch_remove(rig.path);
	return 0;
}

static void put_sized(struct dn_layer *layer, const char *path, uint64_t units)
{
	put_file(layer, path, "");
	assert_ok(truncate_path(layer, path, units * UNIT));
}

static uint64_t units_used(void)
{
	struct statvfs usage;

	assert_ok(DN_CALL(rig.layer, statfs, &usage));
	assert_int_equal(usage.f_blocks * usage.f_frsize, LIMIT);
	return (usage.f_blocks - usage.f_bfree) * usage.f_frsize / UNIT;
}

static void the_last_byte_fits_and_the_next_does_not(void **state)
{
	(void)state;
	put_sized(rig.dir, "/old/deep/file", 60);
	quota_start(true, 0);
	put_file(rig.layer, "/new", "");

	struct dn_node *node = node_at(rig.layer, "/new");

	assert_int_equal(write_path(rig.layer, "/new", "x", 1, 40 * UNIT - 1), 1);
	assert_int_equal(write_path(rig.layer, "/new", "x", 1, 40 * UNIT), -EDQUOT);
	assert_int_equal(truncate_path(rig.layer, "/new", 40 * UNIT + 1), -EDQUOT);
	assert_int_equal(truncate_path(rig.layer, "/new", INT64_MAX), -EDQUOT);
	assert_int_equal(DN_CALL(rig.layer, fallocate, node, 0, 40 * UNIT, 1), -EDQUOT);
	assert_int_equal(attr_of(rig.layer, node).size, 40 * UNIT);
	assert_int_equal(write_path(rig.layer, "/new", "y", 1, 0), 1);
	DN_CALL(rig.layer, put, node);
}

static void every_way_of_losing_bytes_frees_them(void **state)
{
	(void)state;
	quota_start(true, 0);
	put_sized(rig.layer, "/cut", 10);
	put_sized(rig.layer, "/linked", 20);
	put_sized(rig.layer, "/replaced", 30);
	assert_ok(link_path(rig.layer, "/linked", "/twin"));
	assert_ok(truncate_path(rig.layer, "/cut", 4 * UNIT));
	assert_int_equal(units_used(), 54);
	assert_ok(rename_path(rig.layer, "/cut", "/replaced", RENAME_EXCHANGE));
	assert_ok(rename_path(rig.layer, "/cut", "/cut", 0));
	assert_ok(unlink_path(rig.layer, "/twin"));
	assert_int_equal(units_used(), 54);
	assert_ok(rename_path(rig.layer, "/replaced", "/cut", 0));
	assert_ok(unlink_path(rig.layer, "/linked"));
	assert_int_equal(units_used(), 4);
}

static void a_failed_change_leaves_the_count_as_it_was(void **state)
{
	(void)state;
	quota_start(true, 0);
	put_sized(rig.layer, "/file", 10);
	faulty_fail(rig.faulty, FAULTY_CHANGES, 0, -EIO);
	assert_int_equal(write_path(rig.layer, "/file", "x", 1, 50 * UNIT), -EIO);
	assert_int_equal(truncate_path(rig.layer, "/file", 50 * UNIT), -EIO);
	assert_int_equal(truncate_path(rig.layer, "/file", 0), -EIO);
	assert_int_equal(unlink_path(rig.layer, "/file"), -EIO);
	assert_int_equal(units_used(), 10);
}

static void a_tree_that_is_over_its_quota_can_shrink(void **state)
{
	(void)state;
	put_sized(rig.dir, "/file", 300);
	assert_ok(link_path(rig.dir, "/file", "/twin"));
	quota_start(true, 0);
	assert_int_equal(write_path(rig.layer, "/file", "x", 1, 300 * UNIT), -EDQUOT);
	assert_ok(truncate_path(rig.layer, "/file", 200 * UNIT));
	assert_ok(truncate_path(rig.layer, "/file", 50 * UNIT));
	assert_int_equal(units_used(), 50);
}

static void a_large_tree_starts_from_the_backends_sum(void **state)
{
	(void)state;
	for (char path[] = "/dir/a"; path[5] < 'k'; path[5]++)
		put_file(rig.dir, path, "");
	rig.sum_bytes = 70 * UNIT;
	quota_start(true, UINT64_MAX);
	put_sized(rig.layer, "/file", 10);
	rig.sum_bytes = 0;
	assert_int_equal(units_used(), 80);
}

static void what_others_change_is_seen_once_it_has_settled(void **state)
{
	(void)state;
	put_sized(rig.dir, "/theirs", 100);
	quota_start(false, 0);
	put_file(rig.layer, "/ours", "");
	assert_int_equal(write_path(rig.layer, "/ours", "x", 1, 0), -EDQUOT);
	assert_ok(unlink_path(rig.dir, "/theirs"));
	assert_int_equal(write_path(rig.layer, "/ours", "x", 1, 0), 1);
}

static void the_backend_is_prompted_only_when_its_old_sum_would_refuse(void **state)
{
	(void)state;
	rig.sums_asked = 0;
	quota_start(true, 0);
	put_sized(rig.layer, "/old", 60);
	assert_ok(unlink_path(rig.layer, "/old"));
	put_sized(rig.layer, "/new", 40);
	assert_int_equal(rig.sums_asked, 0);
	assert_ok(truncate_path(rig.layer, "/new", 41 * UNIT));
	assert_int_equal(rig.sums_asked, 1);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, rig_open, rig_close)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(the_last_byte_fits_and_the_next_does_not),
		TEST(every_way_of_losing_bytes_frees_them),
		TEST(a_failed_change_leaves_the_count_as_it_was),
		TEST(a_tree_that_is_over_its_quota_can_shrink),
		TEST(a_large_tree_starts_from_the_backends_sum),
		TEST(what_others_change_is_seen_once_it_has_settled),
		TEST(the_backend_is_prompted_only_when_its_old_sum_would_refuse),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
