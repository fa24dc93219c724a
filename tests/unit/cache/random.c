/* Random steps against a model, in a cache that is too small for them. */
#include <pthread.h>
#include <stdio.h>

#include "model.h"
#include "tree.h"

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

struct namer {
	pthread_t thread;
	struct dn_layer *layer;
	char root[16];
	struct tree tree;
	bool agreed;
};

static void *names_change(void *argument)
{
	struct namer *namer = argument;

	namer->agreed = true;
	for (int i = 0; i < 300 && namer->agreed; i++)
		namer->agreed = tree_step(&namer->tree, namer->layer, namer->root, false);
	return NULL;
}

static void names_race(struct rig *rig)
{
	struct namer namers[WORKERS_MAX] = {0};
	char root[32];

	for (size_t i = 0; i < WORKERS_MAX; i++) {
		namers[i].layer = rig->upper;
		snprintf(namers[i].root, sizeof(namers[i].root), "/%0*d", (int)i + 1, 0);
		tree_prepare(rig->upper, namers[i].root);
		assert_ok(pthread_create(&namers[i].thread, NULL, names_change, &namers[i]));
	}
	for (size_t i = 0; i < WORKERS_MAX; i++)
		pthread_join(namers[i].thread, NULL);
	for (size_t i = 0; i < WORKERS_MAX; i++) {
		assert_true(namers[i].agreed);
		assert_tree_matches(&namers[i].tree, rig->upper, namers[i].root);
	}
	assert_ok(DN_CALL(rig->upper, fsync, NULL));
	for (size_t i = 0; i < WORKERS_MAX; i++) {
		assert_true(snprintf(root, sizeof(root), "/upper%s", namers[i].root) > 0);
		assert_tree_matches(&namers[i].tree, rig->disk, root);
	}
	rig_destroy(rig);
}

static void names_that_wait_agree_with_their_model(void **state)
{
	(void)state;
	names_race(rig_create_deferring(1));
	names_race(rig_create_sparing());
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(one_thread_agrees_with_the_model),
		cmocka_unit_test(threads_agree_with_it_during_constant_write_back),
		cmocka_unit_test(threads_agree_with_it_with_more_users_than_segments),
		cmocka_unit_test(names_that_wait_agree_with_their_model),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
