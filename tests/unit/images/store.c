/* The image store's protocol: one pool is stopped, or killed, before each of its steps in turn,
 * while another does all of its own. */
#include "image/store/store.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "common/cleanup.h"
#include "image/wire.h"
#include "support/faulty.h"
#include "support/layers.h"
#include "support/scratch.h"

#define DIGEST(digit)                                                                              \
	"sha256:" digit "000000000000000000000000000000000000000000000000000000000000000"
#define STEPS (FAULTY_CHANGES | FAULTY_LIST | FAULTY_READLINK | FAULTY_READ)
#define FILE_TEXT "content"

struct rig;
typedef int action(struct rig *rig, const struct dn_image_store *store);

struct rig {
	char *path;
	struct dn_layer *backend;
	struct dn_image_store slow, quick; /* slow goes through a faulty layer */
	action *meanwhile;		   /* or NULL, for slow to die */
	_Atomic int steps_left;
	int quick_status;
};

/* No test could tell a sync, which would take most of the time. */
static int sync_nothing(struct dn_layer *self, struct dn_node *node)
{
	(void)self, (void)node;
	return 0;
}

static void file_send(int socket, const char *path)
{
	struct wire_entry *entry = calloc(1, sizeof(*entry) + strlen(path) + 2);
	struct wire_frame frame = {WIRE_ENTRY, sizeof(*entry) + strlen(path) + 2, 0};

	*entry = (struct wire_entry){S_IFREG | 0644, geteuid(), getegid(),
				     .size = strlen(FILE_TEXT)};
	memcpy(entry->text, path, strlen(path) + 1);
	wire_send(socket, &frame, sizeof(frame));
	wire_send(socket, entry, frame.size);
	frame = (struct wire_frame){WIRE_DATA, strlen(FILE_TEXT), 0};
	wire_send(socket, &frame, sizeof(frame));
	wire_send(socket, FILE_TEXT, frame.size);
	free(entry);
}

static void *layer_feed(void *argument)
{
	int socket = *(int *)argument;
	uint8_t missing;

	if (wire_receive(socket, &missing, 1))
		return NULL;
	if (missing) {
		file_send(socket, "a/file");
		file_send(socket, "b");
		wire_send(socket, &(struct wire_frame){.kind = WIRE_LAYER_END},
			  sizeof(struct wire_frame));
	}
	wire_send(socket, &(struct wire_frame){.kind = WIRE_COMMIT}, sizeof(struct wire_frame));
	return NULL;
}

static int import_as(const struct dn_image_store *store, const char *name, const char *id)
{
	json_auto_t *request = json_pack("{ss, ss, s{}, s[s]}", "name", name, "id", id, "config",
					 "layers", DIGEST("1"));
	struct dn_error error;
	pthread_t feeder;
	size_t added;
	int ends[2], status;

	if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) ||
	    pthread_create(&feeder, NULL, layer_feed, ends))
		abort();
	status = dn_image_store_import(store, request, ends[1], &added, &error);
	close(ends[1]);
	pthread_join(feeder, NULL);
	close(ends[0]);
	return status;
}

static int import(struct rig *rig, const struct dn_image_store *store)
{
	(void)rig;
	return import_as(store, "new", DIGEST("b"));
}

static int collect(struct rig *rig, const struct dn_image_store *store)
{
	json_auto_t *report = NULL;
	struct dn_error error;

	(void)rig;
	return dn_image_store_collect(store, NULL, &report, &error);
}

static int remove_old(struct rig *rig, const struct dn_image_store *store)
{
	struct dn_error error;

	return dn_image_store_unname(store, "old", &error) ?: collect(rig, store);
}

static struct dn_image_holder holder_of(struct rig *rig)
{
	return (struct dn_image_holder){
		.upper = "/upper", .upper_layer = rig->backend, .user = "us"};
}

