/* Every change that takes several steps, cut off at each of them. */
#include <fcntl.h>
#include <limits.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rig.h"

#define SIZE (3 * BLOCK + 100)

struct scenario {
	const char *name;
	int (*change)(struct dn_layer *mount);
	bool keeps_mtimes;
};

#define CHANGE(name, call)                                                                         \
	static int name(struct dn_layer *mount)                                                    \
	{                                                                                          \
		int64_t result = call;                                                             \
		return result < 0 ? (int)result : 0;                                               \
	}

static const char zeros[DN_PAGE_BYTES], half[2 * DN_PAGE_BYTES] = "new";

CHANGE(chmod_file, chmod_path(mount, "/a/b/file", 0600))
CHANGE(chmod_dir, chmod_path(mount, "/a/b", 0700))
CHANGE(set_attribute, setxattr_path(mount, "/a/link", "trusted.x", "1", 1, 0))
CHANGE(create, mknod_path(mount, "/a/b/new", S_IFDIR | 0755))
CHANGE(add_link, link_path(mount, "/a/b/file", "/c/more"))
CHANGE(unlink_lower, unlink_path(mount, "/a/b/file"))
CHANGE(unlink_one_of_two, unlink_path(mount, "/c/twin"))
CHANGE(unlink_copy, unlink_path(mount, "/changed"))
CHANGE(unlink_cover, unlink_path(mount, "/covered"))
CHANGE(remove_emptied, rmdir_path(mount, "/emptied"))
CHANGE(move_file, rename_path(mount, "/a/b/file", "/c/moved", 0))
CHANGE(move_onto_twin, rename_path(mount, "/a/link", "/c/twin", 0))
CHANGE(move_dir, rename_path(mount, "/a/b", "/c/moved", 0))
CHANGE(move_onto_emptied, rename_path(mount, "/a/b", "/emptied", 0))
CHANGE(exchange, rename_path(mount, "/a/b", "/c/twin", RENAME_EXCHANGE))
CHANGE(overwrite, write_path(mount, "/a/b/file", "new", 3, BLOCK + 5))
CHANGE(append, write_path(mount, "/a/b/file", "new", 3, SIZE))
CHANGE(zero_fresh, write_path(mount, "/a/b/file", zeros, sizeof(zeros), BLOCK))
CHANGE(half_zeros, write_path(mount, "/a/b/file", half, sizeof(half), BLOCK))
CHANGE(zero_written, write_path(mount, "/changed", zeros, sizeof(zeros), 0))
CHANGE(punch,
       fallocate_path(mount, "/changed", FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, BLOCK, BLOCK))
CHANGE(shorten, truncate_path(mount, "/a/b/file", BLOCK + 7))
CHANGE(empty, truncate_path(mount, "/changed", 0))
CHANGE(lengthen, truncate_path(mount, "/cut", SIZE))
CHANGE(settle, fsync_path(mount, "/changed"))

#define SCENARIO(function, keeps)                                                                  \
	{                                                                                          \
#function, function, keeps                                                         \
	}

static const struct scenario scenarios[] = {
	SCENARIO(chmod_file, true),
	SCENARIO(chmod_dir, true),
	SCENARIO(set_attribute, true),
	SCENARIO(create, false),
	SCENARIO(add_link, false),
	SCENARIO(unlink_lower, false),
	SCENARIO(unlink_one_of_two, false),
	SCENARIO(unlink_copy, false),
	SCENARIO(unlink_cover, false),
	SCENARIO(remove_emptied, false),
	SCENARIO(move_file, false),
	SCENARIO(move_onto_twin, false),
	SCENARIO(move_dir, false),
	SCENARIO(move_onto_emptied, false),
	SCENARIO(exchange, false),
	SCENARIO(overwrite, false),
	SCENARIO(append, false),
	SCENARIO(zero_fresh, false),
	SCENARIO(half_zeros, false),
	SCENARIO(zero_written, false),
	SCENARIO(punch, false),
	SCENARIO(shorten, false),
	SCENARIO(empty, false),
	SCENARIO(lengthen, false),
	SCENARIO(settle, false),
};

