/* Creations and removals that wait for write-back. */
#include <fcntl.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "rig.h"

#define NAME_CHANGES (FAULTY_MAKE | FAULTY_UNLINK)

/* The backend has then taken a creation and a removal, so the next ones wait. It has /dir/old. */
static struct rig *rig_primed(unsigned age_ms)
{
	struct rig *rig = rig_create_deferring(age_ms);

	put_file(rig->upper, "/dir/old", "old");
	put_file(rig->upper, "/dir/first", "");
	assert_ok(DN_CALL(rig->upper, fsync, NULL));
	assert_ok(unlink_path(rig->upper, "/dir/first"));
	faulty_reset_counts(rig->backend);
	return rig;
}

static int setup(void **state)
{
	*state = rig_primed(RIG_NEVER_MS);
	return 0;
}

static int sync_path(struct rig *rig, const char *path)
{
	struct dn_node *node = node_at(rig->upper, path);
	int status = DN_CALL(rig->upper, fsync, node);

	DN_CALL(rig->upper, put, node);
	return status;
}

static void remount(struct rig *rig)
{
	DN_CALL(rig->upper, destroy);
	rig->upper = layer_let_names_wait(rig_branch(rig, "/upper", DN_EXCLUSIVE));
}

static void a_file_that_is_removed_first_never_reaches_the_backend(void **state)
{
	struct rig *rig = *state;

	for (int i = 0; i < 100; i++) {
		put_file(rig->upper, "/dir/brief", "text");
		assert_ok(truncate_path(rig->upper, "/dir/brief", 2));
		assert_file_holds(rig->upper, "/dir/brief", "te");
		assert_ok(unlink_path(rig->upper, "/dir/brief"));
	}
	assert_int_equal(faulty_count(rig->backend, FAULTY_ANY), 0);
	assert_ok(DN_CALL(rig->upper, fsync, NULL));
	assert_int_equal(faulty_count(rig->backend, NAME_CHANGES | FAULTY_WRITE), 0);
}

static void a_name_that_is_replaced_often_is_replaced_once(void **state)
{
	struct rig *rig = *state;

	for (int i = 0; i < 10; i++) {
		assert_ok(unlink_path(rig->upper, "/dir/old"));
		assert_missing(rig->upper, "/dir/old");
		put_file(rig->upper, "/dir/old", "new");
	}
	assert_int_equal(mknod_path(rig->upper, "/dir/old", S_IFREG), -EEXIST);
	assert_file_holds(rig->disk, "/upper/dir/old", "old");
	assert_ok(sync_path(rig, "/dir/old"));
	assert_file_holds(rig->disk, "/upper/dir/old", "new");
	assert_int_equal(faulty_count(rig->backend, NAME_CHANGES), 2);
}

static void a_file_and_its_directory_end_up_as_programs_saw_them(void **state)
{
	struct rig *rig = *state;

	put_file(rig->upper, "/dir/new", "text");
	assert_ok(mknod_path(rig->upper, "/dir/empty", S_IFREG | 0640));
	assert_ok(setattr_path(rig->upper, "/dir/new", &(struct dn_attr){.mode = 04711},
			       DN_SET_MODE));

	const char *const paths[] = {"/dir", "/dir/new", "/dir/empty"};
	struct dn_attr seen[DN_COUNT(paths)];

	for (size_t i = 0; i < DN_COUNT(paths); i++)
		seen[i] = attr_at(rig->upper, paths[i]);
	assert_lists(rig->disk, "/upper/dir", "old");
	remount(rig);
	for (size_t i = 0; i < DN_COUNT(paths); i++) {
		struct dn_attr now = attr_at(rig->upper, paths[i]);

		assert_int_equal(now.ino, seen[i].ino);
		assert_int_equal(now.mode, seen[i].mode);
		assert_memory_equal(&now.mtime, &seen[i].mtime, sizeof(now.mtime));
	}
}

