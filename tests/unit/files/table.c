/* Names, open files and listings. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fixture.h"
#include "service/files/state.h"
#include "support/faulty.h"

static void pin(struct table *t, enum who who, dn_node_id node)
{
	page_of(t, who)->pin_limit = 1;
	page_of(t, who)->pins[0] = node;
}

static void file_unlinked_while_open_lasts_until_its_close(void **state)
{
	struct table *t = *state;
	struct dn_node_info info;

	put_file(t->below, "/f", "kept");

	dn_node_id node = walk(t, ROOT, "f").id;
	dn_handle_id handle = open_path(t, ROOT, "f", O_RDONLY);

	assert_int_equal(CALL(t, ROOT, remove, t->root, "f", false), 0);
	assert_int_equal(CALL(t, ROOT, lookup, t->root, "f", &info), -ENOENT);
	assert_reads(t, ROOT, HANDLE(handle), "kept");
	assert_int_equal(CALL(t, ROOT, getattr, node, 0, &info), 0);
	assert_int_equal(info.attr.nlink, 0);
	assert_int_equal(hidden_count(t), 1);

	CALL(t, ROOT, close, handle);
	assert_int_equal(hidden_count(t), 0);
	assert_int_equal(CALL(t, ROOT, getattr, node, 0, &info), -ESTALE);
}

static void pin_keeps_a_replaced_file_until_it_is_reported_gone(void **state)
{
	struct table *t = *state;

	put_file(t->below, "/f", "old");
	put_file(t->below, "/g", "new");

	dn_node_id node = walk(t, USER, "f").id;
	struct dn_call call = call_of(t, USER);

	pin(t, USER, node);
	assert_int_equal(CALL(t, ROOT, rename, t->root, "g", t->root, "f", 0), 0);
	assert_file_holds(t->below, "/f", "new");
	assert_reads(t, USER, NODE(node), "old");
	assert_true(page_of(t, USER)->unpin_wanted);

	pin(t, USER, 0);
	dn_call_unpin(&call);
	assert_int_equal(hidden_count(t), 0);
	assert_false(page_of(t, USER)->unpin_wanted);
}

static void dead_session_loses_its_handles_and_pins(void **state)
{
	struct table *t = *state;
	struct dn_files_stats stats;
	struct dn_opened opened;

	put_file(t->below, "/f", "");
	put_file(t->below, "/g", "");
	open_path(t, USER, "f", O_RDONLY);
	pin(t, USER, walk(t, USER, "g").id);
	CALL(t, ROOT, remove, t->root, "f", false);
	CALL(t, ROOT, remove, t->root, "g", false);
	assert_int_equal(hidden_count(t), 2);
	page_of(t, USER)->hits[3].count = 7;

	dn_session_end(t->clients[USER].identity, t->clients[USER].session);
	dn_sessions_sweep(t->files);

	dn_files_get_stats(t->files, &stats);
	assert_int_equal(hidden_count(t) + stats.handles, 0);
	assert_int_equal(stats.clients.calls_cache, 7);
	assert_int_equal(CALL(t, USER, open, t->root, O_RDONLY, &opened), -ESTALE);
}

static void hidden_directory_can_be_neither_seen_nor_made(void **state)
{
	struct table *t = *state;
	const struct dn_new_file dir = {.mode = S_IFDIR | 0755};
	char *names = list_names(t->below, "/");
	struct dn_node_info info = walk(t, ROOT, "");
	uint64_t entries[64];

	assert_int_equal(info.attr.nlink, 2);
	assert_int_equal(CALL(t, ROOT, readdir, NODE(t->root), 0, entries, sizeof(entries)),
			 2 * 24);
	assert_int_equal(CALL(t, ROOT, lookup, t->root, names, &info), -ENOENT);
	assert_int_equal(CALL(t, ROOT, make, t->root, DN_RESERVED_PREFIX "x", &dir, 0, &info),
			 -EPERM);
	free(names);
}

static void listing_gives_each_lasting_entry_once_while_the_directory_changes(void **state)
{
	struct table *t = *state;
	int seen[200] = {0};
	uint64_t offset = 0, entries[16];
	char name[32];
	ssize_t size;

	for (int i = 0; i < 200; i++) {
		snprintf(name, sizeof(name), "%d", i);
		put_file(t->below, name, "");
	}
	walk(t, ROOT, "");
	for (int round = 0;
	     (size = CALL(t, ROOT, readdir, NODE(t->root), offset, entries, sizeof(entries)));
	     round++) {
		struct dn_opened opened;

		assert_true(size > 0);
		for (ssize_t at = 0; at < size;) {
			const struct dn_dirent *entry = (void *)((char *)entries + at);

			if (entry->name[0] >= '0' && entry->name[0] <= '9')
				seen[strtol(entry->name, NULL, 10)]++;
			offset = entry->offset;
			at += entry->size;
		}
		snprintf(name, sizeof(name), "new%d", round);
		assert_int_equal(CALL(t, ROOT, create, t->root, name, O_WRONLY, 0644, 0, &opened),
				 0);
		/* Another reader starts, which replaces the remembered listing. */
		CALL(t, ROOT, readdir, NODE(t->root), 0, entries, sizeof(entries));
	}
	for (int i = 0; i < 200; i++)
		assert_int_equal(seen[i], 1);
}

