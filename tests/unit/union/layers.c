/* What shows of the lower layers, and which upper layers are refused. */
#include <sys/sysmacros.h>

#include "rig.h"

RIG_CASE(the_top_layer_wins_and_directories_merge)
{
	rig->config.lower_count = 3;
	put_file(rig->disk, "/0/etc/motd", "top");
	put_file(rig->disk, "/1/etc/motd", "middle");
	put_file(rig->disk, "/1/etc/one/x", "");
	put_file(rig->disk, "/2/etc/two/y", "");
	put_file(rig->disk, "/0/split/above", "");
	put_file(rig->disk, "/1/split", "a file between two directories");
	put_file(rig->disk, "/2/split/below", "");
	rig_mount(rig);

	assert_file_holds(rig->mount, "/etc/motd", "top");
	assert_lists(rig->mount, "/etc", "motd one two");
	assert_int_equal(attr_at(rig->mount, "/etc").nlink, 4);
	assert_lists(rig->mount, "/split", "above");
	assert_int_equal(attr_at(rig->mount, "/").nlink, 4);
}

RIG_CASE(whiteouts_of_both_kinds_hide_what_is_below_and_themselves)
{
	rig->config.lower_count = 2;
	put_file(rig->disk, "/1/by-file", "");
	put_file(rig->disk, "/1/by-device/inside", "");
	put_file(rig->disk, "/1/replaced/old", "");
	put_file(rig->disk, "/0/.wh.by-file", "");
	put_device(rig->disk, "/0/by-device", 0);
	put_file(rig->disk, "/0/.wh.replaced", "");
	put_file(rig->disk, "/0/replaced/new", "");
	put_device(rig->disk, "/0/replaced/alone", 0);
	put_device(rig->disk, "/0/null", makedev(1, 3));
	rig_mount(rig);

	assert_missing(rig->mount, "/replaced/alone");
	assert_missing(rig->mount, "/by-file");
	assert_missing(rig->mount, "/.wh.by-file");
	assert_missing(rig->mount, "/by-device");
	assert_lists(rig->mount, "/", "null replaced");
	assert_lists(rig->mount, "/replaced", "new");
}

RIG_CASE(opaque_directories_of_every_kind_hide_what_is_below_and_their_marks)
{
	static const char *const marks[] = {"trusted.overlay.opaque", "user.overlay.opaque",
					    "user.fuseoverlayfs.opaque", NULL};
	char value[8];

	rig->config.lower_count = 2;
	for (size_t i = 0; i < DN_COUNT(marks); i++) {
		put_file(rig->disk, format("/1/%zu/old", i), "");
		put_file(rig->disk, format("/0/%zu/new", i), "");
		if (marks[i])
			put_xattr(rig->disk, format("/0/%zu", i), marks[i], "y");
		else
			put_file(rig->disk, format("/0/%zu/.wh..wh..opq", i), "");
	}
	rig_mount(rig);

	for (size_t i = 0; i < DN_COUNT(marks); i++) {
		const char *mark = marks[i] ? marks[i] : "user.none";

		assert_lists(rig->mount, format("/%zu", i), "new");
		assert_int_equal(getxattr_path(rig->mount, format("/%zu", i), mark, value, 8),
				 -ENODATA);
		assert_ok(chmod_path(rig->mount, format("/%zu", i), 0700));
		assert_int_equal(getxattr_path(rig->mount, format("/%zu", i), mark, value, 8),
				 -ENODATA);
	}
}

static uint64_t lower_calls(struct rig *rig)
{
	uint64_t calls = 0;

	for (size_t i = 0; i < rig->config.lower_count; i++) {
		calls += faulty_count(rig->lowers[i], FAULTY_ANY);
		faulty_reset_counts(rig->lowers[i]);
	}
	return calls;
}

RIG_CASE(a_warm_lookup_costs_the_same_under_128_layers)
{
	rig->config.lower_count = RIG_LOWERS_MAX;
	for (size_t i = 0; i < RIG_LOWERS_MAX; i++)
		put_file(rig->disk, format("/%zu/dir/%zu", i, i), format("%zu", i));
	rig_mount(rig);
	for (size_t i = 0; i < RIG_LOWERS_MAX; i++)
		assert_file_holds(rig->mount, format("/dir/%zu", i), format("%zu", i));

	lower_calls(rig);
	attr_at(rig->mount, "/dir/0");
	assert_int_equal(lower_calls(rig), 2);
	attr_at(rig->mount, "/dir/127");
	assert_int_equal(lower_calls(rig), 2);
	assert_missing(rig->mount, "/dir/never-asked-before");
	assert_int_equal(lower_calls(rig), 1);
}

