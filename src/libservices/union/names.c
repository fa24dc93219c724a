/* Changes to names.
 *
 * Each claims its names, and makes sure that it will succeed before it copies anything up. Copying
 * a directory up, or claiming one that is to be removed, cannot be done under those claims: the
 * operation lets go of them, and starts again.
 *
 * A name of the base gets its whiteout while an entry of the upper layer still covers it, so the
 * one call that takes that entry away is the whole change. Only that call, for a program's own
 * file, and the one that makes such a file, may wait in the cache: no later step depends on them.
 */
#include <stdio.h>

#include "common/clock.h"
#include "libservices/union/internal.h"

#define AGAIN 1

struct change {
	struct union_fs *fs;
	struct union_claims claims;
	struct union_node *victim; /* a directory, all of whose names are claimed; a reference */
};

static void change_end(struct change *change)
{
	union_claims_drop(&change->claims);
	if (change->victim)
		union_node_put(change->fs, change->victim);
}

#define CHANGE(name, self, ...)                                                                    \
	struct change name __attribute__((cleanup(change_end))) = {.fs = union_of(self),           \
								   .claims.items = {__VA_ARGS__}}

static int change_begin(struct change *change)
{
	if (change->fs->layer.read_only)
		return -EROFS;
	return union_claims_take(change->fs, &change->claims);
}

static int need_copy(struct change *change, struct union_node *dir)
{
	int status;

	if (dir->upper)
		return 0;
	union_claims_drop(&change->claims);
	status = union_copy_up_dir(change->fs, dir);
	return status ? status : AGAIN;
}

/* Makes sure that dir is empty, and stays so. Its claim goes into the given slot. */
static int need_empty(struct change *change, struct union_node *dir, size_t slot)
{
	if (dir == change->victim)
		return dir->plain ? 0 : union_dir_test_empty(change->fs, dir);
	change_end(change);
	union_node_get(dir);
	change->victim = dir;
	change->claims.items[slot] = (struct union_claim){dir, NULL, true};
	return AGAIN;
}

/* Readies a name for a new file. The upper layer itself refuses one that it has. */
static int claim_free_name(struct change *change, struct union_entry *entry)
{
	int status;

	if (!entry->stored)
		return -ENAMETOOLONG;
	do {
		if ((status = change_begin(change)))
			return status;
		if (entry->dir->gone)
			return -ENOENT;
		if ((status = union_entry_shows_base(entry)))
			return status < 0 ? status : -EEXIST;
	} while ((status = need_copy(change, entry->dir)) == AGAIN);
	return status;
}

int union_make(struct dn_layer *self, struct dn_node *dir, const char *name,
	       const struct dn_new_file *file, struct dn_node **node, struct dn_attr *attr)
{
	UNION_ENTRY(entry, union_of(self), dir, name);
	CHANGE(change, self, {entry.dir, name, true});
	UNION_REF(upper, entry.fs->upper);
	struct union_node *made;
	struct dn_node *below;
	int status = claim_free_name(&change, &entry);

	if (status ||
	    (status = UPPER(entry.fs, make, entry.dir->upper, entry.stored, file, &below, attr)))
		return status;
	entry.dir->subdirs += S_ISDIR(file->mode);
	upper.node = below;
	upper.attr = *attr;
	if ((status = union_node_plain(entry.fs, &upper, &made)))
		return status;
	attr->ino = made->id;
	*node = (struct dn_node *)made;
	return 0;
}

int union_link(struct dn_layer *self, struct dn_node *node, struct dn_node *dir, const char *name)
{
	UNION_ENTRY(entry, union_of(self), dir, name);
	CHANGE(change, self, {entry.dir, name, true});
	struct union_node *file = union_node_of(node);
	int status = claim_free_name(&change, &entry);

	if (!status && !(status = union_entry_find(&entry)) && entry.node)
		status = -EEXIST;
	if (status)
		return status;
	return file->type == S_IFDIR ? -EPERM : union_links_add(file, &entry);
}

static bool means_no_room(int status)
{
	return status == -ENOSPC || status == -EDQUOT;
}

/* Deleting must work where nothing can be made. */
static int hide_in_base(struct union_entry *entry)
{
	struct union_node *dir = entry->dir;
	int status = dir->upper ? union_entry_cover(entry) : entry->no_room;

	if (!means_no_room(status) || union_tombstones_add(entry->fs, dir->origin, entry->name))
		return status;
	if (dir->upper)
		UPPER(entry->fs, setattr, dir->upper, &(struct dn_attr){.mtime = dn_wall_time()},
		      DN_SET_MTIME);
	return 0;
}

/* Or a crash would show the base's file in the place of ours. */
static int secure_tombstone(struct union_entry *entry)
{
	const struct union_origin *base = union_dir_base(entry->dir);

	if (!entry->node->upper || !base || !union_tombstones_hide(entry->fs, base, entry->name))
		return 0;
	return union_tombstones_sync(entry->fs);
}

static int remove_entry(void *context)
{
	struct union_entry *entry = context;
	int status = hide_in_base(entry);

	if (status)
		return status;
	status = secure_tombstone(entry);
	if (!entry->in_upper) {
		entry->spares_copy = status;
		return 0;
	}
	if (status)
		return status;
	if (entry->node->type == S_IFDIR)
		return UPPER(entry->fs, rmdir, entry->dir->upper, entry->stored);
	return UPPER(entry->fs, unlink, entry->dir->upper, entry->stored);
}

