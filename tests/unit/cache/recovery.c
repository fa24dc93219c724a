/* What a service finds after its predecessor was killed. */
#include <pthread.h>
#include <unistd.h>

#include "model.h"
#include "service.h"

struct scene {
	char *path;
	struct dn_layer *disk;
	struct dn_keeper *keeper;
};

static const struct dn_attr stamp = {.mode = 0640, .atime = {11, 12}, .mtime = {13, 14}};

static struct dn_layer *disk_open(const char *path)
{
	return layer_draw_inos(scratch_layer(path));
}

static int setup(void **state)
{
	struct scene *scene = *state = calloc(1, sizeof(*scene));

	assert_non_null(scene);
	scene->path = scratch_create();
	scene->disk = disk_open(scene->path);
	scene->keeper = dn_keeper_create(-1);
	return 0;
}

static int teardown(void **state)
{
	struct scene *scene = *state;

	if (scene->keeper)
		dn_keeper_destroy(scene->keeper);
	DN_CALL(scene->disk, destroy);
	scratch_remove(scene->path);
	free(scene);
	return 0;
}

/* Runs a service until it has done this, and kills it. */
static void die_after(struct scene *scene, unsigned age_ms, void (*act)(struct rig *rig))
{
	struct service service = {.keeper = scene->keeper};
	_Atomic bool *done = service_share(sizeof(*done));
	struct dn_keeper *keeper = service_fork(&service);

	if (keeper) {
		act(rig_create_on(disk_open(scene->path), keeper, DN_CACHE_MIN_BYTES, age_ms));
		*done = true;
		for (;;)
			pause();
	}
	service_tend(&service, done, 0);
	service_kill(&service);
}

static struct rig *succeed(struct scene *scene)
{
	struct dn_keeper *keeper = scene->keeper;

	scene->keeper = NULL;
	return rig_create_on(disk_open(scene->path), keeper, DN_CACHE_MIN_BYTES, RIG_NEVER_MS);
}

static void write_letter(struct rig *rig)
{
	put_file(rig->upper, "/mail/draft", "Dear reader");
	assert_ok(rename_path(rig->upper, "/mail/draft", "/mail/letter", 0));
	assert_ok(setattr_path(rig->upper, "/mail/letter", &stamp,
			       DN_SET_MODE | DN_SET_ATIME | DN_SET_MTIME));
	assert_ok(setattr_path(rig->upper, "/mail", &stamp, DN_SET_MTIME));
}

static void assert_letter(struct dn_layer *layer, const char *dir, const char *path)
{
	struct dn_attr attr = attr_at(layer, path);

	assert_file_holds(layer, path, "Dear reader");
	assert_int_equal(attr.mode, S_IFREG | 0640);
	assert_int_equal(attr.atime.tv_nsec, 12);
	assert_int_equal(attr.mtime.tv_nsec, 14);
	assert_int_equal(attr_at(layer, dir).mtime.tv_sec, 13);
}

static void do_nothing(struct rig *rig)
{
	(void)rig;
}

static void data_and_attributes_outlive_several_services(void **state)
{
	struct scene *scene = *state;

	die_after(scene, RIG_NEVER_MS, write_letter);
	die_after(scene, RIG_NEVER_MS, do_nothing);
	die_after(scene, RIG_NEVER_MS, do_nothing);
	assert_file_holds(scene->disk, "/upper/mail/letter", "");

	struct rig *rig = succeed(scene);

	assert_int_equal(rig_stats(rig).used_bytes, DN_PAGE_BYTES);
	assert_int_equal(dn_keeper_get(rig->keeper, "cache/even/index"), -ENOENT);
	assert_letter(rig->upper, "/mail", "/mail/letter");
	rig_destroy(rig);
	assert_letter(scene->disk, "/upper/mail", "/upper/mail/letter");
}

static void files_that_nobody_looks_up_are_written_back(void **state)
{
	struct scene *scene = *state;

	die_after(scene, RIG_NEVER_MS, write_letter);
	rig_destroy(succeed(scene));
	assert_letter(scene->disk, "/upper/mail", "/upper/mail/letter");
}

static void a_tree_is_drained_before_it_is_given_up(void **state)
{
	struct scene *scene = *state;

	die_after(scene, RIG_NEVER_MS, write_letter);

	struct rig *rig = succeed(scene);

	dn_cache_tree_discard(rig->cache, "/other");
	assert_ok(dn_cache_tree_drain(rig->cache, "/upper"));
	assert_letter(scene->disk, "/upper/mail", "/upper/mail/letter");
	rig_destroy(rig);
}

