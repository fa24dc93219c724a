/* An upper layer's metadata. The input damages a layer that has some of everything. It is then
 * checked, flattened, mounted and used, and repaired; none of which may crash, hang, or keep a
 * node. A repair that claims to have mended everything must leave a layer that checks clean, and
 * mounts.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <linux/limits.h>
#include <sys/mman.h>
#include <xxhash.h>

#include "common/cleanup.h"
#include "fuzz.h"
#include "libservices/union/flatten.h"
#include "unit/union/rig.h"

#define RECORD "user.danaus.union"

enum {
	DAMAGES_MAX = 6,
	PATHS_MAX = 64,
	DEPTH_MAX = 4,
	ARCHIVE_BYTES = 1 << 20,
	/* As docs/union.md gives the record. */
	RECORD_SUM_AT = 48,
	RECORD_PATH_AT = 52,
};

enum how {
	PATCH_RECORD, /* and make its checksum right */
	SET_ORIGIN,   /* likewise */
	SPOIL_RECORD,
	COPY_RECORD,
	REMOVE_RECORD,
	PATCH_BYTES,
	RESIZE,
	REMOVE,
	MOVE,
	LINK,
	REPLACE,
	ADD_TO_WORK,
	ADD_BESIDE,
	HOWS,
};

/* Its text follows it. There, "%" stands for the inode number of the other file. */
struct damage {
	uint8_t how, file, other, text_size;
	uint32_t at;
} __attribute__((packed));

struct paths {
	size_t count;
	char *each[PATHS_MAX];
};

const char fuzz_name[] = "upper";

static void layers_fill(struct rig *rig)
{
	static const char zeros[DN_PAGE_BYTES];
	static const char *const small[] = {"gone", "mode", "twin", "d/a", "d/b", "e/f/g", "h/i"};

	for (size_t i = 0; i < DN_COUNT(small); i++)
		put_file(rig->disk, format("/0/%s", small[i]), small[i]);
	free(put_pattern(rig->disk, "/0/big", 2 * BLOCK + 100));
	put_symlink(rig->disk, "/0/soft", "big");
	assert_ok(link_path(rig->disk, "/0/twin", "/0/d/twin"));

	struct dn_layer *mount = rig_mount(rig);

	assert_int_equal(write_path(mount, "/big", "new", 3, BLOCK), 3);
	assert_int_equal(write_path(mount, "/big", zeros, sizeof(zeros), 0), sizeof(zeros));
	assert_ok(unlink_path(mount, "/gone"));
	assert_ok(chmod_path(mount, "/mode", 0600));
	assert_ok(rename_path(mount, "/twin", "/d/a", 0));
	assert_ok(rename_path(mount, "/soft", "/moved", 0));
	assert_ok(rename_path(mount, "/e", "/d/e", 0));
	remove_tree(mount, "/h");
	put_file(mount, "/h/own", "own");
	rig_unmount(rig);
}

/* Lists the tree beneath each->[0], level by level. */
static void paths_gather(struct dn_layer *disk, struct paths *paths)
{
	for (size_t i = 0; i < paths->count; i++) {
		if (!S_ISDIR(attr_at(disk, paths->each[i]).mode))
			continue;

		char *names = list_names(disk, paths->each[i]), *rest = names;

		for (char *name; paths->count < PATHS_MAX && (name = strtok_r(rest, " ", &rest));)
			paths->each[paths->count++] = strdup(format("%s/%s", paths->each[i], name));
		free(names);
	}
}

static void record_damage(struct dn_layer *disk, const char *path, const char *from,
			  const struct damage *damage, const char *text)
{
	char record[2048];
	ssize_t size = getxattr_path(disk, from, RECORD, record, sizeof(record) / 2);
	enum how how = damage->how % HOWS;

	if (size < RECORD_PATH_AT)
		return;

	size_t at = how == SET_ORIGIN ? RECORD_PATH_AT : damage->at % size;
	size_t length = how == COPY_RECORD ? 0 : damage->text_size;

	memcpy(record + at, text, length);
	if (how == SET_ORIGIN || at + length > (size_t)size)
		size = (ssize_t)(at + length);
	if (how != SPOIL_RECORD) {
		uint32_t sum = (uint32_t)XXH3_64bits_withSeed(record + RECORD_PATH_AT,
							      size - RECORD_PATH_AT,
							      XXH3_64bits(record, RECORD_SUM_AT));

		memcpy(record + RECORD_SUM_AT, &sum, sizeof(sum));
	}
	setxattr_path(disk, path, RECORD, record, size, 0);
}

