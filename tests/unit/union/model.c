#include "model.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "common/table.h"
#include "libservices/union/format.h"

#define LOWERS 3
#define FILE_BYTES (5 * BLOCK)
#define HELD 4
/* The lowers' files get used up, so a long run starts afresh this often. */
#define ROUND_OPERATIONS 400

enum side {
	PLAIN,
	UNION
};

/* One file, on both sides. */
struct pair {
	struct dn_node *nodes[2];
	struct dn_attr attr;
	char path[PATH_MAX];
};

struct model {
	struct rig *rig;
	struct dn_layer *layers[2];
	bool native;
	uint64_t seed, state, done;
	struct pair held[HELD];
	uint8_t *noise;
	char long_name[NAME_MAX + 1];
};

static uint64_t draw(struct model *model, uint64_t limit)
{
	model->state += 0x2545f4914f6cdd1dU;
	return dn_mix(dn_mix(model->state)) % limit;
}

#define PICK(model, array) ((array)[draw(model, DN_COUNT(array))])

/* Most often at or next to the edge of a block or a page. */
static uint64_t draw_offset(struct model *model)
{
	uint64_t units[] = {1, DN_PAGE_BYTES, BLOCK}, unit = PICK(model, units);

	return draw(model, FILE_BYTES / unit) * unit + (draw(model, 3) ? 0 : draw(model, 3));
}

static const char *draw_name(struct model *model, bool in_lower)
{
	const char *names[] = {"a",
			       "b",
			       "c",
			       "d",
			       model->long_name,
			       ".wh~.wh.a",
			       ".wh.a",
			       ".wh..wh..opq",
			       UNION_CONTROL_NAME};

	return names[draw(model, in_lower || draw(model, 4) ? 6 : DN_COUNT(names))];
}

static const char *draw_xattr(struct model *model, bool in_lower)
{
	static const char *const names[] = {"user.a", "trusted.b", (UNION_RECORD_XATTR "~"),
					    UNION_RECORD_XATTR, "user.overlay.opaque"};

	return names[draw(model, in_lower ? 4 : DN_COUNT(names))];
}

static struct dn_new_file draw_file(struct model *model, bool in_lower)
{
	static const uint32_t types[] = {S_IFREG, S_IFREG, S_IFREG, S_IFREG, S_IFDIR, S_IFDIR,
					 S_IFDIR, S_IFDIR, S_IFLNK, S_IFIFO, S_IFCHR, S_IFSOCK};
	uint32_t type = PICK(model, types);

	return (struct dn_new_file){type | (type == S_IFLNK ? 0777 : draw(model, 02000)),
				    draw(model, 3), draw(model, 3),
				    type == S_IFCHR ? makedev(0, in_lower + draw(model, 2)) : 0,
				    type == S_IFLNK ? draw_name(model, false) : NULL};
}

/* Fills a lower layer, and makes the same changes to the plain tree, as unpacking it would. */
static void fill(struct model *model, const char *lower, const char *dir, unsigned depth);

static void fill_file(struct model *model, const char *lower, const char *path, unsigned depth)
{
	struct dn_layer *layers[] = {model->layers[PLAIN], model->rig->disk};
	const char *tops[] = {"", lower}, *xattr = draw_xattr(model, true);
	struct dn_new_file file = draw_file(model, true);
	uint64_t hole = draw(model, 4) ? 0 : draw_offset(model), size = draw_offset(model);
	const uint8_t *bytes = model->noise + draw(model, BLOCK);
	bool twin = !S_ISDIR(file.mode) && !draw(model, 3);
	uint64_t serial = draw(model, UINT32_MAX);

	for (size_t i = 0; i < 2; i++) {
		const char *at = format("%s%s", tops[i], path);

		assert_ok(make_path(layers[i], at, &file));
		if (S_ISREG(file.mode))
			assert_int_equal(write_path(layers[i], at, bytes, size, hole), size);
		if (S_ISREG(file.mode) && serial % 2)
			put_xattr(layers[i], at, xattr, "lower");
		if (twin)
			assert_ok(link_path(layers[i], at, format("%s/%" PRIu64, tops[i], serial)));
	}
	if (S_ISDIR(file.mode))
		fill(model, lower, path, depth + 1);
}

