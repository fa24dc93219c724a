/* Changes to names and attributes, where a union is apt to differ from ext4. */
#include <limits.h>
#include <linux/capability.h>
#include <linux/posix_acl.h>
#include <pthread.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

#define ACCESS_ACL "system.posix_acl_access"
#define DEFAULT_ACL "system.posix_acl_default"

RIG_CASE(unlink_hides_a_lower_file_but_leaves_it_intact)
{
	put_file(rig->disk, "/0/etc/motd", "hello");

	assert_ok(unlink_path(rig_mount(rig), "/etc/motd"));

	assert_missing(rig_remount(rig), "/etc/motd");
	assert_file_holds(rig->disk, "/0/etc/motd", "hello");
}

static void put_deletable(struct rig *rig)
{
	static const char *const paths[] = {"gone",	     "changed", "covered",   "kept/stays",
					    "kept/sub/gone", "tree/a",	"tree/sub/b"};

	for (size_t i = 0; i < DN_COUNT(paths); i++)
		put_file(rig->disk, format("/0/%s", paths[i]), "lower");
	assert_int_equal(write_path(rig_mount(rig), "/changed", "x", 1, 0), 1);
	put_file(rig->mount, "/cover", "upper");
	assert_ok(rename_path(rig->mount, "/cover", "/covered", 0));
}

RIG_CASE(lower_files_are_deleted_where_no_file_can_be_made)
{
	static const char *const doomed[] = {"/gone", "/changed", "/covered", "/kept/sub", "/tree"};

	put_deletable(rig);
	faulty_fail(rig->config.upper, FAULTY_MAKE | FAULTY_LINK, 0, -EDQUOT);

	for (size_t i = 0; i < DN_COUNT(doomed); i++)
		remove_tree(rig->mount, doomed[i]);

	char *left = describe(rig->mount, "/", 0);

	assert_same_tree(describe(rig_remount(rig), "/", 0), left);
	for (size_t i = 0; i < DN_COUNT(doomed); i++)
		assert_missing(rig->mount, doomed[i]);
	assert_int_equal(attr_at(rig->mount, "/kept").nlink, 2);
	put_dir(rig->mount, "/tree");
	assert_check_finds(rig, 0, "");

	assert_ok(unlink_path(rig->disk, CONTROL "/format.link"));
	rig_unmount(rig);
	assert_check_finds(rig, CHECK_REPAIR, "hard-links ");
	assert_missing(rig_remount(rig), "/gone");
	assert_missing(rig->mount, "/tree/a");
	assert_file_holds(rig->mount, "/kept/stays", "lower");
}

RIG_CASE(a_deletion_that_is_not_durable_destroys_nothing)
{
	put_deletable(rig);
	faulty_fail(rig->config.upper, FAULTY_MAKE | FAULTY_FSYNC, 0, -ENOSPC);

	assert_ok(unlink_path(rig->mount, "/changed"));
	assert_int_equal(unlink_path(rig->mount, "/covered"), -ENOSPC);

	assert_int_equal(fsync_path(rig->mount, "/kept"), -ENOSPC);
	faulty_fail(rig->config.upper, 0, 0, 0);
	assert_file_holds(rig->mount, "/covered", "upper");
	assert_check_finds(rig, 0, "orphan ");
}

RIG_CASE(a_new_file_is_stored_plainly_at_its_own_path)
{
	put_dir(rig->disk, "/0/etc");
	put_file(rig_mount(rig), "/etc/new/file", "plain");
	rig_unmount(rig);

	assert_file_holds(rig->disk, "/upper/etc/new/file", "plain");
	assert_int_equal(getxattr_path(rig->disk, "/upper/etc/new", "user.danaus.union", NULL, 0),
			 -ENODATA);
}