static void fill_lower(struct rig *rig)
{
	free(put_pattern(rig->disk, "/0/a/b/file", SIZE));
	free(put_pattern(rig->disk, "/0/changed", SIZE));
	free(put_pattern(rig->disk, "/0/cut", SIZE));
	put_xattr(rig->disk, "/0/a/b/file", "user.note", "kept");
	put_symlink(rig->disk, "/0/a/link", "b");
	put_file(rig->disk, "/0/c/twin", "twin");
	assert_ok(link_path(rig->disk, "/0/c/twin", "/0/other-twin"));
	put_file(rig->disk, "/0/covered", "lower");
	put_file(rig->disk, "/0/emptied/1", "");
	put_file(rig->disk, "/0/emptied/2", "");
}

/* Leaves a fresh upper layer mounted, in the state that every scenario starts from. */
static void arrange(struct rig *rig)
{
	struct dn_attr epoch = {0};

	rig_drop_union(rig);
	rig_open(rig);
	remove_tree(rig->config.upper, "/");
	rig_mount(rig);
	assert_int_equal(write_path(rig->mount, "/changed", "written", 7, 0), 7);
	assert_ok(truncate_path(rig->mount, "/cut", BLOCK + 9));
	put_file(rig->mount, "/cover", "upper");
	assert_ok(rename_path(rig->mount, "/cover", "/covered", 0));
	remove_tree(rig->mount, "/emptied/1");
	remove_tree(rig->mount, "/emptied/2");
	for (size_t i = 0; i < 5; i++)
		assert_ok(setattr_path(
			rig->mount,
			(const char *[]){"/", "/changed", "/cut", "/covered", "/emptied"}[i],
			&epoch, DN_SET_MTIME));
}

struct fuse {
	unsigned steps_left;
	bool blown;
	bool exits;
};

/* The backend is like CephFS, and once the fuse has blown nothing more reaches it. */
static int burn(void *context, const struct faulty_call *call)
{
	struct fuse *fuse = context;

	if (call->op == FAULTY_RENAME && call->flags & ~DN_RENAME_KEEP_MTIME)
		return -EINVAL;
	if (call->op & (FAULTY_CHANGES | FAULTY_FSYNC))
		fuse->blown |= !fuse->steps_left--;
	if (fuse->blown && fuse->exits)
		_exit(EXIT_SUCCESS);
	return fuse->blown ? -EIO : 0;
}

struct states {
	char *old, *new;
	unsigned details;
};

static struct states learn(struct rig *rig, const struct scenario *scenario, unsigned details)
{
	struct states states = {.details = details};

	arrange(rig);
	states.old = describe(rig->mount, "/", details);
	assert_ok(scenario->change(rig->mount));
	states.new = describe(rig->mount, "/", details);
	return states;
}

static void assert_old_or_new(struct rig *rig, const struct states *states, bool completed,
			      const char *what)
{
	char *found = describe(rig->mount, "/", states->details);

	if (!completed && !strcmp(found, states->old)) {
		free(found);
	} else {
		if (strcmp(found, states->new))
			print_error("%s shows neither the old state nor the new\n", what);
		assert_same_tree(found, strdup(states->new));
	}
	assert_check_finds(rig, CHECK_ONLY_DAMAGE, "");
}

/* Returns whether the cut came before the end. */
static bool cut_service(struct rig *rig, const struct scenario *scenario,
			const struct states *states, unsigned step)
{
	struct fuse fuse = {.steps_left = step};
	int status;

	arrange(rig);
	faulty_set_hook(rig->config.upper, burn, &fuse);
	status = scenario->change(rig->mount);
	assert_true(fuse.blown || !status);
	rig_drop_union(rig);
	/* Recovery is cut as well, ever later, until it gets through. */
	for (struct fuse next = {0}, used = next;
	     faulty_set_hook(rig->config.upper, burn, &used), rig_try_mount(rig); used = next)
		next.steps_left++;
	faulty_set_hook(rig->config.upper, NULL, NULL);
	assert_old_or_new(rig, states, !status,
			  format("%s, cut at step %u,", scenario->name, step));
	return fuse.blown;
}

