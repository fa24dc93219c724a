/* The contract: directories and their entries. */
#include <limits.h>
#include <sys/sysmacros.h>

#include "support/contract_cases.h"

CONTRACT(a_new_layer_is_an_empty_directory)
{
	struct statvfs usage;

	assert_true(S_ISDIR(attr_at(layer, "/").mode));
	assert_lists(layer, "/", "");
	assert_missing(layer, "/absent");
	assert_ok(DN_CALL(layer, statfs, &usage));
	assert_int_equal(usage.f_namemax, NAME_MAX);
}

CONTRACT(a_taken_name_cannot_be_made_again)
{
	put_file(layer, "/file", "kept");
	put_dir(layer, "/dir");
	put_symlink(layer, "/link", "absent");

	const char *taken[] = {"/file", "/dir", "/link"};

	for (size_t i = 0; i < DN_COUNT(taken); i++) {
		assert_int_equal(mknod_path(layer, taken[i], S_IFREG | 0644), -EEXIST);
		assert_int_equal(mknod_path(layer, taken[i], S_IFDIR | 0755), -EEXIST);
		assert_int_equal(mknod_path(layer, taken[i], S_IFIFO | 0644), -EEXIST);
		assert_int_equal(link_path(layer, "/file", taken[i]), -EEXIST);
	}
	assert_file_holds(layer, "/file", "kept");
	assert_lists(layer, "/", "dir file link");
}

CONTRACT(names_may_be_long_and_odd)
{
	char longest[NAME_MAX + 1] = {0};
	const char *names[] = {memset(longest, 'n', NAME_MAX), "a b\n\xff", "...", "-"};

	for (size_t i = 0; i < DN_COUNT(names); i++) {
		put_file(layer, names[i], "odd");
		assert_lists(layer, "/", names[i]);
		assert_file_holds(layer, names[i], "odd");
		assert_ok(unlink_path(layer, names[i]));
	}
}

struct census {
	struct dn_attr expected[8];
	unsigned seen;
};

static int census_take(void *context, const char *name, uint64_t ino, uint32_t type)
{
	struct census *census = context;
	const struct dn_attr *expected = &census->expected[*name - '0'];

	census->seen++;
	return ino == expected->ino && type == (expected->mode & S_IFMT) ? 0 : -EBADMSG;
}

CONTRACT(every_type_is_made_and_listed_as_such)
{
	const uint32_t types[] = {S_IFREG, S_IFDIR, S_IFLNK, S_IFIFO, S_IFSOCK, S_IFCHR, S_IFBLK};
	unsigned count = DN_COUNT(types) - (geteuid() ? 2 : 0);
	struct census census = {0};

	for (unsigned i = 0; i < count; i++) {
		/* No driver has this number: it is set aside for experiments. */
		uint64_t rdev = S_ISCHR(types[i]) || S_ISBLK(types[i]) ? makedev(60, 300) : 0;
		struct dn_new_file file = {.mode = types[i] | 0777,
					   .uid = geteuid(),
					   .gid = getegid(),
					   .rdev = rdev,
					   .target = "target"};
		char name[] = {'0' + i, 0};

		assert_ok(make_path(layer, name, &file));
		census.expected[i] = attr_at(layer, name);
		assert_int_equal(census.expected[i].mode, file.mode);
		assert_int_equal(census.expected[i].rdev, rdev);
		for (unsigned other = 0; other < i; other++)
			assert_int_not_equal(census.expected[other].ino, census.expected[i].ino);
	}
	assert_ok(DN_CALL(layer, list, contract_hold(test, "/"), census_take, &census));
	assert_int_equal(census.seen, count);
}

static int count_down(void *context, const char *name, uint64_t ino, uint32_t type)
{
	(void)name;
	(void)ino;
	(void)type;
	return --*(int *)context ? 0 : 7;
}

CONTRACT(a_listing_is_whole_unless_the_visitor_ends_it)
{
	struct dn_node *root = contract_hold(test, "/");
	char name[NAME_MAX];
	int left = 1000;

	for (int i = 0; i < 200; i++) {
		snprintf(name, sizeof(name), "%0200d", i);
		assert_ok(mknod_path(layer, name, S_IFREG | 0644));
	}
	assert_ok(DN_CALL(layer, list, root, count_down, &left));
	assert_int_equal(left, 800);
	left = 3;
	assert_int_equal(DN_CALL(layer, list, root, count_down, &left), 7);
	assert_int_equal(left, 0);
}

CONTRACT(a_symbolic_link_is_never_followed)
{
	char target[16];

	put_file(layer, "/dir/file", "kept");
	put_symlink(layer, "/link", "dir/file");

	struct dn_node *link = contract_hold(test, "/link");

	assert_true(S_ISLNK(attr_of(layer, link).mode));
	assert_int_equal(attr_of(layer, link).size, 8);
	assert_int_equal(DN_CALL(layer, readlink, link, target, sizeof(target)), 8);
	assert_memory_equal(target, "dir/file", 8);
	assert_int_equal(DN_CALL(layer, readlink, link, target, 3), 3);
	assert_ok(setattr_path(layer, "/link", &(struct dn_attr){.mtime = {5, 0}}, DN_SET_MTIME));
	assert_int_equal(attr_of(layer, link).mtime.tv_sec, 5);
	assert_int_not_equal(attr_at(layer, "/dir/file").mtime.tv_sec, 5);
	assert_ok(link_path(layer, "/link", "/second"));
	assert_true(S_ISLNK(attr_at(layer, "/second").mode));
	assert_ok(unlink_path(layer, "/link"));
	assert_file_holds(layer, "/dir/file", "kept");
}

