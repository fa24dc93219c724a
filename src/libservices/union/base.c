/* Merging the lower layers.
 *
 * A name is the top layer's that has it, unless a layer above has deleted it. A directory merges
 * with those of its name below, down to one that is opaque. A layer's ".wh." files hide only what
 * is below that layer.
 *
 * A directory of several layers is listed once, into a catalog. After that, finding a name costs
 * one lookup however many layers there are, and missing one costs none.
 */
#include "libservices/union/base.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "common/log.h"
#include "libservices/union/format.h"

/* In a catalog, a name's value is its depth + 1, or this. */
#define DELETED UINT32_MAX
/* Every new file is a miss in the base. This many pay for listing a directory of one layer. */
#define MISSES_FOR_CATALOG 32

static bool is_marker(const struct union_lower *lower, const char *name)
{
	return !lower->nested && union_has_prefix(name, UNION_WHITEOUT_PREFIX);
}

static bool is_whiteout_device(const struct union_lower *lower, const struct dn_attr *attr)
{
	return !lower->nested && S_ISCHR(attr->mode) && !attr->rdev;
}

void union_hit_drop(struct union_hit *hit)
{
	union_ref_drop(&hit->ref);
}

/* Returns 1 if entry deletes its own name, 0 or -errno. */
static int deletes_itself(struct union_base *base, const struct union_part *part,
			  const struct union_dirent *entry)
{
	UNION_REF(device, part->layer);
	int status;

	if (entry->type != S_IFCHR)
		return 0;
	status = union_ref_lookup(&device, part->node, entry->name);
	return status ? status : is_whiteout_device(&base->lowers[part->depth], &device.attr);
}

static int merge_entry(struct union_base *base, const struct union_part *part,
		       const struct union_dirent *entry, struct union_name_set *catalog,
		       struct union_listing *listing)
{
	const struct union_lower *lower = &base->lowers[part->depth];
	uint64_t id = union_id_of_lower(part->depth, entry->ino, lower->nested);
	int deleted, status;

	if (is_marker(lower, entry->name) || union_name_set_find(catalog, entry->name))
		return 0;
	if ((deleted = deletes_itself(base, part, entry)) < 0)
		return deleted;
	status = union_name_set_add(catalog, entry->name, deleted ? DELETED : part->depth + 1);
	return status || deleted ? status
				 : union_listing_add(listing, entry->name, id, entry->type);
}

static int merge_part(struct union_base *base, const struct union_part *part,
		      struct union_name_set *catalog, struct union_listing *listing)
{
	union_autolisting struct union_listing entries = {0};
	int status = union_listing_read(&entries, part->layer, part->node);

	UNION_EACH(entry, &entries) {
		if (!status)
			status = merge_entry(base, part, entry, catalog, listing);
	}
	UNION_EACH(entry, &entries) {
		if (!status && is_marker(&base->lowers[part->depth], entry->name))
			status = union_name_set_add(
				catalog, entry->name + strlen(UNION_WHITEOUT_PREFIX), DELETED);
	}
	return status;
}

static void catalog_free(struct union_name_set *catalog)
{
	if (catalog)
		union_name_set_free(catalog);
	free(catalog);
}

int union_base_list(struct union_base *base, struct union_origin *dir,
		    struct union_listing *listing)
{
	struct union_name_set *catalog = calloc(1, sizeof(*catalog)), *none = NULL;
	int status = catalog ? 0 : -ENOMEM;

	for (uint32_t i = 0; !status && i < dir->part_count; i++)
		status = merge_part(base, &dir->parts[i], catalog, listing);
	if (status || !atomic_compare_exchange_strong(&dir->catalog, &none, catalog))
		catalog_free(catalog);
	return status;
}

static int find_in_part(struct union_base *base, const struct union_part *part, const char *name,
			struct union_hit *hit)
{
	const struct union_lower *lower = &base->lowers[part->depth];
	int status;

	*hit = (struct union_hit){.ref.layer = part->layer, .depth = part->depth};
	if (is_marker(lower, name))
		return -ENOENT;
	if ((status = union_ref_lookup(&hit->ref, part->node, name)))
		return status;
	hit->id = union_id_of_lower(part->depth, hit->ref.attr.ino, lower->nested);
	return 0;
}

static int compare_depth(const void *depth, const void *part)
{
	return (int)*(const uint32_t *)depth - (int)((const struct union_part *)part)->depth;
}

struct union_part *union_origin_part(struct union_origin *dir, uint32_t depth)
{
	return bsearch(&depth, dir->parts, dir->part_count, sizeof(*dir->parts), compare_depth);
}

static int has_whiteout(const struct union_part *part, const char *name)
{
	struct union_name marker;

	if (strlen(UNION_WHITEOUT_PREFIX) + strlen(name) > NAME_MAX)
		return 0;
	stpcpy(stpcpy(marker.text, UNION_WHITEOUT_PREFIX), name);
	return union_io_exists(part->layer, part->node, marker.text);
}

