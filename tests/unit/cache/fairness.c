/* What one account's scan or writing leaves of the cache for another, counted at the backend.
 *
 * The neighbour here is as slow as can be: it does nothing at all while the scan runs.
 */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "common/portion.h"
#include "libservices/cache/state.h"
#include "rig.h"

#define CACHE_BYTES DN_CACHE_MIN_BYTES
#define SCAN_BYTES (3 * CACHE_BYTES)
#define SET_BYTES (6 * DN_MIB)
#define STEP_BYTES (256 * DN_KIB)

enum {
	READER = 1,
	SCANNER = 2,
	THIRD = 3,
	NODES_MAX = 128, /* idle, and dirty */
	SET_FILES = 40,
};

static const struct dn_audience anyone = {.uid = 1000, .world = true};

struct scene {
	struct rig *rig;
	struct dn_arena *arena;
	struct dn_layer *image, *other;
};

static void hole_put(struct rig *rig, const char *path, uint64_t size)
{
	put_file(rig->disk, path, "");
	assert_ok(truncate_path(rig->disk, path, size));
}

static int scene_setup(void **state)
{
	struct scene *scene = *state = calloc(1, sizeof(*scene));
	struct rig *rig = scene->rig = rig_create(CACHE_BYTES, RIG_NEVER_MS);
	uint8_t *bytes = pattern_create(SET_BYTES, 3);

	put_bytes(rig->disk, "/image/set", bytes, SET_BYTES);
	free(bytes);
	hole_put(rig, "/image/large", SCAN_BYTES);
	hole_put(rig, "/image/second", SCAN_BYTES);
	hole_put(rig, "/other/large", SCAN_BYTES);
	scene->arena = rig->cache->pool.arena;
	scene->image = rig_branch(rig, "/image", DN_IMMUTABLE);
	scene->other = rig_branch(rig, "/other", DN_EXCLUSIVE);
	rig->cache->idle_nodes_max = rig->cache->dirty_nodes_max = NODES_MAX;
	rig->cache->name_bytes_max = 32 * DN_KIB;
	/* Who evicts whom depends on the order of the fetches, so read_as() does them all. */
	rig->cache->readers.threads_max = 0;
	for (int account = READER; account <= THIRD; account++) {
		dn_account_set_weight(account, DN_WEIGHT_DEFAULT);
		dn_arena_admit(scene->arena, account);
	}
	return 0;
}

static int scene_teardown(void **state)
{
	struct scene *scene = *state;

	dn_account_switch(DN_ACCOUNT_POOL);
	DN_CALL(scene->image, destroy);
	DN_CALL(scene->other, destroy);
	DN_CALL(scene->rig->upper, destroy);
	for (int account = 0; account <= THIRD; account++) {
		assert_int_equal(dn_arena_usage(scene->arena, account).cached_bytes, 0);
		assert_int_equal(dn_arena_usage(scene->arena, account).dirty_bytes, 0);
		assert_int_equal(scene->rig->cache->dirty_files_of[account], 0);
		assert_int_equal(scene->rig->cache->tenants[account].name_bytes, 0);
	}
	assert_int_equal(scene->rig->cache->idle_count, 0);
	scene->rig->upper = rig_branch(scene->rig, "/upper", DN_EXCLUSIVE);
	rig_destroy(scene->rig);
	free(scene);
	return 0;
}

#define SCENE_TEST(function) cmocka_unit_test_setup_teardown(function, scene_setup, scene_teardown)

static void read_ahead_run(struct node *node)
{
	node_lock(node);
	while (cache_fetch_await(node, 0, UINT64_MAX))
		continue;
	node_unlock(node);
}

static void read_as(dn_account account, struct dn_layer *layer, const char *path, uint64_t start,
		    uint64_t end, struct dn_audience audience)
{
	static char buffer[STEP_BYTES];
	DN_ON_ACCOUNT(account);
	struct dn_node *node = node_at(layer, path);

	for (uint64_t at = start; at < end; at += STEP_BYTES) {
		size_t size = dn_min(STEP_BYTES, end - at);

		assert_int_equal(DN_CALL(layer, read, node, buffer, size, at, audience), size);
		read_ahead_run(node_of(node));
	}
	DN_CALL(layer, put, node);
}