CONTRACT(removal_fails_as_on_ext4)
{
	put_file(layer, "/dir/file", "");

	assert_int_equal(unlink_path(layer, "/absent"), -ENOENT);
	assert_int_equal(rmdir_path(layer, "/absent"), -ENOENT);
	assert_int_equal(rmdir_path(layer, "/dir"), -ENOTEMPTY);
	assert_ok(unlink_path(layer, "/dir/file"));
	assert_missing(layer, "/dir/file");
	assert_ok(rmdir_path(layer, "/dir"));
	assert_lists(layer, "/", "");
}

CONTRACT(hard_links_are_one_file)
{
	put_file(layer, "/a", "one");
	put_dir(layer, "/dir");

	struct dn_node *node = contract_hold(test, "/a");

	assert_ok(link_path(layer, "/a", "/dir/b"));
	assert_ptr_equal(contract_hold(test, "/dir/b"), node);
	assert_int_equal(attr_of(layer, node).nlink, 2);
	put_file(layer, "/dir/b", "two");
	assert_file_holds(layer, "/a", "two");
	assert_ok(rename_path(layer, "/a", "/dir/b", 0));
	assert_lists(layer, "/", "a dir");
	assert_ok(unlink_path(layer, "/a"));
	assert_int_equal(attr_of(layer, node).nlink, 1);
	assert_file_holds(layer, "/dir/b", "two");
}

CONTRACT(rename_moves_and_replaces)
{
	put_file(layer, "/from/file", "new");
	put_file(layer, "/to/file", "old");
	put_file(layer, "/full/file", "");

	uint64_t ino = attr_at(layer, "/from/file").ino;

	assert_ok(rename_path(layer, "/from/file", "/to/file", 0));
	assert_missing(layer, "/from/file");
	assert_int_equal(attr_at(layer, "/to/file").ino, ino);
	assert_int_equal(rename_path(layer, "/absent", "/other", 0), -ENOENT);
	assert_int_equal(rename_path(layer, "/to", "/full", 0), -ENOTEMPTY);
	assert_ok(rename_path(layer, "/to", "/from", 0));
	assert_file_holds(layer, "/from/file", "new");
	assert_lists(layer, "/", "from full");
}

static bool is_refused(struct contract *test, unsigned flag)
{
	put_file(test->layer, "/a", "a");
	put_file(test->layer, "/dir/b", "b");
	if (!(test->fixture->refused_rename_flags & flag))
		return false;
	assert_int_equal(rename_path(test->layer, "/a", "/dir/b", flag), -EINVAL);
	assert_file_holds(test->layer, "/a", "a");
	assert_file_holds(test->layer, "/dir/b", "b");
	return true;
}

CONTRACT(rename_noreplace_spares_the_target)
{
	if (is_refused(test, RENAME_NOREPLACE))
		return;
	assert_int_equal(rename_path(layer, "/a", "/dir/b", RENAME_NOREPLACE), -EEXIST);
	assert_file_holds(layer, "/dir/b", "b");
	assert_ok(rename_path(layer, "/a", "/dir/c", RENAME_NOREPLACE));
	assert_ok(rename_path(layer, "/dir", "/moved", RENAME_NOREPLACE));
	assert_file_holds(layer, "/moved/c", "a");
	assert_int_equal(attr_at(layer, "/moved/c").nlink, 1);
	assert_lists(layer, "/", "moved");
}

CONTRACT(rename_exchange_swaps)
{
	if (is_refused(test, RENAME_EXCHANGE))
		return;

	struct dn_node *a = contract_hold(test, "/a"), *b = contract_hold(test, "/dir/b");

	assert_int_equal(rename_path(layer, "/a", "/absent", RENAME_EXCHANGE), -ENOENT);
	assert_ok(rename_path(layer, "/a", "/dir/b", RENAME_EXCHANGE));
	assert_node_holds(layer, a, "a", 1);
	assert_node_holds(layer, b, "b", 1);
	assert_ptr_equal(contract_hold(test, "/a"), b);
	assert_ptr_equal(contract_hold(test, "/dir/b"), a);
}

CONTRACT(a_change_of_entries_moves_the_directorys_mtime)
{
	const struct dn_attr old = {.mtime = {5, 0}};

	put_dir(layer, "/dir");
	assert_ok(setattr_path(layer, "/dir", &old, DN_SET_MTIME));
	put_file(layer, "/dir/file", "");
	assert_true(attr_at(layer, "/dir").mtime.tv_sec > 5);
	assert_ok(setattr_path(layer, "/dir", &old, DN_SET_MTIME));
	assert_ok(unlink_path(layer, "/dir/file"));
	assert_true(attr_at(layer, "/dir").mtime.tv_sec > 5);
}

const struct contract_case contract_names[] = {
	CONTRACT_CASE(a_new_layer_is_an_empty_directory),
	CONTRACT_CASE(a_taken_name_cannot_be_made_again),
	CONTRACT_CASE(names_may_be_long_and_odd),
	CONTRACT_CASE(every_type_is_made_and_listed_as_such),
	CONTRACT_CASE(a_listing_is_whole_unless_the_visitor_ends_it),
	CONTRACT_CASE(a_symbolic_link_is_never_followed),
	CONTRACT_CASE(removal_fails_as_on_ext4),
	CONTRACT_CASE(hard_links_are_one_file),
	CONTRACT_CASE(rename_moves_and_replaces),
	CONTRACT_CASE(rename_noreplace_spares_the_target),
	CONTRACT_CASE(rename_exchange_swaps),
	CONTRACT_CASE(a_change_of_entries_moves_the_directorys_mtime),
	{0},
};
