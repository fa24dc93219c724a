/* How many of a lower file's hard links the layers above it hide.
 *
 * The first time that a file with several links turns up below the top layer, we go through the
 * directories in which that layer is covered, and note every hidden name. Links that lead out of
 * the layer stay counted, as they do in any subtree of a filesystem.
 */
#include <errno.h>
#include <sys/stat.h>

#include "libservices/union/base.h"

/* The inode number of each hidden name, in order. */
struct union_census {
	uint64_t *inos;
	size_t count, room;
};

static int note(struct union_census *census, uint64_t ino)
{
	if (census->count == census->room) {
		uint64_t *inos = reallocarray(census->inos, 2 * census->room + 16, sizeof(*inos));

		if (!inos)
			return -ENOMEM;
		census->inos = inos;
		census->room = 2 * census->room + 16;
	}
	census->inos[census->count++] = ino;
	return 0;
}

static int note_tree(struct union_census *census, struct dn_layer *layer, struct dn_node *dir,
		     const struct union_dirent *top)
{
	union_autolisting struct union_listing entries = {0};
	UNION_REF(child, layer);
	int status;

	if (top->type != S_IFDIR)
		return note(census, top->ino);
	if (!(status = union_ref_lookup(&child, dir, top->name)))
		status = union_listing_read(&entries, layer, child.node);
	UNION_EACH(entry, &entries) {
		if (!status)
			status = note_tree(census, layer, child.node, entry);
	}
	return status;
}

static int survey(struct union_base *base, struct union_origin *dir, uint32_t depth,
		  struct union_census *census);

static int survey_entry(struct union_base *base, struct union_origin *dir,
			const struct union_part *part, const struct union_dirent *entry,
			struct union_census *census)
{
	union_autoorigin struct union_origin *child = NULL;
	union_autohit struct union_hit hit = {0};
	int status;

	if (union_name_set_find(dir->catalog, entry->name) == part->depth + 1)
		return 0;
	status = entry->type == S_IFDIR ? union_base_find(base, dir, entry->name, &hit) : -ENOENT;
	if (!status && S_ISDIR(hit.ref.attr.mode))
		status = union_base_open(base, dir, entry->name, &hit, &child);
	if (status && status != -ENOENT)
		return status;
	if (child && union_origin_part(child, part->depth))
		return survey(base, child, part->depth, census);
	return note_tree(census, part->layer, part->node, entry);
}

/* dir has a layer above depth, and so a catalog. */
static int survey(struct union_base *base, struct union_origin *dir, uint32_t depth,
		  struct union_census *census)
{
	const struct union_part *part = union_origin_part(dir, depth);
	union_autolisting struct union_listing entries = {0};
	int status = union_listing_read(&entries, part->layer, part->node);

	UNION_EACH(entry, &entries) {
		if (!status)
			status = survey_entry(base, dir, part, entry, census);
	}
	return status;
}

static int compare(const void *first, const void *second)
{
	uint64_t a = *(const uint64_t *)first, b = *(const uint64_t *)second;

	return (a > b) - (a < b);
}

void union_census_free(struct union_census *census)
{
	if (census)
		free(census->inos);
	free(census);
}

static int take(struct union_base *base, uint32_t depth)
{
	struct union_census *census = calloc(1, sizeof(*census)), *none = NULL;
	int status = census ? survey(base, base->root, depth, census) : -ENOMEM;

	if (!status && census->count)
		qsort(census->inos, census->count, sizeof(*census->inos), compare);
	if (status || !atomic_compare_exchange_strong(&base->lowers[depth].census, &none, census))
		union_census_free(census);
	return status;
}

int union_census_count_links(struct union_base *base, struct union_origin *file)
{
	const struct dn_attr *attr = &file->top.ref.attr;
	const struct union_census *census;
	size_t low = 0;
	int status;

	file->links = attr->nlink;
	if (attr->nlink < 2 || !file->top.depth)
		return 0;
	if (!base->lowers[file->top.depth].census && (status = take(base, file->top.depth)))
		return status;
	census = base->lowers[file->top.depth].census;
	for (size_t high = census->count; low < high;) {
		size_t middle = low + (high - low) / 2;

		if (census->inos[middle] < attr->ino)
			low = middle + 1;
		else
			high = middle;
	}
	for (; low < census->count && census->inos[low] == attr->ino && file->links > 1; low++)
		file->links--;
	return 0;
}