RIG_CASE(a_lower_file_counts_only_the_links_that_show)
{
	rig->config.lower_count = 2;
	put_file(rig->disk, "/1/dir/a", "x");
	put_dir(rig->disk, "/1/gone");
	assert_ok(link_path(rig->disk, "/1/dir/a", "/1/b"));
	assert_ok(link_path(rig->disk, "/1/dir/a", "/1/dir/covered"));
	assert_ok(link_path(rig->disk, "/1/dir/a", "/1/gone/c"));
	put_file(rig->disk, "/0/dir/covered", "");
	put_file(rig->disk, "/0/.wh.gone", "");

	assert_int_equal(attr_at(rig_mount(rig), "/b").nlink, 2);
}

RIG_CASE(one_inode_in_two_layers_is_two_files)
{
	rig->config.lower_count = 2;
	put_file(rig->disk, "/1/a", "same");
	put_dir(rig->disk, "/0");
	assert_ok(link_path(rig->disk, "/1/a", "/0/b"));
	rig_mount(rig);

	put_file(rig->mount, "/a", "changed");

	assert_int_not_equal(attr_at(rig->mount, "/a").ino, attr_at(rig->mount, "/b").ino);
	assert_file_holds(rig->mount, "/b", "same");
}

RIG_CASE(without_an_upper_layer_every_change_is_refused)
{
	rig->upper_path = NULL;
	put_file(rig->disk, "/0/dir/file", "x");
	rig_mount(rig);

	assert_true(rig->mount->read_only);
	assert_int_equal(mknod_path(rig->mount, "/new", S_IFREG), -EROFS);
	assert_int_equal(unlink_path(rig->mount, "/dir/file"), -EROFS);
	assert_int_equal(rename_path(rig->mount, "/dir", "/other", 0), -EROFS);
	assert_int_equal(write_path(rig->mount, "/dir/file", "y", 1, 0), -EROFS);
	assert_int_equal(chmod_path(rig->mount, "/dir", 0700), -EROFS);
	assert_int_equal(setxattr_path(rig->mount, "/dir", "user.a", "", 0, 0), -EROFS);
	assert_ok(fsync_path(rig->mount, "/dir/file"));
	assert_file_holds(rig->mount, "/dir/file", "x");
}

RIG_CASE(a_new_upper_layer_takes_the_lower_root_s_attributes_unless_it_has_its_own)
{
	put_dir(rig->disk, "/0");
	assert_ok(chmod_path(rig->disk, "/0", 01777));
	assert_int_equal(attr_at(rig_mount(rig), "/").mode, S_IFDIR | 01777);
	rig_unmount(rig);

	rig->upper_path = "/private";
	assert_ok(mknod_path(rig->disk, "/private", S_IFDIR | 0700));
	assert_int_equal(attr_at(rig_mount(rig), "/").mode, S_IFDIR | 0700);
}

static void use_once(struct rig *rig)
{
	rig->config.lower_count = 2;
	put_file(rig->disk, "/0/dir/file", "zero");
	put_file(rig->disk, "/1/other", "one");
	assert_int_equal(write_path(rig_mount(rig), "/dir/file", "h", 1, 0), 1);
	rig_unmount(rig);
}

RIG_CASE(a_newer_format_is_refused)
{
	use_once(rig);
	put_file(rig->disk, CONTROL "/format", "danaus-union 3\nanything\n");

	assert_refused(rig, -EPROTONOSUPPORT, "version 3");
}

RIG_CASE(other_lowers_are_refused)
{
	use_once(rig);

	rig->config.lower_count = 1;
	assert_refused(rig, -EXDEV, "over 2 lower layers, not the 1 given");
	rig->config.lower_count = 2;
	rig->lower_paths[0] = "/1";
	rig->lower_paths[1] = "/0";
	assert_refused(rig, -EXDEV, "lower layer 1 (/1) is not the one");
}

