#include "core/walk.h"

#include <limits.h>
#include <string.h>

#include "core/host.h"
#include "core/kernel.h"
#include "core/real.h"
#include "core/scratch.h"

enum {
	LINKS_MAX = 40,
	/* Results within this file. */
	UNRESOLVED = -4002, /* it entered a place that the service has not been asked about */
	FINISHED = 1,
};

_Static_assert(DN_SCRATCH_BYTES > (LINKS_MAX + 3) * PATH_MAX, "room to expand every link");

struct walk {
	const struct dn_places *map;
	const struct dn_place *place;
	dn_node_id dir;
	const char *rest; /* of the path; once it has been rewritten, at the end of the scratch */
	unsigned how;
	unsigned links;
	bool is_rewritten;
	bool left_the_kernel; /* it has been where the kernel could not follow */
	struct dn_target *target;
};

/* Skips slashes, and each "." that has more after it. */
static const char *skip_filler(const char *path)
{
	while (*path == '/' || (path[0] == '.' && path[1] == '/' && path[2] && path[2] != '/'))
		path++;
	return path;
}

/* What is left of path after the components of a canonical prefix, or NULL. */
static const char *after_prefix(const char *path, const char *prefix)
{
	while (*prefix == '/') {
		path = skip_filler(path);
		for (prefix++; *prefix && *prefix != '/'; prefix++, path++)
			if (*path != *prefix)
				return NULL;
		if (*path && *path != '/')
			return NULL;
	}
	return path;
}

static long arrive(struct walk *walk, const struct dn_place *place, dn_node_id dir)
{
	walk->place = place;
	walk->dir = dir;
	walk->target->mount = place->mount;
	walk->left_the_kernel |= !dn_mount_has_fuse(&place->mount);
	return place->root ? 0 : UNRESOLVED;
}

/* Enters the deepest place that the rest of the path leads to, from the directory outside whose own
 * path is the first length bytes of base. */
static long enter(struct walk *walk, const char *base, size_t length)
{
	const struct dn_places *map = walk->map;
	const struct dn_place *best = NULL;
	const char *best_rest = NULL;

	for (const struct dn_place *place = map->places; place < map->places + map->count;
	     place++) {
		const char *path = dn_place_path(map, place);

		if (place->is_nested ||
		    (length && (strncmp(path, base, length) || path[length] != '/')))
			continue;

		const char *rest = after_prefix(walk->rest, path + length);

		if (rest && (!best || rest >= best_rest)) {
			best = place;
			best_rest = rest;
		}
	}
	if (!best)
		return DN_ELSEWHERE;
	walk->rest = best_rest;
	return arrive(walk, best, best->root);
}

static long begin(struct walk *walk, int dirfd, uint32_t generation)
{
	const struct dn_places *map = walk->map;
	struct dn_anchor anchor;

	if (*walk->rest == '/')
		return map->initials & dn_initial_bit(skip_filler(walk->rest)) ? enter(walk, "", 0)
									       : DN_ELSEWHERE;

	struct dn_file *file = dn_table_get(dirfd == AT_FDCWD ? dn_host.working_directory : dirfd);

	if (file) {
		const struct dn_place *place = dn_places_find(map, file->mount.id);
		long result = place ? arrive(walk, place, file->node) : DN_ELSEWHERE;

		if (!result && file->type != S_IFDIR)
			result = -ENOTDIR;
		dn_file_put(file);
		return result;
	}
	if (!dn_anchor_get(dirfd, map, generation, walk->target->found.is_fresh, &anchor))
		return UNRESOLVED;
	if (anchor.place < 0)
		return DN_ELSEWHERE;
	if (anchor.node)
		return arrive(walk, &map->places[anchor.place], anchor.node);
	return enter(walk, dn_place_path(map, &map->places[anchor.place]), anchor.length);
}

static char *need_scratch(struct walk *walk)
{
	if (!walk->target->scratch)
		walk->target->scratch = dn_scratch_borrow();
	return walk->target->scratch;
}

