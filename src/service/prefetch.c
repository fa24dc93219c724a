/* Small files cost a round trip each, so several threads take entries from one stack. A stack, so
 * that few directories are held at a time. */
#include "service/prefetch.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <utlist.h>

#include "common/cleanup.h"
#include "common/table.h"
#include "common/thread.h"
#include "common/util.h"

#define PIECE_BYTES DN_MIB
#define ACCESS_ACL "system.posix_acl_access"

enum {
	THREADS = 8
};

/* A referenced file, and whether anyone may reach and read it. */
struct found {
	struct dn_node *node;
	struct dn_attr attr;
	bool world;
};

struct folder {
	struct found self;
	bool is_root;
	_Atomic size_t references;
	struct entry *entries; /* while it is being listed */
};

struct entry {
	struct entry *next;
	struct folder *folder; /* referenced */
	char name[];
};

struct walk {
	struct dn_prefetch *job; /* whose counts lock guards */
	struct dn_error *error;

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t changed;
	struct entry *stack;
	unsigned busy;
	struct dn_table linked; /* the files with several names, by inode number */
	int status;
};

/* By the file table's rule, so that the pages land where clients can map them. */
static bool open_to_all(struct dn_layer *layer, const struct found *file)
{
	uint32_t needed = S_ISDIR(file->attr.mode) ? 0111 : 0444;
	ssize_t acl = DN_CALL(layer, getxattr, file->node, ACCESS_ACL, NULL, 0);

	return (file->attr.mode & needed) == needed && (acl == -ENODATA || acl == -EOPNOTSUPP);
}

static int child_find(struct dn_layer *layer, const struct found *dir, const char *name,
		      struct found *child)
{
	int status = DN_CALL(layer, lookup, dir->node, name, &child->node, &child->attr);

	if (!status)
		child->world =
			!S_ISLNK(child->attr.mode) && open_to_all(layer, child) && dir->world;
	return status;
}

static void folder_put(struct dn_layer *layer, struct folder *folder)
{
	if (--folder->references)
		return;
	DN_CALL(layer, put, folder->self.node);
	free(folder);
}

static int entry_add(void *context, const char *name, uint64_t ino, uint32_t type)
{
	struct folder *folder = context;
	struct entry *entry;

	(void)ino, (void)type;
	if (folder->is_root && !strncmp(name, DN_RESERVED_PREFIX, strlen(DN_RESERVED_PREFIX)))
		return 0;
	if (!(entry = malloc(sizeof(*entry) + strlen(name) + 1)))
		return -ENOMEM;
	entry->folder = folder;
	strcpy(entry->name, name);
	folder->references++;
	LL_PREPEND(folder->entries, entry);
	return 0;
}

static int folder_visit(struct walk *walk, const struct found *dir, bool is_root)
{
	struct dn_layer *layer = walk->job->layer;
	struct folder *folder = malloc(sizeof(*folder));

	if (!folder)
		return -ENOMEM;
	*folder = (struct folder){.self = *dir, .is_root = is_root, .references = 1};
	DN_CALL(layer, get, dir->node);

	int status = DN_CALL(layer, list, dir->node, entry_add, folder);

	pthread_mutex_lock(&walk->lock);
	walk->job->directories++;
	LL_CONCAT(folder->entries, walk->stack);
	walk->stack = folder->entries;
	pthread_cond_broadcast(&walk->changed);
	pthread_mutex_unlock(&walk->lock);
	folder_put(layer, folder);
	return status;
}

/* Counts the file, and returns whether to read it. */
static bool file_admit(struct walk *walk, const struct dn_attr *attr)
{
	struct dn_prefetch *job = walk->job;
	DN_GUARD(&walk->lock);

	if (attr->nlink > 1) {
		struct dn_link *link;

		if (dn_table_find(&walk->linked, dn_mix(attr->ino)))
			return false;
		if ((link = malloc(sizeof(*link))))
			dn_table_insert(&walk->linked, link, dn_mix(attr->ino));
	}
	job->files++;

	uint64_t taken = dn_round_up(attr->size, DN_PAGE_BYTES);

	if (taken > job->room_bytes) {
		job->left_bytes += attr->size;
		return false;
	}
	job->room_bytes -= taken;
	job->bytes += attr->size;
	return true;
}

static int file_visit(struct walk *walk, const struct found *file, char *piece)
{
	const struct dn_prefetch *job = walk->job;
	const struct dn_audience audience = {DN_UID_PRIVATE, file->world};
	struct dn_source source;
	ssize_t got = 0;

	if (!file_admit(walk, &file->attr))
		return 0;
	for (uint64_t at = 0; got >= 0 && at < file->attr.size; at += PIECE_BYTES)
		got = job->cancelled(job->context) ? -ECANCELED
						   : DN_CALL(job->layer, read, file->node, piece,
							     PIECE_BYTES, at, audience);
	DN_CALL(job->layer, idle, file->node);
	if (got < 0)
		return (int)got;
	DN_CALL(job->layer, locate, file->node, 0, &source);
	job->fetched(job->context, &source, file->attr.size);
	return 0;
}

