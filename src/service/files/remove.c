/* Taking names away: unlink, rmdir and rename. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/cleanup.h"
#include "service/files/access.h"
#include "service/files/hidden.h"
#include "service/files/intents.h"
#include "service/files/names.h"
#include "service/files/nodes.h"
#include "service/files/publish.h"

void dn_names_apply(struct dn_files *files, const struct dn_intent *intent, bool hidden)
{
	dn_autoput struct dn_vnode *dir = dn_node_find(files, intent->dir);
	dn_autoput struct dn_vnode *to_dir = dn_node_find(files, intent->to_dir);
	dn_autoput struct dn_vnode *node = dn_node_find(files, intent->node);
	dn_autoput struct dn_vnode *victim = dn_node_find(files, intent->victim);

	if (victim && dir && intent->exchange)
		dn_node_set_name(victim, dir, intent->name);
	else if (victim && intent->last_link)
		dn_node_set_fate(victim, hidden ? DN_NODE_HIDDEN : DN_NODE_GONE);
	else if (victim && to_dir)
		dn_node_drop_name(victim, to_dir, intent->to_name);
	if (node && to_dir)
		dn_node_set_name(node, to_dir, intent->to_name);
}

/* Records that the node at place, if any, is about to lose that name. Its lock is held. */
static int intent_add_victim(struct dn_intent *intent, const struct dn_place *place)
{
	struct dn_attr attr;

	intent->to_dir = place->dir->id;
	strcpy(intent->to_name, place->name);
	if (!place->node)
		return 0;

	/* place->attr was read before the node was locked. */
	int status = dn_node_attr(place->node, &attr);

	intent->victim = place->node->id;
	intent->last_link = !status && !intent->exchange && (S_ISDIR(attr.mode) || attr.nlink <= 1);
	return status;
}

static int conclude(struct dn_call *call, struct dn_vnode *victim, bool hidden, int status)
{
	if (!status)
		dn_names_apply(call->files, call->intent, hidden);
	dn_intent_end(call->intent, status);
	/* Its pins may have gone while it was being hidden. */
	if (!status && hidden)
		dn_hidden_release(victim);
	return status;
}

static int remove_place(struct dn_call *call, const struct dn_place *place, bool directory)
{
	DN_EXCLUDE(place->node);
	int status = dn_change_begin(call, place->node, DN_CHANGE_NAME);

	if (status || (status = dn_place_change_begin(call, place)))
		return status;

	struct dn_intent *intent = dn_intent_prepare(call, DN_INTENT_REMOVE);

	if ((status = intent_add_victim(intent, place)))
		return status;
	dn_intent_begin(intent);

	/* If it cannot be hidden it is still unlinked, and works until the service restarts. */
	bool hidden = intent->last_link && dn_hidden_needed(place->node) &&
		      !dn_hidden_add(place->node, place->dir, place->name);

	if (directory) {
		dn_withdraw_name(place->node, "..");
		status = DN_NODE_CALL(place->dir, rmdir, place->name);
	} else if (!hidden) {
		status = dn_layer_discard(place->dir->mount->layer, place->dir->lower, place->name);
	}
	if (!status)
		dn_publish_name(call, place->dir, place->name, NULL);
	return conclude(call, place->node, hidden, status);
}

static int check_kind(const struct dn_place *place, bool directory)
{
	if (S_ISDIR(place->attr.mode) == directory)
		return 0;
	return directory ? -ENOTDIR : -EISDIR;
}

int dn_call_remove(struct dn_call *call, dn_node_id dir_id, const char *name, bool directory)
{
	if (dn_intent_replay(call))
		return 0;

	dn_autoput struct dn_vnode *dir = NULL;
	int status = dn_names_get_dir(call, dir_id, name, &dir);

	if (status || dn_mount_read_only(dir->mount))
		return status ? status : -EROFS;

	DN_EXCLUDE(dir);
	dn_autorelease struct dn_place place = {.dir = dir, .name = name};

	if ((status = dn_place_find(call, &place)) || !place.node)
		return status ? status : -ENOENT;
	if ((status = dn_place_check_change(call, &place)) ||
	    (status = check_kind(&place, directory)))
		return status;
	return remove_place(call, &place, directory);
}

/* Moving a directory rewrites its "..". */
static int check_reparent(struct dn_call *call, const struct dn_place *from,
			  const struct dn_place *to)
{
	if (from->dir == to->dir || !S_ISDIR(from->attr.mode))
		return 0;
	return dn_access_check(call, from->node, &from->attr, DN_MAY_WRITE);
}