/* Returns the bytes of the working set that a client of that user finds, and checks them. */
static size_t set_found(struct scene *scene, uint32_t uid)
{
	struct client *client = client_create(scene->rig->cache, uid);
	struct dn_node *node = node_at(scene->image, "/set");
	uint8_t *expected = pattern_create(SET_BYTES, 3), page[DN_PAGE_BYTES];
	size_t found = 0;

	for (size_t at = 0; at < SET_BYTES; at += sizeof(page)) {
		if (!client_copy(client, key_of(scene->image, node), at, page, sizeof(page)))
			continue;
		assert_memory_equal(page, expected + at, sizeof(page));
		found += sizeof(page);
	}
	free(expected);
	DN_CALL(scene->image, put, node);
	client_destroy(client);
	return found;
}

static uint64_t cached(struct scene *scene, dn_account account)
{
	return dn_arena_usage(scene->arena, account).cached_bytes;
}

static void portions_are_max_min_fair(void **state)
{
	const struct dn_demand mixed[] = {{10, 1}, {100, 1}, {100, 2}, {25, 1}};

	(void)state;
	assert_float_equal(dn_portion_level(mixed, 4, 125), 30, 1e-6);
	assert_float_equal(dn_portion_level(mixed, 4, 25), 5, 1e-6);
	assert_float_equal(dn_portion_level(mixed, 4, 1000), 1000, 1e-6);
	assert_float_equal(dn_portion_level(mixed, 0, 7), 7, 1e-6);
}

static void a_scan_spares_a_working_set_in_any_domain(void **state)
{
	struct scene *scene = *state;

	read_as(READER, scene->image, "/set", 0, SET_BYTES, anyone);
	read_as(SCANNER, scene->image, "/large", 0, SCAN_BYTES, anyone);
	assert_int_equal(set_found(scene, 1000), SET_BYTES);
	read_as(SCANNER, scene->other, "/large", 0, SCAN_BYTES, user(2000));
	assert_int_equal(set_found(scene, 1000), SET_BYTES);
	assert_int_equal(cached(scene, READER), SET_BYTES);
	assert_true(cached(scene, SCANNER) >= CACHE_BYTES / 3);
}

static void a_working_set_takes_its_room_from_another_users_scan(void **state)
{
	struct scene *scene = *state;

	read_as(SCANNER, scene->other, "/large", 0, CACHE_BYTES, user(2000));
	for (uint64_t at = 0; at < SET_BYTES; at += DN_MIB) {
		read_as(READER, scene->image, "/set", at, at + DN_MIB, user(1000));
		read_as(SCANNER, scene->other, "/large", 6 * at, 6 * (at + DN_MIB), user(2000));
	}
	assert_int_equal(set_found(scene, 1000), SET_BYTES);
}

/* Every segment then holds some of each. */
static void a_working_set_moves_out_of_segments_that_change_hands(void **state)
{
	struct scene *scene = *state;

	for (uint64_t at = 0; at < SET_BYTES; at += STEP_BYTES) {
		read_as(READER, scene->image, "/set", at, at + STEP_BYTES, anyone);
		read_as(SCANNER, scene->image, "/large", 2 * at, 2 * (at + STEP_BYTES), anyone);
	}
	read_as(SCANNER, scene->other, "/large", 0, SCAN_BYTES, user(2000));
	assert_int_equal(set_found(scene, 1000), SET_BYTES);

	struct dn_lender *lender = dn_cache_lender(scene->rig->cache);

	read_as(SCANNER, scene->image, "/large", 0, SCAN_BYTES, anyone);
	dn_account_switch(SCANNER);
	assert_ok(lender->borrow(lender, 4 * DN_MIB));
	assert_int_equal(set_found(scene, 1000), SET_BYTES);
	lender->repay(lender, 4 * DN_MIB);
}

/* Every block then has pages of both, and begins with one that is not sheltered. */
static void a_working_set_moves_out_of_blocks_that_it_shares(void **state)
{
	struct scene *scene = *state;
	struct dn_arena *arena = scene->arena;
	struct dn_node *node = node_at(scene->image, "/set");

	read_as(READER, scene->image, "/set", 0, SET_BYTES, anyone);
	pthread_mutex_lock(&arena->lock);

	const struct pool *pool = &scene->rig->cache->pool;
	const struct file *file = &node_of(node)->file;

	for (uint64_t number = 0; number < SET_BYTES / DN_BLOCK_BYTES; number++)
		cache_frame_recharge(arena, block_frame(pool, cache_block_find(file, number), 0),
				     DN_ACCOUNT_POOL);
	pthread_mutex_unlock(&arena->lock);
	read_as(SCANNER, scene->image, "/large", 0, CACHE_BYTES / 2, anyone);

	uint64_t before = cached(scene, READER);

	dn_arena_dismiss(arena, SCANNER);
	pthread_mutex_lock(&arena->lock);
	cache_evict_segment(arena,
			    block_frame(pool, cache_block_find(file, 0), 1) >> arena->slot_shift);
	pthread_mutex_unlock(&arena->lock);
	/* More, as it inherits the first pages in the segments that were thinned. */
	assert_in_range(cached(scene, READER), before, SET_BYTES);
	assert_true(set_found(scene, 1000) >= before);
	DN_CALL(scene->image, put, node);
}