static void idle_nodes_are_forgotten_but_pinned_ones_are_not(void **state)
{
	struct table *t = *state;
	struct dn_files_stats stats;
	struct dn_node_info info;
	char name[512];

	put_file(t->below, "/pinned", "here");
	put_file(t->below, "/idle", "");

	dn_node_id pinned = walk(t, ROOT, "pinned").id, idle = walk(t, ROOT, "idle").id, child;
	uint32_t type;

	pin(t, ROOT, pinned);
	for (int i = 0; i < DN_VIEW_NODES * 3 / 2; i++) {
		snprintf(name, sizeof(name), "%s/%d", t->path, i);
		assert_int_equal(mknod(name, S_IFIFO, 0), 0);
		assert_int_equal(CALL(t, ROOT, lookup, t->root, strrchr(name, '/') + 1, &info), 0);
	}
	dn_files_get_stats(t->files, &stats);
	assert_in_range(stats.nodes, 1, DN_VIEW_NODES * 5 / 4);
	assert_int_equal(CALL(t, ROOT, getattr, idle, 0, &info), -ESTALE);
	assert_false(dn_view_lookup(view_of(t, ROOT), t->root, "idle", 4, &child, &type));
	assert_reads(t, ROOT, NODE(pinned), "here");
}

static void one_handle_too_many_is_refused(void **state)
{
	struct table *t = *state;
	struct dn_opened opened;

	put_file(t->below, "/f", "x");

	dn_handle_id last = open_path(t, ROOT, "f", O_RDONLY);
	dn_node_id node = walk(t, ROOT, "f").id;

	/* All but the last two: opening them would take a sanitizer half a minute. */
	for (uint32_t index = (uint32_t)last + 1; index < DN_HANDLES_MAX - 2; index++)
		dn_slots_mark(&t->files->handle_slots, index);
	assert_ok(CALL(t, ROOT, open, node, O_RDONLY, &opened));
	assert_ok(CALL(t, ROOT, open, node, O_RDONLY, &opened));
	assert_int_equal((uint32_t)opened.handle, 1048575);
	assert_int_equal(CALL(t, ROOT, open, node, O_RDONLY, &opened), -ENFILE);
	assert_ok(CALL(t, ROOT, close, last));
	assert_ok(CALL(t, ROOT, open, node, O_RDONLY, &opened));
}

static void open_file_refuses_an_unmount(void **state)
{
	struct table *t = *state;

	put_file(t->below, "/f", "x");

	dn_handle_id handle = open_path(t, ROOT, "f", O_RDONLY);

	assert_int_equal(dn_files_mount_close(t->files, 0, false), -EBUSY);
	CALL(t, ROOT, close, handle);
	pin(t, ROOT, walk(t, ROOT, "f").id);
	assert_int_equal(dn_files_mount_close(t->files, 0, false), -EBUSY);
	pin(t, ROOT, 0);
	assert_int_equal(dn_files_mount_close(t->files, 0, false), 0);
}

static void *slow_lookup(void *t)
{
	struct dn_node_info info;

	CALL(t, ROOT, lookup, ((struct table *)t)->root, "slow", &info);
	return NULL;
}