static void fill_merged(struct model *model, const char *lower, const char *path,
			const struct dn_attr *attr, unsigned depth)
{
	struct dn_new_file file = {.mode = attr->mode, .uid = attr->uid, .gid = attr->gid};

	assert_ok(make_path(model->rig->disk, format("%s%s", lower, path), &file));
	if (!draw(model, 5)) {
		remove_tree(model->layers[PLAIN], path);
		assert_ok(make_path(model->layers[PLAIN], path, &file));
		if (draw(model, 2))
			put_file(model->rig->disk, format("%s%s/.wh..wh..opq", lower, path), "");
		else
			put_xattr(model->rig->disk, format("%s%s", lower, path),
				  "trusted.overlay.opaque", "y");
	}
	fill(model, lower, path, depth + 1);
}

static void fill_name(struct model *model, const char *lower, const char *dir, unsigned depth)
{
	struct dn_layer *plain = model->layers[PLAIN], *disk = model->rig->disk;
	const char *name = draw_name(model, true);
	char path[PATH_MAX];
	struct dn_attr attr;
	bool exists;

	snprintf(path, sizeof(path), "%s/%s", dir, name);
	if (!stat_path(disk, format("%s%s", lower, path), &attr) ||
	    !stat_path(disk, format("%s%s/.wh.%.200s", lower, dir, name), &attr))
		return;
	exists = !stat_path(plain, path, &attr);
	if (exists && S_ISDIR(attr.mode) && draw(model, 8)) {
		fill_merged(model, lower, path, &attr, depth);
		return;
	}
	if (exists)
		remove_tree(plain, path);
	if (exists && !S_ISDIR(attr.mode) && !draw(model, 3)) {
		put_device(disk, format("%s%s", lower, path), 0);
		return;
	}
	if (exists && S_ISDIR(attr.mode) && name == model->long_name) {
		put_device(disk, format("%s%s", lower, path), 0);
		return;
	}
	if (exists && S_ISDIR(attr.mode))
		put_file(disk, format("%s%s/.wh.%s", lower, dir, name), "");
	if (!exists || draw(model, 3) || !S_ISDIR(attr.mode))
		fill_file(model, lower, path, depth);
}

static void fill(struct model *model, const char *lower, const char *dir, unsigned depth)
{
	for (unsigned i = 0; depth < 3 && i < 6 - 2 * depth; i++)
		fill_name(model, lower, dir, depth);
}

static void pair_drop(struct model *model, struct pair *pair)
{
	for (size_t side = 0; side < 2 && pair->nodes[side]; side++) {
		DN_CALL(model->layers[side], put, pair->nodes[side]);
		pair->nodes[side] = NULL;
	}
}

static void expect(struct model *model, const char *what, const char *path, int64_t found,
		   int64_t expected)
{
	if (found != expected)
		fail_msg("seed %" PRIu64 ", operation %" PRIu64 ": %s of %s gave %" PRId64
			 ", not %" PRId64,
			 model->seed, model->done, what, path, found, expected);
}

static void compare_attrs(struct model *model, struct pair *pair)
{
	struct dn_attr found = attr_of(model->layers[UNION], pair->nodes[UNION]);

	pair->attr = attr_of(model->layers[PLAIN], pair->nodes[PLAIN]);
	expect(model, "mode", pair->path, found.mode, pair->attr.mode);
	expect(model, "nlink", pair->path, found.nlink, pair->attr.nlink);
	expect(model, "uid", pair->path, found.uid, pair->attr.uid);
	expect(model, "gid", pair->path, found.gid, pair->attr.gid);
	if (!S_ISDIR(found.mode))
		expect(model, "size", pair->path, found.size, pair->attr.size);
}

struct lottery {
	uint64_t salt, best;
	char *name;
};

/* The winner does not depend on the order of the listing. */
static int enter_name(void *context, const char *name, uint64_t ino, uint32_t type)
{
	struct lottery *lottery = context;
	uint64_t ticket = dn_hash_name(lottery->salt, name);

	(void)ino;
	(void)type;
	if (ticket > lottery->best) {
		lottery->best = ticket;
		snprintf(lottery->name, NAME_MAX + 1, "%s", name);
	}
	return 0;
}

/* Picks one of a directory's entries, or now and then any name. */
static void draw_entry(struct model *model, const struct pair *dir, bool any, char *name)
{
	struct lottery lottery = {draw(model, UINT64_MAX), 0, name};

	snprintf(name, NAME_MAX + 1, "%s", draw_name(model, false));
	if (!any && draw(model, 10))
		assert_ok(DN_CALL(model->layers[PLAIN], list, dir->nodes[PLAIN], enter_name,
				  &lottery));
}

