/* The views and the kernel never hold anything out of date. */
#include <stdio.h>
#include <string.h>

#include "fixture.h"

/* The published child: 0 if absent, or -1 if the view does not know. */
static int64_t published(struct table *t, enum who who, dn_node_id dir, const char *name)
{
	dn_node_id child;
	uint32_t type;

	return dn_view_lookup(view_of(t, who), dir, name, strlen(name), &child, &type)
		       ? (int64_t)child
		       : -1;
}

static void change_by_one_identity_is_withdrawn_from_another(void **state)
{
	struct table *t = *state;
	struct dn_view_file file;
	struct dn_node_info info;
	uint64_t offset = 0;

	put_file(t->below, "/f", "");

	dn_node_id node = walk(t, USER, "f").id;

	CALL(t, USER, lookup, t->root, "g", &info);
	assert_int_equal(published(t, USER, t->root, "f"), node);
	assert_int_equal(published(t, USER, t->root, "g"), 0);
	assert_int_equal(published(t, ROOT, t->root, "f"), -1);

	CALL(t, ROOT, write, open_path(t, ROOT, "f", O_WRONLY), "abc", 3, &offset, 0);
	assert_false(dn_view_file(view_of(t, USER), node, &file));
	assert_true(dn_view_file(view_of(t, ROOT), node, &file));
	assert_int_equal(file.info.attr.size, 3);

	CALL(t, KERNEL, rename, t->root, "f", t->root, "g", 0);
	assert_int_equal(published(t, USER, t->root, "f"), -1);
	assert_int_equal(published(t, USER, t->root, "g"), -1);
}

static void losing_the_right_to_search_withdraws_names(void **state)
{
	struct table *t = *state;

	put_file(t->below, "/d/f", "");

	dn_node_id node = walk(t, USER, "d/f").id, dir = walk(t, ROOT, "d").id;

	walk(t, ROOT, "d/f");
	set_mode(t, "d", 0700, 0, 0);
	assert_int_equal(published(t, USER, dir, "f"), -1);
	assert_int_equal(published(t, ROOT, dir, "f"), node);
}

static void listing_and_link_target_are_published_until_they_change(void **state)
{
	struct table *t = *state;
	uint64_t by_ring[32], by_view[32], next;
	struct dn_view_file file;
	char target[8];

	put_symlink(t->below, "/l", "there");

	dn_node_id link = walk(t, ROOT, "l").id;
	ssize_t size = CALL(t, ROOT, readdir, NODE(t->root), 0, by_ring, sizeof(by_ring));

	assert_true(dn_view_file(view_of(t, ROOT), t->root, &file));
	assert_int_equal(
		dn_view_readdir(view_of(t, ROOT), &file, 0, by_view, sizeof(by_view), &next), size);
	assert_memory_equal(by_view, by_ring, size);
	assert_int_equal(dn_view_readdir(view_of(t, ROOT), &file, next, by_view, 64, &next), 0);

	CALL(t, ROOT, readlink, link, target, sizeof(target));
	assert_true(dn_view_file(view_of(t, ROOT), link, &file));
	assert_int_equal(dn_view_readlink(view_of(t, ROOT), &file, target, sizeof(target)), 5);
	assert_memory_equal(target, "there", 5);

	CALL(t, ROOT, remove, t->root, "l", false);
	walk(t, ROOT, "");
	assert_true(dn_view_file(view_of(t, ROOT), t->root, &file));
	assert_int_equal(dn_view_readdir(view_of(t, ROOT), &file, 0, by_view, 64, &next), -1);
}

static void names_and_rights_that_the_kernel_holds_are_left_to_it_until_forgotten(void **state)
{
	struct table *t = *state;
	struct dn_call kernel = call_of(t, KERNEL);

	put_file(t->below, "/f", "");

	struct dn_node_info info = walk(t, ROOT, "f");
	dn_node_id node = walk(t, KERNEL, "f").id;

	assert_int_equal(CALL(t, ROOT, remove, t->root, "f", false), DN_HAND_OVER);
	assert_int_equal(CALL(t, ROOT, rename, t->root, "f", t->root, "g", 0), DN_HAND_OVER);
	assert_int_equal(CALL(t, ROOT, link, node, t->root, "g", &info), DN_HAND_OVER);
	assert_int_equal(CALL(t, ROOT, setattr, NODE(node), &info.attr, DN_SET_UID, &info),
			 DN_HAND_OVER);
	assert_file_holds(t->below, "/f", "");
	dn_kernel_forget(&kernel, node, 1);
	assert_int_equal(CALL(t, ROOT, remove, t->root, "f", false), 0);
}

