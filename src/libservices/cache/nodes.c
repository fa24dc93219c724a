/* Nodes: one for each file of a branch that is referenced, dirty or recently used.
 *
 * A node's pages, names and backend node go when it does. A deleted file goes with its last
 * reference, however dirty; any other stays until it is clean.
 */
#include <assert.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <utlist.h>

#include "common/cleanup.h"
#include "libservices/cache/pending.h"

static bool is_idle_list(const struct dn_cache *cache, const struct node_list *list)
{
	return list && (uintptr_t)list - (uintptr_t)cache->tenants < sizeof(cache->tenants);
}

void cache_node_enlist(struct node *node, struct node_list *list)
{
	struct dn_cache *cache = node->cache;

	cache->idle_count += is_idle_list(cache, list) - is_idle_list(cache, node->list);
	if (node->list) {
		DL_DELETE(node->list->head, node);
		node->list->count--;
	}
	node->list = list;
	if (list) {
		DL_APPEND(list->head, node);
		list->count++;
	}
}

void cache_node_get_locked(struct node *node)
{
	if (!node->references++ && !node->record)
		cache_node_enlist(node, NULL);
}

static void orphan_adopt(struct node *node, struct branch *branch)
{
	node->branch = branch;
	node->cache->orphans--;
}

void cache_node_get(struct node *node, struct branch *branch)
{
	DN_GUARD(&node->cache->lock);

	if (branch && !node->branch)
		orphan_adopt(node, branch);
	cache_node_get_locked(node);
}

static struct node *node_search(struct dn_cache *cache, const struct branch *branch, uint64_t ino)
{
	for (struct dn_link *link = dn_table_find(&cache->nodes, dn_mix(ino)); link;
	     link = dn_table_find_next(link)) {
		struct node *node = DN_CONTAINER(link, struct node, link);

		if (node->branch == branch && node->ino == ino)
			return node;
	}
	return NULL;
}

struct node *cache_node_find(struct dn_cache *cache, const struct branch *branch, uint64_t ino)
{
	DN_GUARD(&cache->lock);
	struct node *node = node_search(cache, branch, ino);

	if (node)
		cache_node_get_locked(node);
	return node;
}

static struct node *node_create(struct dn_cache *cache, struct dn_node *lower,
				const struct dn_attr *attr)
{
	bool is_directory = S_ISDIR(attr->mode);
	struct node *node = malloc(sizeof(*node) + is_directory * sizeof(struct directory));

	if (!node)
		return NULL;
	*node = (struct node){
		.file = {.lock = PTHREAD_MUTEX_INITIALIZER, .key = ++cache->pool.arena->last_key},
		.changed = PTHREAD_COND_INITIALIZER,
		.cache = cache,
		.lower = lower,
		.ino = attr->ino,
		.type = attr->mode & S_IFMT,
		.references = 1,
		.attr = *attr,
		.lower_size = attr->size,
	};
	if (is_directory) {
		node->directory = (struct directory *)(node + 1);
		*node->directory = (struct directory){.node = node};
	}
	return node;
}

/* As a deleted file, it is in no table, and goes with its last reference. */
struct node *cache_node_create_apart(struct dn_cache *cache, struct dn_node *lower,
				     const struct dn_attr *attr)
{
	struct node *node = node_create(cache, lower, attr);

	if (node) {
		node->deleted = true;
		DN_CALL(cache->backend, get, lower);
	}
	return node;
}

static void node_hash(struct node *node, struct branch *branch)
{
	node->branch = branch;
	node->cache->orphans += !branch;
	dn_table_insert(&node->cache->nodes, &node->link, dn_mix(node->ino));
}

struct node *cache_node_create_undelivered(struct dn_cache *cache, struct branch *branch,
					   const struct dn_attr *attr)
{
	DN_GUARD(&cache->lock);
	struct node *node = node_create(cache, NULL, attr);

	if (node)
		node_hash(node, branch);
	return node;
}

static uint64_t *departure_of(struct dn_cache *cache, uint64_t ino)
{
	return &cache->departed_at[dn_mix(ino) % DN_COUNT(cache->departed_at)];
}

uint64_t cache_nodes_stamp(struct dn_cache *cache)
{
	return cache->departures;
}

/* Returns 1 for a node that was there, 0 for a new one, or -EAGAIN if attr may be older than a
 * write-back whose node has since gone. */
static int node_install(struct dn_cache *cache, struct branch *branch, struct dn_node *lower,
			const struct dn_attr *attr, uint64_t stamp, struct node **node)
{
	DN_GUARD(&cache->lock);

	*node = node_search(cache, branch, attr->ino);
	if (!*node && branch && branch->mode == DN_EXCLUSIVE && cache->orphans &&
	    (*node = node_search(cache, NULL, attr->ino)))
		orphan_adopt(*node, branch);
	if (*node) {
		cache_node_get_locked(*node);
		return 1;
	}
	if (*departure_of(cache, attr->ino) > stamp)
		return -EAGAIN;
	*node = node_create(cache, lower, attr);
	if (!*node)
		return -ENOMEM;
	node_hash(*node, branch);
	return 0;
}

