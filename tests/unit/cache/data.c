/* What reading and writing cost the backend, and what happens when it is slow or fails. */
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

#include "rig.h"

#define FILE_BYTES (8 * DN_MIB)

/* A read of all of /file, or an fsync of it, on another thread. */
struct errand {
	pthread_t thread;
	struct rig *rig;
	const uint8_t *expected;
	bool succeeded;
};

static uint8_t *file_provide(struct rig *rig)
{
	uint8_t *bytes = pattern_create(FILE_BYTES, 7);

	put_bytes(rig->disk, "/upper/file", bytes, FILE_BYTES);
	return bytes;
}

static void *errand_read(void *argument)
{
	struct errand *errand = argument;
	char buffer[3 * DN_PAGE_BYTES + 1];

	errand->succeeded = true;
	for (size_t at = 0; at < FILE_BYTES; at += sizeof(buffer)) {
		ssize_t got = read_path(errand->rig->upper, "/file", buffer, sizeof(buffer), at);

		errand->succeeded &= got > 0 && !memcmp(buffer, errand->expected + at, got);
	}
	return NULL;
}

static void *errand_sync(void *argument)
{
	struct errand *errand = argument;

	errand->succeeded = !DN_CALL(errand->rig->upper, fsync, NULL);
	return NULL;
}

static void errand_start(struct errand *errand, struct rig *rig, void *(*body)(void *),
			 const uint8_t *expected)
{
	*errand = (struct errand){.rig = rig, .expected = expected};
	assert_ok(pthread_create(&errand->thread, NULL, body, errand));
}

static void errand_finish(struct errand *errand)
{
	pthread_join(errand->thread, NULL);
	assert_true(errand->succeeded);
}

static void concurrent_readers_fetch_each_byte_once_in_large_reads(void **state)
{
	struct rig *rig = *state;
	uint8_t *bytes = file_provide(rig);
	struct errand errands[6];

	for (size_t i = 0; i < DN_COUNT(errands); i++)
		errand_start(&errands[i], rig, errand_read, bytes);
	for (size_t i = 0; i < DN_COUNT(errands); i++)
		errand_finish(&errands[i]);
	assert_int_equal(rig_stats(rig).fetched_bytes, FILE_BYTES);
	assert_in_range(faulty_count(rig->backend, FAULTY_READ), 8, 40);
	free(bytes);
}

static void random_reads_fetch_little_more_than_they_ask(void **state)
{
	struct rig *rig = *state;
	char page[DN_PAGE_BYTES];
	uint64_t seed = 1, reads = 100;

	free(file_provide(rig));
	for (uint64_t i = 0; i < reads; i++)
		assert_int_equal(read_path(rig->upper, "/file", page, sizeof(page),
					   draw(&seed, FILE_BYTES / sizeof(page)) * sizeof(page)),
				 sizeof(page));
	assert_in_range(rig_stats(rig).fetched_bytes, 1, 2 * reads * sizeof(page));
}

/* Whatever the timing, the client must come to us before it has used up what was fetched. */
static void a_stream_of_client_hits_keeps_read_ahead_going(void **state)
{
	struct rig *rig = *state;
	uint8_t *bytes = file_provide(rig);
	struct client *client = client_create(rig->cache, DN_UID_PRIVATE);
	struct dn_node *node = node_at(rig->upper, "/file");
	char page[DN_PAGE_BYTES];
	unsigned misses = 0;

	for (size_t at = 0; at < FILE_BYTES; at += sizeof(page)) {
		if (!client_copy(client, key_of(rig->upper, node), at, page, sizeof(page))) {
			misses++;
			assert_int_equal(read_path(rig->upper, "/file", page, sizeof(page), at),
					 sizeof(page));
		}
		assert_memory_equal(page, bytes + at, sizeof(page));
		while (rig_stats(rig).fetched_bytes < dn_min(at + 8 * sizeof(page), FILE_BYTES))
			usleep(100);
	}
	assert_in_range(misses, 2, FILE_BYTES / DN_BLOCK_BYTES + 40);
	assert_int_equal(client_copy(client, key_of(rig->upper, node), 0, bytes, FILE_BYTES),
			 FILE_BYTES);
	DN_CALL(rig->upper, put, node);
	client_destroy(client);
	free(bytes);
}

