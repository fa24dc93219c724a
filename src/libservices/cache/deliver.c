/* Delivering pending names to the backend; pending.h has the rules.
 *
 * A delivery can be repeated from any point, by us or by the next service: it removes whatever may
 * be at the name, and then makes the file. Nothing is sent to that file before its record has the
 * token and the pending name is gone, so what a repetition removes is empty.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utlist.h>

#include "common/cleanup.h"
#include "libservices/cache/pending.h"

struct delivered {
	struct dn_node *lower;
	struct dn_token token;
};

struct batch {
	struct node *dir;
	char **names;
	size_t count;
	bool files_wait;
	_Atomic int status;
};

struct removing {
	struct node **dirs;
	_Atomic int status;
};

/* The file's later attributes follow like any file's, so a refused owner is not a refused file. */
static int file_make(const struct pending *pending, struct delivered *made)
{
	struct dn_layer *backend = pending->dir->cache->backend;
	struct dn_attr attr;

	cache_getattr(pending->file, &attr);

	struct dn_new_file file = {.mode = attr.mode & (S_IFMT | ACCESSPERMS),
				   .uid = pending->kept->uid,
				   .gid = pending->kept->gid,
				   .ino = attr.ino};
	int status = LOWER(pending->dir, make, pending->kept->text, &file, &made->lower, &attr);

	if (!status && (status = DN_CALL(backend, token_make, made->lower, &made->token)) < 0)
		DN_CALL(backend, put, made->lower);
	return status;
}

static int name_send(const struct pending *pending, bool with_file, struct delivered *made)
{
	DN_ON_ACCOUNT(pending->account);
	int status = pending->occupied ? LOWER(pending->dir, unlink, pending->kept->text) : 0;

	if (status < 0 && status != -ENOENT)
		return status;
	return with_file ? file_make(pending, made) : 0;
}

static void file_settle(struct node *file, const struct delivered *made)
{
	DN_GUARD(&file->file.lock);

	/* In this order, as LOWER() reads the second without the lock. */
	cache_record_deliver(file, &made->token);
	file->lower = made->lower;
	cache_pending_drop(file->pending);
}

/* With the directory's lock, which it lets go of meanwhile. Being busy keeps the file alive. */
static int pending_deliver(struct pending *pending, bool file_waits)
{
	struct node *dir = pending->dir;
	struct delivered made = {0};
	bool with_file = pending->file && !file_waits;

	if (!with_file && !pending->occupied)
		return 0;
	pending->busy = true;
	node_unlock(dir);

	int status = name_send(pending, with_file, &made);

	node_lock(dir);
	pending->busy = false;
	pthread_cond_broadcast(&dir->changed);
	/* The backend has moved the time. */
	cache_record_update(dir, DN_SET_MTIME);
	/* A failed call may have made the file all the same. One that was there is not ours. */
	if (status < 0)
		cache_pending_occupy(pending, status != -EEXIST);
	else if (with_file)
		file_settle(pending->file, &made);
	else if (pending->file)
		cache_pending_occupy(pending, false);
	else
		cache_pending_drop(pending);
	return status;
}

static int name_deliver(struct node *dir, const char *name, bool file_waits)
{
	DN_GUARD(&dir->file.lock);
	struct pending *pending = cache_pending_await(dir, name);

	return pending ? pending_deliver(pending, file_waits) : 0;
}

int cache_deliver_name(struct node *dir, const char *name)
{
	return name_deliver(dir, name, false);
}

/* Returns a reference to the directory where the file is pending, or NULL. */
static struct node *directory_of(struct node *node)
{
	DN_GUARD(&node->file.lock);

	if (!node->pending)
		return NULL;
	cache_node_get(node->pending->dir, NULL);
	return node->pending->dir;
}

int cache_deliver_file(struct node *node)
{
	struct node *dir = node->lower ? NULL : directory_of(node);

	if (!dir)
		return 0;
	node_lock(dir);
	while (node->pending && node->pending->busy)
		node_wait(dir);

	int status = node->pending ? pending_deliver(node->pending, false) : 0;

	node_unlock(dir);
	cache_node_put(dir);
	return status;
}

/* Copies the names, as others may deliver or drop any of them once the lock is gone. */
static int batch_fill(struct batch *batch)
{
	const struct dn_table *table = &batch->dir->directory->pending;

	DN_GUARD(&batch->dir->file.lock);

	if (table->count && !(batch->names = calloc(table->count, sizeof(*batch->names))))
		return -ENOMEM;
	for (struct dn_link *link = NULL; batch->names && (link = dn_table_walk(table, link));) {
		const struct pending *pending = DN_CONTAINER(link, struct pending, link);

		if (batch->files_wait && !pending->occupied)
			continue;
		if (!(batch->names[batch->count] = strdup(pending->kept->text)))
			return -ENOMEM;
		batch->count++;
	}
	return 0;
}