int cache_node_obtain(struct dn_cache *cache, struct branch *branch, struct dn_node *lower,
		      struct dn_attr *attr, uint64_t stamp, struct node **node)
{
	int status = 0;

	if (branch && branch->mode == DN_IMMUTABLE)
		status = cache_orphan_flush(cache, lower, attr);
	while (!status && (status = node_install(cache, branch, lower, attr, stamp, node))) {
		if (status != -EAGAIN)
			break;
		stamp = cache_nodes_stamp(cache);
		status = DN_CALL(cache->backend, getattr, lower, attr);
	}
	if (status)
		DN_CALL(cache->backend, put, lower);
	return status < 0 ? status : 0;
}

static void node_unhash(struct node *node)
{
	struct dn_cache *cache = node->cache;

	dn_table_remove(&cache->nodes, &node->link);
	cache->orphans -= !node->branch;
	/* No lookup can be on its way to a file that has no name. */
	if (node->was_changed && !node->deleted)
		*departure_of(cache, node->ino) = ++cache->departures;
}

static void node_delete_locked(struct node *node)
{
	if (node->deleted)
		return;
	node->deleted = true;
	node_unhash(node);
	if (node->record)
		cache_node_enlist(node, &node->cache->dirty_deleted);
}

void cache_node_delete(struct node *node)
{
	DN_GUARD(&node->cache->lock);

	node_delete_locked(node);
}

void cache_orphan_discard(struct node *node)
{
	DN_GUARD(&node->file.lock);

	while (node->sending)
		node_wait(node);
	pthread_mutex_lock(&node->cache->lock);
	if (!node->branch)
		node_delete_locked(node);
	pthread_mutex_unlock(&node->cache->lock);
}

/* With the cache's lock: puts a node without references out of everyone's reach. */
static void node_detach(struct node *node)
{
	if (!node->deleted)
		node_unhash(node);
	if (node->record)
		cache_record_close(node);
	cache_node_enlist(node, NULL);
	/* Any other file's failure stays counted, for the branch's next fsync to report. */
	if (node->deleted)
		cache_error_take(node);
	node->cache->nodes_in_use++;
}

static void node_free(struct node *node)
{
	struct dn_cache *cache = node->cache;

	node_lock(node);
	cache_fetch_stop(node);
	cache_xattrs_forget(node);
	if (node->directory)
		cache_names_forget(node);
	node_unlock(node);
	cache_file_destroy(&cache->pool, &node->file);
	if (node->lower)
		DN_CALL(cache->backend, put, node->lower);
	pthread_cond_destroy(&node->changed);
	free(node->target);
	free(node);

	DN_GUARD(&cache->lock);

	cache->nodes_in_use--;
	pthread_cond_broadcast(&cache->progress);
}

/* Drops what may be the last reference. Returns a node to free, or NULL. */
static struct node *node_release(struct node *node)
{
	struct dn_cache *cache = node->cache;
	struct node *victim = NULL;

	DN_GUARD(&cache->lock);

	if (--node->references)
		return NULL;
	if (node->deleted || (!node->branch && !node->record)) {
		victim = node;
	} else if (!node->record) {
		cache_idle_add(node);
		victim = cache_idle_surplus(cache);
	}
	if (victim)
		node_detach(victim);
	return victim;
}

void cache_node_put(struct node *node)
{
	for (size_t seen = node->references; seen > 1;) {
		if (atomic_compare_exchange_weak(&node->references, &seen, seen - 1))
			return;
	}
	if ((node = node_release(node)))
		node_free(node);
}

int cache_node_exclude(struct node *node)
{
	int status;

	/* The record comes first: getting one may wait for write-back, which waits for us. */
	while (!(status = cache_record_open(node)) && node->exclusive)
		node_wait(node);
	if (status < 0)
		return status;
	node->exclusive = true;
	cache_fetch_stop(node);
	while (node->sending)
		node_wait(node);
	return 0;
}

void cache_node_admit(struct node *node)
{
	node->exclusive = false;
	pthread_cond_broadcast(&node->changed);
}

/* Detaches the branch's nodes, once write-back has let go of them, and chains them by next. */
static struct node *nodes_gather(struct dn_cache *cache, const struct branch *branch, size_t *dirty)
{
	struct node *found = NULL;

	DN_GUARD(&cache->lock);

	cache->purges++;
	while (cache->nodes_in_use)
		pthread_cond_wait(&cache->progress, &cache->lock);
	cache->purges--;
	pthread_cond_signal(&cache->flusher_work);
	for (struct dn_link *link = NULL; (link = dn_table_walk(&cache->nodes, link));) {
		struct node *node = DN_CONTAINER(link, struct node, link);

		if (node->branch != branch)
			continue;
		assert(!node->references);
		cache_node_enlist(node, NULL);
		node->next = found;
		found = node;
	}
	for (struct node *node = found; node; node = node->next) {
		*dirty += node->record != NULL;
		node_detach(node);
	}
	return found;
}

size_t cache_nodes_purge(struct dn_cache *cache, const struct branch *branch)
{
	size_t dirty = cache_pending_abandon(cache, branch, 0);

	for (struct node *node = nodes_gather(cache, branch, &dirty), *next; node; node = next) {
		next = node->next;
		node_free(node);
	}
	return dirty;
}
