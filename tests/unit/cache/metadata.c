/* Branches, and the names and attributes that they remember and write back. */
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "common/cleanup.h"
#include "libservices/cache/state.h"
#include "rig.h"

static void ask_everything(struct dn_layer *layer)
{
	struct dn_node *file = node_at(layer, "/dir/file"), *link = node_at(layer, "/dir/link");
	char text[32];

	assert_file_holds(layer, "/dir/file", "text");
	assert_missing(layer, "/nothing");
	assert_lists(layer, "/dir", "file link");
	assert_int_equal(DN_CALL(layer, readlink, link, text, sizeof(text)), 4);
	assert_int_equal(DN_CALL(layer, getxattr, file, "user.colour", text, sizeof(text)), 3);
	assert_int_equal(DN_CALL(layer, getxattr, file, "user.size", text, sizeof(text)), -ENODATA);
	assert_int_equal(DN_CALL(layer, listxattr, file, text, sizeof(text)), 12);
	DN_CALL(layer, put, file);
	DN_CALL(layer, put, link);
}

static void clones_of_an_image_ask_the_backend_once(void **state)
{
	struct rig *rig = *state;

	put_file(rig->disk, "/image/dir/file", "text");
	put_symlink(rig->disk, "/image/dir/link", "file");

	struct dn_node *file = node_at(rig->disk, "/image/dir/file");

	assert_ok(DN_CALL(rig->disk, setxattr, file, "user.colour", "red", 3, 0));
	DN_CALL(rig->disk, put, file);

	struct dn_layer *first = rig_branch(rig, "/image", DN_IMMUTABLE);

	ask_everything(first);
	faulty_reset_counts(rig->backend);

	struct dn_layer *second = rig_branch(rig, "image/", DN_IMMUTABLE);

	DN_CALL(first, destroy);
	ask_everything(second);
	assert_missing(second, "/dir/unlisted");
	assert_int_equal(faulty_count(rig->backend, FAULTY_ANY), 0);
	DN_CALL(second, destroy);
}

static void an_immutable_branch_refuses_changes(void **state)
{
	struct rig *rig = *state;

	put_file(rig->disk, "/image/file", "text");

	struct dn_layer *image = rig_branch(rig, "/image", DN_IMMUTABLE);

	assert_true(image->stable && image->read_only);
	assert_int_equal(write_path(image, "/file", "x", 1, 0), -EROFS);
	assert_int_equal(truncate_path(image, "/file", 0), -EROFS);
	assert_int_equal(mknod_path(image, "/new", S_IFREG), -EROFS);
	assert_int_equal(link_path(image, "/file", "/new"), -EROFS);
	assert_int_equal(rename_path(image, "/file", "/new", 0), -EROFS);
	assert_int_equal(unlink_path(image, "/file"), -EROFS);
	DN_CALL(image, destroy);
}

static void a_shared_branch_sees_other_writers_at_once(void **state)
{
	struct rig *rig = *state;
	struct dn_layer *shared = rig_branch(rig, "/shared", DN_SHARED);

	assert_false(shared->stable);
	put_file(shared, "/file", "ours");
	assert_file_holds(rig->disk, "/shared/file", "ours");
	put_file(rig->disk, "/shared/file", "theirs");
	assert_file_holds(shared, "/file", "theirs");
	DN_CALL(shared, destroy);
}

static void assert_refused(struct rig *rig, const char *path, enum dn_consistency mode, int code,
			   const char *words)
{
	struct dn_layer *branch;
	struct dn_error error;

	assert_int_equal(dn_cache_branch_open(rig->cache, path, mode, false, &branch, &error),
			 code);
	assert_non_null(strstr(error.text, words));
}

static void bad_branches_and_budgets_are_explained(void **state)
{
	struct rig *rig = *state;
	struct dn_cache_config config = {.budget_bytes = DN_MIB, .keeper = rig->keeper};
	struct dn_cache *cache;
	struct dn_error error;

	assert_refused(rig, "/upper", DN_EXCLUSIVE, -EBUSY, "overlaps /upper");
	assert_refused(rig, "/upper/below", DN_IMMUTABLE, -EBUSY, "overlaps /upper");
	assert_refused(rig, "/", DN_EXCLUSIVE, -EBUSY, "overlaps /upper");
	assert_refused(rig, "/uppermost", DN_EXCLUSIVE, -ENOENT, "/uppermost");
	assert_refused(rig, "/a/../b", DN_SHARED, -EINVAL, "'..'");
	assert_int_equal(dn_cache_create(rig->disk, &config, &cache, &error), -EINVAL);
	assert_non_null(strstr(error.text, "16M"));
}