RIG_CASE(when_the_service_dies_at_any_step_a_change_is_whole_or_absent)
{
	fill_lower(rig);
	for (size_t i = 0; i < DN_COUNT(scenarios); i++) {
		struct states states =
			learn(rig, &scenarios[i], scenarios[i].keeps_mtimes ? DESCRIBE_MTIMES : 0);
		unsigned step = 0;

		while (cut_service(rig, &scenarios[i], &states, step))
			step++;
		assert_true(step > 1);
		/* Again over a layer that cannot keep a directory's mtime by itself. */
		rig->config.upper->keeps_mtime = false;
		for (step = 0;
		     scenarios[i].keeps_mtimes && cut_service(rig, &scenarios[i], &states, step);)
			step++;
		rig->config.upper->keeps_mtime = true;
		free(states.old);
		free(states.new);
	}
}

enum {
	EXIT_COMPLETED = 3
};

/* Has a cache of its own, whose dirty data ends with it. */
static _Noreturn void live_and_die(const char *path, const struct scenario *scenario, unsigned step)
{
	struct rig *rig = rig_create(scratch_layer(path));
	struct fuse fuse = {.steps_left = step, .exits = true};

	setenv("CMOCKA_TEST_ABORT", "1", 1);
	rig_mount(rig);
	faulty_set_hook(rig->config.upper, burn, &fuse);
	_exit(scenario->change(rig->mount) ? EXIT_FAILURE : EXIT_COMPLETED);
}

static bool cut_everything(struct rig *rig, const struct scenario *scenario,
			   const struct states *states, unsigned step)
{
	pid_t child;
	int status;

	arrange(rig);
	rig_unmount(rig);
	if (!(child = fork()))
		live_and_die(rig->path, scenario, step);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_true(WIFEXITED(status) && WEXITSTATUS(status) != EXIT_FAILURE);
	rig_mount(rig);
	assert_old_or_new(rig, states, false,
			  format("%s, with all lost at step %u,", scenario->name, step));
	return WEXITSTATUS(status) != EXIT_COMPLETED;
}

RIG_CASE(when_the_cache_dies_too_a_change_is_still_whole_or_absent)
{
	fill_lower(rig);
	for (size_t i = 0; i < DN_COUNT(scenarios); i++) {
		struct states states = learn(rig, &scenarios[i], 0);

		for (unsigned step = 1; cut_everything(rig, &scenarios[i], &states, step); step++)
			continue;
		free(states.old);
		free(states.new);
	}
}

static int write_and_sync(struct dn_layer *mount)
{
	return overwrite(mount) || append(mount) || fsync_path(mount, "/a/b/file");
}

RIG_CASE(what_was_fsynced_survives_the_death_of_the_cache)
{
	const struct scenario scenario = SCENARIO(write_and_sync, false);
	struct states states;

	fill_lower(rig);
	states = learn(rig, &scenario, 0);
	free(states.old);
	states.old = states.new;
	assert_false(cut_everything(rig, &scenario, &states, UINT_MAX));
	free(states.new);
}

RIG_CASE(formatting_that_is_cut_at_any_step_is_finished_by_the_next_mount)
{
	struct fuse fuse = {.blown = true};

	put_file(rig->disk, "/0/file", "hello");
	rig_open(rig);
	for (unsigned step = 0; fuse.blown; step++) {
		fuse = (struct fuse){.steps_left = step};
		remove_tree(rig->config.upper, "/");
		faulty_set_hook(rig->config.upper, burn, &fuse);

		int status = rig_try_mount(rig);

		assert_int_equal(status, fuse.blown ? -EIO : 0);
		faulty_set_hook(rig->config.upper, NULL, NULL);
		rig_drop_union(rig);
		assert_lists(rig_mount(rig), "/", "file");
		assert_check_finds(rig, 0, "");
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(when_the_service_dies_at_any_step_a_change_is_whole_or_absent),
		RIG_TEST(when_the_cache_dies_too_a_change_is_still_whole_or_absent),
		RIG_TEST(what_was_fsynced_survives_the_death_of_the_cache),
		RIG_TEST(formatting_that_is_cut_at_any_step_is_finished_by_the_next_mount),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