/* Moves pair to one of its entries, unless that is missing, or is not a directory as it must be. */
static void descend(struct model *model, struct pair *pair, bool dir)
{
	struct pair child = {0};
	char name[NAME_MAX + 1];
	int status[2];

	draw_entry(model, pair, false, name);
	snprintf(child.path, sizeof(child.path), "%.2000s/%s", pair->path, name);
	for (size_t side = 0; side < 2; side++)
		status[side] = DN_CALL(model->layers[side], lookup, pair->nodes[side], name,
				       &child.nodes[side], &child.attr);
	expect(model, "lookup", child.path, status[UNION], status[PLAIN]);
	if (status[PLAIN])
		return;
	if (dir && !S_ISDIR(child.attr.mode)) {
		pair_drop(model, &child);
		return;
	}
	pair_drop(model, pair);
	*pair = child;
}

/* Walks down from the root for a while. */
static void draw_pair(struct model *model, struct pair *pair, bool dir)
{
	*pair = (struct pair){.attr.mode = S_IFDIR};
	for (size_t side = 0; side < 2; side++)
		pair->nodes[side] = node_at(model->layers[side], "/");
	for (unsigned depth = 0; depth < 6 && S_ISDIR(pair->attr.mode) && draw(model, dir ? 4 : 16);
	     depth++)
		descend(model, pair, dir);
	compare_attrs(model, pair);
}

enum verb {
	MAKE,
	LINK,
	UNLINK,
	RMDIR,
	RENAME,
	SETATTR,
	SETXATTR,
	REMOVEXATTR,
	FSYNC,
	TRUNCATE,
	WRITE,
	FALLOCATE,
	READ,
};

struct call {
	enum verb verb;
	struct pair *file, dirs[2];
	char names[2][NAME_MAX + 1];
	const char *xattr;
	struct dn_new_file made;
	struct dn_attr attr;
	unsigned flags;
	uint64_t offset, size;
	uint8_t *bytes[2];
};

static int64_t perform(struct dn_layer *layer, struct call *call, enum side side)
{
	struct dn_node *file = call->file->nodes[side], *dir = call->dirs[0].nodes[side], *made;
	const char *name = call->names[0];
	struct dn_attr attr;
	int status;

	switch (call->verb) {
	case MAKE:
		if (!(status = DN_CALL(layer, make, dir, name, &call->made, &made, &attr)))
			DN_CALL(layer, put, made);
		return status;
	case LINK:
		return DN_CALL(layer, link, file, dir, name);
	case UNLINK:
		return DN_CALL(layer, unlink, dir, name);
	case RMDIR:
		return DN_CALL(layer, rmdir, dir, name);
	case RENAME:
		return DN_CALL(layer, rename, dir, name, call->dirs[1].nodes[side], call->names[1],
			       call->flags);
	case SETATTR:
	case TRUNCATE:
		return DN_CALL(layer, setattr, file, &call->attr, call->flags);
	case SETXATTR:
		return DN_CALL(layer, setxattr, file, call->xattr, call->bytes[0], call->size % 99,
			       call->flags);
	case REMOVEXATTR:
		return DN_CALL(layer, removexattr, file, call->xattr);
	case FSYNC:
		return side == PLAIN ? 0 : DN_CALL(layer, fsync, file);
	case WRITE:
		return DN_CALL(layer, write, file, call->bytes[0], call->size, call->offset,
			       DN_AUDIENCE_PRIVATE);
	case FALLOCATE:
		return DN_CALL(layer, fallocate, file, call->flags, call->offset, call->size);
	default:
		return DN_CALL(layer, read, file, call->bytes[side], call->size, call->offset,
			       DN_AUDIENCE_PRIVATE);
	}
}

static bool contains(const struct call *call, size_t outer)
{
	const char *moved = format("%s/%s/", call->dirs[outer].path, call->names[outer]);

	return !strncmp(format("%s/", call->dirs[!outer].path), moved, strlen(moved));
}

/* Returns false for a call that the file table would not pass on. */
static bool draw_names(struct model *model, struct call *call)
{
	for (size_t i = 0; i < 1u + (call->verb == RENAME); i++) {
		draw_pair(model, &call->dirs[i], true);
		draw_entry(model, &call->dirs[i], (call->verb <= LINK || i) && draw(model, 3),
			   call->names[i]);
	}
	if (call->verb == LINK)
		return !S_ISDIR(call->file->attr.mode);
	return call->verb != RENAME || (!contains(call, 0) && !contains(call, 1));
}