static void assert_backend_agrees(struct rig *rig, const char *path)
{
	struct dn_attr lower = attr_at(rig->disk, path);
	struct dn_attr ours = attr_at(rig->upper, path + strlen("/upper"));

	assert_int_equal(lower.mode, ours.mode);
	assert_int_equal(lower.uid, ours.uid);
	assert_int_equal(lower.nlink, ours.nlink);
	assert_memory_equal(&lower.mtime, &ours.mtime, sizeof(ours.mtime));
}

static void the_backend_comes_to_show_what_programs_saw(void **state)
{
	struct rig *rig = *state;
	struct dn_attr attr = {.mode = 06755, .uid = geteuid() ? geteuid() : 1234};

	put_file(rig->upper, "/bin/tool", "#!");
	put_dir(rig->upper, "/lib/gone");
	put_dir(rig->upper, "/lib/moved");
	assert_ok(rmdir_path(rig->upper, "/lib/gone"));
	assert_ok(rename_path(rig->upper, "/lib/moved", "/bin/moved", 0));
	assert_ok(link_path(rig->upper, "/bin/tool", "/lib/tool"));
	assert_ok(setattr_path(rig->upper, "/bin/tool", &attr, DN_SET_UID));
	assert_ok(setattr_path(rig->upper, "/bin/tool", &attr, DN_SET_MODE));
	assert_int_equal(faulty_count(rig->backend, FAULTY_SETATTR), 0);

	assert_ok(DN_CALL(rig->upper, fsync, NULL));
	assert_int_equal(attr_at(rig->disk, "/upper/bin/tool").mode, S_IFREG | 06755);
	assert_backend_agrees(rig, "/upper/bin/tool");
	assert_backend_agrees(rig, "/upper/bin");
	assert_backend_agrees(rig, "/upper/lib");
	assert_backend_agrees(rig, "/upper/");
}

static void an_owner_that_the_backend_refuses_holds_nothing_up(void **state)
{
	struct rig *rig = *state;

	put_file(rig->upper, "/file", "text");
	assert_ok(DN_CALL(rig->upper, fsync, NULL));
	assert_ok(setattr_path(rig->upper, "/file", &(struct dn_attr){.uid = 1}, DN_SET_UID));
	faulty_fail(rig->backend, FAULTY_SETATTR, 0, -EPERM);
	assert_int_equal(DN_CALL(rig->upper, fsync, NULL), -EPERM);
	assert_ok(DN_CALL(rig->upper, fsync, NULL));
}

static void write_back_does_not_drop_a_later_capability(void **state)
{
	static const uint32_t capability[] = {0x02000001, 1 << 13, 0, 0, 0};
	struct rig *rig = *state;

	if (geteuid()) {
		print_message("only root may set security.capability\n");
		skip();
	}

	struct dn_node *node = rig_file(rig, "/ping"), *lower = node_at(rig->disk, "/upper/ping");

	assert_int_equal(write_path(rig->upper, "/ping", "ELF", 3, 0), 3);
	assert_ok(setattr_path(rig->upper, "/ping", &(struct dn_attr){.uid = 5}, DN_SET_UID));
	assert_ok(DN_CALL(rig->upper, setxattr, node, "security.capability", capability,
			  sizeof(capability), 0));
	assert_ok(DN_CALL(rig->upper, fsync, node));
	assert_int_equal(DN_CALL(rig->disk, getxattr, lower, "security.capability", NULL, 0),
			 sizeof(capability));
	DN_CALL(rig->upper, put, node);
	DN_CALL(rig->disk, put, lower);
}

static void an_acl_and_a_mode_that_is_not_yet_written_agree(void **state)
{
	struct {
		struct posix_acl_xattr_header header;
		struct posix_acl_xattr_entry entries[5];
	} acl = {{POSIX_ACL_XATTR_VERSION},
		 {{ACL_USER_OBJ, 6, -1},
		  {ACL_USER, 7, 99},
		  {ACL_GROUP_OBJ, 4, -1},
		  {ACL_MASK, 7, -1},
		  {ACL_OTHER, 0, -1}}};
	static const char name[] = "system.posix_acl_access";
	struct rig *rig = *state;
	struct dn_node *node = rig_file(rig, "/file");

	assert_ok(setattr_path(rig->upper, "/file", &(struct dn_attr){.mode = 01600}, DN_SET_MODE));
	assert_ok(DN_CALL(rig->upper, setxattr, node, name, &acl, sizeof(acl), 0));
	assert_int_equal(attr_of(rig->upper, node).mode, S_IFREG | 01670);
	for (uint32_t group = 0; group < 3; group++) {
		assert_ok(setattr_path(rig->upper, "/file",
				       &(struct dn_attr){.mode = 0600 | group << 3}, DN_SET_MODE));
		assert_int_equal(DN_CALL(rig->upper, getxattr, node, name, &acl, sizeof(acl)),
				 sizeof(acl));
		assert_int_equal(acl.entries[3].e_perm, group);
	}
	DN_CALL(rig->upper, put, node);
}