static void a_failed_fetch_is_reported_and_not_remembered(void **state)
{
	struct rig *rig = *state;

	put_file(rig->disk, "/upper/file", "text");
	faulty_fail(rig->backend, FAULTY_READ, 0, -EIO);
	assert_int_equal(read_path(rig->upper, "/file", (char[4]){0}, 4, 0), -EIO);
	assert_int_equal(write_path(rig->upper, "/file", "n", 1, 0), -EIO);
	faulty_fail(rig->backend, 0, 0, 0);
	assert_file_holds(rig->upper, "/file", "text");
}

static void *errand_truncate(void *argument)
{
	struct errand *errand = argument;

	errand->succeeded = !truncate_path(errand->rig->upper, "/file", 0);
	return NULL;
}

/* Fails the first fetch, so that the second goes past the cache, and gives a truncation its chance
 * during that. The truncation ought to wait, so there is no event to wait for. */
static int truncate_during_read(void *context, const struct faulty_call *call)
{
	struct errand *errand = context;

	if (call->op != FAULTY_READ)
		return 0;
	if (faulty_count(errand->rig->backend, FAULTY_READ) == 1)
		return -EIO;
	errand_start(errand, errand->rig, errand_truncate, NULL);
	for (int i = 0; i < 100 && attr_at(errand->rig->disk, "/upper/file").size; i++)
		usleep(1000);
	return 0;
}

static void a_read_past_the_cache_makes_up_no_zeros_for_a_truncation(void **state)
{
	struct rig *rig = *state;
	struct errand errand = {.rig = rig};
	char text[4];

	put_file(rig->disk, "/upper/file", "text");
	faulty_set_hook(rig->backend, truncate_during_read, &errand);
	assert_int_equal(read_path(rig->upper, "/file", text, sizeof(text), 0), sizeof(text));
	errand_finish(&errand);
	faulty_set_hook(rig->backend, NULL, NULL);
	assert_memory_equal(text, "text", sizeof(text));
}

static void a_stuck_fetch_delays_no_other_file(void **state)
{
	struct rig *rig = *state;
	uint8_t *bytes = file_provide(rig);
	struct errand errand;

	put_file(rig->disk, "/upper/other", "text");
	faulty_block(rig->backend, FAULTY_READ, 1);
	errand_start(&errand, rig, errand_read, bytes);
	faulty_await_blocked(rig->backend, 1);
	assert_file_holds(rig->upper, "/other", "text");
	put_file(rig->upper, "/other", "new text");
	faulty_unblock(rig->backend);
	errand_finish(&errand);
	free(bytes);
}

static int check_alignment(void *context, const struct faulty_call *call)
{
	if (call->op == FAULTY_WRITE && call->offset % DN_PAGE_BYTES)
		*(_Atomic bool *)context = true;
	return 0;
}

static void small_appends_become_large_writes_with_no_fetch(void **state)
{
	struct rig *rig = *state;
	size_t size = 3000 * 1000;
	uint8_t *bytes = pattern_create(size, 1);
	_Atomic bool unaligned = false;

	assert_ok(mknod_path(rig->upper, "/log", S_IFREG | 0644));
	for (size_t at = 0; at < size; at += 1000)
		assert_int_equal(write_path(rig->upper, "/log", bytes + at, 1000, at), 1000);
	faulty_set_hook(rig->backend, check_alignment, &unaligned);
	assert_ok(DN_CALL(rig->upper, fsync, NULL));
	faulty_set_hook(rig->backend, NULL, NULL);
	assert_false(unaligned);
	assert_int_equal(faulty_count(rig->backend, FAULTY_READ), 0);
	assert_int_equal(faulty_count(rig->backend, FAULTY_WRITE), 3);
	assert_file_bytes(rig->disk, "/upper/log", bytes, size);
	free(bytes);
}