static bool draw_call(struct model *model, struct call *call)
{
	static const unsigned renames[] = {0, 0, RENAME_NOREPLACE, RENAME_EXCHANGE};
	static const unsigned xattrs[] = {0, XATTR_CREATE, XATTR_REPLACE};
	static const unsigned fields[] = {DN_SET_MODE, DN_SET_UID, DN_SET_GID, DN_SET_MTIME};
	static const unsigned modes[] = {0, FALLOC_FL_KEEP_SIZE,
					 FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE};
	uint32_t type = call->file->attr.mode & S_IFMT;

	call->made = draw_file(model, false);
	call->xattr = draw_xattr(model, false);
	call->offset = draw(model, 8) ? draw_offset(model) : call->file->attr.size % FILE_BYTES;
	call->size = 1 + (draw(model, 2) ? draw(model, 9000) : draw_offset(model) / 2);
	call->attr = (struct dn_attr){.size = call->offset,
				      .mode = type | draw(model, 02000),
				      .uid = draw(model, 3),
				      .gid = draw(model, 3)};
	memcpy(call->bytes[0], model->noise + draw(model, BLOCK), call->size);
	if (!draw(model, 6))
		memset(call->bytes[0], 0, draw(model, call->size + 1));
	call->flags = call->verb == RENAME     ? PICK(model, renames)
		      : call->verb == SETXATTR ? PICK(model, xattrs)
		      : call->verb == SETATTR  ? PICK(model, fields)
		      : call->verb == TRUNCATE ? DN_SET_SIZE
					       : PICK(model, modes);
	if (call->verb <= RENAME)
		return draw_names(model, call);
	if (call->verb == SETATTR)
		return type != S_IFLNK || call->flags != DN_SET_MODE;
	if (call->verb < FSYNC)
		return model->native || type == S_IFREG || type == S_IFDIR;
	return type == S_IFREG;
}

static void compare_trees(struct model *model)
{
	assert_same_tree(describe(model->layers[UNION], "/", 0),
			 describe(model->layers[PLAIN], "/", 0));
}

/* A call that an injected failure stops must have done nothing, or for a write nothing outside its
 * range, and must work when it is made again. */
static int64_t perform_with_fault(struct model *model, struct call *call)
{
	struct rig *rig = model->rig;
	struct dn_layer *victim =
		draw(model, 4) ? rig->config.upper : rig->lowers[draw(model, LOWERS)];
	int64_t result;

	faulty_fail(victim, FAULTY_ANY & ~FAULTY_FSYNC, 1 + draw(model, 16), -EREMOTEIO);
	result = perform(rig->mount, call, UNION);
	faulty_fail(victim, 0, 0, 0);
	if (result != -EREMOTEIO)
		return result;
	if (call->verb != WRITE && call->verb != FALLOCATE && !draw(model, 8))
		compare_trees(model);
	return perform(rig->mount, call, UNION);
}

static void compare_seek(struct model *model, const struct call *call)
{
	struct dn_layer *mount = model->layers[UNION];
	struct dn_node *file = call->file->nodes[UNION];
	uint64_t size = call->file->attr.size;
	int64_t hole = DN_CALL(mount, seek, file, call->offset, SEEK_HOLE), data;
	ssize_t got;

	expect(model, "seek", call->file->path, hole == -ENXIO, call->offset >= size);
	if (hole < 0 || (uint64_t)hole == size)
		return;
	data = DN_CALL(mount, seek, file, hole, SEEK_DATA);
	size = data == -ENXIO ? size : (uint64_t)data;
	assert_true(size > (uint64_t)hole);
	got = DN_CALL(model->layers[PLAIN], read, call->file->nodes[PLAIN], call->bytes[0],
		      dn_min(size - hole, FILE_BYTES), hole, DN_AUDIENCE_PRIVATE);
	for (ssize_t i = 0; i < got; i++)
		expect(model, "a hole", call->file->path, call->bytes[0][i], 0);
}