static int hold_named(struct rig *rig, const struct dn_image_store *store, const char *name)
{
	const struct dn_image_holder holder = holder_of(rig);
	json_auto_t *image = NULL;
	struct dn_error error;

	return dn_image_store_hold(store, name, &holder, &image, &error);
}

static int hold_old(struct rig *rig, const struct dn_image_store *store)
{
	return hold_named(rig, store, "old");
}

/* Leaves only a hold to show that the layer is wanted. */
static int import_hold_and_unname(struct rig *rig, const struct dn_image_store *store)
{
	return import(rig, store) ?: hold_named(rig, store, "new")
				  ?: dn_image_store_unname(store, "new", NULL);
}

static int step_count(void *context, const struct faulty_call *call)
{
	struct rig *rig = context;

	if (!rig->meanwhile && rig->steps_left < 0)
		return -EIO;
	if (!(call->op & STEPS) || rig->steps_left--)
		return 0;
	if (!rig->meanwhile)
		return -EIO;
	rig->quick_status = rig->meanwhile(rig, &rig->quick);
	return 0;
}

static void rig_open(struct rig *rig, int step, action *meanwhile)
{
	static struct dn_layer_ops unsynced;

	*rig = (struct rig){.path = scratch_create(), .meanwhile = meanwhile, .steps_left = step};
	rig->backend = scratch_layer(rig->path);
	unsynced = *rig->backend->ops;
	unsynced.fsync = sync_nothing;
	rig->backend->ops = &unsynced;
	rig->quick = (struct dn_image_store){rig->backend, false, rig->backend, "quick", 1, 1};
	rig->slow = (struct dn_image_store){faulty_create(rig->backend), false, NULL, "slow", 2, 1};
	rig->slow.home = rig->slow.layer;
	faulty_set_hook(rig->slow.layer, step_count, rig);
	put_dir(rig->backend, "/upper");
}

/* Checks that the slow pool's next process can clear everything away. Returns whether the run had
 * as many steps as it was to be stopped after. */
static bool rig_close(struct rig *rig)
{
	struct dn_image_store next = rig->quick;
	static const char *const dirs[] = {"work", "trash", "layers", "images", "holds"};

	next.pool_id = rig->slow.pool_id;
	next.run_id = rig->slow.run_id + 1;
	dn_image_store_unname(&next, "old", NULL);
	dn_image_store_unname(&next, "new", NULL);
	remove_tree(rig->backend, "/upper");
	assert_int_equal(collect(rig, &next), 0);
	for (size_t i = 0; i < DN_COUNT(dirs); i++) {
		char path[64];
		struct dn_attr attr;

		snprintf(path, sizeof(path), DN_IMAGES_HOME "/%s", dirs[i]);
		if (!stat_path(rig->backend, path, &attr))
			assert_lists(rig->backend, path, "");
	}
	assert_int_equal(faulty_references(rig->slow.layer), 0);
	DN_CALL(rig->slow.layer, destroy);
	DN_CALL(rig->backend, destroy);
	scratch_remove(rig->path);
	return rig->steps_left < 0;
}

/* name is NULL for the image that is held. Returns whether there is one. */
static bool is_whole(struct rig *rig, const char *name)
{
	const struct dn_image_holder holder = holder_of(rig);
	json_auto_t *image = NULL;
	struct dn_error error;
	const char *tree;
	char path[256];

	if (dn_image_store_find(&rig->quick, name, name ? NULL : &holder, &image, &error)) {
		assert_null(strstr(error.text, "has gone"));
		return false;
	}
	assert_int_equal(json_unpack(image, "{s[{ss}]}", "layers", "path", &tree), 0);
	snprintf(path, sizeof(path), "%s/a/file", tree);
	assert_file_holds(rig->backend, path, FILE_TEXT);
	snprintf(path, sizeof(path), "%s/b", tree);
	assert_file_holds(rig->backend, path, FILE_TEXT);
	return true;
}

