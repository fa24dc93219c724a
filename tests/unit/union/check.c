/* Each kind of damage is found without a write, mended, and then gone. */
#include <limits.h>

#include "rig.h"

#define RECORD "user.danaus.union"
#define SIZE (3 * BLOCK)

static struct {
	char *tree;
	char partial[PATH_MAX], map[PATH_MAX], whole[PATH_MAX], linked[PATH_MAX];
} used;

static void remember(char *room, const char *path)
{
	snprintf(room, PATH_MAX, "%s", path);
}

/* Leaves an upper layer that has one of everything, unmounted. */
static int used_setup(void **state)
{
	struct rig *rig = *state = rig_create(NULL);

	free(put_pattern(rig->disk, "/0/sub/partial", SIZE));
	put_file(rig->disk, "/0/sub/whole", "lower");
	put_file(rig->disk, "/0/sub/one", "linked");
	assert_ok(link_path(rig->disk, "/0/sub/one", "/0/sub/two"));
	assert_ok(link_path(rig->disk, "/0/sub/one", "/0/sub/three"));
	put_file(rig->disk, "/0/sub/old/inside", "inside");
	rig_mount(rig);
	assert_int_equal(write_path(rig->mount, "/sub/partial", "new", 3, BLOCK), 3);
	assert_ok(rename_path(rig->mount, "/sub/partial", "/partial", 0));
	put_file(rig->mount, "/sub/whole", "upper");
	assert_ok(rename_path(rig->mount, "/sub/whole", "/whole", 0));
	assert_ok(unlink_path(rig->mount, "/sub/two"));
	assert_ok(rename_path(rig->mount, "/sub/old", "/new", 0));
	put_file(rig->mount, "/plain/file", "plain");
	remember(used.partial, index_path(rig, "/partial", "file"));
	remember(used.map, index_path(rig, "/partial", "map"));
	remember(used.whole, index_path(rig, "/whole", "file"));
	remember(used.linked, index_path(rig, "/sub/one", "file"));
	used.tree = describe(rig->mount, "/", DESCRIBE_INOS);
	rig_unmount(rig);
	return 0;
}

static int used_teardown(void **state)
{
	free(used.tree);
	return rig_teardown(state);
}

static void assert_mends(struct rig *rig, unsigned how, const char *kinds)
{
	assert_check_finds(rig, how, kinds);
	assert_check_finds(rig, how | CHECK_REPAIR, kinds);
	assert_check_finds(rig, 0, "");
	rig_remount(rig);
}

static void assert_restores(struct rig *rig, unsigned how, const char *kinds)
{
	assert_mends(rig, how, kinds);
	assert_same_tree(describe(rig->mount, "/", DESCRIBE_INOS), strdup(used.tree));
}

static void ignore_finding(void *context, const struct dn_union_finding *finding)
{
	(void)context;
	(void)finding;
}

/* The path of the only file in lost+found. */
static const char *lost_file(struct rig *rig)
{
	char *names = list_names(rig->mount, "/" DN_UNION_LOST_NAME);
	const char *path = format("/" DN_UNION_LOST_NAME "/%s", names);

	assert_true(*names && !strchr(names, ' '));
	free(names);
	return path;
}

RIG_CASE(a_sound_layer_has_no_findings_and_the_file_table_s_directory_is_left_out)
{
	put_file(rig->disk, "/upper/" DN_RESERVED_PREFIX "open/.wh.odd", "whatever");

	assert_check_finds(rig, 0, "");
}

RIG_CASE(leftovers_are_removed)
{
	put_file(rig->disk, CONTROL "/work/0000000000000001.new", "staged");
	put_file(rig->disk, "/upper/sub/.wh.nothing", "");
	put_file(rig->disk, CONTROL "/index/0000000000000001.map", "");

	assert_restores(rig, 0, "interrupted needless-whiteout leftover ");
}

RIG_CASE(a_missing_work_directory_is_made_again)
{
	remove_tree(rig->disk, CONTROL "/work");

	assert_refused(rig, -EUCLEAN, "danaus check");
	assert_restores(rig, 0, "control ");
}

RIG_CASE(a_damaged_format_file_is_written_again_only_on_the_user_s_word)
{
	struct dn_union_check_options options = {.repair = true};

	put_file(rig->disk, CONTROL "/format", "danaus-union 1\nlower nonsense\n");

	assert_refused(rig, -EUCLEAN, "--accept-lowers");
	rig_open(rig);
	assert_int_equal(dn_union_check(&rig->config, &options, NULL), -EUCLEAN);
	assert_restores(rig, CHECK_ACCEPT, "format ");
	rig_unmount(rig);
	assert_ok(unlink_path(rig->disk, CONTROL "/format"));
	assert_refused(rig, -EUCLEAN, "--accept-lowers");
	assert_restores(rig, CHECK_ACCEPT, "format ");
}