static void a_page_that_moves_during_its_payers_dismissal_is_nobodys(void **state)
{
	static const char page[DN_PAGE_BYTES] = {1};
	struct scene *scene = *state;
	struct dn_node *node = node_at(scene->other, "/large");

	dn_account_switch(READER);
	assert_true(DN_CALL(scene->other, write, node, page, sizeof(page), 0, user(1000)) > 0);
	assert_int_equal(cached(scene, READER), sizeof(page));
	/* As a dismissal that has yet to reach the page. */
	scene->arena->admitted[READER] = false;
	assert_true(DN_CALL(scene->other, write, node, page, sizeof(page), 0, user(2000)) > 0);
	assert_int_equal(cached(scene, READER), 0);
	DN_CALL(scene->other, put, node);
}

static void pages_that_the_scanner_fetched_pass_to_a_neighbour_who_opened_the_file(void **state)
{
	struct scene *scene = *state;

	read_as(SCANNER, scene->image, "/set", 0, SET_BYTES, anyone);
	read_as(READER, scene->image, "/set", 0, 0, anyone);
	read_as(SCANNER, scene->image, "/large", 0, SCAN_BYTES, anyone);
	assert_in_range(cached(scene, READER), SET_BYTES * 9 / 10, SET_BYTES);
	assert_true(set_found(scene, 1000) >= SET_BYTES * 9 / 10);
}

static void what_a_neighbour_inherits_does_not_crowd_out_its_own(void **state)
{
	struct scene *scene = *state;

	read_as(READER, scene->image, "/set", 0, SET_BYTES / 2, anyone);
	read_as(READER, scene->image, "/large", 0, 0, anyone);
	read_as(SCANNER, scene->image, "/large", 0, SCAN_BYTES, anyone);
	assert_true(set_found(scene, 1000) >= SET_BYTES / 2);
	assert_true(cached(scene, READER) <= CACHE_BYTES / 2);
}

static void one_account_may_have_the_whole_cache(void **state)
{
	struct scene *scene = *state;
	const uint64_t size = CACHE_BYTES - 2 * DN_MIB;

	read_as(READER, scene->image, "/set", 0, SET_BYTES, anyone);
	dn_arena_dismiss(scene->arena, READER);
	assert_int_equal(cached(scene, READER), 0);
	read_as(SCANNER, scene->image, "/large", 0, SCAN_BYTES, anyone);
	assert_int_equal(set_found(scene, 1000), 0);
	assert_true(cached(scene, SCANNER) >= size);
}

static void pages_that_nobody_uses_lose_their_shelter_in_time(void **state)
{
	struct scene *scene = *state;

	read_as(READER, scene->image, "/set", 0, SET_BYTES, anyone);
	scene->arena->shelter_s = 0;
	read_as(SCANNER, scene->image, "/large", 0, SCAN_BYTES, anyone);
	assert_int_equal(cached(scene, READER), 0);
}

static void scanners_divide_the_cache_by_weight(void **state)
{
	struct scene *scene = *state;

	dn_account_set_weight(READER, 3);
	for (uint64_t at = 0; at < SCAN_BYTES / 2; at += DN_MIB) {
		read_as(READER, scene->image, "/second", at, at + DN_MIB, anyone);
		read_as(SCANNER, scene->image, "/large", 2 * at, 2 * (at + DN_MIB), anyone);
	}
	/* To within a segment, and what is free. */
	assert_in_range(cached(scene, READER), 8 * DN_MIB, 14 * DN_MIB);
	assert_in_range(cached(scene, SCANNER), 1, 6 * DN_MIB);
}

/* Reads each of count files, and looks for some that are absent. There are ten to a directory. */
static void tree_walk(struct scene *scene, dn_account account, const char *name, int count)
{
	char path[64];

	for (int i = 0; i < count; i++) {
		DN_ON_ACCOUNT(account);

		for (int absent = 0; absent < 3; absent++) {
			snprintf(path, sizeof(path), "/%s%d/absent-%d-%d", name, i / 10, i, absent);
			assert_missing(scene->image, path);
		}
		snprintf(path, sizeof(path), "/%s%d/%d", name, i / 10, i);
		read_as(account, scene->image, path, 0, 1, anyone);
	}
}

