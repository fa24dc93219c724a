/* A request takes effect once, wherever the service dies.
 *
 * Each scenario's request is served by a child process that exits before its nth call to the layer,
 * or after its nth change, or just before it would have replied. A new table then serves it again.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "fixture.h"
#include "service/files/losses.h"
#include "support/faulty.h"
#include "support/scratch.h"

enum {
	DIED = 10,
	FINISHED = 11,
};

struct files {
	dn_node_id dir, node;
	dn_handle_id handle, victim;
};

struct scenario {
	int64_t (*request)(struct dn_call *call, struct table *t, const struct files *files);
	void (*check)(struct table *t, const struct files *files);
};

static int steps_left;
static const struct dn_layer_ops *plain;

static int step(int result)
{
	if (!--steps_left)
		_exit(DIED);
	return result;
}

static int before_call(void *context, const struct faulty_call *call)
{
	(void)context, (void)call;
	return step(0);
}

static int make_then_step(struct dn_layer *self, struct dn_node *dir, const char *name,
			  const struct dn_new_file *file, struct dn_node **node,
			  struct dn_attr *attr)
{
	return step(plain->make(self, dir, name, file, node, attr));
}

static int link_then_step(struct dn_layer *self, struct dn_node *node, struct dn_node *dir,
			  const char *name)
{
	return step(plain->link(self, node, dir, name));
}

static int unlink_then_step(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	return step(plain->unlink(self, dir, name));
}

static int rename_then_step(struct dn_layer *self, struct dn_node *from_dir, const char *from,
			    struct dn_node *to_dir, const char *to, unsigned flags)
{
	return step(plain->rename(self, from_dir, from, to_dir, to, flags));
}

static ssize_t write_by_halves(struct dn_layer *self, struct dn_node *node, const void *buffer,
			       size_t size, uint64_t offset, struct dn_audience audience)
{
	step((int)plain->write(self, node, buffer, size / 2, offset, audience));
	return step((int)plain->write(self, node, buffer, size, offset, audience));
}

static void serve_until_death(struct table *t, const struct scenario *scenario,
			      const struct files *files, int steps)
{
	table_start(t);

	struct dn_layer_ops mortal = *(plain = t->layer->ops);
	struct dn_call call = call_of(t, ROOT);

	mortal.make = make_then_step;
	mortal.link = link_then_step;
	mortal.unlink = unlink_then_step;
	mortal.rename = rename_then_step;
	mortal.write = write_by_halves;
	t->layer->ops = &mortal;
	steps_left = steps;
	faulty_set_hook(t->layer, before_call, NULL);
	call.request = UINT64_MAX;
	scenario->request(&call, t, files);
	_exit(FINISHED);
}

static int run_once(const struct scenario *scenario, int steps)
{
	void *state;
	int status;

	table_setup(&state);

	struct table *t = state;

	put_file(t->below, "/d/f", "first");
	put_file(t->below, "/d/victim", "second");

	struct files files = {walk(t, ROOT, "d").id, walk(t, ROOT, "d/f").id,
			      open_path(t, ROOT, "d/f", O_RDWR),
			      open_path(t, ROOT, "d/victim", O_RDONLY)};

	table_stop(t);

	pid_t child = fork();

	if (!child)
		serve_until_death(t, scenario, &files, steps);
	waitpid(child, &status, 0);
	table_start(t);

	struct dn_call call = call_of(t, ROOT);

	call.request = UINT64_MAX;
	assert_in_range(scenario->request(&call, t, &files), 0, INT32_MAX);
	dn_call_finish(&call);

	/* The table's names must be right too, which only a further restart shows. */
	table_stop(t);
	table_start(t);
	scenario->check(t, &files);
	table_teardown(&state);
	assert_in_range(WEXITSTATUS(status), DIED, FINISHED);
	return WEXITSTATUS(status);
}

static void run(void **state)
{
	for (int steps = 1; run_once(*state, steps) == DIED; steps++)
		;
}