static void scattered_writes_are_joined_across_cached_data_but_not_holes(void **state)
{
	struct rig *rig = *state;
	uint8_t *bytes = pattern_create(DN_MIB, 1);

	put_bytes(rig->disk, "/upper/file", bytes, DN_MIB / 2);
	assert_ok(truncate_path(rig->disk, "/upper/file", DN_MIB));
	memset(bytes + DN_MIB / 2, 0, DN_MIB / 2);
	assert_file_bytes(rig->upper, "/file", bytes, DN_MIB);
	for (size_t at = 0; at < DN_MIB; at += 4 * DN_PAGE_BYTES) {
		bytes[at] = 'x';
		assert_int_equal(write_path(rig->upper, "/file", "x", 1, at), 1);
	}
	assert_ok(DN_CALL(rig->upper, fsync, NULL));
	assert_int_equal(faulty_count(rig->backend, FAULTY_WRITE),
			 DN_MIB / 2 / (4 * DN_PAGE_BYTES));
	assert_file_bytes(rig->disk, "/upper/file", bytes, DN_MIB);
	free(bytes);
}

static void a_short_lived_file_costs_a_make_and_an_unlink(void **state)
{
	struct rig *rig = *state;

	put_file(rig->upper, "/tmp/first", "");
	faulty_reset_counts(rig->backend);
	assert_missing(rig->upper, "/tmp/file");

	struct dn_node *node = rig_file(rig, "/tmp/file");

	assert_int_equal(DN_CALL(rig->upper, getxattr, node, "security.capability", NULL, 0),
			 -ENODATA);
	assert_int_equal(write_path(rig->upper, "/tmp/file", "text", 4, 0), 4);
	assert_ok(truncate_path(rig->upper, "/tmp/file", 3));
	assert_ok(unlink_path(rig->upper, "/tmp/file"));
	assert_int_equal(faulty_count(rig->backend, FAULTY_ANY & ~FAULTY_TOKEN_MAKE), 2);
	assert_ok(DN_CALL(rig->upper, fsync, NULL));
	assert_node_holds(rig->upper, node, "tex", 3);
	DN_CALL(rig->upper, put, node);
	assert_int_equal(rig_stats(rig).used_bytes, 0);
	assert_int_equal(rig_stats(rig).flushed_bytes, 0);
}

static void an_unlinked_file_may_outgrow_the_cache(void **state)
{
	struct rig *rig = *state;
	struct dn_node *node = rig_file(rig, "/file");
	size_t size = 2 * DN_CACHE_MIN_BYTES;
	uint8_t *bytes = pattern_create(size, 1);

	assert_ok(unlink_path(rig->upper, "/file"));
	assert_int_equal(DN_CALL(rig->upper, write, node, bytes, size, 0, user(1)), size);
	assert_node_holds(rig->upper, node, bytes, size);
	DN_CALL(rig->upper, put, node);
	free(bytes);
}

static void a_write_during_a_flush_goes_ahead_and_stays_dirty(void **state)
{
	struct rig *rig = *state;
	struct errand errand;

	put_file(rig->upper, "/file", "old");
	faulty_block(rig->backend, FAULTY_WRITE, 1);
	errand_start(&errand, rig, errand_sync, NULL);
	faulty_await_blocked(rig->backend, 1);
	assert_int_equal(write_path(rig->upper, "/file", "newer", 5, 0), 5);
	faulty_unblock(rig->backend);
	errand_finish(&errand);
	assert_int_equal(rig_stats(rig).dirty_bytes, DN_PAGE_BYTES);
	assert_ok(DN_CALL(rig->upper, fsync, NULL));
	assert_file_holds(rig->disk, "/upper/file", "newer");
}

