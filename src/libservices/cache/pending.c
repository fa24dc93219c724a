/* Letting names wait; pending.h has the rules.
 *
 * A refusal that comes late can only be reported by fsync. So a change waits only once the backend
 * has accepted one like it, and none does while the branch is failing to be written back.
 */
#include "libservices/cache/pending.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <utlist.h>

#include "common/cleanup.h"
#include "common/clock.h"

/* Whoever removes a larger file may be waiting for its space. */
#define REMOVAL_BYTES_MAX (4 * DN_MIB)

struct pending *cache_pending_find(struct node *dir, const char *name)
{
	const struct dn_table *table = &dir->directory->pending;
	struct dn_link *link = table->count ? dn_table_find(table, dn_hash_name(0, name)) : NULL;

	while (link && strcmp(DN_CONTAINER(link, struct pending, link)->kept->text, name))
		link = dn_table_find_next(link);
	return link ? DN_CONTAINER(link, struct pending, link) : NULL;
}

struct pending *cache_pending_await(struct node *dir, const char *name)
{
	struct pending *pending;

	while ((pending = cache_pending_find(dir, name)) && pending->busy)
		node_wait(dir);
	return pending;
}

/* It is not in the ledger until pending_publish(). */
static struct pending *pending_create(struct node *dir, const char *name, size_t limit)
{
	struct pending *pending = malloc(sizeof(*pending));
	struct name_record *kept = pending ? cache_name_record_open(dir->cache, name, limit) : NULL;

	if (!kept) {
		free(pending);
		return NULL;
	}
	*pending = (struct pending){.dir = dir, .kept = kept};
	dn_table_insert(&dir->directory->pending, &pending->link, dn_hash_name(0, name));
	dir->directory->has_pending = true;
	return pending;
}

/* With the locks of the file that it had, and of the one that it gets; either may be NULL. */
static void pending_publish(struct pending *pending, struct node *file)
{
	if (pending->file)
		pending->file->pending = NULL;
	if (file)
		file->pending = pending;
	pending->file = file;
	pending->account = dn_account_current();
	cache_name_record_set(pending->kept, pending->dir, file);
}

void cache_pending_occupy(struct pending *pending, bool occupied)
{
	struct directory *directory = pending->dir->directory;
	struct dn_cache *cache = pending->dir->cache;

	if (pending->occupied == occupied)
		return;
	pending->occupied = occupied;
	if (occupied ? directory->removals++ : --directory->removals)
		return;

	DN_GUARD(&cache->lock);

	if (occupied)
		DL_APPEND2(cache->removing, directory, removing_prev, removing_next);
	else
		DL_DELETE2(cache->removing, directory, removing_prev, removing_next);
}

void cache_pending_drop(struct pending *pending)
{
	struct directory *directory = pending->dir->directory;

	cache_pending_occupy(pending, false);
	if (pending->file)
		pending->file->pending = NULL;
	dn_table_remove(&directory->pending, &pending->link);
	directory->has_pending = directory->pending.count;
	cache_name_record_close(pending->dir->cache, pending->kept);
	free(pending);
}

/* The directory has a record, and the name nothing pending but perhaps a removal that is not busy.
 * Returns a reference to the new file, or NULL if there is no room for it now. */
static struct node *file_add(struct node *dir, const char *name, struct node *node,
			     const struct dn_new_file *maker, size_t limit)
{
	struct pending *removal = cache_pending_find(dir, name);
	struct pending *pending = removal ?: pending_create(dir, name, limit);

	if (!pending)
		return NULL;

	DN_GUARD(&node->file.lock);

	if (!cache_record_open_undelivered(node)) {
		if (!removal)
			cache_pending_drop(pending);
		return NULL;
	}
	cache_xattrs_clear(node);
	pending->kept->uid = maker->uid;
	pending->kept->gid = maker->gid;
	pending_publish(pending, node);
	return node;
}