static void batch_step(void *context, size_t index)
{
	struct batch *batch = context;
	int status = name_deliver(batch->dir, batch->names[index], batch->files_wait);

	if (status < 0)
		batch->status = status;
	free(batch->names[index]);
}

int cache_deliver_names(struct node *dir, bool files_wait)
{
	struct batch batch = {.dir = dir, .files_wait = files_wait};

	batch.status = batch_fill(&batch);
	cache_crew_share(&dir->cache->writers, batch.count, batch_step, &batch);
	free(batch.names);
	return batch.status;
}

static bool is_of_branch(const struct node *node, const struct branch *branch)
{
	return node->branch ? node->branch == branch : node->orphan_tag == branch->tag;
}

/* Takes references to the branch's directories that have removals, and returns how many. */
static ssize_t removing_gather(struct branch *branch, struct node ***dirs)
{
	struct directory *directory;
	size_t count;

	DN_GUARD(&branch->cache->lock);

	DL_COUNT2(branch->cache->removing, directory, count, removing_next);
	if (count && !(*dirs = calloc(count, sizeof(struct node *))))
		return -ENOMEM;
	count = 0;
	for (directory = branch->cache->removing; directory; directory = directory->removing_next) {
		if (is_of_branch(directory->node, branch))
			cache_node_get_locked((*dirs)[count++] = directory->node);
	}
	return (ssize_t)count;
}

static void removing_step(void *context, size_t index)
{
	struct removing *removing = context;
	int status = cache_deliver_names(removing->dirs[index], true);

	if (status < 0)
		removing->status = status;
	cache_node_put(removing->dirs[index]);
}

int cache_deliver_removals(struct branch *branch)
{
	struct removing removing = {0};
	ssize_t count = removing_gather(branch, &removing.dirs);

	if (count > 0)
		cache_crew_share(&branch->cache->writers, count, removing_step, &removing);
	free(removing.dirs);
	return count < 0 ? (int)count : removing.status;
}

static bool has_pending_file(const struct directory *directory)
{
	for (struct dn_link *link = NULL; (link = dn_table_walk(&directory->pending, link));) {
		if (DN_CONTAINER(link, struct pending, link)->file)
			return true;
	}
	return false;
}

int cache_deliver_bar(struct node *dir, bool removing)
{
	node_lock(dir);
	dir->directory->bars++;

	bool refused = removing && has_pending_file(dir->directory);

	node_unlock(dir);
	return refused ? -ENOTEMPTY : cache_deliver_names(dir, false);
}

void cache_deliver_unbar(struct node *dir)
{
	DN_GUARD(&dir->file.lock);

	dir->directory->bars--;
}

/* We may be write-back itself, and so cannot wait for a record. */
static void mtime_restore(struct node *dir)
{
	DN_GUARD(&dir->file.lock);

	for (bool sent = false; !sent && !dir->record;) {
		struct dn_attr attr = dir->attr;

		node_unlock(dir);
		LOWER(dir, setattr, &attr, DN_SET_MTIME);
		node_lock(dir);
		sent = !memcmp(&attr.mtime, &dir->attr.mtime, sizeof(attr.mtime));
	}
	if (dir->record)
		cache_record_update(dir, DN_SET_MTIME);
}

/* A file that was removed before its delivery, and is still in use, gets one that has no name. */
static int nameless_make(struct node *node)
{
	const struct dn_new_file file = {
		.mode = S_IFREG | 0600, .uid = geteuid(), .gid = getegid()};
	struct dn_node *lower = NULL;
	struct dn_attr attr;

	DN_GUARD(&node->cache->nameless_lock);
	struct node *root = node->branch ? node->branch->root : NULL;

	if (node->lower || !root)
		return node->lower ? 0 : -ESTALE;
	LOWER(root, unlink, DN_NAMELESS_NAME);

	int status = LOWER(root, make, DN_NAMELESS_NAME, &file, &lower, &attr);

	if (status < 0)
		return status;
	status = LOWER(root, unlink, DN_NAMELESS_NAME);
	mtime_restore(root);
	if (status < 0)
		DN_CALL(node->cache->backend, put, lower);
	else
		node->lower = lower;
	return status;
}

int cache_lower_obtain(struct node *node)
{
	int status = cache_deliver_file(node);

	return status < 0 || node->lower ? status : nameless_make(node);
}
