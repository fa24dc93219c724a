/* Several caches in one arena: their budgets, and what one's trouble does to the others. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "model.h"

#define BUDGET_BYTES (4 * DN_CACHE_MIN_BYTES)
#define SPARE_BYTES (4 * DN_MIB)

enum {
	FIRST,
	SIBLING, /* in the common share too */
	APART,
	CACHES,
};

struct scene {
	struct dn_keeper *keeper;
	struct dn_arena *arena;
	struct rig rigs[CACHES];
};

static struct dn_error error;

static int set_up(void **state)
{
	struct scene *scene = *state = calloc(1, sizeof(*scene));
	uint64_t apart_bytes = DN_CACHE_MIN_BYTES;

	scene->keeper = dn_keeper_create(-1);
	assert_ok(dn_arena_create(scene->keeper, BUDGET_BYTES, &scene->arena, &error));
	assert_ok(dn_arena_set_aside(scene->arena, &apart_bytes, &error));
	for (uint32_t number = 0; number < CACHES; number++) {
		const struct dn_cache_config config = {
			.budget_bytes = number == APART ? apart_bytes : 0,
			.writeback_age_ms = RIG_NEVER_MS,
			.dirty_bytes = number == SIBLING ? 4 * DN_MIB : 0,
			.spare_bytes = SPARE_BYTES,
			.number = number,
		};
		struct rig *rig = &scene->rigs[number];

		rig->path = scratch_create();
		rig->disk = scratch_layer(rig->path);
		rig->backend = faulty_create(rig->disk);
		assert_ok(dn_cache_open(scene->arena, rig->backend, &config, &rig->cache, &error));
		rig->upper = rig_branch(rig, "/upper", DN_EXCLUSIVE);
	}
	return dn_arena_settle(scene->arena, &error);
}

static int tear_down(void **state)
{
	struct scene *scene = *state;

	for (struct rig *rig = scene->rigs; rig < scene->rigs + CACHES; rig++)
		DN_CALL(rig->upper, destroy);
	for (struct rig *rig = scene->rigs; rig < scene->rigs + CACHES; rig++) {
		dn_cache_destroy(rig->cache);
		assert_int_equal(faulty_references(rig->backend), 0);
		DN_CALL(rig->backend, destroy);
		DN_CALL(rig->disk, destroy);
		scratch_remove(rig->path);
	}
	dn_arena_destroy(scene->arena);
	dn_keeper_destroy(scene->keeper);
	free(scene);
	return 0;
}

static uint64_t memory_held(struct scene *scene)
{
	struct dn_segment_id ids[DN_SEGMENTS_MAX];
	int fds[DN_SEGMENTS_MAX];
	size_t count = dn_cache_lend_segments(scene->rigs[FIRST].cache, DN_UID_PRIVATE, 0, ids, fds,
					      DN_COUNT(ids));
	uint64_t bytes = 0;

	for (size_t i = 0; i < count; i++) {
		bytes += (uint64_t)lseek(fds[i], 0, SEEK_END);
		close(fds[i]);
	}
	return bytes;
}

static void fill(struct rig *rig, const char *path, size_t size)
{
	uint8_t *bytes = pattern_create(size, size);

	put_bytes(rig->upper, path, bytes, size);
	assert_file_bytes(rig->upper, path, bytes, size);
	free(bytes);
}

static void a_budget_is_set_aside_only_if_its_memory_can_be_freed(void **state)
{
	struct scene *scene = *state;
	struct rig *first = &scene->rigs[FIRST];
	uint64_t bytes = 2 * DN_CACHE_MIN_BYTES + DN_MIB;

	faulty_fail(first->backend, FAULTY_WRITE, 0, -ENOSPC);
	fill(first, "/dirty", 20 * DN_MIB);

	assert_int_equal(dn_arena_set_aside(scene->arena, &bytes, &error), -ENOSPC);
	assert_non_null(strstr(error.text, "cannot be written back"));
	assert_int_equal(rig_stats(first).budget_bytes, 3 * DN_CACHE_MIN_BYTES);
	assert_int_equal(rig_stats(first).dirty_bytes, 20 * DN_MIB);

	faulty_fail(first->backend, 0, 0, 0);
	assert_ok(dn_arena_set_aside(scene->arena, &bytes, &error));
	assert_int_equal(bytes, 2 * DN_CACHE_MIN_BYTES);
	assert_true(memory_held(scene) <= DN_CACHE_MIN_BYTES);
	dn_arena_give_back(scene->arena, bytes);
}