static void file_open_in_the_kernel_is_written_only_there(void **state)
{
	struct table *t = *state;
	struct dn_opened opened;
	uint64_t offset = 0;
	char byte;

	put_file(t->below, "/f", "x");

	dn_handle_id ours = open_path(t, ROOT, "f", O_RDWR),
		     theirs = open_path(t, KERNEL, "f", O_RDONLY);

	assert_int_equal(CALL(t, ROOT, write, ours, "y", 1, &offset, 0), DN_HAND_OVER);
	assert_reads(t, ROOT, HANDLE(ours), "x");
	assert_reads(t, KERNEL, HANDLE(theirs), "x");
	CALL(t, KERNEL, close, theirs);

	theirs = open_path(t, KERNEL, "f", O_RDWR);
	assert_reads(t, KERNEL, HANDLE(theirs), "x");
	assert_int_equal(CALL(t, ROOT, read, HANDLE(ours), &byte, 1, 0), DN_HAND_OVER);
	assert_int_equal(walk(t, ROOT, "f").flags & (DN_NODE_KERNEL_DATA | DN_NODE_PINNABLE),
			 DN_NODE_KERNEL_DATA);
	CALL(t, KERNEL, close, theirs);

	assert_int_equal(CALL(t, ROOT, write, ours, "y", 1, &offset, 0), 1);
	CALL(t, KERNEL, open, walk(t, KERNEL, "f").id, O_RDONLY, &opened);
	assert_false(opened.keep_pages);
}

static void kernels_attributes_are_dropped_once_before_a_change(void **state)
{
	struct table *t = *state;
	uint64_t offset = 0;

	put_file(t->below, "/f", "");

	dn_handle_id handle = open_path(t, ROOT, "f", O_WRONLY);

	walk(t, KERNEL, "f");
	t->drop_result = -ENOENT;
	assert_int_equal(CALL(t, ROOT, write, handle, "x", 1, &offset, 0), DN_HAND_OVER);
	t->drop_result = 0;
	t->attrs_dropped = 0;
	CALL(t, ROOT, write, handle, "x", 1, &offset, 0);
	CALL(t, ROOT, write, handle, "x", 1, &offset, 0);
	assert_int_equal(t->attrs_dropped, 1);
}

static void kernels_append_lands_at_the_end_though_its_size_is_stale(void **state)
{
	struct table *t = *state;
	struct dn_opened opened;
	uint64_t offset = 0;

	put_file(t->below, "/f", "");

	dn_node_id node = walk(t, KERNEL, "f").id;

	dn_handle_id ours = open_path(t, ROOT, "f", O_WRONLY);

	CALL(t, ROOT, write, ours, "ring ", 5, &offset, O_APPEND);
	/* The kernel may drop this reply, or apply it late. */
	walk(t, KERNEL, "f");
	assert_int_equal(CALL(t, KERNEL, open, node, O_RDWR | O_APPEND, &opened), 0);
	assert_true(opened.uncached);
	CALL(t, KERNEL, write, opened.handle, "kernel", 6, &offset, O_APPEND);
	assert_file_holds(t->below, "/f", "ring kernel");
}

static void quiet_open_leaves_the_file_to_the_ring_until_the_kernel_has_a_copy(void **state)
{
	struct table *t = *state;
	struct dn_call kernel = call_of(t, KERNEL);
	uint64_t offset = 0;
	dn_node_id node;

	put_file(t->below, "/f", "x");

	dn_handle_id handle = open_path(t, KERNEL, "f", O_RDWR);

	assert_int_equal(CALL(t, ROOT, write, handle, "y", 1, &offset, 0), -EBADF);
	assert_int_equal(dn_kernel_lend(&kernel, handle, false, &node), 0);
	assert_int_equal(CALL(t, ROOT, write, handle, "y", 1, &offset, 0), DN_HAND_OVER);
	assert_int_equal(dn_kernel_lend(&kernel, handle, true, &node), 0);
	assert_int_equal(CALL(t, ROOT, write, handle, "y", 1, &offset, 0), 1);
	assert_int_equal(CALL(t, USER, write, handle, "z", 1, &offset, 0), -EBADF);
	assert_int_equal(CALL(t, ROOT, close, handle), -EBADF);

	assert_reads(t, KERNEL, HANDLE(handle), "y");
	assert_int_equal(CALL(t, ROOT, write, handle, "z", 1, &offset, 0), DN_HAND_OVER);
	assert_reads(t, ROOT, HANDLE(handle), "y");

	dn_kernel_announce(&kernel, handle);
	dn_kernel_lend(&kernel, handle, true, &node);
	assert_int_equal(CALL(t, ROOT, read, HANDLE(handle), &node, 1, 0), DN_HAND_OVER);
}