static void assert_handles(struct table *t, uint64_t count)
{
	struct dn_files_stats stats;

	dn_files_get_stats(t->files, &stats);
	assert_int_equal(stats.handles, count);
}

static int64_t create_file(struct dn_call *call, struct table *t, const struct files *files)
{
	struct dn_opened opened;

	(void)t;
	return dn_call_create(call, files->dir, "new", O_WRONLY | O_EXCL, 0644, 0, &opened);
}

static void created_once(struct table *t, const struct files *files)
{
	(void)files;
	assert_lists(t->below, "/d", "f new victim");
	assert_handles(t, 3);
}

static int64_t append(struct dn_call *call, struct table *t, const struct files *files)
{
	uint64_t offset;

	(void)t;
	return dn_call_write(call, files->handle, " and last", 9, &offset, O_APPEND);
}

static void appended_once(struct table *t, const struct files *files)
{
	assert_reads(t, ROOT, HANDLE(files->handle), "first and last");
}

static int64_t link_file(struct dn_call *call, struct table *t, const struct files *files)
{
	struct dn_node_info info;

	return dn_call_link(call, files->node, t->root, "link", &info);
}

/* Without the last name that it was given, the file has to be searched for. */
static void linked_once(struct table *t, const struct files *files)
{
	assert_int_equal(attr_at(t->below, "/link").nlink, 2);
	assert_int_equal(CALL(t, ROOT, remove, files->dir, "f", false), 0);
	assert_int_equal(
		CALL(t, ROOT, link, files->node, t->root, "last", &(struct dn_node_info){0}), 0);
	assert_int_equal(CALL(t, ROOT, remove, t->root, "last", false), 0);
	table_stop(t);
	table_start(t);
	assert_reads(t, ROOT, HANDLE(files->handle), "first");
}

static int64_t unlink_open_file(struct dn_call *call, struct table *t, const struct files *files)
{
	(void)t;
	return dn_call_remove(call, files->dir, "victim", false);
}

static void victim_is_hidden(struct table *t, const struct files *files)
{
	assert_reads(t, ROOT, HANDLE(files->handle), "first");
	assert_reads(t, ROOT, HANDLE(files->victim), "second");
	assert_int_equal(hidden_count(t), 1);
	CALL(t, ROOT, close, files->victim);
	assert_int_equal(hidden_count(t), 0);
}

static int64_t replace_open_file(struct dn_call *call, struct table *t, const struct files *files)
{
	(void)t;
	return dn_call_rename(call, files->dir, "f", files->dir, "victim", 0);
}

static int64_t exchange(struct dn_call *call, struct table *t, const struct files *files)
{
	(void)t;
	return dn_call_rename(call, files->dir, "f", files->dir, "victim", RENAME_EXCHANGE);
}

static void exchanged_once(struct table *t, const struct files *files)
{
	char path[64];

	assert_file_holds(t->below, "/d/f", "second");
	CALL(t, ROOT, path, files->node, path, sizeof(path));
	assert_string_equal(path, "d/victim");
	assert_reads(t, ROOT, HANDLE(files->victim), "second");
}

static int64_t rename_directory(struct dn_call *call, struct table *t, const struct files *files)
{
	(void)files;
	return dn_call_rename(call, t->root, "d", t->root, "e", RENAME_NOREPLACE);
}

static void directory_moved(struct table *t, const struct files *files)
{
	char path[64];

	CALL(t, ROOT, path, files->node, path, sizeof(path));
	assert_string_equal(path, "e/f");
	assert_reads(t, ROOT, HANDLE(files->handle), "first");
}

static int64_t create_attribute(struct dn_call *call, struct table *t, const struct files *files)
{
	(void)t;
	return dn_call_setxattr(call, files->node, "user.a", "1", 1, XATTR_CREATE);
}

static void attribute_is_set(struct table *t, const struct files *files)
{
	assert_int_equal(CALL(t, ROOT, getxattr, files->node, "user.a", NULL, 0), 1);
}