static struct dn_arena_stats arena_stats(struct scene *scene)
{
	struct dn_arena_stats stats;

	dn_arena_get_stats(scene->arena, 0, &stats);
	return stats;
}

static void resize(struct scene *scene, uint64_t bytes)
{
	assert_ok(dn_arena_resize(scene->arena, bytes, &error));
	assert_ok(dn_arena_shed(scene->arena, &error));
}

static void the_common_share_and_its_dirty_limit_follow_the_size(void **state)
{
	struct scene *scene = *state;
	struct rig *first = &scene->rigs[FIRST];

	resize(scene, 2 * DN_GIB);
	fill(first, "/large", 70 * DN_MIB);
	assert_int_equal(rig_stats(first).dirty_bytes, 70 * DN_MIB);
	assert_int_equal(dn_arena_resize(scene->arena, 3 * DN_GIB, &error), -ERANGE);
	assert_int_equal(dn_arena_resize(scene->arena, 30 * DN_MIB, &error), -ERANGE);

	resize(scene, 2 * DN_CACHE_MIN_BYTES);
	assert_true(memory_held(scene) <= DN_CACHE_MIN_BYTES);
	assert_int_equal(rig_stats(first).dirty_limit_bytes, DN_CACHE_MIN_BYTES / 2);
	assert_int_equal(rig_stats(&scene->rigs[APART]).budget_bytes, DN_CACHE_MIN_BYTES);

	uint8_t *bytes = pattern_create(70 * DN_MIB, 70 * DN_MIB);

	assert_file_bytes(first->upper, "/large", bytes, 70 * DN_MIB);
	free(bytes);
}

static void what_is_borrowed_is_neither_dirtied_nor_set_aside(void **state)
{
	struct scene *scene = *state;
	struct rig *first = &scene->rigs[FIRST];
	uint64_t bytes = 3 * DN_CACHE_MIN_BYTES;

	dn_arena_borrow(scene->arena, BUDGET_BYTES);

	assert_int_equal(rig_stats(first).budget_bytes, BUDGET_BYTES + bytes);
	assert_int_equal(rig_stats(first).dirty_limit_bytes, bytes / 2);
	assert_int_equal(dn_arena_set_aside(scene->arena, &bytes, &error), -ENOSPC);
}

static void a_freed_segment_that_a_client_maps_is_counted_and_used_again(void **state)
{
	struct scene *scene = *state;
	struct rig *first = &scene->rigs[FIRST];

	fill(first, "/f", 3 * DN_CACHE_MIN_BYTES);
	assert_ok(DN_CALL(first->upper, fsync, NULL));

	struct client *idle = client_create(first->cache, DN_UID_PRIVATE);

	client_refresh(idle);
	dn_arena_trim(scene->arena, 0);
	assert_int_equal(arena_stats(scene).held_bytes, BUDGET_BYTES);

	resize(scene, 2 * DN_CACHE_MIN_BYTES);
	assert_int_equal(arena_stats(scene).lingering_bytes, 2 * DN_CACHE_MIN_BYTES);
	resize(scene, BUDGET_BYTES);
	fill(first, "/g", 3 * DN_CACHE_MIN_BYTES);
	assert_int_equal(arena_stats(scene).lingering_bytes, 0);
	resize(scene, 2 * DN_CACHE_MIN_BYTES);
	assert_int_equal(arena_stats(scene).lingering_bytes, 2 * DN_CACHE_MIN_BYTES);

	client_destroy(idle);
	while (arena_stats(scene).lingering_bytes)
		usleep(1000);
	assert_ok(DN_CALL(first->upper, fsync, NULL));
	dn_arena_trim(scene->arena, 0);
	assert_int_equal(memory_held(scene), 0);
}

static void a_stuck_backend_delays_no_other_cache(void **state)
{
	struct scene *scene = *state;
	struct rig *first = &scene->rigs[FIRST];

	faulty_block(first->backend, FAULTY_WRITE, 0);
	fill(first, "/stuck", 23 * DN_MIB);
	faulty_await_blocked(first->backend, 1);

	fill(&scene->rigs[SIBLING], "/f", 30 * DN_MIB);
	fill(&scene->rigs[APART], "/f", 20 * DN_MIB);

	assert_true(rig_stats(&scene->rigs[APART]).used_bytes <= DN_CACHE_MIN_BYTES);
	faulty_unblock(first->backend);
}