static void slow_call_does_not_delay_another_file(void **state)
{
	struct table *t = *state;
	pthread_t slow;

	put_file(t->below, "/f", "quick");
	faulty_block(t->layer, FAULTY_LOOKUP, 1);
	pthread_create(&slow, NULL, slow_lookup, t);
	faulty_await_blocked(t->layer, 1);

	assert_reads(t, ROOT, HANDLE(open_path(t, ROOT, "f", O_RDONLY)), "quick");

	faulty_unblock(t->layer);
	pthread_join(slow, NULL);
}

/* Every operation on a handful of names, from every path at once. Only a hang, a leak or a
 * sanitizer's report can fail it, or an error that the race cannot explain. */
static void *churn(void *context)
{
	static _Atomic unsigned seeds;
	static const char *const names[] = {"a", "b", "c"};
	struct table *t = context;
	unsigned seed = ++seeds;
	dn_node_id dirs[2] = {t->root, t->root};
	intptr_t surprises = 0;

	for (int i = 0; i < 3000; i++) {
		enum who who = rand_r(&seed) % 4 ? ROOT : KERNEL;
		const char *name = names[rand_r(&seed) % 3], *other = names[rand_r(&seed) % 3];
		dn_node_id dir = dirs[rand_r(&seed) % 2];
		struct dn_opened opened = {0};
		struct dn_call forget = call_of(t, KERNEL);
		uint64_t offset = 0, entries[64];
		int64_t result;

		switch (rand_r(&seed) % 7) {
		case 0:
			result = CALL(t, who, make, dir, name,
				      &(struct dn_new_file){.mode = S_IFDIR | 0777}, 0,
				      &opened.info);
			break;
		case 1:
			result = CALL(t, who, create, dir, name, O_RDWR, 0666, 0, &opened);
			CALL(t, who, write, opened.handle, "x", 1, &offset, O_APPEND);
			CALL(t, who, link, opened.info.id, dirs[1], other,
			     &(struct dn_node_info){0});
			CALL(t, who, remove, dir, name, false);
			CALL(t, who, close, opened.handle);
			break;
		case 2:
			result = CALL(t, who, remove, dir, name, i % 2);
			break;
		case 3:
			result = CALL(t, who, rename, dirs[0], name, dirs[1], other,
				      i % 3 ? 0 : RENAME_EXCHANGE);
			break;
		case 4:
			result = CALL(t, KERNEL, readdir, NODE(dir), 0, entries, sizeof(entries));
			break;
		default:
			result = CALL(t, who, lookup, dir, i % 5 ? name : "..", &opened.info);
			dirs[i % 2] = !result && S_ISDIR(opened.info.attr.mode) ? opened.info.id
										: t->root;
		}
		if (who == KERNEL)
			dn_kernel_forget(&forget, opened.info.id, UINT64_MAX);
		surprises += result == -EIO || result == -EBADF || result == -ENOMEM;
	}
	return (void *)surprises; // NOLINT(performance-no-int-to-ptr)
}

static void racing_calls_neither_deadlock_nor_leak(void **state)
{
	pthread_t threads[6];
	void *surprises;

	for (size_t i = 0; i < DN_COUNT(threads); i++)
		pthread_create(&threads[i], NULL, churn, *state);
	for (size_t i = 0; i < DN_COUNT(threads); i++) {
		pthread_join(threads[i], &surprises);
		assert_null(surprises);
	}
	assert_int_equal(hidden_count(*state), 0);
}

int table_tests(void)
{
	const struct CMUnitTest tests[] = {
		TABLE_TEST(file_unlinked_while_open_lasts_until_its_close),
		TABLE_TEST(pin_keeps_a_replaced_file_until_it_is_reported_gone),
		TABLE_TEST(dead_session_loses_its_handles_and_pins),
		TABLE_TEST(hidden_directory_can_be_neither_seen_nor_made),
		TABLE_TEST(listing_gives_each_lasting_entry_once_while_the_directory_changes),
		TABLE_TEST(idle_nodes_are_forgotten_but_pinned_ones_are_not),
		TABLE_TEST(one_handle_too_many_is_refused),
		TABLE_TEST(open_file_refuses_an_unmount),
		TABLE_TEST(slow_call_does_not_delay_another_file),
		TABLE_TEST(racing_calls_neither_deadlock_nor_leak),
	};

	return cmocka_run_group_tests_name("file table", tests, NULL, NULL);
}