/* Puts text before the rest of the path. The scratch's first PATH_MAX bytes are left free. */
static long prepend(struct walk *walk, const char *text, size_t length)
{
	char *scratch = need_scratch(walk);

	if (!scratch)
		return -ENOMEM;
	if (!walk->is_rewritten) {
		size_t size = strlen(walk->rest) + 1;

		walk->rest = memcpy(scratch + DN_SCRATCH_BYTES - size, walk->rest, size);
		walk->is_rewritten = true;
	}
	if (length > (size_t)(walk->rest - scratch - PATH_MAX))
		return -ENAMETOOLONG;
	walk->rest = memcpy((char *)walk->rest - length, text, length);
	return 0;
}

/* The rest of the path has become absolute. */
static long begin_again(struct walk *walk)
{
	long result = enter(walk, "", 0);

	if (result == DN_ELSEWHERE && walk->left_the_kernel)
		walk->target->detour = walk->rest;
	return result;
}

/* With fs.protected_symlinks, the kernel may refuse a link in a directory like /tmp. */
static long check_link_owner(const struct walk *walk)
{
	struct dn_found *link = &walk->target->found;
	struct dn_found dir = {.node = walk->dir};
	long result = dn_node_describe(&dir);

	link->was_asked |= dir.was_asked;
	if (result < 0 || (dir.info.attr.mode & (S_ISVTX | S_IWOTH)) != (S_ISVTX | S_IWOTH))
		return result;
	result = dn_node_describe(link);
	if (result < 0 || link->info.attr.uid == dn_session.uid ||
	    link->info.attr.uid == dir.info.attr.uid)
		return result;
	return -EACCES;
}

static long follow(struct walk *walk)
{
	if (++walk->links > LINKS_MAX)
		return -ELOOP;

	long result = check_link_owner(walk);
	char *text = need_scratch(walk);

	if (result < 0 || !text)
		return result < 0 ? result : -ENOMEM;

	long length = dn_node_readlink(&walk->target->found, text, PATH_MAX);

	if (length <= 0)
		return length ? length : -ENOENT;
	result = prepend(walk, text, length);
	return result < 0 || *walk->rest != '/' ? result : begin_again(walk);
}

static long check_search(struct walk *walk)
{
	struct dn_found *found = &walk->target->found;

	found->node = walk->dir;
	found->type = S_IFDIR;

	long result = dn_node_describe(found);

	return result < 0 || found->info.flags & DN_MAY_EXECUTE ? result : -EACCES;
}

/* Takes ".." at the root of a place. */
static long climb_out(struct walk *walk)
{
	const char *path = dn_place_path(walk->map, walk->place);
	const char *slash = strrchr(path, '/');

	if (slash && dn_mount_has_fuse(&walk->place->mount))
		return DN_ELSEWHERE;

	long result = check_search(walk);

	if (result < 0 || !slash)
		return result;
	result = prepend(walk, path, slash + 1 - path);
	return result < 0 ? result : begin_again(walk);
}

static const struct dn_cover *find_cover(const struct walk *walk, const char *name, size_t length)
{
	const struct dn_places *map = walk->map;

	if (dn_likely(!(walk->place->cover_bits & dn_cover_bit(name, length))))
		return NULL;
	for (const struct dn_cover *cover = map->covers; cover < map->covers + map->cover_count;
	     cover++) {
		const char *covered = map->text + cover->name_at;

		if (cover->place == walk->place - map->places &&
		    (!cover->dir || cover->dir == walk->dir) && !strncmp(covered, name, length) &&
		    !covered[length])
			return cover;
	}
	return NULL;
}

static long cross(struct walk *walk, const struct dn_cover *cover)
{
	int by = cover->by;

	if (by < 0)
		return DN_ELSEWHERE;

	long result = check_search(walk);

	walk->target->last = DN_LAST_ROOT;
	return result < 0 ? result
			  : arrive(walk, &walk->map->places[by], walk->map->places[by].root);
}

/* Looks a component up, and goes into it, follows it or stops at it. */
static long descend(struct walk *walk, const char *name, size_t length, bool is_last)
{
	struct dn_target *target = walk->target;
	long result = dn_node_lookup(walk->dir, name, length, &target->found);
	bool must_be_dir = !is_last || target->has_slash;

	if (result < 0)
		return result == -ENOENT && is_last && walk->how & DN_WALK_CREATE ? FINISHED
										  : result;
	if (target->found.type == S_IFDIR) {
		walk->dir = target->found.node;
		return 0;
	}
	if (target->found.type == S_IFLNK && (must_be_dir || walk->how & DN_WALK_FOLLOW)) {
		target->last = DN_LAST_ROOT; /* if the link is "/"; another component resets it */
		return follow(walk);
	}
	return must_be_dir ? -ENOTDIR : FINISHED;
}

