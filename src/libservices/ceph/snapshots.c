/* Keeping hold of a snapshot whose name changes.
 *
 * libcephfs asks the metadata server about a snapshot's directories by path, through the name that
 * it last saw the snapshot under. Once that is gone it asks about the live directory instead, and
 * passes the answer off as the snapshot's. Listing .snap mends that. Nothing else can be trusted,
 * as a name that has once been listed there is looked up locally for ever.
 */
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "libservices/ceph/internal.h"

static bool is_snapdir(const struct cfs_node *node)
{
	return node->id.snapshot > CEPH_NOSNAP;
}

/* With cfs_layer.lock. NULL for a layer that is rooted inside the snapshot. */
static struct cfs_node *top_of(struct cfs_node *node)
{
	return node->above && is_snapdir(node->above) ? node : node->above;
}

void cfs_snapshot_adopt(struct cfs_layer *cfs, struct cfs_node *dir, const char *name,
			struct cfs_node *node)
{
	DN_GUARD(&cfs->lock);

	if (node->above || node == dir || !node->is_dir)
		return;
	node->name_hash = dn_hash_name(0, name);
	node->above = is_snapdir(dir) ? dir : top_of(dir);
	if (node->above == node)
		node->above = NULL;
	if (node->above)
		node->above->refs++;
}

/* For a snapshot by its number, or with 0 for that by its name. */
struct search {
	uint64_t ino;
	char name[NAME_MAX + 1];
};

static int entry_match(void *context, const char *name, uint64_t ino, uint32_t type)
{
	struct search *search = context;

	(void)type;
	if (search->ino ? ino != search->ino : strcmp(name, search->name))
		return 0;
	snprintf(search->name, sizeof(search->name), "%s", name);
	return 1;
}

static int snapdir_search(struct cfs_layer *cfs, struct cfs_node *snapdir, struct search *search)
{
	int status = cfs_list(&cfs->layer, (struct dn_node *)snapdir, entry_match, search);

	return status > 0 ? 0 : status ?: -ENOENT;
}

int cfs_snapshot_exists(struct cfs_layer *cfs, struct cfs_node *snapdir, const char *name)
{
	struct search search = {0};

	snprintf(search.name, sizeof(search.name), "%s", name);
	return snapdir_search(cfs, snapdir, &search);
}

static struct cfs_node *top_find(struct cfs_layer *cfs, struct cfs_node *dir)
{
	DN_GUARD(&cfs->lock);

	return top_of(dir);
}

int cfs_snapshot_confirm(struct cfs_layer *cfs, struct cfs_node *dir)
{
	struct cfs_node *top = top_find(cfs, dir);
	struct search search = {0};

	if (!top)
		return 0;
	search.ino =
		cfs_ino(&(struct ceph_statx){.stx_ino = top->id.ino, .stx_dev = top->id.snapshot});

	int status = snapdir_search(cfs, top->above, &search);

	if (status < 0)
		return status == -ENOENT ? -ESTALE : status;

	uint64_t name_hash = dn_hash_name(0, search.name);
	DN_GUARD(&cfs->lock);

	cfs->snapshot_renames += top->name_hash != name_hash;
	top->name_hash = name_hash;
	return 0;
}