RIG_CASE(a_lower_that_was_deleted_and_made_again_is_refused)
{
	struct dn_attr root, file;

	use_once(rig);
	root = attr_at(rig->disk, "/1");
	file = attr_at(rig->disk, "/1/other");
	do {
		remove_tree(rig->disk, "/1");
		put_file(rig->disk, "/1/other", "two");
		assert_ok(setattr_path(rig->disk, "/1/other", &file, DN_SET_MTIME));
	} while (attr_at(rig->disk, "/1/other").ctime.tv_nsec == file.ctime.tv_nsec);
	assert_ok(setattr_path(rig->disk, "/1", &root, DN_SET_MTIME));

	assert_refused(rig, -EXDEV, "made anew");
}

RIG_CASE(layers_that_have_moved_are_accepted)
{
	use_once(rig);
	put_dir(rig->disk, "/elsewhere");
	assert_ok(rename_path(rig->disk, "/0", rig->lower_paths[0] = "/elsewhere/top", 0));
	assert_ok(rename_path(rig->disk, "/upper", rig->upper_path = "/elsewhere/upper", 0));

	assert_file_holds(rig_mount(rig), "/dir/file", "hero");
}

RIG_CASE(a_copy_whose_origin_has_changed_is_refused_rather_than_misread)
{
	struct dn_attr attr;

	use_once(rig);
	put_file(rig->disk, "/0/dir/file", "something else");
	rig_mount(rig);

	assert_int_equal(stat_path(rig->mount, "/dir/file", &attr), -EIO);
	assert_file_holds(rig->mount, "/other", "one");
}

RIG_CASE(a_changed_file_whose_origin_was_replaced_is_refused_rather_than_forgotten)
{
	struct dn_attr attr;

	put_file(rig->disk, "/0/dir/deep/file", "old");
	put_file(rig_mount(rig), "/dir/deep/file", "mine");
	rig_unmount(rig);
	put_file(rig->disk, "/0/dir/deep/next", "new");
	assert_ok(rename_path(rig->disk, "/0/dir/deep/next", "/0/dir/deep/file", 0));
	assert_int_equal(stat_path(rig_mount(rig), "/dir/deep/file", &attr), -EIO);
}

RIG_CASE(what_only_overlayfs_can_follow_is_refused)
{
	struct dn_attr attr;

	rig->config.lower_count = 2;
	put_file(rig->disk, "/1/file", "data");
	put_file(rig->disk, "/0/file", "");
	assert_ok(truncate_path(rig->disk, "/0/file", 4));
	put_xattr(rig->disk, "/0/file", "trusted.overlay.metacopy", "");
	put_dir(rig->disk, "/0/moved");
	put_xattr(rig->disk, "/0/moved", "trusted.overlay.redirect", "/old");

	assert_int_equal(stat_path(rig_mount(rig), "/file", &attr), -EIO);
	assert_int_equal(stat_path(rig->mount, "/moved", &attr), -EIO);
}

RIG_CASE(an_upper_layer_that_has_files_but_no_format_is_refused)
{
	put_file(rig->disk, "/upper/precious", "");

	assert_refused(rig, -ENOTEMPTY, "as the top lower layer");
}

RIG_CASE(an_upper_layer_that_was_copied_carelessly_is_refused)
{
	use_once(rig);
	assert_ok(unlink_path(rig->disk, CONTROL "/format.link"));
	assert_refused(rig, -EMLINK, "without its hard links");
	assert_ok(removexattr_path(rig->disk, CONTROL "/format", "user.danaus.union"));
	assert_refused(rig, -EUCLEAN, "without its extended attributes");
}