/* Both begin with an image "old" of the same layer. If keeper succeeds, name must be whole. */
static void interleave(action *keeper, const char *name, bool may_be_late)
{
	for (int order = 0; order < 2; order++) {
		bool more = true;

		for (int step = 0; more; step++) {
			struct rig rig;

			rig_open(&rig, step, order ? keeper : remove_old);
			assert_int_equal(import_as(&rig.quick, "old", DIGEST("a")), 0);

			int slow = (order ? remove_old : keeper)(&rig, &rig.slow);
			int kept = order ? rig.quick_status : slow;

			assert_int_equal(order ? slow : rig.quick_status, 0);
			if (kept)
				assert_true(may_be_late && kept == -ENOENT);
			else if (rig.steps_left < 0)
				assert_true(is_whole(&rig, name));
			more = rig_close(&rig);
		}
	}
}

static void an_import_keeps_a_layer_that_is_being_removed(void **state)
{
	(void)state;
	interleave(import, "new", false);
}

static void a_hold_keeps_its_image_or_finds_it_gone(void **state)
{
	(void)state;
	interleave(hold_old, NULL, true);
}

static void a_layer_is_kept_as_it_passes_from_import_to_name_to_hold(void **state)
{
	(void)state;
	interleave(import_hold_and_unname, NULL, false);
}

static void two_imports_of_one_layer_both_succeed(void **state)
{
	(void)state;
	for (int step = 0, more = true; more; step++) {
		struct rig rig;

		rig_open(&rig, step, import);
		assert_int_equal(import_as(&rig.slow, "old", DIGEST("a")), 0);
		assert_true(is_whole(&rig, "old"));
		assert_int_equal(rig.quick_status, 0);
		assert_int_equal(is_whole(&rig, "new"), rig.steps_left < 0);
		more = rig_close(&rig);
	}
}

static void a_dead_import_leaves_a_whole_image_or_none(void **state)
{
	(void)state;
	for (int step = 0, more = true; more; step++) {
		struct rig rig;

		rig_open(&rig, step, NULL);

		int status = import(&rig, &rig.slow);

		assert_true(is_whole(&rig, "new") || status);
		assert_int_equal(import(&rig, &rig.quick), 0);
		assert_true(is_whole(&rig, "new"));
		more = rig_close(&rig);
	}
}

static void a_dead_removal_leaves_no_half_layer(void **state)
{
	(void)state;
	for (int step = 0, more = true; more; step++) {
		struct rig rig;

		rig_open(&rig, step, NULL);
		assert_int_equal(import_as(&rig.quick, "old", DIGEST("a")), 0);
		remove_old(&rig, &rig.slow);

		assert_int_equal(import(&rig, &rig.quick), 0);
		assert_true(is_whole(&rig, "new"));
		more = rig_close(&rig);
	}
}

static void a_removed_container_s_release_spares_its_namesake_s_hold(void **state)
{
	struct dn_error error;
	struct rig rig;

	(void)state;
	rig_open(&rig, 0, NULL);
	assert_int_equal(import_hold_and_unname(&rig, &rig.quick), 0);

	struct dn_image_holder removed = holder_of(&rig);
	json_auto_t *image = NULL;

	removed.binds_empty = true;
	assert_int_equal(dn_image_store_release(&rig.quick, &removed, &error), 0);

	assert_int_equal(dn_image_store_find(&rig.quick, NULL, &removed, &image, &error), 0);
	rig_close(&rig);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_import_keeps_a_layer_that_is_being_removed),
		cmocka_unit_test(a_hold_keeps_its_image_or_finds_it_gone),
		cmocka_unit_test(a_layer_is_kept_as_it_passes_from_import_to_name_to_hold),
		cmocka_unit_test(a_removed_container_s_release_spares_its_namesake_s_hold),
		cmocka_unit_test(two_imports_of_one_layer_both_succeed),
		cmocka_unit_test(a_dead_import_leaves_a_whole_image_or_none),
		cmocka_unit_test(a_dead_removal_leaves_no_half_layer),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