static int refuse_owners(void *context, const struct faulty_call *call)
{
	(void)context;
	return call->op == FAULTY_SETATTR && call->flags & DN_SET_UID ? -EPERM : 0;
}

/* A round of write-back holds its files until it ends, though an fsync has cleaned them. */
static void round_end_await(struct dn_cache *cache)
{
	DN_GUARD(&cache->lock);

	while (cache->nodes_in_use)
		pthread_cond_wait(&cache->progress, &cache->lock);
}

static void an_fsync_reports_the_refusal_that_an_unfinished_round_has_met(void **state)
{
	struct rig *rig = rig_create(DN_CACHE_MIN_BYTES, 1);
	struct dn_node *node = rig_file(rig, "/file");

	(void)state;
	assert_ok(DN_CALL(rig->upper, fsync, NULL));
	rig_await_clean(rig);
	round_end_await(rig->cache);
	faulty_set_hook(rig->backend, refuse_owners, NULL);
	faulty_block(rig->backend, FAULTY_COMMIT, 1);
	assert_ok(DN_CALL(rig->upper, setattr, node, &(struct dn_attr){.uid = 7}, DN_SET_UID));
	faulty_await_blocked(rig->backend, 1);

	int status = DN_CALL(rig->upper, fsync, node);

	faulty_unblock(rig->backend);
	assert_int_equal(status, -EPERM);
	round_end_await(rig->cache);
	assert_ok(DN_CALL(rig->upper, fsync, node));
	DN_CALL(rig->upper, put, node);
	rig_destroy(rig);
}

/* They push out a file whose failure to be written back must still be reported. */
static void more_files_than_are_kept_can_be_made_and_found(void **state)
{
	struct rig *rig = *state;
	const unsigned count = 34000;
	char path[32];

	put_file(rig->upper, "/first", "");
	faulty_set_hook(rig->backend, refuse_owners, NULL);
	assert_ok(setattr_path(rig->upper, "/first", &(struct dn_attr){.uid = 7}, DN_SET_UID));
	put_dir(rig->upper, "/many");
	for (unsigned i = 0; i < count; i++) {
		snprintf(path, sizeof(path), "/many/%u", i);
		assert_ok(mknod_path(rig->upper, path, S_IFREG | 0644));
		assert_ok(truncate_path(rig->upper, path, i));
	}
	assert_int_equal(DN_CALL(rig->upper, fsync, NULL), -EPERM);
	assert_ok(DN_CALL(rig->upper, fsync, NULL));
	round_end_await(rig->cache);
	assert_in_range(faulty_references(rig->backend), 1, 33000);
	for (unsigned i = 0; i < count; i++) {
		snprintf(path, sizeof(path), "/many/%u", i);
		assert_int_equal(attr_at(rig->upper, path).size, i);
	}
}

static size_t heap_bytes(void)
{
	struct mallinfo2 heap = mallinfo2();

	return heap.uordblks + heap.hblkhd;
}

static void a_removed_directory_leaves_nothing_behind(void **state)
{
	struct rig *rig = *state;
	const unsigned count = 5000;
	size_t before = heap_bytes();
	int64_t references = faulty_references(rig->backend);
	char path[32];

	for (unsigned i = 0; i < count; i++) {
		snprintf(path, sizeof(path), "/many/%u", i);
		put_file(rig->upper, path, i % 8 ? "" : "text");
	}
	remove_tree(rig->upper, "/many");
	assert_int_equal(faulty_references(rig->backend), references);
	assert_int_equal(rig_stats(rig).used_bytes, 0);
	/* Less than malloc's smallest piece for each file. */
	assert_true(heap_bytes() < before + 16UL * count);
}

