/* After a restart, a node finds its file again when it is first used: by its recorded name, in the
 * hidden directory, or failing those by its token or its inode number. */
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "service/files/hidden.h"
#include "service/files/listing.h"
#include "service/files/nodes.h"

/* Adopting a file binds whichever node has its number. */
static int bind_child(struct dn_vnode *dir, const char *name)
{
	dn_autoput struct dn_vnode *child = NULL;
	struct dn_attr attr;

	return dn_node_child(dir, name, &child, &attr);
}

static int bind_by_name(struct dn_vnode *node)
{
	char name[NAME_MAX + 1];
	dn_autoput struct dn_vnode *parent = dn_node_parent(node, name);
	int status = parent ? dn_node_bind(parent) : -ESTALE;

	return status ? status : bind_child(parent, name);
}

/* Slow, and needed only by a file that has lost the one of its hard links that we knew. */
static void bind_by_search(struct dn_vnode *node, struct dn_vnode *dir)
{
	struct dn_listing *listing;

	if (dn_listing_read(dir, &listing))
		return;
	for (size_t i = DN_LISTING_DOTS; i < dn_listing_count(listing) && !node->lower; i++) {
		const struct dn_dirent *entry = dn_listing_entry(listing, i);
		dn_autoput struct dn_vnode *child = NULL;
		struct dn_attr attr;

		if (entry->ino != node->kept->ino && entry->type != IFTODT(S_IFDIR))
			continue;
		if (!dn_node_child(dir, entry->name, &child, &attr) && S_ISDIR(attr.mode))
			bind_by_search(node, child);
	}
	free(listing);
}

/* Another client has moved the file, or deleted it. */
static int bind_by_token(struct dn_vnode *node)
{
	struct dn_mount *mount = node->mount;
	const struct dn_token *token = &mount->files->kept->tokens[(uint32_t)node->id];
	dn_autoput struct dn_vnode *found = NULL;
	struct dn_node *lower;
	struct dn_attr attr;
	int status = DN_CALL(mount->layer, token_find, token, &lower, &attr);

	/* So that it is not searched for again. */
	if (status == -ESTALE && !node->lower)
		dn_node_set_fate(node, DN_NODE_GONE);
	return status ?: dn_node_adopt(mount, lower, &attr, NULL, NULL, &found);
}

int dn_node_bind(struct dn_vnode *node)
{
	int status;

	if (node->lower)
		return 0;
	if (node->kept->fate == DN_NODE_GONE)
		return -ESTALE;
	status = node->kept->fate == DN_NODE_HIDDEN ? dn_hidden_bind(node) : bind_by_name(node);
	if (!node->lower && node->kept->has_token && node->mount->layer->ops->token_find)
		status = bind_by_token(node);
	if (node->lower)
		return 0;
	if (status && status != -ENOENT && status != -ESTALE)
		return status;
	if (node->kept->fate == DN_NODE_LINKED && node->mount->layer->stable)
		bind_by_search(node, node->mount->root);
	return node->lower ? 0 : -ESTALE;
}