static enum dn_last classify(const char *name, size_t length)
{
	if (name[0] != '.' || length > 2)
		return DN_LAST_NAME;
	if (length == 1)
		return DN_LAST_DOT;
	return name[1] == '.' ? DN_LAST_DOT_DOT : DN_LAST_NAME;
}

/* Takes the component that the rest of the path begins with. Returns 0 to go on. */
static long step(struct walk *walk)
{
	struct dn_target *target = walk->target;
	const char *name = walk->rest;
	const char *end = name, *next;

	while (*end && *end != '/')
		end++;
	for (next = end; *next == '/';)
		next++;

	size_t length = end - name;
	const struct dn_cover *cover = find_cover(walk, name, length);
	bool is_last = !*next;

	walk->rest = end;
	target->dir = walk->dir;
	target->name = (struct dn_bytes){name, length};
	target->last = classify(name, length);
	target->has_slash = next != end;
	if (dn_unlikely(cover))
		return cross(walk, cover);
	if (dn_unlikely(length > NAME_MAX))
		return dn_mount_defer(&target->mount, ENAMETOOLONG);
	if (is_last && walk->how & DN_WALK_CREATE && target->has_slash)
		return dn_mount_defer(&target->mount, EISDIR);
	if (is_last && walk->how & DN_WALK_PARENT) {
		target->found.node = 0;
		return FINISHED;
	}
	if (target->last == DN_LAST_DOT)
		return is_last ? check_search(walk) : 0;
	if (target->last == DN_LAST_DOT_DOT && walk->dir == walk->place->root)
		return climb_out(walk);
	return descend(walk, name, length, is_last);
}

static long run(struct walk *walk, int dirfd, uint32_t generation)
{
	struct dn_target *target = walk->target;
	const char *path = walk->rest;
	long result = walk->map->count ? begin(walk, dirfd, generation) : DN_ELSEWHERE;

	target->last = DN_LAST_ROOT;
	target->has_slash = false;
	while (!result) {
		while (*walk->rest == '/')
			walk->rest++;
		if (!*walk->rest) {
			target->found.node = walk->dir;
			target->found.type = S_IFDIR;
			break;
		}
		result = step(walk);
	}
	if (!walk->place || result == UNRESOLVED)
		return result;
	/* Measured last, when most of it has been read anyway. */
	if ((walk->is_rewritten ? strlen(path) : walk->rest - path + strlen(walk->rest)) >=
	    PATH_MAX)
		return dn_mount_defer(&target->mount, ENAMETOOLONG);
	target->is_mount_root = target->found.node == walk->place->root;
	target->statx_attributes = walk->place->statx_attributes;
	return result == FINISHED ? 0 : result;
}

long dn_walk(int dirfd, const char *path, unsigned how, bool fresh, struct dn_target *target)
{
	dn_target_init(target, fresh);
	for (int tries = 0; tries < 8; tries++) {
		uint32_t generation;
		struct walk walk = {.map = dn_places_get(&generation),
				    .rest = path,
				    .how = how,
				    .target = target};
		long result = run(&walk, dirfd, generation);

		/* A link of ours may lead to /dev/stdout. */
		if (result == DN_ELSEWHERE && walk.is_rewritten)
			dn_make_real_for_path(walk.rest);
		if (result == UNRESOLVED)
			dn_places_resolve();
		else if (dn_likely(dn_places_held(generation)))
			return result;
		target->detour = NULL;
	}
	return dn_mount_defer(&target->mount, EAGAIN);
}

void dn_target_release(struct dn_target *target)
{
	if (target->scratch)
		dn_scratch_return(target->scratch);
}

void dn_target_locate(struct dn_target *target)
{
	uint32_t generation;

	do {
		const struct dn_place *place =
			dn_places_find(dn_places_get(&generation), target->mount.id);

		target->is_mount_root = place && place->root == target->found.node;
		target->statx_attributes = place ? place->statx_attributes : 0;
	} while (!dn_places_held(generation));
}