static void a_discarded_tree_is_never_written_back(void **state)
{
	struct scene *scene = *state;

	die_after(scene, RIG_NEVER_MS, write_letter);

	struct rig *rig = succeed(scene);

	faulty_fail(rig->backend, FAULTY_WRITE, 0, -ENOSPC);
	assert_int_equal(dn_cache_tree_drain(rig->cache, "/upper"), -ENOSPC);
	assert_ok(dn_cache_tree_drain(rig->cache, "/other"));
	dn_cache_tree_discard(rig->cache, "/upper");
	assert_int_equal(rig_stats(rig).dirty_bytes, 0);
	faulty_fail(rig->backend, 0, 0, 0);
	put_file(scene->disk, "/upper/mail/letter", "The next holder's");
	rig_destroy(rig);
	assert_file_holds(scene->disk, "/upper/mail/letter", "The next holder's");
}

static void other_kinds_of_branch_see_recovered_files(void **state)
{
	struct scene *scene = *state;

	die_after(scene, RIG_NEVER_MS, write_letter);

	struct rig *rig = succeed(scene);
	struct dn_layer *shared = rig_branch(rig, "/", DN_SHARED);

	assert_letter(shared, "/upper/mail", "/upper/mail/letter");
	DN_CALL(shared, destroy);
	rig_destroy(rig);
}

static void send_without_commit(struct rig *rig)
{
	faulty_fail(rig->backend, FAULTY_COMMIT, 0, -EIO);
	put_file(rig->upper, "/file", "buffered");
	while (!rig_stats(rig).flushed_bytes)
		usleep(1000);
}

static void what_the_backend_had_not_committed_is_written_again(void **state)
{
	struct scene *scene = *state;

	die_after(scene, 1, send_without_commit);
	assert_ok(truncate_path(scene->disk, "/upper/file", 0));
	rig_destroy(succeed(scene));
	assert_file_holds(scene->disk, "/upper/file", "buffered");
}

static void a_file_that_has_gone_is_not_confused_with_a_new_one(void **state)
{
	struct scene *scene = *state;

	die_after(scene, RIG_NEVER_MS, write_letter);
	assert_ok(unlink_path(scene->disk, "/upper/mail/letter"));
	put_file(scene->disk, "/upper/mail/letter", "new");
	rig_destroy(succeed(scene));
	assert_file_holds(scene->disk, "/upper/mail/letter", "new");
}

static void *file_shorten(void *rig)
{
	truncate_path(((struct rig *)rig)->upper, "/file", 4);
	return NULL;
}

static void begin_truncation(struct rig *rig)
{
	pthread_t thread;

	put_file(rig->disk, "/upper/file", "head and tail");
	faulty_block(rig->backend, FAULTY_SETATTR, 1);
	assert_ok(pthread_create(&thread, NULL, file_shorten, rig));
	faulty_await_blocked(rig->backend, 1);
}

static void a_truncation_that_reached_the_backend_stands(void **state)
{
	struct scene *scene = *state;

	die_after(scene, RIG_NEVER_MS, begin_truncation);
	assert_ok(truncate_path(scene->disk, "/upper/file", 4));
	rig_destroy(succeed(scene));
	assert_file_holds(scene->disk, "/upper/file", "head");
}

static void a_truncation_that_did_not_reach_the_backend_takes_nothing(void **state)
{
	struct scene *scene = *state;

	die_after(scene, RIG_NEVER_MS, begin_truncation);
	rig_destroy(succeed(scene));
	assert_file_holds(scene->disk, "/upper/file", "head and tail");
}

static void a_failed_recovery_loses_nothing(void **state)
{
	struct scene *scene = *state;
	struct dn_cache_config config = {.budget_bytes = DN_CACHE_MIN_BYTES,
					 .keeper = scene->keeper};
	struct dn_layer *backend = faulty_create(scene->disk);
	struct dn_cache *cache;
	struct dn_error error;

	die_after(scene, RIG_NEVER_MS, write_letter);
	faulty_fail(backend, FAULTY_TOKEN_FIND, 2, -EIO);
	assert_int_equal(dn_cache_create(backend, &config, &cache, &error), -EIO);
	assert_non_null(strstr(error.text, "check the backend"));
	assert_int_equal(faulty_references(backend), 0);
	DN_CALL(backend, destroy);

	rig_destroy(succeed(scene));
	assert_letter(scene->disk, "/upper/mail", "/upper/mail/letter");
}

static void no_kill_loses_a_step_that_had_returned(void **state)
{
	model_survive_kills(disk_open, ((struct scene *)*state)->path, 60, 30000);
}

static void *move_in(void *argument)
{
	struct rig *rig = argument;

	rename_path(rig->upper, "/staged", "/mail/box", DN_RENAME_KEEP_MTIME);
	return NULL;
}