RIG_CASE(creating_and_unlinking_a_file_cost_one_upper_call_each)
{
	struct dn_layer *upper;
	struct dn_node *dir;

	put_file(rig->disk, "/0/merged/old", "");
	put_dir(rig_mount(rig), "/merged/plain");
	upper = rig->config.upper;
	for (int plain = 0; plain < 2; plain++) {
		struct dn_new_file file = {.mode = S_IFREG | 0644};
		struct dn_node *node;
		struct dn_attr attr;

		dir = node_at(rig->mount, plain ? "/merged/plain" : "/merged");
		faulty_reset_counts(upper);
		assert_ok(DN_CALL(rig->mount, make, dir, "new", &file, &node, &attr));
		DN_CALL(rig->mount, put, node);
		assert_ok(DN_CALL(rig->mount, lookup, dir, "new", &node, &attr));
		DN_CALL(rig->mount, put, node);
		assert_ok(DN_CALL(rig->mount, unlink, dir, "new"));
		DN_CALL(rig->mount, put, dir);

		assert_int_equal(faulty_count(upper, FAULTY_MAKE), 1);
		assert_int_equal(faulty_count(upper, FAULTY_UNLINK), 1);
		assert_int_equal(faulty_count(upper, FAULTY_ANY & ~FAULTY_LOOKUP), 2);
	}
}

RIG_CASE(a_change_that_fails_copies_nothing_up)
{
	put_file(rig->disk, "/0/dir/full/file", "");
	rig_mount(rig);
	faulty_reset_counts(rig->config.upper);

	assert_int_equal(mknod_path(rig->mount, "/dir/full", S_IFDIR), -EEXIST);
	assert_int_equal(rmdir_path(rig->mount, "/dir/full"), -ENOTEMPTY);
	assert_int_equal(unlink_path(rig->mount, "/dir/full"), -EISDIR);
	assert_int_equal(rename_path(rig->mount, "/dir/full/file", "/dir", RENAME_NOREPLACE),
			 -EEXIST);
	assert_int_equal(removexattr_path(rig->mount, "/dir/full/file", "user.a"), -ENODATA);

	assert_int_equal(faulty_count(rig->config.upper, FAULTY_CHANGES), 0);
}

RIG_CASE(a_merged_directory_is_renamed_with_all_that_it_holds)
{
	char *before;

	rig->config.lower_count = 2;
	put_file(rig->disk, "/0/from/dir/sub/top", "top");
	put_file(rig->disk, "/1/from/dir/sub/bottom", "bottom");
	put_file(rig->disk, "/1/to/dir/emptied", "");
	put_file(rig_mount(rig), "/from/dir/new", "new");
	assert_ok(unlink_path(rig->mount, "/to/dir/emptied"));
	before = describe(rig->mount, "/from/dir", DESCRIBE_INOS | DESCRIBE_MTIMES);

	assert_ok(rename_path(rig->mount, "/from/dir", "/to/dir", 0));

	assert_same_tree(describe(rig_remount(rig), "/to/dir", DESCRIBE_INOS | DESCRIBE_MTIMES),
			 before);
	assert_int_equal(attr_at(rig->mount, "/from").nlink, 2);
	put_dir(rig->mount, "/from/dir");
	assert_lists(rig->mount, "/from/dir", "");
}

RIG_CASE(a_lower_file_and_directory_are_exchanged_where_the_backend_cannot)
{
	rig->no_exchange = true;
	put_file(rig->disk, "/0/a/file", "file");
	put_file(rig->disk, "/0/b/dir/inside", "inside");

	assert_ok(rename_path(rig_mount(rig), "/a/file", "/b/dir", RENAME_EXCHANGE));

	assert_int_equal(attr_at(rig->mount, "/a").nlink, 3);
	assert_file_holds(rig_remount(rig), "/b/dir", "file");
	assert_file_holds(rig->mount, "/a/file/inside", "inside");
}

RIG_CASE(hard_links_in_a_lower_stay_one_file)
{
	uint64_t ino;

	put_file(rig->disk, "/0/a", "old");
	assert_ok(link_path(rig->disk, "/0/a", "/0/b"));
	assert_ok(link_path(rig->disk, "/0/a", "/0/c"));
	ino = attr_at(rig_mount(rig), "/a").ino;

	put_file(rig->mount, "/a", "new");
	assert_ok(link_path(rig->mount, "/b", "/d"));
	assert_int_equal(attr_at(rig_remount(rig), "/c").nlink, 4);
	assert_ok(unlink_path(rig->mount, "/a"));
	assert_ok(rename_path(rig->mount, "/b", "/e", 0));

	assert_file_holds(rig_remount(rig), "/c", "new");
	assert_int_equal(attr_at(rig->mount, "/d").nlink, 3);
	assert_int_equal(attr_at(rig->mount, "/e").ino, ino);
	remove_tree(rig->mount, "/");
	assert_lists(rig->disk, CONTROL "/index", "");
}