static void file_discard(struct node *node)
{
	node_lock(node);
	cache_node_delete(node);
	node_unlock(node);
	cache_node_put(node);
}

static uint64_t maker_of(const struct dn_new_file *file)
{
	return ~((uint64_t)file->uid << 32 | file->gid);
}

static _Atomic uint64_t *maker_slot(struct branch *branch, const struct dn_new_file *file)
{
	return &branch->makers[dn_mix(maker_of(file)) % DN_COUNT(branch->makers)];
}

void cache_pending_allow(struct branch *branch, const struct dn_new_file *file)
{
	if (file)
		*maker_slot(branch, file) = maker_of(file);
	else
		branch->removes = true;
}

static bool branch_defers(const struct branch *branch)
{
	const struct dn_cache *cache = branch->cache;
	uint64_t failed_ns = branch->failed_ns;

	/* What still fails does so again within one age. */
	return cache->backend->ops->ino_draw &&
	       (!failed_ns || dn_monotonic_ns() - failed_ns > 2 * cache->age_ns);
}

/* Gives the directory a record, and waits until the name is not busy. */
static bool directory_prepare(struct node *dir, const char *name)
{
	const struct pending *pending;

	while (!cache_record_open(dir)) {
		if (!(pending = cache_pending_find(dir, name)) || !pending->busy)
			return !dir->directory->bars && !dir->deleted;
		node_wait(dir);
	}
	return false;
}

static bool name_known_free(struct node *dir, const char *text)
{
	const struct pending *pending = cache_pending_find(dir, text);
	const struct name *name;

	return pending ? !pending->file : cache_names_find(dir, text, &name) == -ENOENT;
}

static bool file_place(struct node *dir, const char *name, struct node *node,
		       const struct dn_new_file *file, uint64_t xattrs_version)
{
	DN_GUARD(&dir->file.lock);

	if (!directory_prepare(dir, name) || dir->xattrs_version != xattrs_version ||
	    !name_known_free(dir, name) ||
	    !file_add(dir, name, node, file, dir->cache->dirty_nodes_max))
		return false;
	cache_names_set(dir, name, node->ino, node->type);
	return true;
}

bool cache_pending_make(struct branch *branch, struct node *dir, const char *name,
			const struct dn_new_file *file, struct node **node)
{
	if (!file->may_wait || (file->mode & ~ACCESSPERMS) != S_IFREG || !branch_defers(branch) ||
	    *maker_slot(branch, file) != maker_of(file))
		return false;

	/* Only the backend can tell what a default ACL makes of a file. */
	uint64_t xattrs_version = cache_xattrs_before_make(dir);
	struct dn_attr attr = {.mode = file->mode, .nlink = 1, .uid = file->uid, .gid = file->gid};

	if (xattrs_version == UINT64_MAX ||
	    !(attr.ino = DN_CALL(branch->cache->backend, ino_draw, name)))
		return false;
	attr.atime = attr.mtime = attr.ctime = dn_wall_time();
	if (!(*node = cache_node_create_undelivered(branch->cache, branch, &attr)))
		return false;
	if (!file_place(dir, name, *node, file, xattrs_version)) {
		file_discard(*node);
		return false;
	}
	dn_account_defer(1, 0);
	return true;
}

/* With both locks. */
static bool removal_add(struct node *dir, const char *name, const struct node *node)
{
	struct pending *pending = node->lower_size <= REMOVAL_BYTES_MAX
					  ? pending_create(dir, name, dir->cache->dirty_nodes_max)
					  : NULL;

	if (!pending)
		return false;
	cache_pending_occupy(pending, true);
	pending_publish(pending, NULL);
	dn_account_defer(1, 0);
	return true;
}

