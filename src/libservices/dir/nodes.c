/* The table of nodes, and the names by which those without a handle are opened again.
 *
 * A name is only a lead: whatever it opens is checked against the node's identity. A directory has
 * one name, and following names upwards never leads round in a circle.
 */
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "libservices/dir/internal.h"

enum {
	NAMES_MAX = 8 /* of a file's hard links, we remember the latest */
};

void dir_node_get(struct dir_layer *dir, struct dir_node *node)
{
	DN_GUARD(&dir->lock);

	node->refs++;
}

/* Returns the names that the node leaves behind, if this was its last reference. */
static struct dir_name *node_unref(struct dir_layer *dir, struct dir_node *node)
{
	pthread_mutex_lock(&dir->lock);
	if (--node->refs) {
		pthread_mutex_unlock(&dir->lock);
		return NULL;
	}

	struct dir_name *names = node->names;
	struct dir_file *file = node->file;

	dn_table_remove(&dir->nodes, &node->link);
	if (file)
		dir_file_detach(file);
	pthread_mutex_unlock(&dir->lock);
	if (file)
		dir_file_free(file);
	free(node);
	return names;
}

/* A loop, since a tree may be deeper than the stack. */
static void names_free(struct dir_layer *dir, struct dir_name *names)
{
	while (names) {
		struct dir_name *name = names;

		names = node_unref(dir, name->parent);
		LL_CONCAT(names, name->next);
		free(name);
	}
}

void dir_node_put(struct dir_layer *dir, struct dir_node *node)
{
	names_free(dir, node_unref(dir, node));
}

struct dn_node *dir_node_export(struct dir_file *file)
{
	dir_node_get(file->dir, file->node);
	return (struct dn_node *)file->node;
}

static struct dir_name *name_take(struct dir_node *node, struct dir_node *parent, const char *text)
{
	struct dir_name **link = &node->names;

	while (*link && ((*link)->parent != parent || strcmp((*link)->text, text)))
		link = &(*link)->next;

	struct dir_name *name = *link;

	if (name) {
		*link = name->next;
		name->next = NULL;
	}
	return name;
}

static struct dir_name *name_create(struct dir_node *parent, const char *text)
{
	struct dir_name *name = malloc(sizeof(*name) + strlen(text) + 1);

	if (!name)
		return NULL;
	name->parent = parent;
	parent->refs++;
	strcpy(name->text, text);
	return name;
}

/* It may seem so after somebody else's renames, or through a bind mount. */
static bool is_above(const struct dir_node *node, const struct dir_node *below)
{
	while (below && below != node)
		below = below->names ? below->names->parent : NULL;
	return below;
}

/* Returns the names that make way for it. */
static struct dir_name *name_record(struct dir_file *file, struct dir_node *parent,
				    const char *text)
{
	DN_GUARD(&file->dir->lock);
	struct dir_node *node = file->node;
	struct dir_name *name = name_take(node, parent, text);

	if (!name && !(S_ISDIR(node->type) && is_above(node, parent)))
		name = name_create(parent, text);
	if (!name)
		return NULL;
	LL_PREPEND(node->names, name);
	file->pinned = false;
	for (int kept = 1; !S_ISDIR(node->type) && kept < NAMES_MAX && name->next; kept++)
		name = name->next;

	struct dir_name *surplus = name->next;

	name->next = NULL;
	return surplus;
}

void dir_name_add(struct dir_file *file, struct dir_node *parent, const char *name)
{
	if (!file->node->id.handle_size && file->node != file->dir->root)
		names_free(file->dir, name_record(file, parent, name));
}

void dir_name_remove(struct dir_file *file, struct dir_node *parent, const char *name)
{
	struct dir_layer *dir = file->dir;
	struct dir_node *node = file->node;
	struct stat info;
	bool gone = fstat(file->anchor, &info) < 0 || !info.st_nlink;

	pthread_mutex_lock(&dir->lock);

	struct dir_name *removed = name_take(node, parent, name);

	file->pinned |= gone || (!node->id.handle_size && !node->names);
	pthread_mutex_unlock(&dir->lock);
	names_free(dir, removed);
}

static struct dir_node *node_find(struct dir_layer *dir, const struct dir_identity *id)
{
	struct dn_link *link = dn_table_find(&dir->nodes, dn_mix(id->ino));

	for (; link; link = dn_table_find_next(link)) {
		struct dir_node *node = DN_CONTAINER(link, struct dir_node, link);

		if (dir_identity_equal(&node->id, id))
			return node;
	}
	return NULL;
}

static struct dir_file *node_intern(struct dir_layer *dir, const struct dir_identity *id,
				    uint32_t type, int *anchor)
{
	DN_GUARD(&dir->lock);
	struct dir_node *node = node_find(dir, id);

	if (node)
		return dir_file_attach(dir, node, anchor);
	node = malloc(sizeof(*node));
	if (!node)
		return NULL;
	*node = (struct dir_node){.id = *id, .type = type};

	struct dir_file *file = dir_file_attach(dir, node, anchor);

	if (file)
		dn_table_insert(&dir->nodes, &node->link, dn_mix(id->ino));
	else
		free(node);
	return file;
}

int dir_node_enter(struct dir_layer *dir, int anchor, struct dir_node *parent, const char *name,
		   struct dir_file **file, struct dn_attr *attr)
{
	dn_autoclose int fd = anchor;
	struct dir_identity id;
	int status = dir_identify(dir, fd, &id, attr);

	if (status < 0)
		return status;
	*file = node_intern(dir, &id, attr->mode & S_IFMT, &fd);
	if (!*file)
		return -ENOMEM;
	if (parent)
		dir_name_add(*file, parent, name);
	return 0;
}

int dir_entry_hold(struct dir_file *parent, const char *name, struct dir_file **file,
		   struct dn_attr *attr)
{
	/* Callers promise this; it is checked because it is all that keeps them inside the tree. */
	if (strchr(name, '/') || !strcmp(name, ".."))
		return -EINVAL;

	int anchor = DIR_AS_OWNER(parent->dir,
				  openat(parent->anchor, name, O_PATH | O_NOFOLLOW | O_CLOEXEC),
				  parent->anchor);

	return anchor < 0 ? anchor
			  : dir_node_enter(parent->dir, anchor, parent->node, name, file, attr);
}