RIG_CASE(a_node_follows_its_copy_up_and_outlives_its_name)
{
	struct dn_node *file, *dir;

	put_file(rig->disk, "/0/dir/file", "hello");
	file = node_at(rig_mount(rig), "/dir/file");
	dir = node_at(rig->mount, "/dir");
	assert_int_equal(write_path(rig->mount, "/dir/file", "j", 1, 0), 1);
	assert_node_holds(rig->mount, file, "jello", 5);

	remove_tree(rig->mount, "/dir");

	assert_int_equal(DN_CALL(rig->mount, write, file, "y", 1, 4, DN_AUDIENCE_PRIVATE), 1);
	assert_node_holds(rig->mount, file, "jelly", 5);
	assert_int_equal(attr_of(rig->mount, file).nlink + attr_of(rig->mount, dir).nlink, 0);
	assert_int_equal(DN_CALL(rig->mount, link, file, dir, "back"), -ENOENT);
	DN_CALL(rig->mount, put, file);
	DN_CALL(rig->mount, put, dir);
	assert_check_finds(rig, 0, "");
}

RIG_CASE(every_type_of_file_survives_copy_up)
{
	static const char *const paths[] = {"/link", "/fifo", "/socket", "/char", "/block"};
	char *before;

	put_symlink(rig->disk, "/0/link", "target");
	assert_ok(mknod_path(rig->disk, "/0/fifo", S_IFIFO | 0640));
	assert_ok(mknod_path(rig->disk, "/0/socket", S_IFSOCK | 0600));
	put_device(rig->disk, "/0/char", makedev(1, 3));
	assert_ok(make_path(rig->disk, "/0/block",
			    &(struct dn_new_file){.mode = S_IFBLK, .rdev = 7}));
	put_device(rig_mount(rig), "/not-a-whiteout", 0);
	before = describe(rig->mount, "/", DESCRIBE_INOS);

	for (size_t i = 0; i < DN_COUNT(paths); i++) {
		assert_ok(rename_path(rig->mount, paths[i], "/away", 0));
		assert_ok(rename_path(rig->mount, "/away", paths[i], 0));
		assert_int_equal(setxattr_path(rig->mount, paths[i], "user.a", "", 0, 0), -EPERM);
	}

	assert_same_tree(describe(rig_remount(rig), "/", DESCRIBE_INOS), before);
}

RIG_CASE(copy_up_keeps_attributes_and_mtimes_and_inherits_no_acl)
{
	static const struct __attribute__((packed)) {
		uint32_t version;
		struct {
			uint16_t tag, permissions;
			uint32_t id;
		} entries[5];
	} acl = {2,
		 {{ACL_USER_OBJ, 7, -1},
		  {ACL_USER, 5, 42},
		  {ACL_GROUP_OBJ, 5, -1},
		  {ACL_MASK, 5, -1},
		  {ACL_OTHER, 0, -1}}};
	struct vfs_cap_data capability = {VFS_CAP_REVISION_2, {{1 << CAP_NET_RAW, 0}}};
	struct dn_attr attr;
	char *before;

	put_file(rig->disk, "/0/a/b/bare", "no ACL");
	put_file(rig->disk, "/0/a/b/ping", "ping");
	put_xattr(rig->disk, "/0/a/b/ping", "user.note", "kept");
	assert_ok(setxattr_path(rig->disk, "/0/a/b/ping", ACCESS_ACL, &acl, sizeof(acl), 0));
	assert_ok(chmod_path(rig->disk, "/0/a/b/ping", 06750));
	assert_ok(setxattr_path(rig->disk, "/0/a/b/ping", "security.capability", &capability,
				sizeof(capability), 0));
	assert_ok(setxattr_path(rig->disk, "/0", DEFAULT_ACL, &acl, sizeof(acl), 0));
	assert_ok(setxattr_path(rig->disk, "/0/a", DEFAULT_ACL, &acl, sizeof(acl), 0));
	before = describe(rig_mount(rig), "/", DESCRIBE_INOS | DESCRIBE_MTIMES);

	for (size_t i = 0; i < 3; i++) {
		const char *path = (const char *[]){"/a/b/bare", "/a/b/ping", "/a/b"}[i];

		attr = attr_at(rig->mount, path);
		assert_ok(setattr_path(rig->mount, path, &attr, DN_SET_ATIME));
	}

	assert_same_tree(describe(rig_remount(rig), "/", DESCRIBE_INOS | DESCRIBE_MTIMES), before);
	put_file(rig->mount, "/a/heir", "");
	assert_true(getxattr_path(rig->mount, "/a/heir", ACCESS_ACL, NULL, 0) > 0);
}