static int visit(struct walk *walk, const struct found *file, bool is_root, char *piece)
{
	if (S_ISDIR(file->attr.mode))
		return folder_visit(walk, file, is_root);
	if (S_ISREG(file->attr.mode))
		return file_visit(walk, file, piece);
	if (!S_ISLNK(file->attr.mode))
		return 0;

	ssize_t length = DN_CALL(walk->job->layer, readlink, file->node, piece, PATH_MAX);

	return length < 0 ? (int)length : 0;
}

static int entry_visit(struct walk *walk, const struct entry *entry, char *piece)
{
	const struct dn_prefetch *job = walk->job;
	struct found file;
	int status = job->cancelled(job->context)
			     ? -ECANCELED
			     : child_find(job->layer, &entry->folder->self, entry->name, &file);

	if (!status) {
		status = visit(walk, &file, false, piece);
		DN_CALL(job->layer, put, file.node);
	}
	/* Programs may be changing the tree. */
	return status == -ENOENT ? 0 : status;
}

static void failure_note(struct walk *walk, int status, const char *name)
{
	if (status && !walk->status)
		walk->status = dn_fail(walk->error, status, "cannot read %s: %s; check the backend",
				       name, strerror(-status));
}

/* After a failure the entries are only let go of. */
static void entries_serve(struct walk *walk, char *piece)
{
	DN_GUARD(&walk->lock);

	while (walk->stack || walk->busy) {
		struct entry *entry = walk->stack;
		bool wanted = !walk->status;

		if (!entry) {
			pthread_cond_wait(&walk->changed, &walk->lock);
			continue;
		}
		walk->stack = entry->next;
		walk->busy++;
		pthread_mutex_unlock(&walk->lock);

		int status = wanted ? entry_visit(walk, entry, piece) : 0;

		folder_put(walk->job->layer, entry->folder);
		pthread_mutex_lock(&walk->lock);
		failure_note(walk, status, entry->name);
		free(entry);
		if (!--walk->busy)
			pthread_cond_broadcast(&walk->changed);
	}
}

static void *help(void *walk)
{
	char *piece = malloc(PIECE_BYTES);

	if (piece)
		entries_serve(walk, piece);
	free(piece);
	return NULL;
}

static void link_free(struct dn_link *link, void *context)
{
	(void)context;
	free(link);
}

static void tree_visit(struct walk *walk, const struct found *top, char *piece)
{
	const char *path = walk->job->path;
	pthread_t helpers[THREADS - 1];
	size_t count = 0;

	failure_note(walk, visit(walk, top, !strcmp(path, "/"), piece), path);
	while (count < DN_COUNT(helpers) &&
	       !dn_thread_start(&helpers[count], "dn-warm", NULL, help, walk))
		count++;
	entries_serve(walk, piece);
	while (count)
		pthread_join(helpers[--count], NULL);
	dn_table_clear(&walk->linked, link_free, NULL);
}

static int top_find(struct dn_layer *layer, const char *path, struct found *at)
{
	char copy[PATH_MAX], *rest = copy;
	int status = DN_CALL(layer, root, &at->node, &at->attr);

	snprintf(copy, sizeof(copy), "%s", path);
	if (!status)
		at->world = open_to_all(layer, at);
	for (char *name; !status && (name = strtok_r(rest, "/", &rest));) {
		struct found dir = *at;

		if (!S_ISDIR(dir.attr.mode))
			status = -ENOTDIR;
		else
			status = strlen(name) > NAME_MAX ? -ENAMETOOLONG
							 : child_find(layer, &dir, name, at);
		DN_CALL(layer, put, dir.node);
	}
	return status;
}

int dn_prefetch_run(struct dn_prefetch *prefetch, struct dn_error *error)
{
	struct walk walk = {prefetch, error, .lock = PTHREAD_MUTEX_INITIALIZER,
			    .changed = PTHREAD_COND_INITIALIZER};
	struct found top;
	int status = top_find(prefetch->layer, prefetch->path, &top);

	if (status)
		return dn_fail(error, status, "cannot find %s in that tree: %s; check the path",
			       prefetch->path, strerror(-status));

	char *piece = malloc(PIECE_BYTES);

	if (piece)
		tree_visit(&walk, &top, piece);
	else
		walk.status = dn_fail(error, -ENOMEM, "out of memory");
	free(piece);
	DN_CALL(prefetch->layer, put, top.node);
	return walk.status;
}
