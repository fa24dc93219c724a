/* Looking names up and changing them. A change is made under a claim on its names, so that changes
 * to different names of one directory proceed together. Unless it can be left pending, it goes
 * straight to the backend, after whatever was pending for those names.
 *
 * We stamp the directory ourselves rather than ask for the backend's time, and write that back.
 */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "libservices/cache/pending.h"

/* One end of a rename. */
struct end {
	struct node *dir;
	const char *name;
	struct node *node; /* or NULL */
	struct claim claim;
};

static void claim_take(struct node *dir, struct claim *claim)
{
	DN_GUARD(&dir->file.lock);

	cache_names_claim(dir, claim);
}

static void claim_drop(struct node *dir, struct claim *claim)
{
	node_lock(dir);
	cache_names_release(dir, claim);
	node_unlock(dir);
	cache_names_trim(dir->cache);
}

/* Returns 1 and a reference, -ENOENT, or 0 if the backend must be asked. */
static int name_recall(struct branch *branch, struct node *dir, const char *text,
		       struct node **node)
{
	const struct name *name;

	DN_GUARD(&dir->file.lock);
	const struct pending *pending = cache_pending_find(dir, text);

	if (pending && (*node = pending->file))
		cache_node_get(*node, branch);
	if (pending)
		return *node ? 1 : -ENOENT;

	int found = cache_names_find(dir, text, &name);

	*node = found > 0 ? cache_node_find(branch->cache, branch, name->ino) : NULL;
	return found > 0 ? *node != NULL : found;
}

/* With a claim on the name. */
static int name_resolve(struct branch *branch, struct node *dir, const char *name,
			struct node **node)
{
	int status = name_recall(branch, dir, name, node);

	if (status)
		return status < 0 ? status : 0;

	uint64_t stamp = cache_nodes_stamp(branch->cache);
	struct dn_node *lower;
	struct dn_attr attr;

	status = LOWER(dir, lookup, name, &lower, &attr);
	if (!status)
		status = cache_node_obtain(branch->cache, branch, lower, &attr, stamp, node);
	else if (status == -ENOENT)
		attr.ino = attr.mode = 0;
	else
		return status;

	DN_GUARD(&dir->file.lock);

	cache_names_set(dir, name, attr.ino, attr.mode & S_IFMT);
	return status;
}

int cache_lookup(struct branch *branch, struct node *dir, const char *name, struct node **node)
{
	struct claim claim = {.names = {name}};
	int status = name_recall(branch, dir, name, node);

	if (status)
		return status < 0 ? status : 0;
	claim_take(dir, &claim);
	status = name_resolve(branch, dir, name, node);
	claim_drop(dir, &claim);
	return status;
}

/* The directory has gained subdirectories, which may be negative, or other entries. */
static void directory_note(struct node *dir, int subdirectories, bool keep_mtime)
{
	DN_GUARD(&dir->file.lock);
	/* Without a record the backend keeps its own time, which is nearly the same. */
	bool recorded = !cache_record_open(dir);

	/* Some filesystems give every directory one link. */
	if (dir->attr.nlink > 1)
		dir->attr.nlink += subdirectories;
	cache_ctime_move(dir);
	if (!keep_mtime)
		dir->attr.mtime = dir->attr.ctime;
	if (recorded)
		cache_record_update(dir, DN_SET_MTIME);
}

static void directory_stamp(struct node *dir, int subdirectories)
{
	directory_note(dir, subdirectories, false);
}

static void name_set(struct node *dir, const char *name, const struct node *node)
{
	cache_names_set(dir, name, node ? node->ino : 0, node ? node->type : 0);
}

/* Takes the result of a change at the backend; node is what the name should now lead to. */
static void name_change(struct node *dir, const char *name, const struct node *node, int status)
{
	DN_GUARD(&dir->file.lock);

	if (!status)
		name_set(dir, name, node);
	else if (status != -EEXIST && status != -ENOTEMPTY && status != -EISDIR &&
		 status != -ENOTDIR && status != -EINVAL)
		cache_names_forget(dir); /* it may have been made all the same */
}

static void links_change(struct node *node, int change, bool undo)
{
	DN_GUARD(&node->file.lock);

	node->attr.nlink = change < 0 && node->directory ? 0 : node->attr.nlink + change;
	if (!undo)
		cache_ctime_move(node);
	if (!node->attr.nlink)
		cache_node_delete(node);
}