static void finished_append_is_not_repeated_through_the_kernel(void **state)
{
	struct table *t = *state;
	uint64_t offset;

	put_file(t->below, "/f", "a");

	dn_handle_id handle = open_path(t, ROOT, "f", O_WRONLY);
	struct dn_call call = call_of(t, ROOT);
	uint64_t request = call.request;

	dn_call_write(&call, handle, "b", 1, &offset, O_APPEND);
	table_stop(t);
	table_start(t);
	open_path(t, KERNEL, "f", O_RDONLY);
	call = call_of(t, ROOT);
	call.request = request;
	assert_int_equal(dn_call_write(&call, handle, "b", 1, &offset, O_APPEND), 1);
	assert_int_equal(offset, 1);
	assert_file_holds(t->below, "/f", "ab");
}

enum {
	RECORD_BYTES = 2 * 4096
};

static int64_t append_record(struct dn_call *call, struct table *t, const struct files *files)
{
	uint8_t *record = pattern_create(RECORD_BYTES, 1);
	uint64_t offset;
	int64_t result =
		dn_call_write(call, files->handle, record, RECORD_BYTES, &offset, O_APPEND);

	(void)t;
	free(record);
	return result;
}

/* If the service has written nothing by its death, another client then appends foreign_bytes. */
static int shared_append_run(struct table *t, int steps, size_t foreign_bytes)
{
	uint8_t *wanted = pattern_create(foreign_bytes + RECORD_BYTES, 2);
	uint8_t *record = pattern_create(RECORD_BYTES, 1);
	struct dn_layer *other = scratch_layer(t->path);
	int status;

	put_file(other, "/log", "");

	struct files files = {.handle = open_path(t, ROOT, "log", O_WRONLY)};

	t->shared = true;
	table_stop(t);

	pid_t child = fork();

	if (!child)
		serve_until_death(t, &(struct scenario){.request = append_record}, &files, steps);
	waitpid(child, &status, 0);
	if (attr_at(other, "/log").size)
		foreign_bytes = 0;
	else
		put_bytes(other, "/log", wanted, foreign_bytes);
	table_start(t);

	struct dn_call call = call_of(t, ROOT);

	call.request = UINT64_MAX;
	assert_int_equal(append_record(&call, t, &files), RECORD_BYTES);
	dn_call_finish(&call);
	memcpy(wanted + foreign_bytes, record, RECORD_BYTES);
	assert_file_bytes(other, "/log", wanted, foreign_bytes + RECORD_BYTES);
	DN_CALL(other, destroy);
	free(wanted);
	free(record);
	return WEXITSTATUS(status);
}

static void append_to_a_shared_file_is_told_from_another_clients(void **state)
{
	for (size_t foreign_bytes = 4096; foreign_bytes <= (size_t)3 * 4096; foreign_bytes += 4096)
		for (int steps = 1; shared_append_run(*state, steps, foreign_bytes) == DIED;
		     steps++)
			continue;
}

static void answered_requests_do_not_fill_the_log(void **state)
{
	struct table *t = *state;
	uint64_t offset;

	put_file(t->below, "/f", "");

	dn_handle_id handle = open_path(t, ROOT, "f", O_WRONLY);

	for (int death = 0; death < 6; death++) {
		for (int i = 0; i < 1000; i++) {
			struct dn_call call = call_of(t, ROOT);

			assert_int_equal(dn_call_write(&call, handle, "x", 1, &offset, O_APPEND),
					 1);
		}
		table_stop(t);
		table_start(t);
	}
	assert_int_equal(offset, 5999);
}

static dn_handle_id open_shared(struct table *t, const char *path)
{
	t->shared = true;
	table_stop(t);
	table_start(t);
	put_file(t->below, path, "ours");
	return open_path(t, ROOT, path + 1, O_RDWR);
}