static void file_add(struct dn_layer *disk, const char *path, uint32_t choice, const char *target)
{
	static const uint32_t types[] = {S_IFLNK, S_IFREG, S_IFDIR, S_IFIFO};

	make_path(disk, path,
		  &(struct dn_new_file){.mode = types[choice % DN_COUNT(types)] | 0755,
					.target = *target ? target : "x"});
}

static const char *text_expand(struct dn_layer *disk, const char *text, const char *other)
{
	static char expanded[PATH_MAX + 32];
	struct dn_attr attr = {0};
	size_t used = 0;

	stat_path(disk, other, &attr);
	for (; *text && used < PATH_MAX / 2; text++)
		used += *text == '%' ? sprintf(expanded + used, "%" PRIu64, attr.ino)
				     : sprintf(expanded + used, "%c", *text);
	expanded[used] = '\0';
	return expanded;
}

/* Whatever the directory refuses is simply not done. */
static void damage_do(struct dn_layer *disk, const struct paths *paths, struct input *input)
{
	static const char *const suffixes[] = {"intent", "held", "new"};
	char text[UINT8_MAX + 1] = "";
	struct damage damage;
	struct dn_attr attr;

	input_take(input, &damage, sizeof(damage));
	input_take(input, text, damage.text_size);

	const char *path = paths->each[1 + damage.file % (paths->count - 1)];
	const char *other = paths->each[damage.other % paths->count];
	enum how how = damage.how % HOWS;
	bool exists = !stat_path(disk, path, &attr), regular = exists && S_ISREG(attr.mode);

	if (how <= COPY_RECORD && exists && !stat_path(disk, other, &attr))
		record_damage(disk, path, how == COPY_RECORD ? other : path, &damage, text);
	if (how == REMOVE_RECORD && exists)
		removexattr_path(disk, path, RECORD);
	if (how == PATCH_BYTES && regular)
		write_path(disk, path, text, damage.text_size, damage.at);
	if (how == RESIZE && regular)
		truncate_path(disk, path, damage.at);
	if ((how == REMOVE || how == REPLACE) && exists)
		remove_tree(disk, path);
	if (how == MOVE && strncmp(other, path, strlen(path)))
		rename_path(disk, path, other, 0);
	if (how == LINK && regular && !unlink_path(disk, other))
		link_path(disk, path, other);
	if (how == REPLACE)
		file_add(disk, path, damage.at, text);
	if (how == ADD_TO_WORK)
		file_add(disk,
			 format(CONTROL "/work/%016x.%s", damage.file / 3,
				suffixes[damage.file % 3]),
			 damage.at, text_expand(disk, text, other));
	if (how == ADD_BESIDE && *text && !strchr(text, '/') && strspn(text, ".") < strlen(text))
		file_add(disk, format("%.*s/%s", (int)(strrchr(path, '/') - path), path, text),
			 damage.at, "x");
}

static int name_note(void *context, const char *name, uint64_t ino, uint32_t type)
{
	struct paths *names = context;

	(void)ino, (void)type;
	if (names->count < PATHS_MAX)
		names->each[names->count++] = strdup(name);
	return 0;
}

static void paths_free(struct paths *paths)
{
	while (paths->count)
		free(paths->each[--paths->count]);
}

static void file_use(struct dn_layer *mount, struct dn_node *node, uint32_t mode, bool change)
{
	static char bytes[3 * BLOCK];

	DN_CALL(mount, listxattr, node, bytes, XATTR_LIST_MAX);
	if (S_ISLNK(mode))
		DN_CALL(mount, readlink, node, bytes, PATH_MAX);
	if (!S_ISREG(mode))
		return;
	DN_CALL(mount, read, node, bytes, sizeof(bytes), 0, DN_AUDIENCE_PRIVATE);
	DN_CALL(mount, seek, node, 1, SEEK_HOLE);
	if (!change)
		return;
	DN_CALL(mount, write, node, "more", 4, BLOCK - 2, DN_AUDIENCE_PRIVATE);
	DN_CALL(mount, fsync, node);
	DN_CALL(mount, setattr, node, &(struct dn_attr){.size = 2}, DN_SET_SIZE);
}