static void fsync_delivers_a_files_name_or_all_of_a_directorys(void **state)
{
	struct rig *rig = *state;

	put_file(rig->upper, "/dir/a", "a");
	put_file(rig->upper, "/dir/b", "b");
	assert_missing(rig->upper, "/elsewhere");
	put_file(rig->upper, "/elsewhere", "");
	assert_ok(sync_path(rig, "/dir/a"));
	assert_lists(rig->disk, "/upper/dir", "a old");
	assert_ok(sync_path(rig, "/dir"));
	assert_lists(rig->disk, "/upper/dir", "a b old");
	assert_lists(rig->disk, "/upper", "dir");
}

static void any_fsync_comes_after_every_removal(void **state)
{
	struct rig *rig = *state;

	put_file(rig->upper, "/other/journal", "stale");
	put_file(rig->upper, "/data", "");
	assert_ok(DN_CALL(rig->upper, fsync, NULL));
	assert_ok(unlink_path(rig->upper, "/dir/old"));
	assert_ok(unlink_path(rig->upper, "/other/journal"));
	put_file(rig->upper, "/other/journal", "fresh");
	assert_file_holds(rig->disk, "/upper/other/journal", "stale");
	assert_ok(sync_path(rig, "/data"));
	assert_lists(rig->disk, "/upper/dir", "");
	assert_lists(rig->disk, "/upper/other", "");
	remount(rig);
	assert_file_holds(rig->upper, "/other/journal", "fresh");
}

static void an_fsync_fails_while_an_earlier_removal_does(void **state)
{
	struct rig *rig = *state;

	put_file(rig->upper, "/data", "");
	assert_ok(unlink_path(rig->upper, "/dir/old"));
	faulty_fail(rig->backend, FAULTY_UNLINK, 0, -EIO);
	assert_int_equal(sync_path(rig, "/data"), -EIO);
	faulty_fail(rig->backend, 0, 0, 0);
	assert_ok(sync_path(rig, "/data"));
	assert_lists(rig->disk, "/upper/dir", "");
}

static void names_are_delivered_by_age(void **state)
{
	struct rig *rig = rig_primed(20);
	struct dn_attr attr;

	(void)state;
	assert_ok(unlink_path(rig->upper, "/dir/old"));
	assert_ok(mknod_path(rig->upper, "/dir/new", S_IFREG | 0644));
	while (stat_path(rig->disk, "/upper/dir/new", &attr) ||
	       !stat_path(rig->disk, "/upper/dir/old", &attr))
		usleep(1000);
	rig_destroy(rig);
}

static void other_changes_come_after_what_is_pending_for_their_names(void **state)
{
	struct rig *rig = *state;

	put_file(rig->upper, "/dir/a", "a");
	put_file(rig->upper, "/dir/b", "b");
	put_file(rig->upper, "/dir/c", "c");
	assert_ok(unlink_path(rig->upper, "/dir/old"));
	assert_ok(link_path(rig->upper, "/dir/a", "/dir/old"));
	assert_ok(rename_path(rig->upper, "/dir/b", "/dir/c", 0));
	assert_ok(unlink_path(rig->upper, "/dir/a"));
	assert_ok(unlink_path(rig->upper, "/dir/c"));
	put_dir(rig->upper, "/dir/c");
	assert_lists(rig->disk, "/upper/dir", "c old");
	remount(rig);
	assert_file_holds(rig->upper, "/dir/old", "a");
	assert_lists(rig->upper, "/dir/c", "");
}

static void a_directory_is_as_empty_as_its_pending_names_make_it(void **state)
{
	struct rig *rig = *state;

	put_file(rig->upper, "/full/new", "");
	put_dir(rig->upper, "/empty");
	assert_int_equal(rmdir_path(rig->upper, "/full"), -ENOTEMPTY);
	assert_int_equal(rename_path(rig->upper, "/empty", "/full", 0), -ENOTEMPTY);
	assert_ok(unlink_path(rig->upper, "/dir/old"));
	assert_ok(rename_path(rig->upper, "/full", "/dir", 0));
	assert_ok(sync_path(rig, "/dir/new"));
	assert_ok(unlink_path(rig->upper, "/dir/new"));
	assert_ok(rmdir_path(rig->upper, "/dir"));
	assert_lists(rig->disk, "/upper", "empty");
}