static void absent_names_are_not_remembered_without_end(void **state)
{
	struct rig *rig = *state;
	char path[256];

	put_file(rig->upper, "/made/file", "text");
	for (unsigned i = 0; i < 100000; i++) {
		snprintf(path, sizeof(path), "/%0250u", i);
		assert_missing(rig->upper, path);
	}
	faulty_reset_counts(rig->backend);
	snprintf(path, sizeof(path), "/%0250u", 0);
	assert_missing(rig->upper, path);
	assert_int_equal(faulty_count(rig->backend, FAULTY_LOOKUP), 1);
	assert_file_holds(rig->upper, "/made/file", "text");
}

struct shuffler {
	pthread_t thread;
	struct dn_layer *layer;
	uint64_t seed;
};

static int ignore_entry(void *context, const char *name, uint64_t ino, uint32_t type)
{
	(void)context, (void)name, (void)ino, (void)type;
	return 0;
}

/* Most of these calls fail, as the names come and go. */
static void *shuffle(void *argument)
{
	static const char *const paths[] = {"/x/a", "/x/b", "/x/c", "/y/a", "/y/b", "/y/c"};
	struct shuffler *shuffler = argument;
	struct dn_layer *layer = shuffler->layer;

	for (int i = 0; i < 2000; i++) {
		const char *one = paths[draw(&shuffler->seed, DN_COUNT(paths))];
		const char *other = paths[draw(&shuffler->seed, DN_COUNT(paths))];
		struct dn_node *dir;
		struct dn_attr attr;

		mknod_path(layer, one, S_IFREG | 0644);
		write_path(layer, one, &i, sizeof(i), i);
		if (i % 3 != 2 && i % 2)
			rename_path(layer, one, other, draw(&shuffler->seed, 3));
		else if (i % 3 == 2 || link_path(layer, one, other))
			unlink_path(layer, other);
		if (i % 16 || lookup_path(layer, i % 32 ? "/x" : "/y", &dir, &attr))
			continue;
		DN_CALL(layer, list, dir, ignore_entry, NULL);
		DN_CALL(layer, put, dir);
	}
	return NULL;
}

static void assert_directory_agrees(struct rig *rig, const char *dir)
{
	char *names = list_names(rig->disk, dir), *rest = names, path[32];

	assert_lists(rig->upper, dir + strlen("/upper"), names);
	assert_backend_agrees(rig, dir);
	for (const char *name; (name = strtok_r(rest, " ", &rest));) {
		snprintf(path, sizeof(path), "%s/%s", dir, name);
		assert_backend_agrees(rig, path);
		assert_int_equal(attr_at(rig->disk, path).size,
				 attr_at(rig->upper, path + strlen("/upper")).size);
	}
	free(names);
}

static void names_fight(struct rig *rig)
{
	struct shuffler shufflers[4];

	put_dir(rig->disk, "/upper/x");
	put_dir(rig->upper, "/y");
	for (size_t i = 0; i < DN_COUNT(shufflers); i++) {
		shufflers[i] = (struct shuffler){.layer = rig->upper, .seed = i << 32};
		assert_ok(pthread_create(&shufflers[i].thread, NULL, shuffle, &shufflers[i]));
	}
	for (size_t i = 0; i < DN_COUNT(shufflers); i++)
		pthread_join(shufflers[i].thread, NULL);
	assert_ok(DN_CALL(rig->upper, fsync, NULL));
	assert_directory_agrees(rig, "/upper/x");
	assert_directory_agrees(rig, "/upper/y");
	rig_destroy(rig);
}

static void names_stay_true_when_threads_fight_over_them(void **state)
{
	(void)state;
	names_fight(rig_create(DN_CACHE_MIN_BYTES, 1));
	names_fight(rig_create_deferring(1));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(clones_of_an_image_ask_the_backend_once),
		RIG_TEST(an_immutable_branch_refuses_changes),
		RIG_TEST(a_shared_branch_sees_other_writers_at_once),
		RIG_TEST(bad_branches_and_budgets_are_explained),
		RIG_TEST(the_backend_comes_to_show_what_programs_saw),
		RIG_TEST(an_owner_that_the_backend_refuses_holds_nothing_up),
		RIG_TEST(write_back_does_not_drop_a_later_capability),
		RIG_TEST(an_acl_and_a_mode_that_is_not_yet_written_agree),
		cmocka_unit_test(an_fsync_reports_the_refusal_that_an_unfinished_round_has_met),
		RIG_TEST(more_files_than_are_kept_can_be_made_and_found),
		RIG_TEST(a_removed_directory_leaves_nothing_behind),
		RIG_TEST(absent_names_are_not_remembered_without_end),
		cmocka_unit_test(names_stay_true_when_threads_fight_over_them),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