static void file_is_not_executed_and_written_at_once(void **state)
{
	struct table *t = *state;
	struct dn_opened opened;

	put_file(t->below, "/f", "");

	dn_handle_id writer = open_path(t, ROOT, "f", O_WRONLY);
	dn_node_id node = walk(t, KERNEL, "f").id;

	assert_int_equal(CALL(t, KERNEL, open, node, DN_OPEN_TO_EXECUTE, &opened), -ETXTBSY);
	CALL(t, ROOT, close, writer);
	assert_int_equal(CALL(t, KERNEL, open, node, DN_OPEN_TO_EXECUTE, &opened), 0);
	assert_int_equal(CALL(t, ROOT, open, node, O_WRONLY, &opened), DN_HAND_OVER);
}

static void watched_directorys_changes_go_to_the_kernel_until_it_is_forgotten(void **state)
{
	struct table *t = *state;
	struct dn_call kernel = call_of(t, KERNEL);
	struct dn_opened opened;
	uint64_t offset = 0;

	put_file(t->below, "/d/f", "x");

	dn_handle_id handle = open_path(t, ROOT, "d/f", O_RDWR);
	dn_node_id dir = walk(t, KERNEL, "d").id;

	assert_int_equal(CALL(t, ROOT, watch, dir, DN_WATCH_CHANGES), 0);
	assert_int_equal(CALL(t, ROOT, write, handle, "y", 1, &offset, 0), DN_HAND_OVER);
	assert_int_equal(CALL(t, ROOT, create, dir, "g", O_WRONLY, 0644, 0, &opened), DN_HAND_OVER);
	assert_reads(t, ROOT, HANDLE(handle), "x");
	dn_kernel_forget(&kernel, dir, 1);
	assert_int_equal(CALL(t, ROOT, write, handle, "y", 1, &offset, 0), 1);
}

static void kernel_is_not_trusted_about_a_file_that_appeared_after_it_looked(void **state)
{
	struct table *t = *state;
	struct dn_opened opened;
	struct dn_call user = call_of(t, KERNEL);

	put_file(t->below, "/tmp/roots", "x");
	put_file(t->below, "/tmp/own", "x");
	set_mode(t, "tmp", 01777, 0, 0);
	set_mode(t, "tmp/own", 0644, USER_ID, 0);
	user.uid = USER_ID;

	dn_node_id dir = walk(t, KERNEL, "tmp").id;

	assert_int_equal(dn_call_create(&user, dir, "roots", O_WRONLY, 0644, 0, &opened), -ESTALE);
	assert_int_equal(dn_call_create(&user, dir, "own", O_WRONLY | O_TRUNC, 0644, 0, &opened),
			 0);
	assert_int_equal(opened.info.attr.size, 0);
	assert_int_equal(dn_call_rename(&user, dir, "own", dir, "roots", 0), -ESTALE);
	dn_call_finish(&user);
}

static void ticket_opens_an_unlinked_file_once_and_for_no_more(void **state)
{
	struct table *t = *state;
	struct dn_opened opened;
	char path[64];

	put_file(t->below, "/f", "still here");

	dn_handle_id handle = open_path(t, USER, "f", O_RDONLY);

	CALL(t, ROOT, remove, t->root, "f", false);
	assert_true(CALL(t, USER, ticket, HANDLE(handle), path, sizeof(path)) > 0);
	for (int attempt = 0; attempt < 3; attempt++) {
		struct dn_call call = call_of(t, KERNEL);

		assert_int_equal(dn_kernel_ticket_open(&call, strchr(path, '/') + 1,
						       attempt ? O_RDONLY : O_RDWR, &opened),
				 attempt == 1 ? 0 : -EPERM);
		dn_call_finish(&call);
	}
	CALL(t, USER, close, handle);
	assert_reads(t, KERNEL, HANDLE(opened.handle), "still here");
}