/* In the kernel's order. Returns 1 if there is nothing to do. */
static int rename_check(struct dn_call *call, const struct dn_place *from,
			const struct dn_place *to, uint32_t flags)
{
	bool exchange = flags & RENAME_EXCHANGE;
	int status;

	if (!from->node || (exchange && !to->node))
		return -ENOENT;
	if (to->node && (flags & RENAME_NOREPLACE))
		return -EEXIST;
	if (dn_node_within(to->dir, from->node))
		return -EINVAL;
	if (to->node && dn_node_within(from->dir, to->node))
		return exchange ? -EINVAL : -ENOTEMPTY;
	if (from->node == to->node)
		return 1;
	if ((status = dn_place_check_change(call, from)) ||
	    (status = dn_place_check_change(call, to)))
		return status;
	if (to->node && !exchange && (status = check_kind(to, S_ISDIR(from->attr.mode))))
		return status;
	status = check_reparent(call, from, to);
	return !status && exchange ? check_reparent(call, to, from) : status;
}

static int place_vacate(struct dn_call *call, const struct dn_place *place)
{
	if (place->node) {
		int status = dn_change_begin(call, place->node, DN_CHANGE_NAME);

		if (status)
			return status;
		dn_withdraw_name(place->node, "..");
	}
	return dn_place_change_begin(call, place);
}

static int rename_places(struct dn_call *call, const struct dn_place *from,
			 const struct dn_place *to, uint32_t flags)
{
	bool directory_first = S_ISDIR(from->attr.mode);
	DN_EXCLUDE(directory_first ? from->node : to->node);
	DN_EXCLUDE(directory_first ? to->node : from->node);
	int status = place_vacate(call, from);

	if (status || (status = place_vacate(call, to)))
		return status;

	struct dn_intent *intent = dn_intent_prepare(call, DN_INTENT_RENAME);

	intent->dir = from->dir->id;
	intent->node = from->node->id;
	intent->exchange = flags & RENAME_EXCHANGE;
	strcpy(intent->name, from->name);
	if ((status = intent_add_victim(intent, to)))
		return status;
	dn_intent_begin(intent);

	bool hidden = intent->last_link && dn_hidden_needed(to->node) &&
		      !dn_hidden_add(to->node, NULL, NULL);

	status = DN_NODE_CALL(from->dir, rename, from->name, to->dir->lower, to->name, flags);
	if (status && hidden)
		dn_hidden_delete(to->node);
	return conclude(call, to->node, hidden, status);
}

static int rename_locked(struct dn_call *call, struct dn_vnode *from_dir, const char *from_name,
			 struct dn_vnode *to_dir, const char *to_name, uint32_t flags)
{
	DN_GUARD(&from_dir->mount->rename_lock);
	struct dn_vnode *first = dn_node_within(from_dir, to_dir) ? to_dir : from_dir;
	struct dn_vnode *second = first == to_dir ? from_dir : to_dir;
	DN_EXCLUDE(first);
	DN_EXCLUDE(second == first ? NULL : second);
	dn_autorelease struct dn_place from = {.dir = from_dir, .name = from_name};
	dn_autorelease struct dn_place to = {.dir = to_dir, .name = to_name};
	int status = dn_place_find(call, &from);

	if (status || (status = dn_place_find(call, &to)) ||
	    (status = rename_check(call, &from, &to, flags)))
		return status < 0 ? status : 0;
	return rename_places(call, &from, &to, flags);
}

int dn_call_rename(struct dn_call *call, dn_node_id from_id, const char *from, dn_node_id to_id,
		   const char *to, uint32_t flags)
{
	if (flags && flags != RENAME_NOREPLACE && flags != RENAME_EXCHANGE)
		return -EINVAL;
	if (dn_intent_replay(call))
		return 0;

	dn_autoput struct dn_vnode *from_dir = NULL;
	dn_autoput struct dn_vnode *to_dir = NULL;
	int status = dn_names_get_dir(call, from_id, from, &from_dir);

	if (status || (status = dn_names_get_dir(call, to_id, to, &to_dir)))
		return status;
	if (from_dir->mount != to_dir->mount)
		return -EXDEV;
	if (dn_mount_read_only(from_dir->mount))
		return -EROFS;
	return rename_locked(call, from_dir, from, to_dir, to, flags);
}