RIG_CASE(an_upper_layer_serves_as_a_lower_one_over_its_own_lowers)
{
	uint8_t *bytes = put_pattern(rig->disk, "/0/dir/big", 3 * BLOCK);
	char *before;

	put_file(rig->disk, "/0/doomed", "");
	rig_mount(rig);
	assert_int_equal(write_path(rig->mount, "/dir/big", memset(bytes, 1, 9), 9, 0), 9);
	assert_ok(rename_path(rig->mount, "/dir", "/moved", 0));
	assert_ok(unlink_path(rig->mount, "/doomed"));
	put_file(rig->mount, "/.wh.moved", "no whiteout");
	put_device(rig->mount, "/zero", 0);
	before = describe(rig->mount, "/", DESCRIBE_MTIMES);
	rig_unmount(rig);

	rig->upper_path = "/next";
	rig->lower_paths[0] = "/upper";
	assert_refused(rig, -EXDEV, "another union's upper layer");
	rig->lower_paths[1] = "/0";
	rig->config.lower_count = 2;
	assert_same_tree(describe(rig_mount(rig), "/", DESCRIBE_MTIMES), before);
	assert_int_equal(
		write_path(rig->mount, "/moved/big", memset(bytes + BLOCK, 2, 9), 9, BLOCK), 9);
	assert_ok(unlink_path(rig->mount, "/.wh.moved"));

	assert_lists(rig_remount(rig), "/", "moved zero");
	assert_file_bytes(rig->mount, "/moved/big", bytes, 3 * BLOCK);
	assert_check_finds(rig, 0, "");
	free(bytes);
}

/* Every upper layer that has ever been written depends on these. */
RIG_CASE(the_stored_format_is_the_specified_one)
{
	static const uint8_t map[16] = {2};
	uint8_t record[64];
	uint64_t ino;

	free(put_pattern(rig->disk, "/0/big", 3 * BLOCK));
	put_file(rig->disk, "/0/gone", "");
	put_file(rig->disk, format("/0/%0200d", 0), "");
	ino = attr_at(rig->disk, "/0/big").ino;
	rig_mount(rig);
	assert_int_equal(write_path(rig->mount, "/big", "x", 1, BLOCK), 1);
	assert_ok(unlink_path(rig->mount, "/gone"));
	assert_ok(unlink_path(rig->mount, format("/%0200d", 0)));
	put_file(rig->mount, "/.wh.mine", "");
	assert_int_equal(attr_at(rig->mount, "/big").ino, ino + ((uint64_t)1 << 48));
	assert_ok(DN_CALL(rig->mount, fsync, NULL));

	assert_lists(
		rig->disk, "/upper",
		".wh..wh.212b936018e5564084cc1b146ca47d59 .wh..wh.danaus .wh.gone .wh~.wh.mine");
	assert_lists(rig->disk, CONTROL, "format format.link index work");
	assert_file_bytes(rig->disk, index_path(rig, "/big", "map"), map, sizeof(map));
	assert_int_equal(getxattr_path(rig->disk, index_path(rig, "/big", "file"),
				       "user.danaus.union", record, sizeof(record)),
			 56);
	assert_memory_equal(record, "\2\10\0\0\0\0\0\0", 8);
	assert_memory_equal(record + 8, &ino, 8);
	assert_memory_equal(record + 16, "\0\0\3\0\0\0\0\0", 8);
	assert_memory_equal(record + 52, "/big", 4);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(the_top_layer_wins_and_directories_merge),
		RIG_TEST(whiteouts_of_both_kinds_hide_what_is_below_and_themselves),
		RIG_TEST(opaque_directories_of_every_kind_hide_what_is_below_and_their_marks),
		RIG_TEST(a_warm_lookup_costs_the_same_under_128_layers),
		RIG_TEST(a_lower_file_counts_only_the_links_that_show),
		RIG_TEST(one_inode_in_two_layers_is_two_files),
		RIG_TEST(without_an_upper_layer_every_change_is_refused),
		RIG_TEST(a_new_upper_layer_takes_the_lower_root_s_attributes_unless_it_has_its_own),
		RIG_TEST(a_newer_format_is_refused),
		RIG_TEST(other_lowers_are_refused),
		RIG_TEST(a_lower_that_was_deleted_and_made_again_is_refused),
		RIG_TEST(layers_that_have_moved_are_accepted),
		RIG_TEST(a_copy_whose_origin_has_changed_is_refused_rather_than_misread),
		RIG_TEST(a_changed_file_whose_origin_was_replaced_is_refused_rather_than_forgotten),
		RIG_TEST(what_only_overlayfs_can_follow_is_refused),
		RIG_TEST(an_upper_layer_that_has_files_but_no_format_is_refused),
		RIG_TEST(an_upper_layer_that_was_copied_carelessly_is_refused),
		RIG_TEST(an_upper_layer_serves_as_a_lower_one_over_its_own_lowers),
		RIG_TEST(the_stored_format_is_the_specified_one),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