static bool last_name_remove(struct node *dir, const char *name, struct node *node)
{
	DN_GUARD(&node->file.lock);

	if (node->attr.nlink != 1)
		return false;
	if (node->pending && node->pending->occupied)
		pending_publish(node->pending, NULL);
	else if (node->pending)
		cache_pending_drop(node->pending);
	else if (!removal_add(dir, name, node))
		return false;
	node->attr.nlink = 0;
	cache_ctime_move(node);
	cache_node_delete(node);
	return true;
}

bool cache_pending_remove(struct branch *branch, struct node *dir, const char *name,
			  struct node *node, bool may_wait)
{
	if (!S_ISREG(node->type))
		return false;

	DN_GUARD(&dir->file.lock);

	if (!cache_pending_await(dir, name) &&
	    !(may_wait && branch->removes && branch_defers(branch) && directory_prepare(dir, name)))
		return false;
	if (!last_name_remove(dir, name, node))
		return false;
	cache_names_set(dir, name, 0, 0);
	return true;
}

/* Gives -EAGAIN if write-back must make room first. */
static int restore_attempt(struct node *dir, const struct name_record *old, struct node *node)
{
	const struct dn_new_file maker = {.uid = old->uid, .gid = old->gid};

	DN_GUARD(&dir->file.lock);
	int status = cache_record_open(dir);

	if (status < 0)
		return status;
	if (cache_pending_find(dir, old->text))
		return -EUCLEAN;

	struct pending *pending = pending_create(dir, old->text, LEDGER_RECORDS);

	if (!pending)
		return -ENOMEM;
	/* The dead service may have begun to deliver it. */
	cache_pending_occupy(pending, true);
	pending_publish(pending, NULL);
	if (!node || file_add(dir, old->text, node, &maker, LEDGER_RECORDS))
		return 0;
	cache_pending_drop(pending);
	return -EAGAIN;
}

int cache_pending_restore(struct node *dir, const struct name_record *old,
			  const struct dn_attr *attr, struct node **node)
{
	int status;

	*node = attr ? cache_node_create_undelivered(dir->cache, NULL, attr) : NULL;
	if (attr && !*node)
		return -ENOMEM;
	if (*node)
		(*node)->orphan_tag = dir->orphan_tag;
	while ((status = restore_attempt(dir, old, *node)) == -EAGAIN &&
	       !(status = cache_writeback_await(dir->cache)))
		;
	if (status < 0 && *node)
		file_discard(*node);
	return status;
}

/* Returns a reference, or NULL. */
static struct node *directory_find(struct dn_cache *cache, const struct branch *branch,
				   uint64_t tag)
{
	DN_GUARD(&cache->lock);

	for (struct node *node = cache->dirty.head; node; node = node->next) {
		if (node->directory && node->directory->has_pending && node->branch == branch &&
		    (!tag || node->orphan_tag == tag)) {
			cache_node_get_locked(node);
			return node;
		}
	}
	return NULL;
}

/* Lets go of the directory's lock meanwhile. */
static void file_abandon(struct node *dir, struct node *file)
{
	node_lock(file);
	cache_node_get(file, NULL);
	cache_pending_drop(file->pending);
	cache_node_delete(file);
	node_unlock(file);
	node_unlock(dir);
	cache_node_put(file);
	node_lock(dir);
}

static size_t directory_abandon(struct node *dir)
{
	size_t count = 0;

	DN_GUARD(&dir->file.lock);

	for (struct dn_link *link; (link = dn_table_walk(&dir->directory->pending, NULL));) {
		struct pending *pending = DN_CONTAINER(link, struct pending, link);

		count += !pending->busy;
		if (pending->busy)
			node_wait(dir);
		else if (pending->file)
			file_abandon(dir, pending->file);
		else
			cache_pending_drop(pending);
	}
	return count;
}

size_t cache_pending_abandon(struct dn_cache *cache, const struct branch *branch, uint64_t tag)
{
	size_t count = 0;

	for (struct node *dir; (dir = directory_find(cache, branch, tag)); cache_node_put(dir))
		count += directory_abandon(dir);
	return count;
}