static void a_page_is_dirty_until_the_backend_has_it_for_good(void **state)
{
	struct rig *rig = *state;
	struct errand errand;

	put_file(rig->upper, "/file", "text");
	faulty_fail(rig->backend, FAULTY_FSYNC, 1, -EIO);
	assert_int_equal(DN_CALL(rig->upper, fsync, NULL), -EIO);
	assert_ok(truncate_path(rig->disk, "/upper/file", 0));

	faulty_block(rig->backend, FAULTY_FSYNC, 1);
	errand_start(&errand, rig, errand_sync, NULL);
	faulty_await_blocked(rig->backend, 1);
	assert_file_holds(rig->disk, "/upper/file", "text");
	assert_int_equal(rig_stats(rig).dirty_bytes, DN_PAGE_BYTES);
	faulty_unblock(rig->backend);
	errand_finish(&errand);
	assert_int_equal(rig_stats(rig).dirty_bytes, 0);
}

static void old_data_is_written_unasked_and_a_failure_is_reported_once(void **state)
{
	struct rig *rig = rig_create(DN_CACHE_MIN_BYTES, 5);
	struct dn_node *node = rig_file(rig, "/file");

	(void)state;
	faulty_fail(rig->backend, FAULTY_WRITE, 1, -ENOSPC);
	assert_int_equal(write_path(rig->upper, "/file", "text", 4, 0), 4);
	rig_await_clean(rig);
	assert_file_holds(rig->disk, "/upper/file", "text");
	assert_int_equal(DN_CALL(rig->upper, fsync, node), -ENOSPC);
	assert_ok(DN_CALL(rig->upper, fsync, node));
	assert_ok(DN_CALL(rig->upper, fsync, NULL));
	DN_CALL(rig->upper, put, node);
	rig_destroy(rig);
}

static void a_full_backend_fails_writers_and_loses_nothing(void **state)
{
	struct rig *rig = *state;
	uint8_t *bytes = pattern_create(DN_CACHE_MIN_BYTES, 1), *other = file_provide(rig);

	assert_ok(mknod_path(rig->upper, "/big", S_IFREG | 0644));
	faulty_fail(rig->backend, FAULTY_WRITE, 0, -ENOSPC);

	ssize_t taken = write_path(rig->upper, "/big", bytes, DN_CACHE_MIN_BYTES, 0);

	assert_int_equal(taken, DN_CACHE_MIN_BYTES / 2);
	assert_int_equal(write_path(rig->upper, "/big", bytes, 1, taken), -ENOSPC);
	assert_int_equal(DN_CALL(rig->upper, fsync, NULL), -ENOSPC);
	assert_file_bytes(rig->upper, "/file", other, FILE_BYTES);

	faulty_fail(rig->backend, 0, 0, 0);
	assert_int_equal(write_path(rig->upper, "/big", bytes + taken, 1, taken), 1);
	DN_CALL(rig->upper, fsync, NULL); /* may report a failure from before */
	assert_ok(DN_CALL(rig->upper, fsync, NULL));
	assert_file_bytes(rig->disk, "/upper/big", bytes, taken + 1);
	free(bytes);
	free(other);
}

static void reads_go_on_when_every_segment_is_dirty_for_good(void **state)
{
	struct rig *rig = *state;
	uint8_t *bytes = file_provide(rig);
	struct dn_node *node = rig_file(rig, "/stuck");
	uint32_t uid = 1;

	faulty_fail(rig->backend, FAULTY_WRITE, 0, -EIO);
	while (DN_CALL(rig->upper, write, node, "x", 1, uid * DN_PAGE_BYTES, user(uid)) == 1)
		uid++;
	assert_int_equal(uid - 1, DN_CACHE_MIN_BYTES / (2 * DN_MIB));
	assert_file_bytes(rig->upper, "/file", bytes, FILE_BYTES);
	faulty_fail(rig->backend, 0, 0, 0);
	DN_CALL(rig->upper, put, node);
	free(bytes);
}