static void little_spare_memory_remembers_few_files(void **state)
{
	struct rig *rig = &((struct scene *)*state)->rigs[APART];
	char path[16];

	for (int i = 0; i < 1000; i++) {
		snprintf(path, sizeof(path), "/%d", i);
		put_file(rig->upper, path, path);
		/* 256 that are dirty, as many that are idle, and the two directories. */
		assert_in_range(faulty_references(rig->backend), 1, 2 * 256 + 8);
	}
	assert_file_holds(rig->upper, "/0", "/0");
}

struct worker {
	pthread_t thread;
	struct rig *rig;
	struct dn_node *node;
	struct model model;
	uint64_t seed;
	bool agreed;
	_Atomic unsigned *running;
};

static void *work(void *argument)
{
	struct worker *worker = argument;

	worker->agreed = true;
	for (unsigned i = 0; i < 300 && worker->agreed; i++)
		worker->agreed = model_step(&worker->model, worker->rig->upper, worker->node,
					    worker->seed + i, 6);
	--*worker->running;
	return NULL;
}

static void caches_agree_with_the_model_while_their_budgets_change(void **state)
{
	struct scene *scene = *state;
	struct worker workers[2 * CACHES];
	_Atomic unsigned running = DN_COUNT(workers);

	for (size_t i = 0; i < DN_COUNT(workers); i++) {
		struct rig *rig = &scene->rigs[i % CACHES];

		workers[i] = (struct worker){.rig = rig,
					     .node = rig_file(rig, i < CACHES ? "/a" : "/b"),
					     .seed = i << 32,
					     .running = &running};
		model_init(&workers[i].model, 8 * DN_MIB);
		assert_ok(pthread_create(&workers[i].thread, NULL, work, &workers[i]));
	}
	while (running) {
		uint64_t bytes = 2 * DN_CACHE_MIN_BYTES;

		assert_ok(dn_arena_set_aside(scene->arena, &bytes, &error));
		assert_true(memory_held(scene) <= BUDGET_BYTES - bytes);
		dn_arena_give_back(scene->arena, bytes);
		resize(scene, 4 * BUDGET_BYTES);
		usleep(20000);
		resize(scene, BUDGET_BYTES);
	}
	for (size_t i = 0; i < DN_COUNT(workers); i++) {
		struct rig *rig = workers[i].rig;

		pthread_join(workers[i].thread, NULL);
		assert_true(workers[i].agreed);
		assert_ok(DN_CALL(rig->upper, fsync, NULL));
		assert_matches(&workers[i].model, rig->disk, i < CACHES ? "/upper/a" : "/upper/b");
		DN_CALL(rig->upper, put, workers[i].node);
		model_destroy(&workers[i].model);
	}
}

static void *byte_write(void *rig)
{
	return (void *)write_path(((struct rig *)rig)->upper, "/old", "x", 1, 1);
}

static void a_page_that_waits_for_a_stuck_backend_holds_up_no_shrinking(void **state)
{
	struct scene *scene = *state;
	struct rig *sibling = &scene->rigs[SIBLING];
	pthread_t writer;
	void *written;

	put_file(sibling->disk, "/upper/old", "abc");
	fill(&scene->rigs[FIRST], "/clean", 40 * DN_MIB);
	assert_ok(DN_CALL(scene->rigs[FIRST].upper, fsync, NULL));
	faulty_block(sibling->backend, FAULTY_READ, 0);
	assert_ok(pthread_create(&writer, NULL, byte_write, sibling));
	faulty_await_blocked(sibling->backend, 1);

	resize(scene, 2 * DN_CACHE_MIN_BYTES);

	assert_true(memory_held(scene) <= DN_CACHE_MIN_BYTES);
	faulty_unblock(sibling->backend);
	pthread_join(writer, &written);
	assert_int_equal(written, 1);
	assert_file_holds(sibling->upper, "/old", "axc");
}

#define SCENE_TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		SCENE_TEST(a_budget_is_set_aside_only_if_its_memory_can_be_freed),
		SCENE_TEST(the_common_share_and_its_dirty_limit_follow_the_size),
		SCENE_TEST(what_is_borrowed_is_neither_dirtied_nor_set_aside),
		SCENE_TEST(a_freed_segment_that_a_client_maps_is_counted_and_used_again),
		SCENE_TEST(a_stuck_backend_delays_no_other_cache),
		SCENE_TEST(a_page_that_waits_for_a_stuck_backend_holds_up_no_shrinking),
		SCENE_TEST(little_spare_memory_remembers_few_files),
		SCENE_TEST(caches_agree_with_the_model_while_their_budgets_change),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