static void run_call(struct model *model, struct call *call)
{
	int64_t found = draw(model, 8) ? perform(model->layers[UNION], call, UNION)
				       : perform_with_fault(model, call);
	int64_t expected = perform(model->layers[PLAIN], call, PLAIN);
	const char *what = format("call %d (%s/%s, flags %u)", call->verb, call->dirs[0].path,
				  call->names[0], call->flags);

	expect(model, what, call->file->path, found, expected);
	compare_attrs(model, call->file);
	if (call->verb == READ) {
		expect(model, "the bytes", call->file->path,
		       memcmp(call->bytes[UNION], call->bytes[PLAIN], found), 0);
		compare_seek(model, call);
	}
	model->done++;
}

static void step(struct model *model)
{
	static const enum verb verbs[] = {
		MAKE,	MAKE,	LINK,	UNLINK,	 UNLINK,   RMDIR,	RMDIR,	  RENAME,
		RENAME, RENAME, RENAME, SETATTR, SETXATTR, REMOVEXATTR, TRUNCATE, FALLOCATE,
		WRITE,	WRITE,	WRITE,	WRITE,	 READ,	   READ,	READ};
	static uint8_t buffers[2][FILE_BYTES];
	struct call call = {.verb = draw(model, 100) ? PICK(model, verbs) : FSYNC,
			    .file = &PICK(model, model->held),
			    .bytes = {buffers[0], buffers[1]}};

	/* Files stay held for a while, through whatever happens to their names. */
	if (!call.file->nodes[0] || !draw(model, 3) ||
	    (!model->native && !attr_of(model->layers[PLAIN], call.file->nodes[PLAIN]).nlink)) {
		pair_drop(model, call.file);
		draw_pair(model, call.file, false);
	}
	if (draw_call(model, &call))
		run_call(model, &call);
	pair_drop(model, &call.dirs[0]);
	pair_drop(model, &call.dirs[1]);
}

static void let_go(struct model *model)
{
	for (size_t i = 0; i < HELD; i++)
		pair_drop(model, &model->held[i]);
}

static void remount(struct model *model)
{
	struct rig *rig = model->rig;
	char *before = describe(rig->mount, "/", DESCRIBE_INOS | DESCRIBE_MTIMES);

	let_go(model);
	if (draw(model, 2))
		rig_unmount(rig);
	else
		rig_drop_union(rig);
	model->layers[UNION] = rig_mount(rig);
	if (draw(model, 2))
		assert_same_tree(describe(rig->mount, "/", DESCRIBE_INOS | DESCRIBE_MTIMES),
				 before);
	else
		free(before);
}

static void run_round(struct model *model, uint64_t until)
{
	struct rig *rig = model->rig;
	char *path = scratch_create();

	model->layers[PLAIN] = scratch_layer(path);
	assert_ok(chmod_path(model->layers[PLAIN], "/", 0755));
	for (size_t i = LOWERS; i--;) {
		put_dir(rig->disk, rig->lower_paths[i]);
		fill(model, rig->lower_paths[i], "", 0);
	}
	rig->no_exchange = draw(model, 2);
	model->layers[UNION] = rig_mount(rig);
	while (model->done < until) {
		step(model);
		if (!draw(model, 200))
			remount(model);
	}
	remount(model);
	assert_check_finds(rig, CHECK_ONLY_DAMAGE | CHECK_REPAIR, "");
	model->layers[UNION] = rig_mount(rig);
	compare_trees(model);
	rig_unmount(rig);
	remove_tree(rig->disk, "/");
	DN_CALL(model->layers[PLAIN], destroy);
	scratch_remove(path);
}

static uint64_t setting(const char *name, uint64_t otherwise)
{
	const char *text = getenv(name);

	return text ? strtoull(text, NULL, 0) : otherwise;
}

void model_run(struct rig *rig, uint64_t operations, bool native)
{
	struct model *model = calloc(1, sizeof(*model));

	assert_non_null(model);
	model->rig = rig;
	model->native = native;
	model->state = model->seed = setting("DANAUS_UNION_SEED", 1);
	model->noise = pattern_create(FILE_BYTES + 2 * BLOCK, model->seed);
	memset(model->long_name, 'n', NAME_MAX);
	operations = setting("DANAUS_UNION_OPERATIONS", operations);
	print_message("seed %" PRIu64 ", %" PRIu64 " operations\n", model->seed, operations);
	rig->config.lower_count = LOWERS;
	while (model->done < operations)
		run_round(model, dn_min(operations, model->done + ROUND_OPERATIONS));
	free(model->noise);
	free(model);
}