static void path_follows_a_renamed_ancestor(void **state)
{
	struct table *t = *state;
	char path[64];

	put_file(t->below, "/a/b/f", "");

	dn_node_id node = walk(t, ROOT, "a/b/f").id;

	CALL(t, ROOT, rename, t->root, "a", t->root, "z", 0);
	assert_int_equal(CALL(t, ROOT, path, node, path, sizeof(path)), 5);
	assert_string_equal(path, "z/b/f");
}

static bool kernel_keeps_absent(struct table *t, const char *name)
{
	struct dn_node_info info = {0};

	assert_int_equal(CALL(t, KERNEL, lookup, t->root, name, &info), -ENOENT);
	return info.flags & DN_NODE_STAYS_ABSENT;
}

static int fifo_make(struct table *t, enum who who, const char *name)
{
	struct dn_node_info info;

	return (int)CALL(t, who, make, t->root, name, &(struct dn_new_file){.mode = S_IFIFO | 0644},
			 0, &info);
}

static void name_that_the_kernel_keeps_as_absent_is_made_only_there(void **state)
{
	struct table *t = *state;
	struct dn_node_info info;

	put_file(t->below, "/f", "");
	assert_false(kernel_keeps_absent(t, "once"));
	assert_false(kernel_keeps_absent(t, "twice"));
	assert_true(kernel_keeps_absent(t, "twice"));
	table_stop(t);
	table_start(t);

	assert_int_equal(fifo_make(t, ROOT, "once"), 0);
	assert_int_equal(fifo_make(t, ROOT, "twice"), DN_HAND_OVER);
	assert_int_equal(CALL(t, ROOT, rename, t->root, "f", t->root, "twice", 0), DN_HAND_OVER);
	assert_int_equal(CALL(t, ROOT, link, walk(t, ROOT, "f").id, t->root, "twice", &info),
			 DN_HAND_OVER);

	assert_int_equal(fifo_make(t, KERNEL, "twice"), 0);
	assert_int_equal(CALL(t, KERNEL, remove, t->root, "twice", false), 0);
	assert_false(kernel_keeps_absent(t, "twice"));
	assert_int_equal(fifo_make(t, ROOT, "twice"), 0);
}

static void absent_names_beyond_the_records_displace_no_grant(void **state)
{
	struct table *t = *state;
	char name[16];
	int refused = 0;

	kernel_keeps_absent(t, "first");
	assert_true(kernel_keeps_absent(t, "first"));
	for (int i = 0; i < 10000; i++) {
		snprintf(name, sizeof(name), "%d", i);
		kernel_keeps_absent(t, name);
		refused += !kernel_keeps_absent(t, name);
	}
	assert_in_range(refused, 10000 - 8192, 5000);
	assert_int_equal(fifo_make(t, ROOT, "first"), DN_HAND_OVER);
}

int paths_tests(void)
{
	const struct CMUnitTest tests[] = {
		TABLE_TEST(change_by_one_identity_is_withdrawn_from_another),
		TABLE_TEST(losing_the_right_to_search_withdraws_names),
		TABLE_TEST(listing_and_link_target_are_published_until_they_change),
		TABLE_TEST(names_and_rights_that_the_kernel_holds_are_left_to_it_until_forgotten),
		TABLE_TEST(file_open_in_the_kernel_is_written_only_there),
		TABLE_TEST(kernels_attributes_are_dropped_once_before_a_change),
		TABLE_TEST(kernels_append_lands_at_the_end_though_its_size_is_stale),
		TABLE_TEST(quiet_open_leaves_the_file_to_the_ring_until_the_kernel_has_a_copy),
		TABLE_TEST(file_is_not_executed_and_written_at_once),
		TABLE_TEST(watched_directorys_changes_go_to_the_kernel_until_it_is_forgotten),
		TABLE_TEST(kernel_is_not_trusted_about_a_file_that_appeared_after_it_looked),
		TABLE_TEST(ticket_opens_an_unlinked_file_once_and_for_no_more),
		TABLE_TEST(path_follows_a_renamed_ancestor),
		TABLE_TEST(name_that_the_kernel_keeps_as_absent_is_made_only_there),
		TABLE_TEST(absent_names_beyond_the_records_displace_no_grant),
	};

	return cmocka_run_group_tests_name("the two paths", tests, NULL, NULL);
}
