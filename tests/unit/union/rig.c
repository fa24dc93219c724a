#include "rig.h"

#include <inttypes.h>
#include <linux/limits.h>

/* So long that a test sees only the write-back that it causes. */
#define NEVER_MS 3600000

struct rig *rig_create(struct dn_layer *disk)
{
	struct rig *rig = calloc(1, sizeof(*rig));

	assert_non_null(rig);
	rig->path = disk ? NULL : scratch_create();
	rig->disk = disk ? disk : scratch_layer(rig->path);
	rig->upper_path = "/upper";
	for (size_t i = 0; i < RIG_LOWERS_MAX; i++) {
		snprintf(rig->default_paths[i], sizeof(rig->default_paths[i]), "/%zu", i);
		rig->lower_paths[i] = rig->default_paths[i];
	}
	rig->config = (struct dn_union_config){
		.lowers = rig->lowers, .lower_names = rig->lower_paths, .lower_count = 1};
	return rig;
}

void rig_destroy(struct rig *rig)
{
	rig_unmount(rig);
	if (rig->path) {
		DN_CALL(rig->disk, destroy);
		scratch_remove(rig->path);
	}
	free(rig);
}

static struct dn_layer *open_branch(struct rig *rig, size_t slot, const char *path,
				    enum dn_consistency mode)
{
	if (dn_cache_branch_open(rig->cache, path, mode, true, &rig->branches[slot], &rig->error))
		fail_msg("%s", rig->error.text);
	return faulty_create(rig->branches[slot]);
}

static int refuse_flags(void *context, const struct faulty_call *call)
{
	(void)context;
	return call->op == FAULTY_RENAME && call->flags & ~DN_RENAME_KEEP_MTIME ? -EINVAL : 0;
}

void rig_open(struct rig *rig)
{
	if (rig->cache)
		return;
	rig->keeper = dn_keeper_create(-1);

	struct dn_cache_config config = {.budget_bytes = DN_CACHE_MIN_BYTES,
					 .writeback_age_ms = NEVER_MS,
					 .keeper = rig->keeper};

	if (dn_cache_create(rig->disk, &config, &rig->cache, &rig->error))
		fail_msg("%s", rig->error.text);
	for (size_t i = 0; i < rig->config.lower_count; i++)
		rig->lowers[i] = open_branch(rig, i, rig->lower_paths[i], DN_IMMUTABLE);
	if (rig->upper_path)
		rig->config.upper = open_branch(rig, RIG_LOWERS_MAX, rig->upper_path, DN_EXCLUSIVE);
	if (rig->no_exchange)
		faulty_set_hook(rig->config.upper, refuse_flags, NULL);
}

static void close_branch(struct rig *rig, size_t slot, struct dn_layer **faulty)
{
	if (!*faulty)
		return;
	assert_int_equal(faulty_references(*faulty), 0);
	DN_CALL(*faulty, destroy);
	DN_CALL(rig->branches[slot], destroy);
	*faulty = NULL;
}

void rig_close(struct rig *rig)
{
	if (!rig->cache)
		return;
	for (size_t i = 0; i < RIG_LOWERS_MAX; i++)
		close_branch(rig, i, &rig->lowers[i]);
	close_branch(rig, RIG_LOWERS_MAX, &rig->config.upper);
	dn_cache_destroy(rig->cache);
	dn_keeper_destroy(rig->keeper);
	rig->cache = NULL;
}

int rig_try_mount(struct rig *rig)
{
	rig_open(rig);
	return dn_union_create(&rig->config, &rig->mount, &rig->error);
}

struct dn_layer *rig_mount(struct rig *rig)
{
	if (rig_try_mount(rig))
		fail_msg("%s", rig->error.text);
	return layer_let_names_wait(rig->mount);
}

void rig_drop_union(struct rig *rig)
{
	if (rig->mount)
		DN_CALL(rig->mount, destroy);
	rig->mount = NULL;
}

void rig_unmount(struct rig *rig)
{
	rig_drop_union(rig);
	rig_close(rig);
}

struct dn_layer *rig_remount(struct rig *rig)
{
	rig_unmount(rig);
	return rig_mount(rig);
}

void assert_refused(struct rig *rig, int code, const char *words)
{
	assert_int_equal(rig_try_mount(rig), code);
	if (!strstr(rig->error.text, words))
		fail_msg("no \"%s\" in: %s", words, rig->error.text);
	assert_int_equal(rig->config.upper ? faulty_count(rig->config.upper, FAULTY_CHANGES) : 0,
			 0);
	rig_close(rig);
}

struct findings {
	unsigned how;
	char kinds[512];
};