RIG_CASE(a_lower_that_has_been_touched_is_accepted_on_the_user_s_word)
{
	struct timespec before = attr_at(rig->disk, "/0/sub/partial").ctime;

	while (attr_at(rig->disk, "/0/sub/partial").ctime.tv_nsec == before.tv_nsec)
		assert_ok(chmod_path(rig->disk, "/0/sub/partial", 0644));

	assert_check_finds(rig, CHECK_REPAIR, "origin-ctime! ");
	assert_restores(rig, CHECK_ACCEPT, "origin-ctime ");
}

RIG_CASE(a_lost_or_damaged_map_is_rebuilt_from_the_blocks)
{
	assert_ok(unlink_path(rig->disk, used.map));
	assert_restores(rig, 0, "block-map ");
	rig_unmount(rig);
	put_file(rig->disk, used.map, "odd");
	assert_restores(rig, 0, "block-map ");
}

RIG_CASE(a_copy_that_left_the_index_is_put_back)
{
	assert_ok(unlink_path(rig->disk, used.whole));

	assert_restores(rig, 0, "unindexed-copy ");
}

RIG_CASE(broken_hard_links_are_joined_again)
{
	struct dn_attr attr = attr_at(rig->disk, used.whole);
	char record[100];
	ssize_t size = getxattr_path(rig->disk, used.whole, RECORD, record, sizeof(record));

	assert_ok(unlink_path(rig->disk, CONTROL "/format.link"));
	assert_ok(unlink_path(rig->disk, "/upper/whole"));
	put_file(rig->disk, "/upper/whole", "upper");
	assert_ok(setxattr_path(rig->disk, "/upper/whole", RECORD, record, size, 0));
	assert_ok(setattr_path(rig->disk, "/upper/whole", &attr, DN_SET_MTIME));

	assert_restores(rig, CHECK_ONLY_DAMAGE, "twin-copy hard-links ");
}

RIG_CASE(a_directory_that_lost_its_record_merges_again)
{
	assert_ok(removexattr_path(rig->disk, "/upper/sub", RECORD));
	assert_check_finds(rig, CHECK_REPAIR, "directory-record ");
	rig_unmount(rig);
	put_xattr(rig->disk, "/upper/sub", RECORD, "garbage");
	assert_restores(rig, CHECK_ONLY_DAMAGE, "directory-record ");
}

RIG_CASE(a_renamed_directory_gets_its_whiteout_back)
{
	assert_ok(unlink_path(rig->disk, "/upper/sub/.wh.old"));

	assert_restores(rig, 0, "missing-whiteout ");
}

RIG_CASE(of_two_directories_with_one_origin_one_becomes_plain)
{
	char record[100];
	ssize_t size = getxattr_path(rig->disk, "/upper/new", RECORD, record, sizeof(record));

	assert_ok(setxattr_path(rig->disk, "/upper/plain", RECORD, record, size, 0));

	assert_mends(rig, 0, "twin-directory ");
	assert_int_not_equal(attr_at(rig->mount, "/new").ino, attr_at(rig->mount, "/plain").ino);
	assert_file_holds(rig->mount, "/plain/file", "plain");
}

RIG_CASE(a_directory_whose_origin_is_gone_keeps_its_own_entries)
{
	put_file(rig->disk, "/upper/new/mine", "mine");
	remove_tree(rig->disk, "/0/sub/old");

	assert_mends(rig, CHECK_ACCEPT | CHECK_SALVAGE | CHECK_ONLY_DAMAGE,
		     "directory-origin format ");
	assert_lists(rig->mount, "/new", "mine");
}

RIG_CASE(a_link_count_is_set_right)
{
	assert_ok(unlink_path(rig->disk, "/upper/sub/.wh.two"));

	assert_mends(rig, 0, "link-count ");
	assert_int_equal(attr_at(rig->mount, "/sub/two").nlink, 3);
}

RIG_CASE(a_copy_without_a_name_or_data_is_removed)
{
	assert_ok(unlink_path(rig_mount(rig), "/sub/three"));
	rig_unmount(rig);
	put_file(rig->disk, "/upper/sub/.wh.one", "");

	assert_mends(rig, 0, "orphan ");
	assert_missing(rig->disk, used.linked);
}

RIG_CASE(a_copy_without_a_name_keeps_its_data_in_lost_and_found)
{
	assert_ok(unlink_path(rig->disk, "/upper/whole"));

	assert_mends(rig, 0, "orphan ");
	assert_file_holds(rig->mount, lost_file(rig), "upper");
}

RIG_CASE(a_directory_without_whiteouts_that_lost_its_record_is_noticed)
{
	put_file(rig->disk, "/0/sub/old/deep/file", "lower");
	put_file(rig_mount(rig), "/new/deep/mine", "");
	rig_unmount(rig);
	assert_ok(removexattr_path(rig->disk, "/upper/new/deep", RECORD));

	assert_mends(rig, 0, "directory-record ");
	assert_lists(rig->mount, "/new/deep", "file mine");
}