static void *dir_list(void *layer)
{
	return list_names(layer, "/dir");
}

static void a_listing_is_right_though_names_are_delivered_meanwhile(void **state)
{
	struct rig *rig = *state;
	pthread_t thread;
	void *names;

	put_file(rig->upper, "/dir/kept", "");
	remount(rig);
	assert_missing(rig->upper, "/dir/new");
	put_file(rig->upper, "/first", "");
	assert_ok(unlink_path(rig->upper, "/first"));
	put_file(rig->upper, "/dir/new", "");
	assert_ok(unlink_path(rig->upper, "/dir/old"));
	assert_lists(rig->disk, "/upper/dir", "kept old");
	faulty_block(rig->backend, FAULTY_LIST, 1);
	assert_ok(pthread_create(&thread, NULL, dir_list, rig->upper));
	faulty_await_blocked(rig->backend, 1);
	assert_ok(sync_path(rig, "/dir/new"));
	faulty_unblock(rig->backend);
	pthread_join(thread, &names);
	assert_string_equal(names, "kept new");
	free(names);
}

static void only_later_files_inherit_a_default_acl(void **state)
{
	const struct {
		struct posix_acl_xattr_header header;
		struct posix_acl_xattr_entry entries[3];
	} acl = {{POSIX_ACL_XATTR_VERSION},
		 {{ACL_USER_OBJ, 6, -1}, {ACL_GROUP_OBJ, 0, -1}, {ACL_OTHER, 0, -1}}};
	struct rig *rig = *state;
	struct dn_node *dir = node_at(rig->upper, "/dir");

	assert_ok(mknod_path(rig->upper, "/dir/before", S_IFREG | 0644));
	assert_ok(DN_CALL(rig->upper, setxattr, dir, "system.posix_acl_default", &acl, sizeof(acl),
			  0));
	DN_CALL(rig->upper, put, dir);
	assert_ok(mknod_path(rig->upper, "/dir/after", S_IFREG | 0644));
	assert_int_equal(attr_at(rig->upper, "/dir/after").mode, S_IFREG | 0600);
	remount(rig);
	assert_int_equal(attr_at(rig->upper, "/dir/before").mode, S_IFREG | 0644);
}

static void a_late_refusal_is_reported_and_the_next_comes_at_once(void **state)
{
	struct rig *rig = *state;

	put_file(rig->upper, "/dir/kept", "text");
	put_file(rig->upper, "/dir/dropped", "text");
	faulty_fail(rig->backend, FAULTY_MAKE, 0, -EDQUOT);
	assert_int_equal(sync_path(rig, "/dir/kept"), -EDQUOT);
	assert_int_equal(sync_path(rig, "/dir"), -EDQUOT);
	assert_int_equal(DN_CALL(rig->upper, fsync, NULL), -EDQUOT);
	assert_int_equal(mknod_path(rig->upper, "/dir/more", S_IFREG | 0644), -EDQUOT);
	assert_lists(rig->upper, "/dir", "dropped kept old");

	assert_ok(unlink_path(rig->upper, "/dir/dropped"));
	assert_ok(unlink_path(rig->upper, "/dir/old"));
	assert_lists(rig->disk, "/upper/dir", "");
	faulty_fail(rig->backend, 0, 0, 0);
	remount(rig);
	assert_lists(rig->upper, "/dir", "kept");
	assert_file_holds(rig->upper, "/dir/kept", "text");
}

static void a_branch_ends_though_its_names_cannot_be_delivered(void **state)
{
	struct rig *rig = *state;

	put_file(rig->upper, "/dir/new", "text");
	assert_ok(unlink_path(rig->upper, "/dir/old"));
	faulty_fail(rig->backend, NAME_CHANGES, 0, -EIO);
	remount(rig);
	assert_lists(rig->upper, "/dir", "old");
}

static void a_file_that_somebody_else_has_put_there_is_left_alone(void **state)
{
	struct rig *rig = *state;

	put_file(rig->upper, "/dir/new", "ours");
	put_file(rig->disk, "/upper/dir/new", "theirs");
	assert_int_equal(sync_path(rig, "/dir/new"), -EEXIST);
	assert_int_equal(sync_path(rig, "/dir/new"), -EEXIST);
	assert_ok(unlink_path(rig->upper, "/dir/new"));
	remount(rig);
	assert_file_holds(rig->disk, "/upper/dir/new", "theirs");
}