static void note_finding(void *context, const struct dn_union_finding *finding)
{
	struct findings *findings = context;
	bool left = (findings->how & CHECK_REPAIR) && !finding->mended;
	const char *word = format("%s%s ", finding->kind, left ? "!" : "");
	size_t used = strlen(findings->kinds);

	if (!strstr(findings->kinds, word) &&
	    !(finding->harmless && (findings->how & CHECK_ONLY_DAMAGE)))
		snprintf(findings->kinds + used, sizeof(findings->kinds) - used, "%s", word);
}

void assert_check_finds(struct rig *rig, unsigned how, const char *kinds)
{
	struct findings findings = {how, ""};
	struct dn_union_check_options options = {
		how & CHECK_REPAIR, how & CHECK_ACCEPT, how & CHECK_SALVAGE, note_finding, NULL,
		&findings};

	rig_drop_union(rig);
	rig_open(rig);
	faulty_reset_counts(rig->config.upper);
	if (dn_union_check(&rig->config, &options, &rig->error))
		fail_msg("%s", rig->error.text);
	assert_string_equal(findings.kinds, kinds);
	assert_true(options.repair || !faulty_count(rig->config.upper, FAULTY_CHANGES));
}

int rig_setup(void **state)
{
	*state = rig_create(NULL);
	return 0;
}

int rig_teardown(void **state)
{
	rig_destroy(*state);
	return 0;
}

const char *format(const char *text, ...)
{
	static _Thread_local char made[8][2 * PATH_MAX];
	static _Thread_local unsigned next;
	char *room = made[next++ % DN_COUNT(made)];
	va_list args;

	va_start(args, text);
	vsnprintf(room, sizeof(made[0]), text, args);
	va_end(args);
	return room;
}

/* Calls an operation on the node at path. */
#define AT_PATH(layer, path, operation, ...)                                                       \
	({                                                                                         \
		struct dn_node *at;                                                                \
		struct dn_attr attr_there;                                                         \
		int64_t result = lookup_path(layer, path, &at, &attr_there);                       \
		if (!result) {                                                                     \
			result = DN_CALL(layer, operation, at, ##__VA_ARGS__);                     \
			DN_CALL(layer, put, at);                                                   \
		}                                                                                  \
		result;                                                                            \
	})

int chmod_path(struct dn_layer *layer, const char *path, uint32_t mode)
{
	return setattr_path(layer, path, &(struct dn_attr){.mode = mode}, DN_SET_MODE);
}

int fallocate_path(struct dn_layer *layer, const char *path, int mode, uint64_t offset,
		   uint64_t size)
{
	return AT_PATH(layer, path, fallocate, mode, offset, size);
}

int64_t seek_path(struct dn_layer *layer, const char *path, uint64_t offset, int whence)
{
	return AT_PATH(layer, path, seek, offset, whence);
}

int fsync_path(struct dn_layer *layer, const char *path)
{
	return AT_PATH(layer, path, fsync);
}

int setxattr_path(struct dn_layer *layer, const char *path, const char *name, const void *value,
		  size_t size, int flags)
{
	return AT_PATH(layer, path, setxattr, name, value, size, flags);
}

ssize_t getxattr_path(struct dn_layer *layer, const char *path, const char *name, void *value,
		      size_t size)
{
	return AT_PATH(layer, path, getxattr, name, value, size);
}

int removexattr_path(struct dn_layer *layer, const char *path, const char *name)
{
	return AT_PATH(layer, path, removexattr, name);
}

void put_xattr(struct dn_layer *layer, const char *path, const char *name, const char *text)
{
	assert_ok(setxattr_path(layer, path, name, text, strlen(text), 0));
}

void put_device(struct dn_layer *layer, const char *path, uint64_t rdev)
{
	assert_ok(make_path(layer, path,
			    &(struct dn_new_file){.mode = S_IFCHR | 0644, .rdev = rdev}));
}

uint8_t *put_pattern(struct dn_layer *layer, const char *path, size_t size)
{
	uint8_t *bytes = pattern_create(size, size);

	put_bytes(layer, path, bytes, size);
	return bytes;
}

const char *index_path(struct rig *rig, const char *path, const char *suffix)
{
	const char *id = format("%016" PRIx64 ".", attr_at(rig->mount, path).ino), *found;
	char *names = list_names(rig->disk, CONTROL "/index"), *rest = names, *name;

	found = format(CONTROL "/index/%s%s", id, suffix);
	while ((name = strsep(&rest, " "))) {
		if (!strncmp(name, id, strlen(id)) && !strcmp(strrchr(name, '.') + 1, suffix))
			found = format(CONTROL "/index/%s", name);
	}
	free(names);
	return found;
}
