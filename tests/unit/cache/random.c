/* Random steps against a model, in a cache that is too small for them. */
#include <pthread.h>
#include <stdio.h>

#include "model.h"

enum {
	WORKERS_MAX = 12
};

struct worker {
	pthread_t thread;
	struct rig *rig;
	struct dn_node *node;
	struct model model;
	uint64_t seed;
	unsigned steps;
	uint32_t users;
	bool agreed;
};

static void *work(void *argument)
{
	struct worker *worker = argument;

	worker->agreed = true;
	for (unsigned i = 0; i < worker->steps && worker->agreed; i++) {
		worker->agreed = model_step(&worker->model, worker->rig->upper, worker->node,
					    worker->seed + i, worker->users);

		struct dn_cache_stats stats = rig_stats(worker->rig);

		worker->agreed &= stats.used_bytes <= stats.budget_bytes &&
				  stats.dirty_bytes <= stats.budget_bytes / 2;
	}
	return NULL;
}

/* Each worker has a file of its own; together they are twice the cache. */
static void race(unsigned age_ms, size_t count, unsigned steps, uint32_t users)
{
	struct rig *rig = rig_create(DN_CACHE_MIN_BYTES, age_ms);
	struct worker workers[WORKERS_MAX];
	char path[32];

	for (size_t i = 0; i < count; i++) {
		snprintf(path, sizeof(path), "/%zu", i);
		workers[i] = (struct worker){.rig = rig,
					     .node = rig_file(rig, path),
					     .seed = i << 32,
					     .steps = steps,
					     .users = users};
		model_init(&workers[i].model, 2 * DN_CACHE_MIN_BYTES / count);
		assert_ok(pthread_create(&workers[i].thread, NULL, work, &workers[i]));
	}
	for (size_t i = 0; i < count; i++)
		pthread_join(workers[i].thread, NULL);
	assert_ok(DN_CALL(rig->upper, fsync, NULL));
	for (size_t i = 0; i < count; i++) {
		int length = snprintf(path, sizeof(path), "/upper/%zu", i);

		assert_true(length > 0 && workers[i].agreed);
		assert_matches(&workers[i].model, rig->upper, path + strlen("/upper"));
		assert_matches(&workers[i].model, rig->disk, path);
		assert_int_equal(attr_at(rig->disk, path).mtime.tv_nsec,
				 attr_of(rig->upper, workers[i].node).mtime.tv_nsec);
		DN_CALL(rig->upper, put, workers[i].node);
		model_destroy(&workers[i].model);
	}
	rig_destroy(rig);
}

static void one_thread_agrees_with_the_model(void **state)
{
	(void)state;
	race(RIG_NEVER_MS, 1, 6000, 1);
}

static void threads_agree_with_it_during_constant_write_back(void **state)
{
	(void)state;
	race(1, 6, 1200, 2);
}

static void threads_agree_with_it_with_more_users_than_segments(void **state)
{
	(void)state;
	race(RIG_NEVER_MS, WORKERS_MAX, 150, 20);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(one_thread_agrees_with_the_model),
		cmocka_unit_test(threads_agree_with_it_during_constant_write_back),
		cmocka_unit_test(threads_agree_with_it_with_more_users_than_segments),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