/* Asks each layer in turn. */
static int probe(struct union_base *base, struct union_origin *dir, const char *name,
		 struct union_hit *hit)
{
	for (uint32_t i = 0;; i++) {
		int status = find_in_part(base, &dir->parts[i], name, hit);

		if (status != -ENOENT || i + 1 == dir->part_count)
			return status;
		if ((status = has_whiteout(&dir->parts[i], name)))
			return status < 0 ? status : -ENOENT;
	}
}

static int find_uncatalogued(struct union_base *base, struct union_origin *dir, const char *name,
			     struct union_hit *hit)
{
	union_autolisting struct union_listing unused = {0};
	int status = probe(base, dir, name, hit);

	if (!status && is_whiteout_device(&base->lowers[hit->depth], &hit->ref.attr)) {
		union_hit_drop(hit);
		status = -ENOENT;
	}
	/* Should the listing fail, we only stay slower. */
	if (status == -ENOENT && ++dir->misses % MISSES_FOR_CATALOG == 0)
		union_base_list(base, dir, &unused);
	return status;
}

int union_base_find(struct union_base *base, struct union_origin *dir, const char *name,
		    struct union_hit *hit)
{
	struct union_name_set *catalog = dir->catalog;
	uint32_t value;

	if (!catalog)
		return find_uncatalogued(base, dir, name, hit);
	value = union_name_set_find(catalog, name);
	if (!value || value == DELETED)
		return -ENOENT;
	return find_in_part(base, union_origin_part(dir, value - 1), name, hit);
}

int union_base_has(struct union_base *base, struct union_origin *dir, const char *name)
{
	union_autohit struct union_hit hit = {0};
	int status = union_base_find(base, dir, name, &hit);

	return status == -ENOENT ? 0 : status ? status : 1;
}

/* Returns 1 if the directory hides those below it, 0 or -errno. */
static int is_opaque(const struct union_part *part)
{
	union_autofree char *names = NULL;
	int status = union_io_exists(part->layer, part->node, UNION_OPAQUE_NAME);
	ssize_t bytes = status ? 0 : union_io_xattr_names(part->layer, part->node, &names);

	if (status || bytes < 0)
		return status ? status : bytes;
	UNION_EACH_XATTR(name, names, bytes) {
		char value;
		ssize_t size;

		if (!union_foreign_xattr_is(name, "opaque"))
			continue;
		size = DN_CALL(part->layer, getxattr, part->node, name, &value, 1);
		if (size < 0 && size != -ERANGE)
			return size;
		if (size == 1 && value == 'y')
			return 1;
	}
	return 0;
}

/* Adds a layer to dir, unless the one above is opaque: then it returns 1. */
static int add_part(struct union_origin *dir, const struct union_hit *hit)
{
	int status = dir->part_count ? is_opaque(&dir->parts[dir->part_count - 1]) : 0;
	struct union_part *parts;

	if (status)
		return status;
	if (!(parts = reallocarray(dir->parts, dir->part_count + 1, sizeof(*parts))))
		return -ENOMEM;
	DN_CALL(hit->ref.layer, get, hit->ref.node);
	parts[dir->part_count++] = (struct union_part){hit->ref.layer, hit->ref.node, hit->depth};
	dir->parts = parts;
	return 0;
}

/* Adds the directories called name in the parent's layers below dir's top one. */
static int add_lower_parts(struct union_base *base, struct union_origin *parent, const char *name,
			   struct union_origin *dir)
{
	const struct union_part *last = &parent->parts[parent->part_count - 1];
	int status = 0;

	for (struct union_part *part = union_origin_part(parent, dir->top.depth);
	     !status && part < last; part++) {
		union_autohit struct union_hit hit = {0};

		if ((status = has_whiteout(part, name)))
			break;
		status = find_in_part(base, part + 1, name, &hit);
		if (!status)
			status = S_ISDIR(hit.ref.attr.mode) ? add_part(dir, &hit) : 1;
		else if (status == -ENOENT)
			status = 0;
	}
	return status < 0 ? status : 0;
}

static int count_links(struct union_base *base, struct union_origin *dir)
{
	union_autolisting struct union_listing entries = {0};
	int status = union_base_list(base, dir, &entries);

	dir->top.ref.attr.nlink = 2;
	UNION_EACH(entry, &entries)
		dir->top.ref.attr.nlink += entry->type == S_IFDIR;
	return status;
}

/* Takes over path and the hit's reference, even when it fails. */
static int origin_make(struct union_base *base, struct union_hit *hit, char *path,
		       struct union_origin **origin)
{
	if (!path || !(*origin = calloc(1, sizeof(**origin)))) {
		free(path);
		union_hit_drop(hit);
		return -ENOMEM;
	}
	(*origin)->top = *hit;
	(*origin)->path = path;
	(*origin)->nested = base->lowers[hit->depth].nested;
	hit->ref.node = NULL;
	return S_ISDIR(hit->ref.attr.mode) ? add_part(*origin, &(*origin)->top) : 0;
}