RIG_CASE(markers_can_be_neither_seen_nor_forged)
{
	const char *longest = strdupa(format(".wh.%0251d", 0));
	char value[8];

	put_file(rig->disk, "/0/dir/kept", "");
	put_file(rig->disk, "/0/dir/gone", "");
	assert_ok(unlink_path(rig_mount(rig), "/dir/gone"));
	assert_missing(rig->mount, "/dir/.wh.gone");
	assert_missing(rig->mount, "/.wh..wh.danaus");
	assert_int_equal(removexattr_path(rig->mount, "/dir", "user.danaus.union"), -ENODATA);

	put_file(rig->mount, "/dir/.wh.kept", "");
	put_file(rig->mount, "/dir/.wh~.wh.kept", "");
	put_file(rig->mount, "/dir/.wh..wh..opq", "");
	put_file(rig->mount, "/.wh..wh.danaus/format", "mine");
	put_file(rig->mount, format("/%s", longest), "long");
	put_xattr(rig->mount, "/dir", "user.danaus.union", "mine");
	put_xattr(rig->mount, "/dir", "user.overlay.opaque", "y");

	assert_lists(rig_remount(rig), "/dir", ".wh..wh..opq .wh.kept .wh~.wh.kept kept");
	assert_lists(rig->mount, "/.wh..wh.danaus", "format");
	assert_file_holds(rig->mount, format("/%s", longest), "long");
	assert_int_equal(getxattr_path(rig->mount, "/dir", "user.danaus.union", value, 8), 4);
}

RIG_CASE(a_record_makes_room_for_attributes_and_holds_a_path_of_any_length)
{
	static const char value[4000];
	char path[2000] = "";

	for (size_t used = 0; used < 1500;)
		used += snprintf(path + used, sizeof(path) - used, "/%0250d", 0);
	put_file(rig->disk, format("/0%s/deep", path), "deep");
	put_file(rig->disk, format("/0%.251s/full", path), "full");
	put_file(rig->disk, format("/0%.251s/filled", path), "filled");
	assert_ok(setxattr_path(rig->disk, format("/0%.251s/full", path), "user.a", value,
				sizeof(value), 0));
	rig_mount(rig);

	assert_ok(rename_path(rig->mount, format("%s/deep", path), "/deep", 0));
	assert_ok(rename_path(rig->mount, format("%.251s/full", path), "/full", 0));
	assert_ok(rename_path(rig->mount, format("%.251s/filled", path), "/filled", 0));
	assert_ok(setxattr_path(rig->mount, "/filled", "user.a", value, sizeof(value), 0));

	assert_check_finds(rig, 0, "");
	assert_file_holds(rig_remount(rig), "/deep", "deep");
	assert_file_holds(rig->mount, "/filled", "filled");
	assert_int_equal(getxattr_path(rig->mount, "/full", "user.a", NULL, 0), sizeof(value));
	remove_tree(rig->mount, "/");
	assert_lists(rig->disk, CONTROL "/index", "");
}