static void tree_put(struct scene *scene, const char *name, int count)
{
	char path[64];

	for (int i = 0; i < count; i++) {
		snprintf(path, sizeof(path), "/image/%s%d/%d", name, i / 10, i);
		put_file(scene->rig->disk, path, "x");
	}
}

static void a_walk_over_many_files_spares_a_neighbours_files_and_names(void **state)
{
	struct scene *scene = *state;

	tree_put(scene, "few", SET_FILES);
	tree_put(scene, "many", 4 * NODES_MAX);
	tree_walk(scene, SCANNER, "few", SET_FILES / 2);
	tree_walk(scene, READER, "few", SET_FILES);
	tree_walk(scene, SCANNER, "many", 4 * NODES_MAX);
	faulty_reset_counts(scene->rig->backend);
	tree_walk(scene, READER, "few", SET_FILES);
	/* The root is the scanner's too, and its names go together. */
	assert_in_range(faulty_count(scene->rig->backend, FAULTY_LOOKUP), 0, SET_FILES / 10);
	assert_int_equal(faulty_count(scene->rig->backend, FAULTY_READ), 0);
	assert_true(scene->rig->cache->idle_count <= NODES_MAX);
	assert_true(scene->rig->cache->name_bytes <= scene->rig->cache->name_bytes_max);
}

static void one_account_may_have_all_the_files(void **state)
{
	struct scene *scene = *state;

	tree_put(scene, "few", 2 * SET_FILES);
	tree_put(scene, "many", NODES_MAX * 3 / 4);
	tree_walk(scene, READER, "few", 2 * SET_FILES);
	dn_arena_dismiss(scene->arena, READER);
	tree_walk(scene, SCANNER, "many", NODES_MAX * 3 / 4);
	faulty_reset_counts(scene->rig->backend);
	tree_walk(scene, SCANNER, "many", NODES_MAX * 3 / 4);
	assert_int_equal(faulty_count(scene->rig->backend, FAULTY_READ), 0);
}

/* Writes pages, each to a file of its own or all to one, until one is refused or count are written.
 * With a backend that refuses writes, a writer that would have had to wait fails instead. */
static int pages_write(dn_account account, struct dn_layer *layer, bool apart, int first, int count)
{
	static const char page[DN_PAGE_BYTES] = {1};
	DN_ON_ACCOUNT(account);
	char path[32];

	for (int i = first; i < first + count; i++) {
		snprintf(path, sizeof(path), "/%u-%d", account, apart ? i : 0);

		int status = mknod_path(layer, path, S_IFREG | 0644);

		if ((status && status != -EEXIST) ||
		    write_path(layer, path, page, sizeof(page), apart ? 0 : i * sizeof(page)) < 0)
			return i - first;
	}
	return count;
}

static void a_writer_leaves_room_under_the_dirty_limit(void **state)
{
	struct scene *scene = *state;
	const int limit = (int)(rig_stats(scene->rig).dirty_limit_bytes / DN_PAGE_BYTES);

	faulty_fail(scene->rig->backend, FAULTY_COMMIT, 0, -EIO);
	assert_int_equal(pages_write(SCANNER, scene->other, false, 0, limit), limit * 3 / 4);
	assert_int_equal(dn_arena_usage(scene->arena, SCANNER).dirty_bytes,
			 limit * 3 / 4 * DN_PAGE_BYTES);
	assert_int_equal(pages_write(READER, scene->rig->upper, false, 0, limit), limit * 3 / 16);
	assert_int_equal(pages_write(THIRD, scene->rig->upper, false, 0, limit), limit * 3 / 64);
	faulty_fail(scene->rig->backend, 0, 0, 0);
}

static void a_writer_leaves_room_among_the_dirty_files(void **state)
{
	struct scene *scene = *state;

	faulty_fail(scene->rig->backend, FAULTY_COMMIT, 0, -EIO);
	/* Its directory is dirty too. */
	assert_in_range(pages_write(SCANNER, scene->other, true, 0, NODES_MAX),
			NODES_MAX * 3 / 4 - 2, NODES_MAX * 3 / 4);
	assert_int_equal(pages_write(READER, scene->rig->upper, true, 0, NODES_MAX / 8),
			 NODES_MAX / 8);
	faulty_fail(scene->rig->backend, 0, 0, 0);
}

static void writers_divide_the_dirty_limit_by_weight(void **state)
{
	struct scene *scene = *state;
	int light = 0, heavy = 0;

	dn_account_set_weight(READER, 3);
	faulty_fail(scene->rig->backend, FAULTY_COMMIT, 0, -EIO);
	for (int before = -1; before < light + heavy;) {
		before = light + heavy;
		light += pages_write(SCANNER, scene->other, false, light, 8);
		heavy += pages_write(READER, scene->rig->upper, false, heavy, 24);
	}
	assert_in_range(heavy, light * 27 / 10, light * 33 / 10);
	assert_true((uint64_t)(light + heavy) * DN_PAGE_BYTES <
		    rig_stats(scene->rig).dirty_limit_bytes);
	faulty_fail(scene->rig->backend, 0, 0, 0);
}

