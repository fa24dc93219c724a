/* Tokens, and finding a file that has neither a handle nor a known name.
 *
 * Without a handle, a token carries a trail: one byte of hash for each directory on the way to the
 * file. Following it finds at once a file that is still there. Only one that has moved or gone
 * costs a walk of the whole tree.
 */
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "libservices/dir/internal.h"

static_assert(sizeof(struct dir_identity) == sizeof(struct dn_token), "a token is an identity");

/* An entry that may be the file, or lead to it. */
struct lead {
	struct lead *next;
	struct dir_node *parent; /* referenced */
	unsigned depth;
	char name[];
};

struct search {
	struct dir_layer *dir;
	const struct dir_identity *id;
	bool by_trail;
	struct lead *leads;
	struct dir_node *listed; /* the directory being listed */
	unsigned depth;		 /* and how far below the root it is */
};

static uint8_t trail_mark(const char *name)
{
	return (uint8_t)dn_hash_name(0, name);
}

static bool is_on_trail(const struct search *search, const char *name)
{
	const struct dir_identity *id = search->id;

	if (!search->by_trail || search->depth >= DIR_HANDLE_BYTES)
		return true;
	return search->depth < id->trail_size && id->trail[search->depth] == trail_mark(name);
}

static int lead_note(void *context, const char *name, uint64_t ino, uint32_t type)
{
	struct search *search = context;

	if (ino != search->id->ino && !(S_ISDIR(type) && is_on_trail(search, name)))
		return 0;

	struct lead *lead = malloc(sizeof(*lead) + strlen(name) + 1);

	if (!lead)
		return -ENOMEM;
	dir_node_get(search->dir, search->listed);
	lead->parent = search->listed;
	lead->depth = search->depth + 1;
	strcpy(lead->name, name);
	LL_PREPEND(search->leads, lead);
	return ino == search->id->ino && !S_ISDIR(type); /* no other entry can have that number */
}

/* Holds the lead's file. Without a lead, that is the root. */
static int lead_open(struct dir_layer *dir, const struct lead *lead, struct dir_file **file)
{
	dir_held struct dir_file *parent = NULL;
	struct dn_attr attr;

	if (!lead)
		return dir_file_hold_known(dir, dir->root, file);

	int status = dir_file_hold_known(dir, lead->parent, &parent);

	return status < 0 ? status : dir_file_lookup(parent, lead->name, file, &attr);
}

/* Gives -ESTALE if the search must go on. */
static int lead_follow(struct search *search, const struct lead *lead, struct dir_file **file)
{
	int status = lead_open(search->dir, lead, file);

	if (!status && dir_identity_equal(&(*file)->node->id, search->id))
		return 0;
	if (!status && S_ISDIR((*file)->node->type)) {
		search->listed = (*file)->node;
		search->depth = lead ? lead->depth : 0;
		status = dir_file_list(*file, lead_note, search);
	}
	dir_file_release(file);
	return status >= 0 || status == -ENOENT || status == -EACCES ? -ESTALE : status;
}

static int walk(struct dir_layer *dir, const struct dir_identity *id, bool by_trail,
		struct dir_file **file)
{
	struct search search = {.dir = dir, .id = id, .by_trail = by_trail};
	int status = lead_follow(&search, NULL, file);

	while (search.leads) {
		struct lead *lead = search.leads;

		search.leads = lead->next;
		if (status == -ESTALE)
			status = lead_follow(&search, lead, file);
		dir_node_put(dir, lead->parent);
		free(lead);
	}
	return status;
}

int dir_search(struct dir_layer *dir, const struct dir_identity *id, struct dir_file **file)
{
	int status = id->handle_size ? -ESTALE : walk(dir, id, true, file);

	return status == -ESTALE ? walk(dir, id, false, file) : status;
}

static void trail_lay(struct dir_layer *dir, const struct dir_node *node, struct dir_identity *id)
{
	DN_GUARD(&dir->lock);
	const struct dir_name *first = node->names ? node->names->parent->names : NULL;
	size_t depth = 0;

	for (const struct dir_name *name = first; name; name = name->parent->names)
		depth++;
	id->trail_size = dn_min(depth, DIR_HANDLE_BYTES);
	for (const struct dir_name *name = first; name; name = name->parent->names) {
		if (--depth < DIR_HANDLE_BYTES)
			id->trail[depth] = trail_mark(name->text);
	}
}

int dir_token_make(struct dn_layer *self, struct dn_node *node, struct dn_token *token)
{
	struct dir_identity id = dir_node_of(node)->id;

	if (!id.handle_size)
		trail_lay(dir_of(self), dir_node_of(node), &id);
	memcpy(token, &id, sizeof(id));
	return 0;
}

int dir_token_find(struct dn_layer *self, const struct dn_token *token, struct dn_node **node,
		   struct dn_attr *attr)
{
	dir_held struct dir_file *file = NULL;
	struct dir_layer *dir = dir_of(self);
	struct dir_identity id;
	int status;

	memcpy(&id, token, sizeof(id));
	if (id.handle_size && dir->opens_handles) {
		int anchor = dir_handle_open(dir, &id);

		status = anchor < 0 ? anchor : dir_node_enter(dir, anchor, NULL, NULL, &file, attr);
	} else {
		status = dir_search(dir, &id, &file);
		if (!status)
			status = dir_stat(dir, file->anchor, attr);
	}
	if (status)
		return status;
	if (!attr->nlink || !dir_identity_equal(&file->node->id, &id))
		return -ESTALE;
	*node = dir_node_export(file);
	return 0;
}