/* Calls may fail, as the layer is damaged. */
static void tree_use(struct dn_layer *mount, struct dn_node *dir, unsigned depth, bool change)
{
	struct paths names = {0};

	DN_CALL(mount, list, dir, name_note, &names);
	for (size_t i = 0; i < names.count; i++) {
		struct dn_node *node;
		struct dn_attr attr;

		if (DN_CALL(mount, lookup, dir, names.each[i], &node, &attr))
			continue;
		if (S_ISDIR(attr.mode) && depth < DEPTH_MAX)
			tree_use(mount, node, depth + 1, change);
		file_use(mount, node, attr.mode, change);
		if (change && (i % 2 || DN_CALL(mount, rename, dir, names.each[i], dir, "to", 0)))
			(S_ISDIR(attr.mode) ? mount->ops->rmdir
					    : mount->ops->unlink)(mount, dir, names.each[i]);
		DN_CALL(mount, put, node);
	}
	paths_free(&names);
}

static bool mount_use(struct rig *rig, bool change)
{
	struct dn_node *root;
	struct dn_attr attr;

	if (rig_try_mount(rig))
		return false;
	if (!DN_CALL(rig->mount, root, &root, &attr)) {
		tree_use(rig->mount, root, 0, change);
		DN_CALL(rig->mount, put, root);
	}
	rig_drop_union(rig);
	return true;
}

static void finding_count(void *left, const struct dn_union_finding *finding)
{
	if (getenv("DANAUS_FUZZ_VERBOSE"))
		print_message("%s %s: %s%s\n", finding->kind, finding->path, finding->text,
			      finding->mended ? " (mended)" : "");
	*(unsigned *)left += !finding->harmless && !finding->mended;
}

static bool check_passes(struct rig *rig, bool repair)
{
	unsigned left = 0;
	const struct dn_union_check_options options = {.repair = repair,
						       .accept_lowers = repair,
						       .salvage = repair,
						       .report = finding_count,
						       .context = &left};

	int status = dn_union_check(&rig->config, &options, &rig->error);

	if (getenv("DANAUS_FUZZ_VERBOSE"))
		print_message("%s: %s\n", repair ? "repair" : "check",
			      status ? rig->error.text : "done");
	return !status && !left;
}

/* The archive cannot grow, which ends the writing of a file that damage has made vast. */
static void layer_flatten(struct rig *rig)
{
	dn_autoclose int fd = memfd_create("archive", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	assert_ok(ftruncate(fd, ARCHIVE_BYTES));
	assert_ok(fcntl(fd, F_ADD_SEALS, F_SEAL_GROW));
	dn_union_flatten(&rig->config, &(struct dn_union_flatten_options){.fd = fd}, &rig->error);
}

void fuzz_run(struct input *input)
{
	struct rig *rig = rig_create(NULL);
	struct paths paths = {1, {strdup("/upper")}};
	uint8_t plan = input_byte(input);

	layers_fill(rig);
	paths_gather(rig->disk, &paths);
	for (unsigned i = 0; i < DAMAGES_MAX && input->size; i++)
		damage_do(rig->disk, &paths, input);
	paths_free(&paths);
	rig_open(rig);
	check_passes(rig, false);
	layer_flatten(rig);
	if (plan & 1)
		mount_use(rig, plan & 2);
	if (check_passes(rig, true)) {
		assert_true(check_passes(rig, false));
		assert_true(mount_use(rig, true));
	}
	rig_destroy(rig);
}

static void seed_make(seed_sink *sink, void *context, struct damage damage, const char *text)
{
	struct seed seed = {.size = 0};

	damage.text_size = (uint8_t)strlen(text);
	seed_add_byte(&seed, damage.how + damage.file);
	seed_add(&seed, &damage, sizeof(damage));
	seed_add(&seed, text, damage.text_size);
	sink(context, &seed);
}

void fuzz_seeds(seed_sink *sink, void *context)
{
	for (unsigned number = 0; number < 3 * HOWS; number++)
		seed_make(sink, context,
			  (struct damage){number % HOWS, number, 3 * number, 0, number},
			  number % HOWS == ADD_BESIDE ? ".wh.big" : "/d/b");
	seed_make(sink, context, (struct damage){.how = ADD_TO_WORK}, "mtime % 1 1");
	seed_make(sink, context, (struct damage){.how = ADD_TO_WORK}, "exchange % % big/mode");
}