static int discard_entry(void *context)
{
	struct union_entry *entry = context;

	if (!entry->node->plain)
		return remove_entry(entry);

	int status = hide_in_base(entry) ?: secure_tombstone(entry);

	return status ?: dn_layer_discard(entry->fs->upper, entry->dir->upper, entry->stored);
}

static int ready_removal(struct change *change, struct union_entry *entry, bool dir)
{
	int status = change_begin(change);

	if (status || (status = union_entry_find(entry)))
		return status;
	if (!entry->node)
		return -ENOENT;
	if ((entry->node->type == S_IFDIR) != dir)
		return dir ? -ENOTDIR : -EISDIR;
	if (dir && (status = need_empty(change, entry->node, 1)))
		return status;
	if (entry->no_room || !means_no_room(status = need_copy(change, entry->dir)))
		return status;
	entry->no_room = status;
	return AGAIN;
}

static int remove_name(struct dn_layer *self, struct dn_node *parent, const char *name, bool dir,
		       int (*remove)(void *entry))
{
	UNION_ENTRY(entry, union_of(self), parent, name);
	CHANGE(change, self, {entry.dir, name, true});
	int status;

	while ((status = ready_removal(&change, &entry, dir)) == AGAIN)
		continue;
	return status ? status : union_links_remove(&entry, remove, &entry);
}

int union_unlink(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	return remove_name(self, dir, name, false, remove_entry);
}

int union_discard(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	return remove_name(self, dir, name, false, discard_entry);
}

int union_rmdir(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	return remove_name(self, dir, name, true, remove_entry);
}

struct move {
	struct union_entry *from, *to;
	unsigned flags;
};

static int judge_move(struct change *change, const struct move *move)
{
	struct union_node *source = move->from->node, *target = move->to->node;

	if (!source || move->to->dir->gone || (!target && (move->flags & RENAME_EXCHANGE)))
		return -ENOENT;
	if (target && (move->flags & RENAME_NOREPLACE))
		return -EEXIST;
	if (!target || target == source || (move->flags & RENAME_EXCHANGE))
		return 0;
	if ((source->type == S_IFDIR) != (target->type == S_IFDIR))
		return source->type == S_IFDIR ? -ENOTDIR : -EISDIR;
	return target->type == S_IFDIR ? need_empty(change, target, 2) : 0;
}

static int ready_move(struct change *change, const struct move *move)
{
	struct union_entry *from = move->from, *to = move->to;
	int status = change_begin(change);

	if (status || (status = union_entry_find(from)) || (status = union_entry_find(to)) ||
	    (status = judge_move(change, move)) || from->node == to->node)
		return status;
	if ((status = need_copy(change, from->dir)) || (status = need_copy(change, to->dir)))
		return status;
	if (from->node->type == S_IFDIR && (status = need_copy(change, from->node)))
		return status;
	if ((move->flags & RENAME_EXCHANGE) && to->node->type == S_IFDIR)
		return need_copy(change, to->node);
	return 0;
}

static void count_move(const struct union_entry *from, const struct union_entry *to)
{
	if (from->node->type == S_IFDIR && from->dir != to->dir) {
		from->dir->subdirs--;
		to->dir->subdirs++;
	}
}

/* Not needed to hide it, but check can then tell whatever takes a directory's place from a merged
 * directory that has lost its record. */
static int cover_dir(struct union_entry *entry)
{
	return entry->node && entry->in_upper && entry->node->type == S_IFDIR
		       ? union_entry_cover(entry)
		       : 0;
}

static int move_entry(void *context)
{
	const struct move *move = context;
	struct union_entry *from = move->from, *to = move->to;
	int status = union_entry_cover(from);

	if (!status && !(status = cover_dir(to)))
		status = UPPER(from->fs, rename, from->dir->upper, from->stored, to->dir->upper,
			       to->stored, 0);
	if (!status)
		count_move(from, to);
	return status;
}

static int exchange(struct union_entry *from, struct union_entry *to)
{
	struct dn_node *from_dir = from->dir->upper, *to_dir = to->dir->upper;
	int status = union_links_adopt(to);

	if (status || (status = cover_dir(from)) || (status = cover_dir(to)))
		return status;
	status = UPPER(from->fs, rename, from_dir, from->stored, to_dir, to->stored,
		       RENAME_EXCHANGE);
	if (status == -EINVAL)
		status = union_journal_exchange(from->fs, from_dir, from->stored, to_dir,
						to->stored);
	if (!status) {
		count_move(from, to);
		count_move(to, from);
	}
	return status;
}

int union_rename(struct dn_layer *self, struct dn_node *from_dir, const char *from_name,
		 struct dn_node *to_dir, const char *to_name, unsigned flags)
{
	bool swap = flags == RENAME_EXCHANGE;
	UNION_ENTRY(from, union_of(self), from_dir, from_name);
	UNION_ENTRY(to, union_of(self), to_dir, to_name);
	/* Half-way through an exchange, a directory has an entry too few. */
	CHANGE(change, self, {from.dir, swap ? NULL : from_name, true},
	       {to.dir, swap ? NULL : to_name, true});
	struct move move = {&from, &to, flags};
	int status;

	if (flags && !swap && flags != RENAME_NOREPLACE)
		return -EINVAL;
	while ((status = ready_move(&change, &move)) == AGAIN)
		continue;
	if (status || from.node == to.node || (status = union_links_adopt(&from)))
		return status;
	if (swap)
		return exchange(&from, &to);
	return to.node ? union_links_remove(&to, move_entry, &move) : move_entry(&move);
}