static bool name_known_taken(struct node *dir, const char *text)
{
	const struct name *name;

	DN_GUARD(&dir->file.lock);
	const struct pending *pending = cache_pending_find(dir, text);

	return pending ? pending->file != NULL : cache_names_find(dir, text, &name) > 0;
}

static int file_make(struct branch *branch, struct node *dir, const char *name,
		     const struct dn_new_file *file, struct node **node)
{
	if (cache_pending_make(branch, dir, name, file, node))
		return 0;

	uint64_t xattrs = cache_xattrs_before_make(dir);
	struct dn_node *lower;
	struct dn_attr attr;
	int status = cache_deliver_name(dir, name) ?: LOWER(dir, make, name, file, &lower, &attr);

	/* Nothing can have changed a file that nobody could find. */
	if (!status)
		status = cache_node_obtain(branch->cache, branch, lower, &attr, UINT64_MAX, node);
	if (!status) {
		cache_pending_allow(branch, file);
		cache_xattrs_after_make(*node, dir, xattrs);
		if ((*node)->directory)
			(*node)->directory->names.complete = true;
	}
	name_change(dir, name, status ? NULL : *node, status);
	return status;
}

int cache_make(struct branch *branch, struct node *dir, const char *name,
	       const struct dn_new_file *file, struct node **node)
{
	struct claim claim = {.names = {name}};

	claim_take(dir, &claim);

	int status =
		name_known_taken(dir, name) ? -EEXIST : file_make(branch, dir, name, file, node);

	if (!status)
		directory_stamp(dir, S_ISDIR(file->mode));
	claim_drop(dir, &claim);
	return status;
}

/* Counts the link before it is made, so that the file cannot be taken for deleted meanwhile. */
static int link_reserve(struct node *node)
{
	DN_GUARD(&node->file.lock);

	if (node->deleted)
		return -ENOENT;
	node->attr.nlink++;
	return 0;
}

int cache_link(struct node *node, struct node *dir, const char *name)
{
	struct claim claim = {.names = {name}};

	if (node->directory)
		return -EPERM;
	claim_take(dir, &claim);

	int status = link_reserve(node);

	if (!status) {
		status = cache_deliver_name(dir, name) ?: LOWER(node, link, dir->lower, name);
		links_change(node, status < 0 ? -1 : 0, status < 0);
		name_change(dir, name, node, status);
	}
	if (!status)
		directory_stamp(dir, 0);
	claim_drop(dir, &claim);
	return status;
}

static int removal_note(struct node *dir, const char *name, struct node *node, int status)
{
	name_change(dir, name, NULL, status);
	if (!status)
		links_change(node, -1, false);
	return status;
}

static int file_remove(struct branch *branch, struct node *dir, const char *name, struct node *node,
		       bool may_wait)
{
	if (cache_pending_remove(branch, dir, name, node, may_wait))
		return 0;

	int status = cache_deliver_name(dir, name) ?: LOWER(dir, unlink, name);

	if (!status)
		cache_pending_allow(branch, NULL);
	return removal_note(dir, name, node, status);
}

static int directory_remove(struct node *dir, const char *name, struct node *node)
{
	if (!node->directory)
		return -ENOTDIR;

	int status = removal_note(dir, name, node,
				  cache_deliver_bar(node, true) ?: LOWER(dir, rmdir, name));

	cache_deliver_unbar(node);
	return status;
}

int cache_remove(struct branch *branch, struct node *dir, const char *name, enum removal kind)
{
	struct claim claim = {.names = {name}};
	struct node *node;

	claim_take(dir, &claim);

	int status = name_resolve(branch, dir, name, &node);

	if (status) {
		claim_drop(dir, &claim);
		return status;
	}
	status = kind == REMOVE_DIRECTORY
			 ? directory_remove(dir, name, node)
			 : file_remove(branch, dir, name, node, kind == REMOVE_FILE_LATER);
	if (!status)
		directory_stamp(dir, -(kind == REMOVE_DIRECTORY));
	claim_drop(dir, &claim);
	cache_node_put(node);
	return status;
}

static int is_subdirectory(const struct node *node)
{
	return node && node->directory;
}