RIG_CASE(remembered_directories_are_bounded_and_listing_is_linear)
{
	enum {
		COUNT = 9000
	};

	put_dir(rig->disk, "/0/many");
	for (int i = 0; i < COUNT; i++)
		assert_ok(mknod_path(rig->disk, format("/0/many/%d", i), S_IFDIR | 0755));
	rig_mount(rig);
	faulty_reset_counts(rig->lowers[0]);
	free(list_names(rig->mount, "/many"));
	assert_in_range(faulty_count(rig->lowers[0], FAULTY_ANY), 1, 4);

	for (int i = 0; i < COUNT; i++)
		attr_at(rig->mount, format("/many/%d", i));

	assert_in_range(faulty_references(rig->lowers[0]), 1, 2 * 7000);
}

static void *unlink_slow(void *mount)
{
	return unlink_path(mount, "/dir/slow") ? mount : NULL;
}

RIG_CASE(a_slow_change_delays_no_other_name_of_its_directory)
{
	pthread_t thread;
	void *failed;

	put_file(rig->disk, "/0/dir/slow", "");
	put_file(rig->disk, "/0/dir/other", "old");
	put_file(rig_mount(rig), "/dir/first", "");
	faulty_block(rig->config.upper, FAULTY_MAKE, 1);
	assert_ok(pthread_create(&thread, NULL, unlink_slow, rig->mount));
	faulty_await_blocked(rig->config.upper, 1);

	put_file(rig->mount, "/dir/other", "new");
	assert_ok(rename_path(rig->mount, "/dir/other", "/dir/first", 0));

	faulty_unblock(rig->config.upper);
	assert_ok(pthread_join(thread, &failed));
	assert_null(failed);
	assert_lists(rig->mount, "/dir", "first");
}

struct racer {
	pthread_t thread;
	struct dn_layer *mount;
	uint64_t seed;
};

static int ignore_entry(void *context, const char *name, uint64_t ino, uint32_t type)
{
	(void)context, (void)name, (void)ino, (void)type;
	return 0;
}

static int list_path(struct dn_layer *layer, const char *path)
{
	struct dn_node *dir;
	struct dn_attr attr;
	int status = lookup_path(layer, path, &dir, &attr);

	if (!status) {
		status = DN_CALL(layer, list, dir, ignore_entry, NULL);
		DN_CALL(layer, put, dir);
	}
	return status;
}

static int race_once(struct dn_layer *mount, uint64_t dice)
{
	const char *dirs[] = {format("/top/%d", (int)(dice & 3)),
			      format("/top/%d", (int)(dice >> 2 & 3))};
	const char *from = format("%s/%d", dirs[0], (int)(dice >> 4 & 3));
	const char *to = format("%s/%d", dirs[1], (int)(dice >> 6 & 3));
	char byte;

	switch ((dice >> 8) % 11) {
	case 0:
		return rename_path(mount, from, to, 0);
	case 1:
		return rename_path(mount, from, to, RENAME_EXCHANGE);
	case 2:
		return rename_path(mount, dirs[0], dirs[1], dice >> 20 & RENAME_EXCHANGE);
	case 3:
		return link_path(mount, from, to);
	case 4:
		return unlink_path(mount, from);
	case 5:
		return rmdir_path(mount, dirs[0]);
	case 6:
		return mknod_path(mount, dirs[0], S_IFDIR | 0755);
	case 7:
		return list_path(mount, dirs[0]);
	case 8:
		return (int)write_path(mount, from, "x", 1, (dice >> 20) % (3 * BLOCK));
	case 9:
		return truncate_path(mount, from, (dice >> 20) % 3 * BLOCK);
	default:
		return (int)read_path(mount, from, &byte, 1, 0);
	}
}

static void *race(void *argument)
{
	struct racer *racer = argument;

	for (uint64_t i = 0; i < 150; i++) {
		int status = race_once(racer->mount, dn_mix(dn_mix(racer->seed + i)));

		if (status < 0 && status != -ENOENT && status != -EEXIST && status != -ENOTEMPTY)
			return racer;
	}
	return NULL;
}

