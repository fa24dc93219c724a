/* Settling what a dead service had begun, before anything else is served.
 *
 * It held the locks of the nodes concerned until it died, so the layer shows either the state that
 * it checked or that state with the change made. In the first case the intent is dropped, and the
 * request will be served afresh. In the second it is done.
 */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/log.h"
#include "service/files/hidden.h"
#include "service/files/intents.h"
#include "service/files/locks.h"
#include "service/files/losses.h"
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

static int file_shows(struct dn_vnode *node, uint64_t offset, const char *sample, size_t size)
{
	char found[NAME_MAX + 1];
	ssize_t got = DN_NODE_CALL(node, read, found, size, offset, DN_AUDIENCE_PRIVATE);

	return got < 0 ? (int)got : (size_t)got == size && !memcmp(found, sample, size);
}

/* Whether what lies beyond the offset is the append's, all of it or a beginning. Where others write
 * too it may be theirs; but a write is only ever cut short at the end of a page. */
static int append_is_ours(struct dn_vnode *node, const struct dn_intent *intent, uint64_t file_size)
{
	uint64_t end = intent->offset + intent->size;
	size_t size = dn_min(dn_min(end, file_size) - intent->offset, sizeof(intent->name));

	if (node->mount->layer->stable)
		return 1;

	int begins = file_shows(node, intent->offset, intent->name, size);

	if (begins <= 0)
		return begins;
	return file_size < end ? file_size % getpagesize() == 0
			       : file_shows(node, end - size, intent->to_name, size);
}

/* Half an append is taken back, so that the next can go where it would have. */
static int settle_append(struct dn_files *files, const struct dn_intent *intent)
{
	dn_autoput struct dn_vnode *node = dn_node_find(files, intent->node);
	int status = node ? dn_node_bind(node) : -ESTALE;
	struct dn_attr attr;

	if (status || (status = dn_node_attr(node, &attr)) || attr.size <= intent->offset)
		return status;

	int ours = append_is_ours(node, intent, attr.size);

	if (ours <= 0 || attr.size >= intent->offset + intent->size)
		return ours;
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

/* A file that was deleted while open, and could not be hidden, has gone with the dead service. */
static void nameless_files_mourn(struct dn_files *files)
{
	for (uint32_t i = 1; i < files->kept->handle_limit; i++) {
		const struct dn_kept_handle *handle = &files->kept->handles[i];
		dn_autoput struct dn_vnode *node =
			handle->id ? dn_node_find(files, handle->node) : NULL;

		if (node && node->kept->fate == DN_NODE_GONE && S_ISREG(node->kept->type))
			dn_handle_lose(files, handle->id);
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
	dn_intents_leave(files);
	nameless_files_mourn(files);
	for (uint32_t slot = 0; slot < DN_MOUNTS_MAX; slot++)
		dn_hidden_tidy(&files->mounts[slot]);
	dn_locks_recover(files);
	dn_sessions_sweep(files);
}