static void a_new_owners_first_file_does_not_wait(void **state)
{
	struct rig *rig = *state;
	const struct dn_new_file file = {.mode = S_IFREG | 0644, .uid = geteuid() + 1};

	faulty_fail(rig->backend, FAULTY_MAKE, 0, -EACCES);
	assert_int_equal(make_path(rig->upper, "/dir/new", &file), -EACCES);
}

static void a_removed_file_that_is_still_in_use_may_outgrow_the_cache(void **state)
{
	const size_t size = DN_CACHE_MIN_BYTES + DN_MIB;
	struct rig *rig = *state;
	struct dn_node *node = rig_file(rig, "/dir/scratch");
	uint8_t *bytes = pattern_create(size, 1);
	struct dn_attr root = attr_at(rig->upper, "/");

	assert_ok(unlink_path(rig->upper, "/dir/scratch"));
	assert_int_equal(DN_CALL(rig->upper, write, node, bytes, size, 0, DN_AUDIENCE_PRIVATE),
			 size);
	assert_node_holds(rig->upper, node, bytes, size);
	DN_CALL(rig->upper, put, node);
	free(bytes);
	remount(rig);
	assert_lists(rig->upper, "/", "dir");
	assert_int_equal(attr_at(rig->upper, "/").mtime.tv_nsec, root.mtime.tv_nsec);
}

static void no_more_names_wait_than_files_may_be_dirty(void **state)
{
	struct rig *rig = rig_create_sparing();
	const unsigned count = 1000;
	char path[32];

	(void)state;
	for (unsigned i = 0; i < count; i++) {
		snprintf(path, sizeof(path), "/%u", i);
		assert_missing(rig->upper, path);
		assert_ok(mknod_path(rig->upper, path, S_IFREG | 0644));
	}
	assert_in_range(faulty_count(rig->backend, FAULTY_MAKE), count - RIG_FEW_FILES, count + 1);
	assert_ok(DN_CALL(rig->upper, fsync, NULL));
	for (unsigned i = 0; i < count; i++) {
		snprintf(path, sizeof(path), "/%u", i);
		assert_ok(unlink_path(rig->upper, path));
	}
	assert_in_range(faulty_count(rig->backend, FAULTY_UNLINK), count - RIG_FEW_FILES, count);
	rig_destroy(rig);
}

#define PENDING_TEST(function) cmocka_unit_test_setup_teardown(function, setup, rig_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		PENDING_TEST(a_file_that_is_removed_first_never_reaches_the_backend),
		PENDING_TEST(a_name_that_is_replaced_often_is_replaced_once),
		PENDING_TEST(a_file_and_its_directory_end_up_as_programs_saw_them),
		PENDING_TEST(fsync_delivers_a_files_name_or_all_of_a_directorys),
		PENDING_TEST(any_fsync_comes_after_every_removal),
		PENDING_TEST(an_fsync_fails_while_an_earlier_removal_does),
		cmocka_unit_test(names_are_delivered_by_age),
		PENDING_TEST(other_changes_come_after_what_is_pending_for_their_names),
		PENDING_TEST(a_directory_is_as_empty_as_its_pending_names_make_it),
		PENDING_TEST(a_listing_is_right_though_names_are_delivered_meanwhile),
		PENDING_TEST(only_later_files_inherit_a_default_acl),
		PENDING_TEST(a_late_refusal_is_reported_and_the_next_comes_at_once),
		PENDING_TEST(a_branch_ends_though_its_names_cannot_be_delivered),
		PENDING_TEST(a_file_that_somebody_else_has_put_there_is_left_alone),
		PENDING_TEST(a_new_owners_first_file_does_not_wait),
		PENDING_TEST(a_removed_file_that_is_still_in_use_may_outgrow_the_cache),
		cmocka_unit_test(no_more_names_wait_than_files_may_be_dirty),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