RIG_CASE(a_map_that_has_lost_settled_blocks_is_noticed_even_after_an_interrupted_repair)
{
	struct dn_union_check_options options = {.repair = true, .report = ignore_finding};

	assert_ok(fsync_path(rig_mount(rig), "/partial"));
	rig_unmount(rig);
	assert_ok(truncate_path(rig->disk, used.map, 0));
	rig_open(rig);
	faulty_fail(rig->config.upper, FAULTY_WRITE, 1, -ENOSPC);
	assert_int_equal(dn_union_check(&rig->config, &options, NULL), -ENOSPC);

	assert_restores(rig, 0, "block-map ");
}

RIG_CASE(a_repair_over_the_wrong_lowers_or_without_the_records_changes_nothing)
{
	struct dn_union_check_options options = {
		.repair = true, .accept_lowers = true, .report = ignore_finding};

	rig->lower_paths[0] = "/mistyped";
	rig_open(rig);
	assert_int_equal(dn_union_check(&rig->config, &options, NULL), -EXDEV);
	assert_int_equal(faulty_count(rig->config.upper, FAULTY_CHANGES), 0);
	rig_close(rig);

	rig->lower_paths[0] = "/0";
	assert_ok(removexattr_path(rig->disk, CONTROL "/format", RECORD));
	rig_open(rig);
	options.salvage = true;
	assert_int_equal(dn_union_check(&rig->config, &options, NULL), -EUCLEAN);
	assert_int_equal(faulty_count(rig->config.upper, FAULTY_CHANGES), 0);
}

RIG_CASE(a_copy_with_a_damaged_record_leaves_its_blocks_in_lost_and_found)
{
	char block[3];

	put_xattr(rig->disk, used.partial, RECORD,
		  "0123456789012345678901234567890123456789012345");

	assert_mends(rig, 0, "record leftover ");
	assert_missing(rig->mount, "/partial");
	assert_int_equal(read_path(rig->mount, lost_file(rig), block, 3, BLOCK), 3);
	assert_memory_equal(block, "new", 3);
}

RIG_CASE(a_whole_copy_outlives_a_change_to_its_origin)
{
	put_file(rig->disk, "/0/sub/whole", "something else");

	assert_mends(rig, 0, "origin ");
	assert_file_holds(rig->mount, "/whole", "upper");
}

RIG_CASE(files_among_the_union_s_own_go_to_lost_and_found)
{
	put_file(rig->disk, "/upper/sub/.wh.two", "by hand");

	assert_mends(rig, 0, "stray-file ");
	assert_file_holds(rig->mount, lost_file(rig), "by hand");
	assert_missing(rig->mount, "/sub/two");
}

RIG_CASE(a_held_file_whose_intent_is_lost_goes_to_lost_and_found)
{
	assert_ok(rename_path(rig->disk, "/upper/plain/file", CONTROL "/work/0000000000000007.held",
			      0));

	assert_refused(rig, -EUCLEAN, "danaus check --repair");
	assert_mends(rig, 0, "held-file ");
	assert_file_holds(rig->mount, lost_file(rig), "plain");
}

#define USED_TEST(function) cmocka_unit_test_setup_teardown(function, used_setup, used_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		USED_TEST(a_sound_layer_has_no_findings_and_the_file_table_s_directory_is_left_out),
		USED_TEST(leftovers_are_removed),
		USED_TEST(a_missing_work_directory_is_made_again),
		USED_TEST(a_damaged_format_file_is_written_again_only_on_the_user_s_word),
		USED_TEST(a_lower_that_has_been_touched_is_accepted_on_the_user_s_word),
		USED_TEST(a_lost_or_damaged_map_is_rebuilt_from_the_blocks),
		USED_TEST(a_copy_that_left_the_index_is_put_back),
		USED_TEST(broken_hard_links_are_joined_again),
		USED_TEST(a_directory_that_lost_its_record_merges_again),
		USED_TEST(a_renamed_directory_gets_its_whiteout_back),
		USED_TEST(of_two_directories_with_one_origin_one_becomes_plain),
		USED_TEST(a_directory_whose_origin_is_gone_keeps_its_own_entries),
		USED_TEST(a_link_count_is_set_right),
		USED_TEST(a_copy_without_a_name_or_data_is_removed),
		USED_TEST(a_copy_without_a_name_keeps_its_data_in_lost_and_found),
		USED_TEST(a_directory_without_whiteouts_that_lost_its_record_is_noticed),
		USED_TEST(
			a_map_that_has_lost_settled_blocks_is_noticed_even_after_an_interrupted_repair),
		USED_TEST(a_repair_over_the_wrong_lowers_or_without_the_records_changes_nothing),
		USED_TEST(a_copy_with_a_damaged_record_leaves_its_blocks_in_lost_and_found),
		USED_TEST(a_whole_copy_outlives_a_change_to_its_origin),
		USED_TEST(files_among_the_union_s_own_go_to_lost_and_found),
		USED_TEST(a_held_file_whose_intent_is_lost_goes_to_lost_and_found),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
