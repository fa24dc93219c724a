/* Settling what a dead service had begun, before anything else is served.
 *
 * It held the locks of the nodes concerned until it died, so the layer shows either the state that
 * it checked or that state with the change made. In the first case the intent is dropped, and the
 * request will be served afresh. In the second it is done.
 */
#include <errno.h>
#include <string.h>

#include "common/log.h"
#include "service/files/hidden.h"
#include "service/files/intents.h"
#include "service/files/locks.h"
#include "service/files/names.h"
#include "service/files/nodes.h"

/* Returns 0 and the inode number at that name (0 if it is absent), or -errno. It makes no node,
 * since the table may be halfway through a change. */
static int ino_at(struct dn_files *files, dn_node_id dir_id, const char *name, uint64_t *ino)
{
	dn_autoput struct dn_vnode *dir = dn_node_find(files, dir_id);
	int status = dir ? dn_node_bind(dir) : -ESTALE;
	struct dn_node *lower;
	struct dn_attr attr;

	*ino = 0;
	if (status || (status = DN_NODE_CALL(dir, lookup, name, &lower, &attr)))
		return status == -ENOENT ? 0 : status;
	DN_CALL(dir->mount->layer, put, lower);
	*ino = attr.ino;
	return 0;
}

/* These return 1 if the change was made, 0 if not, or -errno. */

static int settle_add_name(struct dn_files *files, const struct dn_intent *intent)
{
	uint64_t ino;
	int status = ino_at(files, intent->dir, intent->name, &ino);

	return status ? status : ino != 0;
}

static int settle_names(struct dn_files *files, const struct dn_intent *intent)
{
	dn_autoput struct dn_vnode *node = dn_node_find(files, intent->node);
	dn_autoput struct dn_vnode *victim = dn_node_find(files, intent->victim);
	uint64_t ino;
	int status = ino_at(files, intent->to_dir, intent->to_name, &ino);

	if (status)
		return status;
	if (node ? ino != node->kept->ino : victim && ino == victim->kept->ino)
		return 0;
	dn_names_apply(files, intent, victim && intent->last_link && !dn_hidden_bind(victim));
	return 1;
}

/* Half an append is taken back, so that the next can go where it would have. */
static int settle_append(struct dn_files *files, const struct dn_intent *intent)
{
	dn_autoput struct dn_vnode *node = dn_node_find(files, intent->node);
	int status = node ? dn_node_bind(node) : -ESTALE;
	struct dn_attr attr;

	if (status || (status = dn_node_attr(node, &attr)))
		return status;
	if (attr.size >= intent->offset + intent->size)
		return 1;
	/* Where others write too, what lies beyond the offset may be theirs. */
	if (attr.size <= intent->offset || !node->mount->layer->stable)
		return 0;
	attr.size = intent->offset;
	return DN_NODE_CALL(node, setattr, &attr, DN_SET_SIZE);
}

static int settle(struct dn_files *files, const struct dn_intent *intent)
{
	switch (intent->kind) {
	case DN_INTENT_ADD_NAME:
		return settle_add_name(files, intent);
	case DN_INTENT_REMOVE:
	case DN_INTENT_RENAME:
		return settle_names(files, intent);
	case DN_INTENT_APPEND:
		return settle_append(files, intent);
	default:
		return 0;
	}
}

/* Renames go first: another intent may be about a file beneath a directory that has moved. */
static void settle_all(struct dn_files *files, bool renames)
{
	for (uint32_t i = 0; i < files->kept->intent_limit; i++) {
		struct dn_intent *intent = &files->kept->intents[i];

		if (intent->state != DN_INTENT_BEGUN ||
		    (intent->kind == DN_INTENT_RENAME) != renames)
			continue;

		int made = settle(files, intent);

		if (made < 0)
			dn_log("cannot tell whether an interrupted request took effect: %s",
			       strerror(-made));
		dn_intent_end(intent, made > 0 ? 0 : -1);
	}
}

void dn_files_recover(struct dn_files *files)
{
	for (uint32_t slot = 0; slot < DN_MOUNTS_MAX; slot++) {
		if (files->mounts[slot].state == DN_MOUNT_EMPTY && files->mounts[slot].node_count)
			dn_files_mount_remove(files, slot);
	}
	settle_all(files, true);
	settle_all(files, false);
	for (uint32_t i = 0; i < files->kept->intent_limit; i++) {
		if (files->kept->intents[i].state == DN_INTENT_DONE)
			dn_intent_leave(files, &files->kept->intents[i]);
	}
	for (uint32_t slot = 0; slot < DN_MOUNTS_MAX; slot++)
		dn_hidden_tidy(&files->mounts[slot]);
	dn_locks_recover(files);
	dn_sessions_sweep(files);
}
