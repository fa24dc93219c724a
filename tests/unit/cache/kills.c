/* Random steps, by one service after another. As the file table does, each first repeats the step
 * that its predecessor had not finished. */
#include <stdio.h>
#include <unistd.h>

#include "model.h"
#include "service.h"
#include "tree.h"

static const char *const paths[] = {"/a", "/b", "/c", "/d"};

struct trial {
	struct dn_layer *(*disk_open)(const char *path);
	const char *path;
	struct model models[DN_COUNT(paths)];
	uint64_t modelled; /* steps that the parent's models have taken */
	struct {
		_Atomic uint64_t finished;
		_Atomic bool checked;
		struct tree tree;
	} * shared;
};

static void step_take(struct trial *trial, struct rig *rig, uint64_t number)
{
	size_t file = dn_mix(number) % DN_COUNT(paths);
	struct dn_node *node = rig ? node_at(rig->upper, paths[file]) : NULL;

	assert_true(model_step(&trial->models[file], rig ? rig->upper : NULL, node, number, 2));
	if (!rig)
		return;
	trial->shared->finished = number + 1;
	DN_CALL(rig->upper, put, node);
}

static struct rig *take_over(struct trial *trial, struct dn_keeper *keeper, unsigned age_ms)
{
	struct rig *rig =
		rig_create_on(trial->disk_open(trial->path), keeper, DN_CACHE_MIN_BYTES, age_ms);

	for (size_t i = 0; !trial->modelled && i < DN_COUNT(paths); i++)
		mknod_path(rig->upper, paths[i], S_IFREG | 0644);
	tree_prepare(rig->upper, "");
	assert_true(tree_step(&trial->shared->tree, rig->upper, "", true));
	assert_tree_matches(&trial->shared->tree, rig->upper, "");
	step_take(trial, rig, trial->modelled);
	for (size_t i = 0; i < DN_COUNT(paths); i++)
		assert_matches(&trial->models[i], rig->upper, paths[i]);
	trial->shared->checked = true;
	return rig;
}

/* Some lives end during recovery. Of the others, some write back all the time, and some hardly. */
static void life_run(struct trial *trial, struct service *service, uint64_t seed, unsigned life_us)
{
	trial->shared->checked = false;

	struct dn_keeper *keeper = service_fork(service);

	if (keeper) {
		struct rig *rig = take_over(trial, keeper, draw(&seed, 2) ? 2 : RIG_NEVER_MS);

		for (;;) {
			step_take(trial, rig, trial->shared->finished);
			for (int i = 0; i < 4; i++)
				assert_true(tree_step(&trial->shared->tree, rig->upper, "", false));
		}
	}
	if (!trial->modelled || seed % 3)
		service_tend(service, &trial->shared->checked, 0);
	service_tend(service, NULL, draw(&seed, seed % 3 ? life_us : life_us / 2));
	service_kill(service);
	while (trial->modelled < trial->shared->finished)
		step_take(trial, NULL, trial->modelled++);
}

static void last_life_run(struct trial *trial, struct dn_keeper *keeper)
{
	char path[32];

	rig_destroy(take_over(trial, keeper, RIG_NEVER_MS));

	struct dn_layer *disk = trial->disk_open(trial->path);

	for (size_t i = 0; i < DN_COUNT(paths); i++) {
		snprintf(path, sizeof(path), "/upper%s", paths[i]);
		assert_matches(&trial->models[i], disk, path);
	}
	assert_tree_matches(&trial->shared->tree, disk, "/upper");
	remove_tree(disk, "/upper");
	DN_CALL(disk, destroy);
	_exit(0);
}

void model_survive_kills(struct dn_layer *(*disk_open)(const char *path), const char *path,
			 unsigned kills, unsigned life_us)
{
	struct trial trial = {.disk_open = disk_open, .path = path};
	struct service service = {.keeper = dn_keeper_create(-1)};

	trial.shared = service_share(sizeof(*trial.shared));
	for (size_t i = 0; i < DN_COUNT(paths); i++)
		model_init(&trial.models[i], DN_MIB << i);
	for (unsigned life = 0; life < kills; life++)
		life_run(&trial, &service, life, life_us);

	struct dn_keeper *keeper = service_fork(&service);

	if (keeper)
		last_life_run(&trial, keeper);
	service_wait(&service);
	print_message("%llu steps on data, %llu on names\n", (unsigned long long)trial.modelled,
		      (unsigned long long)trial.shared->tree.finished);
	for (size_t i = 0; i < DN_COUNT(paths); i++)
		model_destroy(&trial.models[i]);
	dn_keeper_destroy(service.keeper);
}