static void a_light_writer_does_not_evict_a_heavy_reader(void **state)
{
	struct scene *scene = *state;
	const int pages = CACHE_BYTES / DN_PAGE_BYTES;

	dn_account_set_weight(READER, 7);
	read_as(READER, scene->image, "/large", 0, SET_BYTES - DN_MIB, anyone);
	read_as(READER, scene->image, "/set", 0, SET_BYTES, anyone);
	assert_int_equal(pages_write(SCANNER, scene->other, false, 0, pages), pages);
	assert_int_equal(set_found(scene, 1000), SET_BYTES);
}

struct racer {
	pthread_t thread;
	struct scene *scene;
	dn_account account;
	bool sound;
};

static void *racer_main(void *argument)
{
	struct racer *racer = argument;
	struct dn_layer *image = racer->scene->image;
	uint8_t *expected = pattern_create(SET_BYTES, 3), *buffer = malloc(STEP_BYTES);
	uint64_t seed = racer->account;
	struct dn_attr attr;
	DN_ON_ACCOUNT(racer->account);

	for (int step = 0; step < 200 && racer->sound; step++) {
		bool in_set = draw(&seed, 3) == 0;
		uint64_t at = draw(&seed, (in_set ? SET_BYTES : SCAN_BYTES) - STEP_BYTES);
		struct dn_audience audience = draw(&seed, 2) ? anyone : user(racer->account);
		struct dn_node *node;

		if (lookup_path(image, in_set ? "/set" : "/large", &node, &attr) < 0)
			abort();
		racer->sound = DN_CALL(image, read, node, buffer, STEP_BYTES, at, audience) ==
				       STEP_BYTES &&
			       (!in_set || !memcmp(buffer, expected + at, STEP_BYTES));
		DN_CALL(image, put, node);
		if (draw(&seed, 50) == 0) {
			dn_arena_dismiss(racer->scene->arena, racer->account);
			dn_arena_admit(racer->scene->arena, racer->account);
		}
	}
	free(expected);
	free(buffer);
	return NULL;
}

static void accounts_that_come_and_go_in_many_domains_read_the_right_bytes(void **state)
{
	struct scene *scene = *state;
	struct racer racers[THIRD];

	scene->rig->cache->readers.threads_max = CREW_THREADS_MAX;
	for (int i = 0; i < THIRD; i++) {
		racers[i] = (struct racer){.scene = scene, .account = i + 1, .sound = true};
		assert_ok(pthread_create(&racers[i].thread, NULL, racer_main, &racers[i]));
	}
	for (int i = 0; i < THIRD; i++)
		pthread_join(racers[i].thread, NULL);
	for (int i = 0; i < THIRD; i++)
		assert_true(racers[i].sound);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(portions_are_max_min_fair),
		SCENE_TEST(a_scan_spares_a_working_set_in_any_domain),
		SCENE_TEST(a_working_set_takes_its_room_from_another_users_scan),
		SCENE_TEST(a_working_set_moves_out_of_segments_that_change_hands),
		SCENE_TEST(a_working_set_moves_out_of_blocks_that_it_shares),
		SCENE_TEST(a_page_that_moves_during_its_payers_dismissal_is_nobodys),
		SCENE_TEST(pages_that_the_scanner_fetched_pass_to_a_neighbour_who_opened_the_file),
		SCENE_TEST(what_a_neighbour_inherits_does_not_crowd_out_its_own),
		SCENE_TEST(one_account_may_have_the_whole_cache),
		SCENE_TEST(pages_that_nobody_uses_lose_their_shelter_in_time),
		SCENE_TEST(scanners_divide_the_cache_by_weight),
		SCENE_TEST(a_walk_over_many_files_spares_a_neighbours_files_and_names),
		SCENE_TEST(one_account_may_have_all_the_files),
		SCENE_TEST(a_writer_leaves_room_under_the_dirty_limit),
		SCENE_TEST(a_writer_leaves_room_among_the_dirty_files),
		SCENE_TEST(writers_divide_the_dirty_limit_by_weight),
		SCENE_TEST(a_light_writer_does_not_evict_a_heavy_reader),
		SCENE_TEST(accounts_that_come_and_go_in_many_domains_read_the_right_bytes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