/* The backend has carried the rename out, and the cache never hears of it. */
static void rename_halfway(struct rig *rig)
{
	pthread_t thread;

	put_dir(rig->upper, "/mail");
	put_dir(rig->upper, "/staged");
	assert_ok(setattr_path(rig->upper, "/mail", &stamp, DN_SET_MTIME));
	assert_ok(DN_CALL(rig->upper, fsync, NULL));
	faulty_block(rig->backend, FAULTY_RENAME, 1);
	assert_ok(pthread_create(&thread, NULL, move_in, rig));
	assert_ok(pthread_detach(thread));
	faulty_await_blocked(rig->backend, 1);
	assert_ok(rename_path(rig->disk, "/upper/staged", "/upper/mail/box", 0));
}

static void a_rename_that_keeps_the_mtime_does_so_through_a_death(void **state)
{
	struct scene *scene = *state;

	die_after(scene, RIG_NEVER_MS, rename_halfway);

	struct rig *rig = succeed(scene);

	assert_int_equal(attr_at(rig->upper, "/mail").mtime.tv_sec, 13);
	assert_ok(rename_path(rig->upper, "/mail/box", "/mail/tray", DN_RENAME_KEEP_MTIME));
	assert_int_equal(attr_at(rig->upper, "/mail").mtime.tv_sec, 13);
	rig_destroy(rig);
	assert_int_equal(attr_at(scene->disk, "/upper/mail").mtime.tv_sec, 13);
}

/* The first creation and the first removal do not wait. */
static void leave_names_pending(struct rig *rig)
{
	put_file(rig->disk, "/upper/mail/read", "old");
	put_file(rig->disk, "/upper/mail/answered", "old");
	put_file(rig->upper, "/mail/first", "");
	assert_ok(unlink_path(rig->upper, "/mail/first"));
	assert_ok(unlink_path(rig->upper, "/mail/read"));
	assert_ok(unlink_path(rig->upper, "/mail/answered"));
	put_file(rig->upper, "/mail/answered", "new");
	assert_missing(rig->upper, "/mail/letter");
	put_file(rig->upper, "/mail/letter", "Dear reader");
	assert_ok(setattr_path(rig->upper, "/mail/letter", &stamp,
			       DN_SET_MODE | DN_SET_ATIME | DN_SET_MTIME));
	assert_ok(setattr_path(rig->upper, "/mail", &stamp, DN_SET_MTIME));
}

static void assert_names_delivered(struct scene *scene)
{
	assert_lists(scene->disk, "/upper/mail", "answered letter");
	assert_file_holds(scene->disk, "/upper/mail/answered", "new");
	assert_letter(scene->disk, "/upper/mail", "/upper/mail/letter");
}

static void pending_names_outlive_several_services(void **state)
{
	struct scene *scene = *state;

	die_after(scene, RIG_NEVER_MS, leave_names_pending);
	die_after(scene, RIG_NEVER_MS, do_nothing);

	struct rig *rig = succeed(scene);

	assert_lists(scene->disk, "/upper/mail", "answered read");
	assert_lists(rig->upper, "/mail", "answered letter");
	assert_letter(rig->upper, "/mail", "/mail/letter");
	rig_destroy(rig);
	assert_names_delivered(scene);
}

static void a_delivery_that_was_cut_short_is_repeated(void **state)
{
	struct scene *scene = *state;

	die_after(scene, RIG_NEVER_MS, leave_names_pending);
	assert_ok(unlink_path(scene->disk, "/upper/mail/read"));
	put_file(scene->disk, "/upper/mail/letter", "");
	rig_destroy(succeed(scene));
	assert_names_delivered(scene);
}

static void a_discarded_trees_names_are_never_delivered(void **state)
{
	struct scene *scene = *state;

	die_after(scene, RIG_NEVER_MS, leave_names_pending);

	struct rig *rig = succeed(scene);

	dn_cache_tree_discard(rig->cache, "/upper");
	rig_destroy(rig);
	assert_lists(scene->disk, "/upper/mail", "answered read");
	assert_file_holds(scene->disk, "/upper/mail/answered", "old");
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, setup, teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(data_and_attributes_outlive_several_services),
		TEST(files_that_nobody_looks_up_are_written_back),
		TEST(a_tree_is_drained_before_it_is_given_up),
		TEST(a_discarded_tree_is_never_written_back),
		TEST(a_rename_that_keeps_the_mtime_does_so_through_a_death),
		TEST(other_kinds_of_branch_see_recovered_files),
		TEST(what_the_backend_had_not_committed_is_written_again),
		TEST(a_file_that_has_gone_is_not_confused_with_a_new_one),
		TEST(a_truncation_that_reached_the_backend_stands),
		TEST(a_truncation_that_did_not_reach_the_backend_takes_nothing),
		TEST(a_failed_recovery_loses_nothing),
		TEST(pending_names_outlive_several_services),
		TEST(a_delivery_that_was_cut_short_is_repeated),
		TEST(a_discarded_trees_names_are_never_delivered),
		TEST(no_kill_loses_a_step_that_had_returned),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