RIG_CASE(racing_changes_leave_a_sound_tree)
{
	struct racer racers[4];
	void *failed;

	rig->no_exchange = true;
	for (int dir = 0; dir < 4; dir++) {
		for (int file = 0; file < 3; file++)
			free(put_pattern(rig->disk, format("/0/top/%d/%d", dir, file),
					 2 * BLOCK + 9));
		assert_ok(link_path(rig->disk, "/0/top/0/0", format("/0/top/%d/3", dir)));
	}
	for (uint64_t round = 0; round < 4; round++) {
		rig_mount(rig);
		for (size_t i = 0; i < DN_COUNT(racers); i++) {
			racers[i] =
				(struct racer){.mount = rig->mount, .seed = round << 32 | i << 16};
			assert_ok(pthread_create(&racers[i].thread, NULL, race, &racers[i]));
		}
		for (size_t i = 0; i < DN_COUNT(racers); i++) {
			assert_ok(pthread_join(racers[i].thread, &failed));
			assert_null(failed);
		}
		char *before = describe(rig->mount, "/", DESCRIBE_INOS);

		assert_check_finds(rig, 0, "");
		assert_same_tree(describe(rig_mount(rig), "/", DESCRIBE_INOS), before);
		rig_unmount(rig);
		remove_tree(rig->disk, "/upper");
	}
}

static bool use_as_nobody(const char *path)
{
	struct rig *rig;
	bool worked;

	if (setgid(65534) || setuid(65534))
		return false;
	rig = rig_create(scratch_layer(path));
	put_file(rig->disk, "/0/dir/file", "hello");
	put_symlink(rig->disk, "/0/dir/link", "file");
	assert_ok(chmod_path(rig->disk, "/0/dir/file", 0444));
	assert_ok(chmod_path(rig->disk, "/0/dir", 0555));
	worked = write_path(rig_mount(rig), "/dir/file", "j", 1, 0) == 1 &&
		 !rename_path(rig->mount, "/dir/link", "/link", 0) &&
		 !rename_path(rig->mount, "/dir", "/moved", 0);
	assert_file_holds(rig_remount(rig), "/moved/file", "jello");
	return worked && S_ISLNK(attr_at(rig->mount, "/link").mode) &&
	       attr_at(rig->mount, "/moved").mode == (S_IFDIR | 0555);
}

RIG_CASE(an_unprivileged_service_can_do_it_all)
{
	int status;
	pid_t child;

	assert_ok(chmod(rig->path, 0777));
	if (!(child = fork())) {
		setenv("CMOCKA_TEST_ABORT", "1", 1);
		_exit(!use_as_nobody(rig->path));
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(unlink_hides_a_lower_file_but_leaves_it_intact),
		RIG_TEST(lower_files_are_deleted_where_no_file_can_be_made),
		RIG_TEST(a_deletion_that_is_not_durable_destroys_nothing),
		RIG_TEST(a_new_file_is_stored_plainly_at_its_own_path),
		RIG_TEST(creating_and_unlinking_a_file_cost_one_upper_call_each),
		RIG_TEST(a_change_that_fails_copies_nothing_up),
		RIG_TEST(a_merged_directory_is_renamed_with_all_that_it_holds),
		RIG_TEST(a_lower_file_and_directory_are_exchanged_where_the_backend_cannot),
		RIG_TEST(hard_links_in_a_lower_stay_one_file),
		RIG_TEST(a_node_follows_its_copy_up_and_outlives_its_name),
		RIG_TEST(every_type_of_file_survives_copy_up),
		RIG_TEST(copy_up_keeps_attributes_and_mtimes_and_inherits_no_acl),
		RIG_TEST(markers_can_be_neither_seen_nor_forged),
		RIG_TEST(a_record_makes_room_for_attributes_and_holds_a_path_of_any_length),
		RIG_TEST(remembered_directories_are_bounded_and_listing_is_linear),
		RIG_TEST(a_slow_change_delays_no_other_name_of_its_directory),
		RIG_TEST(racing_changes_leave_a_sound_tree),
		RIG_TEST(an_unprivileged_service_can_do_it_all),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