static void a_size_that_the_backend_refuses_is_refused_at_once(void **state)
{
	struct rig *rig = *state;

	put_file(rig->upper, "/file", "text");
	faulty_fail(rig->backend, FAULTY_SETATTR, 0, -EFBIG);
	assert_int_equal(truncate_path(rig->upper, "/file", (uint64_t)1 << 50), -EFBIG);
	assert_int_equal(write_path(rig->upper, "/file", "x", 1, (uint64_t)1 << 50), -EFBIG);
	faulty_fail(rig->backend, 0, 0, 0);
	assert_file_holds(rig->upper, "/file", "text");
}

static void set_id_bits_are_not_written_back_under_the_wrong_owner(void **state)
{
	struct rig *rig = *state;
	const struct dn_attr theirs = {.mode = 04755, .uid = 1234};

	put_file(rig->upper, "/file", "text");
	assert_ok(DN_CALL(rig->upper, fsync, NULL));
	assert_ok(setattr_path(rig->upper, "/file", &theirs, DN_SET_UID | DN_SET_MODE));
	faulty_fail(rig->backend, FAULTY_SETATTR, 1, -EPERM);
	assert_int_equal(DN_CALL(rig->upper, fsync, NULL), -EPERM);
	assert_ok(DN_CALL(rig->upper, fsync, NULL));
	assert_int_equal(attr_at(rig->disk, "/upper/file").mode, S_IFREG | 0755);
}

/* A segment that the supervisor cannot be given must not be used. */
static void a_cache_that_cannot_grow_makes_do_with_what_it_has(void **state)
{
	struct rig *outer = *state;
	uint8_t *bytes = pattern_create(FILE_BYTES, 1);
	int sockets[2];

	assert_ok(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets));

	struct rig *rig = rig_create_on(faulty_create(outer->disk), dn_keeper_create(sockets[0]),
					DN_CACHE_MIN_BYTES, RIG_NEVER_MS);
	struct dn_node *node = rig_file(rig, "/file");

	assert_int_equal(DN_CALL(rig->upper, write, node, bytes, 1, 0, user(1)), 1);
	close(sockets[1]);
	assert_int_equal(DN_CALL(rig->upper, write, node, bytes, 1, 0, user(2)), -ENOMEM);
	assert_int_equal(DN_CALL(rig->upper, write, node, bytes, FILE_BYTES, 0, user(1)),
			 FILE_BYTES);
	assert_node_holds(rig->upper, node, bytes, FILE_BYTES);
	DN_CALL(rig->upper, put, node);
	rig_destroy(rig);
	close(sockets[0]);
	free(bytes);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(concurrent_readers_fetch_each_byte_once_in_large_reads),
		RIG_TEST(random_reads_fetch_little_more_than_they_ask),
		RIG_TEST(a_stream_of_client_hits_keeps_read_ahead_going),
		RIG_TEST(a_failed_fetch_is_reported_and_not_remembered),
		RIG_TEST(a_read_past_the_cache_makes_up_no_zeros_for_a_truncation),
		RIG_TEST(a_stuck_fetch_delays_no_other_file),
		RIG_TEST(small_appends_become_large_writes_with_no_fetch),
		RIG_TEST(scattered_writes_are_joined_across_cached_data_but_not_holes),
		RIG_TEST(a_short_lived_file_costs_a_make_and_an_unlink),
		RIG_TEST(an_unlinked_file_may_outgrow_the_cache),
		RIG_TEST(a_write_during_a_flush_goes_ahead_and_stays_dirty),
		RIG_TEST(a_page_is_dirty_until_the_backend_has_it_for_good),
		cmocka_unit_test(old_data_is_written_unasked_and_a_failure_is_reported_once),
		RIG_TEST(a_full_backend_fails_writers_and_loses_nothing),
		RIG_TEST(reads_go_on_when_every_segment_is_dirty_for_good),
		RIG_TEST(a_size_that_the_backend_refuses_is_refused_at_once),
		RIG_TEST(set_id_bits_are_not_written_back_under_the_wrong_owner),
		RIG_TEST(a_cache_that_cannot_grow_makes_do_with_what_it_has),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
