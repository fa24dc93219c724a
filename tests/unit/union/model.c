#include "model.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "common/table.h"
#include "dice.h"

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

/* Nothing more reaches the disk, as when the host goes down. */
static void lose_cache(struct model *model)
{
	struct rig *rig = model->rig;

	for (int i = 0; i < 100; i++)
		step(model);
	faulty_fail(rig->disk, FAULTY_CHANGES, 0, -EIO);
	let_go(model);
	rig_unmount(rig);
	faulty_fail(rig->disk, 0, 0, 0);
	assert_check_finds(rig, CHECK_ONLY_DAMAGE, "");
	free(describe(rig_mount(rig), "/", 0));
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
	/* An injected failure may have kept a deleted file's copy from going. */
	if (!stat_path(rig->mount, "/" DN_UNION_LOST_NAME, &(struct dn_attr){0}))
		remove_tree(rig->mount, "/" DN_UNION_LOST_NAME);
	compare_trees(model);
	if (rig->disk_is_faulty)
		lose_cache(model);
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