/* Both names change in one step, for anyone who looks. low is the directory to lock first. */
static void rename_note(struct end *from, struct end *to, struct node *low, unsigned flags)
{
	bool exchange = flags & RENAME_EXCHANGE, keep_mtime = flags & DN_RENAME_KEEP_MTIME;
	struct node *high = low == from->dir ? to->dir : from->dir;
	int moved = is_subdirectory(from->node), met = is_subdirectory(to->node);

	node_lock(low);
	if (high != low)
		node_lock(high);
	name_set(to->dir, to->name, from->node);
	name_set(from->dir, from->name, exchange ? to->node : NULL);
	if (high != low)
		node_unlock(high);
	node_unlock(low);

	links_change(from->node, 0, false);
	if (to->node)
		links_change(to->node, exchange ? 0 : -1, false);
	directory_note(to->dir, moved - met, keep_mtime);
	directory_note(from->dir, (exchange ? met : 0) - moved, keep_mtime && from->dir == to->dir);
}

/* The backend will move the mtime. Ours is in the ledger by then, and stays there as unsent. */
static int rename_keeping_mtime(struct end *from, struct end *to)
{
	DN_GUARD(&to->dir->file.lock);
	int status = cache_node_exclude(to->dir);

	if (status < 0)
		return status;
	cache_record_update(to->dir, DN_SET_MTIME);
	node_unlock(to->dir);
	status = LOWER(from->dir, rename, from->name, to->dir->lower, to->name, 0);
	node_lock(to->dir);
	cache_node_admit(to->dir);
	return status;
}

static int rename_send(struct end *from, struct end *to, struct node *low, unsigned flags)
{
	int status =
		cache_deliver_name(from->dir, from->name) ?: cache_deliver_name(to->dir, to->name);

	if (status < 0)
		return status;
	status = flags == DN_RENAME_KEEP_MTIME
			 ? rename_keeping_mtime(from, to)
			 : LOWER(from->dir, rename, from->name, to->dir->lower, to->name, flags);
	if (status < 0) {
		name_change(from->dir, from->name, NULL, status);
		name_change(to->dir, to->name, NULL, status);
	} else if (from->node != to->node) {
		rename_note(from, to, low, flags);
	}
	return status;
}

static int rename_claimed(struct branch *branch, struct end *from, struct end *to, struct node *low,
			  unsigned flags)
{
	int status = name_resolve(branch, from->dir, from->name, &from->node);

	if (status)
		return status;
	status = name_resolve(branch, to->dir, to->name, &to->node);
	if (status < 0 && status != -ENOENT)
		return status;
	if (flags == RENAME_NOREPLACE && to->node)
		return -EEXIST;
	/* Nobody else can take the name, so this works even where the backend lacks the flag. */
	if (flags == RENAME_NOREPLACE)
		flags = 0;
	if (flags != RENAME_EXCHANGE && from->node == to->node)
		return 0;
	if (flags == RENAME_EXCHANGE || !is_subdirectory(from->node) || !is_subdirectory(to->node))
		return rename_send(from, to, low, flags);
	status = cache_deliver_bar(to->node, true) ?: rename_send(from, to, low, flags);
	cache_deliver_unbar(to->node);
	return status;
}

int cache_rename(struct branch *branch, struct node *from_dir, const char *from,
		 struct node *to_dir, const char *to, unsigned flags)
{
	struct end ends[] = {{from_dir, from, NULL, {.names = {from}}},
			     {to_dir, to, NULL, {.names = {to}}}};
	bool swapped = (uintptr_t)to_dir < (uintptr_t)from_dir, apart = from_dir != to_dir;
	struct end *low = &ends[swapped], *high = &ends[!swapped];

	/* Two claims in one directory could have a listing's between them, and wait for ever. */
	if (!apart)
		low->claim.names[1] = high->name;
	claim_take(low->dir, &low->claim);
	if (apart)
		claim_take(high->dir, &high->claim);

	int status = rename_claimed(branch, &ends[0], &ends[1], low->dir, flags);

	if (apart)
		claim_drop(high->dir, &high->claim);
	claim_drop(low->dir, &low->claim);
	for (size_t i = 0; i < DN_COUNT(ends); i++) {
		if (ends[i].node)
			cache_node_put(ends[i].node);
	}
	return status;
}