static void open_file_is_followed_where_another_client_moved_it(void **state)
{
	struct table *t = *state;
	dn_handle_id handle = open_shared(t, "/d/f");

	assert_int_equal(rename_path(t->below, "/d/f", "/rotated", 0), 0);
	put_file(t->below, "/d/f", "theirs");
	table_stop(t);
	table_start(t);
	assert_reads(t, ROOT, HANDLE(handle), "ours");
}

static void open_file_that_another_client_deleted_gives_eio(void **state)
{
	struct table *t = *state;
	dn_handle_id handle = open_shared(t, "/f");
	uint64_t offset = 0;

	assert_int_equal(unlink_path(t->below, "/f"), 0);
	table_stop(t);
	table_start(t);
	/* It is likely to get the same inode number. */
	put_file(t->below, "/f", "theirs");
	walk(t, ROOT, "f");
	assert_int_equal(CALL(t, ROOT, write, handle, "x", 1, &offset, 0), -EIO);
	assert_int_equal(CALL(t, ROOT, fsync, HANDLE(handle)), -EIO);
	assert_file_holds(t->below, "/f", "theirs");
}

static void unlinked_file_that_could_not_be_hidden_gives_eio(void **state)
{
	struct table *t = *state;

	put_file(t->below, "/f", "text");

	dn_handle_id handle = open_path(t, ROOT, "f", O_RDWR);

	faulty_fail(t->layer, FAULTY_RENAME, 1, -ENOSPC);
	assert_int_equal(CALL(t, ROOT, remove, t->root, "f", false), 0);
	assert_reads(t, ROOT, HANDLE(handle), "text");
	table_stop(t);
	table_start(t);
	assert_int_equal(dn_loss_report_at_close(t->files, handle), -EIO);
	assert_int_equal(CALL(t, ROOT, fsync, HANDLE(handle)), -EIO);
}

static void another_request_cannot_pose_as_a_repeat(void **state)
{
	struct table *t = *state;
	struct dn_opened opened;

	put_file(t->below, "/roots", "");

	dn_node_id node = walk(t, USER, "roots").id;
	struct dn_call call = call_of(t, USER);
	uint64_t request = call.request;

	call.asked = (struct dn_request){.op = DN_OP_OPEN, .node = node, .flags = O_RDONLY};
	assert_int_equal(dn_call_open(&call, node, O_RDONLY, &opened), 0);
	CALL(t, USER, close, opened.handle);
	table_stop(t);
	table_start(t);
	call = call_of(t, USER);
	call.request = request;
	call.asked = (struct dn_request){.op = DN_OP_OPEN, .node = node, .flags = O_RDWR};
	assert_int_equal(dn_call_open(&call, node, O_RDWR, &opened), -EACCES);
}

#define SCENARIO(request, check)                                                                   \
	{                                                                                          \
		.name = #request "_takes_effect_once", .test_func = run,                           \
		.initial_state = &(struct scenario){request, check},                               \
	}

int recovery_tests(void)
{
	const struct CMUnitTest tests[] = {
		SCENARIO(create_file, created_once),
		SCENARIO(append, appended_once),
		SCENARIO(link_file, linked_once),
		SCENARIO(unlink_open_file, victim_is_hidden),
		SCENARIO(replace_open_file, victim_is_hidden),
		SCENARIO(exchange, exchanged_once),
		SCENARIO(rename_directory, directory_moved),
		SCENARIO(create_attribute, attribute_is_set),
		TABLE_TEST(finished_append_is_not_repeated_through_the_kernel),
		TABLE_TEST(append_to_a_shared_file_is_told_from_another_clients),
		TABLE_TEST(answered_requests_do_not_fill_the_log),
		TABLE_TEST(open_file_is_followed_where_another_client_moved_it),
		TABLE_TEST(open_file_that_another_client_deleted_gives_eio),
		TABLE_TEST(unlinked_file_that_could_not_be_hidden_gives_eio),
		TABLE_TEST(another_request_cannot_pose_as_a_repeat),
	};

	return cmocka_run_group_tests_name("recovery", tests, NULL, NULL);
}
