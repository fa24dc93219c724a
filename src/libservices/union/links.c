/* The names of a file that has an origin.
 *
 * Its link count is that of its copy, less the index's link, plus the origin's names that are not
 * covered. So a name in the upper layer comes and goes, and is counted, by one call. A name in the
 * base is first adopted: the copy is linked over it, which programs cannot see.
 *
 * A file's last name needs no counting. When it has gone, so does the copy.
 */
#include "libservices/union/internal.h"

uint32_t union_links_count(const struct union_node *node, uint32_t copy_links)
{
	uint32_t below = node->origin->links;

	if (node->gone)
		return 0;
	if (!node->upper)
		return below;
	return dn_max(1, copy_links - 1 + below - dn_min(node->record.covered, below));
}

/* The record says beforehand how to tell whether the link was made. */
static int adopt(struct union_entry *entry)
{
	struct union_fs *fs = entry->fs;
	struct union_node *node = entry->node;
	struct dn_attr attr;
	int status = union_copy_up_file(fs, node);

	if (status || (status = UPPER(fs, getattr, node->upper, &attr)))
		return status;
	if ((status = union_record_announce(fs, node, UNION_RECORD_ADOPTING, attr.nlink + 1)))
		return status;
	if ((status = UPPER(fs, link, node->upper, entry->dir->upper, entry->stored)))
		return status;
	node->record.covered++;
	entry->in_upper = true;
	return 0;
}

int union_links_adopt(struct union_entry *entry)
{
	if (entry->in_upper)
		return 0;
	UNION_EXCLUSIVE(entry->node);
	return adopt(entry);
}

int union_links_add(struct union_node *node, struct union_entry *entry)
{
	struct union_fs *fs = entry->fs;
	int status;

	if (node->plain)
		return UPPER(fs, link, node->upper, entry->dir->upper, entry->stored);
	UNION_EXCLUSIVE(node);
	if (node->gone)
		return -ENOENT;
	if ((status = union_copy_up_file(fs, node)) || (status = union_record_refresh(fs, node)))
		return status;
	return UPPER(fs, link, node->upper, entry->dir->upper, entry->stored);
}

/* The node goes on working, through the references that it holds. */
static void bury(const struct union_entry *entry)
{
	struct union_node *node = entry->node;

	node->gone = true;
	if (node->upper && node->origin && !entry->spares_copy)
		union_index_discard(entry->fs, node->id, &node->record);
}

static int remove_dir(struct union_entry *entry, int (*remove)(void *context), void *context)
{
	struct union_node *dir = entry->node;
	int status = dir->plain ? 0 : union_dir_clear(entry->fs, dir);

	if (status || (status = remove(context)))
		return status;
	UNION_EXCLUSIVE(dir);
	bury(entry);
	entry->dir->subdirs--;
	return 0;
}

static int remove_file(struct union_entry *entry, int (*remove)(void *context), void *context)
{
	struct union_fs *fs = entry->fs;
	struct union_node *node = entry->node;
	struct dn_attr copy = {0};
	UNION_EXCLUSIVE(node);
	int status = node->upper ? UPPER(fs, getattr, node->upper, &copy) : 0;
	bool last = union_links_count(node, copy.nlink) == 1;

	if (!status && !last && !entry->in_upper)
		status = entry->dir->upper ? adopt(entry) : entry->no_room;
	if (!status && !last)
		status = union_record_refresh(fs, node);
	if (!status)
		status = remove(context);
	if (!status && last)
		bury(entry);
	return status;
}

int union_links_remove(struct union_entry *entry, int (*remove)(void *context), void *context)
{
	if (entry->node->type == S_IFDIR)
		return remove_dir(entry, remove, context);
	return entry->node->plain ? remove(context) : remove_file(entry, remove, context);
}