static int hand_over(struct union_origin *made, int status, struct union_origin **origin)
{
	if (status)
		union_origin_free(made);
	else
		*origin = made;
	return status;
}

/* Overlayfs may leave a file's data, or a directory's entries, somewhere in the layers below. */
static int refuse_indirect(struct union_base *base, struct union_origin *origin)
{
	const struct union_ref *top = &origin->top.ref;
	bool sparse = S_ISREG(top->attr.mode) && top->attr.blocks * 512 < top->attr.size;
	union_autofree char *names = NULL;
	ssize_t bytes;

	if (origin->top.depth + 1 == base->count || (!sparse && !origin->part_count))
		return 0;
	if ((bytes = union_io_xattr_names(top->layer, top->node, &names)) < 0)
		return bytes;
	UNION_EACH_XATTR(name, names, bytes) {
		if (!union_foreign_xattr_is(name, "redirect") &&
		    !union_foreign_xattr_is(name, "metacopy"))
			continue;
		dn_log("union: refusing %s: its lower layer marks it %s, which only overlayfs can "
		       "follow",
		       origin->path, name);
		return -EIO;
	}
	return 0;
}

/* A directory that is only passed through is not worth listing. */
static int open_origin(struct union_base *base, struct union_origin *dir, const char *name,
		       struct union_hit *hit, bool passing, struct union_origin **origin)
{
	struct union_origin *made = NULL;
	int status = origin_make(base, hit, union_path_join(dir->path, name), &made);

	if (!status && !(status = refuse_indirect(base, made)))
		status = made->part_count ? add_lower_parts(base, dir, name, made)
					  : union_census_count_links(base, made);
	if (!status && made->part_count > 1 && !passing)
		status = count_links(base, made);
	return hand_over(made, status, origin);
}

int union_base_open(struct union_base *base, struct union_origin *dir, const char *name,
		    struct union_hit *hit, struct union_origin **origin)
{
	return open_origin(base, dir, name, hit, false, origin);
}

int union_base_open_root(struct union_base *base)
{
	struct union_origin *made = NULL;
	int status = 0;

	for (uint32_t depth = 0; !status && depth < base->count; depth++) {
		const struct union_lower *lower = &base->lowers[depth];
		union_autohit struct union_hit hit = {.ref.layer = lower->layer, .depth = depth};
		struct dn_node *node;

		if ((status = DN_CALL(lower->layer, root, &node, &hit.ref.attr)))
			break;
		hit.ref.node = node;
		hit.id = union_id_of_lower(depth, hit.ref.attr.ino, lower->nested);
		status = made ? add_part(made, &hit) : origin_make(base, &hit, strdup(""), &made);
	}
	if (status >= 0 && made)
		status = count_links(base, made);
	return hand_over(made, status, &base->root);
}

/* Opens the first component of path, which begins with a slash, and moves path past it. */
static int step(struct union_base *base, struct union_origin *dir, const char **path,
		struct union_origin **origin)
{
	union_autohit struct union_hit hit = {0};
	size_t length = **path == '/' ? strcspn(*path + 1, "/") : 0;
	struct union_name name;
	int status;

	if (!length || length > NAME_MAX || !dir->part_count)
		return -ENOENT;
	*(char *)mempcpy(name.text, *path + 1, length) = '\0';
	*path += 1 + length;
	if (!strcmp(name.text, ".") || !strcmp(name.text, ".."))
		return -ENOENT;
	status = union_base_find(base, dir, name.text, &hit);
	return status ? status : open_origin(base, dir, name.text, &hit, **path, origin);
}

int union_base_walk(struct union_base *base, struct union_origin *near, const char *path,
		    struct union_origin **origin)
{
	struct union_origin *start = base->root, *at = NULL;
	size_t skip = near ? strlen(near->path) : 0;
	int status;

	if (near && !strncmp(path, near->path, skip) && path[skip] == '/') {
		start = near;
		path += skip;
	}
	if (!start)
		return -ENOENT;
	status = step(base, start, &path, &at);
	while (!status && *path) {
		struct union_origin *dir = at;

		at = NULL;
		status = step(base, dir, &path, &at);
		union_origin_free(dir);
	}
	return hand_over(at, status, origin);
}

size_t union_origin_bytes(struct union_origin *origin)
{
	struct union_name_set *catalog = origin->catalog;

	return sizeof(*origin) + strlen(origin->path) +
	       origin->part_count * sizeof(*origin->parts) +
	       (catalog ? union_name_set_bytes(catalog) : 0);
}

void union_origin_free(struct union_origin *origin)
{
	if (!origin)
		return;
	for (uint32_t i = 0; i < origin->part_count; i++)
		DN_CALL(origin->parts[i].layer, put, origin->parts[i].node);
	union_hit_drop(&origin->top);
	catalog_free(origin->catalog);
	free(origin->parts);
	free(origin->path);
	free(origin);
}

void union_origin_free_at(struct union_origin **origin)
{
	union_origin_free(*origin);
}
