#include "libservices/cache/leases.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "libservices/cache/state.h"
#include "ring/wait.h"

enum {
	LEASES_MAX = DN_PAGE_LEASES / 2, /* each keeps a file open in the backend */
	KEYS_TRIED_MAX = 32,
};

/* Guarded by the lock of the leases. */
struct lease {
	struct dn_delegation delegation;
	struct dn_link link;
	struct lease *prev, *next;
	struct crew_job disposal;
	struct branch *branch;
	struct dn_node *lower; /* referenced */
	struct node *node;     /* referenced; NULL until the delegation has been granted */
	uint64_t version;
	bool asking; /* a thread is with the backend, and disposes of it if it ends meanwhile */
	bool ended;
};

static struct leases *leases_of(const struct branch *branch)
{
	return &branch->cache->leases;
}

static struct dn_page_lease *listed_all(const struct dn_cache *cache)
{
	return dn_page_leases(cache->pool.arena->index);
}

static struct dn_page_lease *listed(const struct node *node)
{
	return &listed_all(node->cache)[node->file.key % DN_PAGE_LEASES];
}

/* Gives the node a key whose place in the index is free. Other caches use that too. */
static bool listing_claim(struct node *node)
{
	for (int i = 0; i < KEYS_TRIED_MAX; i++) {
		uint64_t none = 0;

		if (atomic_compare_exchange_strong(&listed(node)->key, &none, node->file.key))
			return true;
		node->file.key = ++node->cache->pool.arena->last_key;
	}
	return false;
}

static void lease_dispose(struct crew_job *job)
{
	struct lease *lease = DN_CONTAINER(job, struct lease, disposal);
	struct branch *branch = lease->branch;
	struct dn_layer *backend = branch->cache->backend;

	DN_CALL(backend, undelegate, lease->lower, &lease->delegation);
	/* Reading ahead may have left the file open, which slows other clients' writes. */
	if (lease->node) {
		cache_node_put(lease->node);
		DN_CALL(backend, idle, lease->lower);
	}
	DN_CALL(backend, put, lease->lower);
	free(lease);

	DN_GUARD(&leases_of(branch)->lock);

	if (!--branch->leases)
		pthread_cond_broadcast(&leases_of(branch)->gone);
}

static void lease_end(struct lease *lease)
{
	struct leases *leases = leases_of(lease->branch);

	if (lease->ended)
		return;
	lease->ended = true;
	if (lease->node) {
		listed(lease->node)->until = 0;
		listed(lease->node)->key = 0;
	}
	dn_table_remove(&leases->by_file, &lease->link);
	DL_DELETE(leases->oldest, lease);
	if (!lease->asking)
		cache_crew_submit(&lease->branch->cache->readers, &lease->disposal);
}

static void lease_recall(struct dn_delegation *delegation)
{
	struct lease *lease = DN_CONTAINER(delegation, struct lease, delegation);
	DN_GUARD(&leases_of(lease->branch)->lock);

	lease_end(lease);
}

static struct lease *lease_find(struct leases *leases, const struct dn_node *lower)
{
	for (struct dn_link *at = dn_table_find(&leases->by_file, dn_mix((uintptr_t)lower)); at;
	     at = dn_table_find_next(at)) {
		struct lease *lease = DN_CONTAINER(at, struct lease, link);

		if (lease->lower == lower)
			return lease;
	}
	return NULL;
}

static struct lease *lease_create(struct branch *branch, struct dn_node *lower)
{
	struct leases *leases = leases_of(branch);
	struct lease *lease = malloc(sizeof(*lease));

	if (!lease)
		return NULL;
	if (leases->by_file.count == LEASES_MAX)
		lease_end(leases->oldest);
	*lease = (struct lease){.delegation.recall = lease_recall,
				.disposal.run = lease_dispose,
				.branch = branch,
				.lower = lower};
	dn_table_insert(&leases->by_file, &lease->link, dn_mix((uintptr_t)lower));
	DL_APPEND(leases->oldest, lease);
	branch->leases++;
	return lease;
}

static struct node *lease_use(struct lease *lease)
{
	struct leases *leases = leases_of(lease->branch);

	DL_DELETE(leases->oldest, lease);
	DL_APPEND(leases->oldest, lease);
	lease->node->references++;
	return lease->node;
}

/* Yields the node of a running lease; or else returns the lease that the caller is to ask for, if
 * any. While another thread asks, the backend serves the rest. */
static struct lease *ask_begin(struct branch *branch, struct dn_node *lower, bool create,
			       struct node **node)
{
	DN_GUARD(&leases_of(branch)->lock);
	struct lease *lease = lease_find(leases_of(branch), lower);

	if (lease && lease->asking)
		return NULL;
	if (lease &&
	    dn_page_lease_runs(listed_all(branch->cache), lease->node->file.key, dn_rough_ns())) {
		*node = lease_use(lease);
		return NULL;
	}
	if (!lease && create)
		lease = lease_create(branch, lower);
	if (lease)
		lease->asking = true;
	return lease;
}

/* The delegation may have lapsed unrecalled, and come back. */
static bool is_unchanged(const struct lease *lease, const struct dn_delegated *file)
{
	const struct dn_attr *cached = &lease->node->attr;

	return file->version == lease->version && file->attr.size == cached->size &&
	       !memcmp(&file->attr.mtime, &cached->mtime, sizeof(cached->mtime)) &&
	       !memcmp(&file->attr.ctime, &cached->ctime, sizeof(cached->ctime));
}

/* Takes over fresh, the node for a new lease. With file NULL the backend has refused. Returns
 * whether the lease goes on; if not, the caller disposes of it. */
static bool ask_end(struct lease *lease, const struct dn_delegated *file, struct node *fresh,
		    struct node **node)
{
	DN_GUARD(&leases_of(lease->branch)->lock);
	bool good =
		file && !lease->ended && (fresh ? listing_claim(fresh) : is_unchanged(lease, file));

	if (!good)
		lease_end(lease);
	if (fresh)
		lease->node = fresh;
	lease->asking = false;
	if (!good)
		return false;

	/* In this order, so that a delay between the two clocks shortens the lease. */
	uint64_t now = dn_rough_ns(), spent_ns = dn_monotonic_ns() - file->confirmed_ns;

	lease->version = file->version;
	if (spent_ns < DN_LEASE_NS) {
		listed(lease->node)->until = now + DN_LEASE_NS - spent_ns;
		*node = lease_use(lease);
	}
	return true;
}

struct node *cache_lease_get(struct branch *branch, struct dn_node *lower, bool ask)
{
	struct dn_layer *backend = branch->cache->backend;
	struct node *node = NULL, *fresh = NULL;
	struct lease *lease = backend->ops->delegate ? ask_begin(branch, lower, ask, &node) : NULL;
	struct dn_delegated file;

	if (!lease)
		return node;
	if (!lease->node)
		DN_CALL(backend, get, lower);

	bool granted = !DN_CALL(backend, delegate, lower, &lease->delegation, &file);

	if (granted && !lease->node)
		granted = (fresh = cache_node_create_apart(branch->cache, lower, &file.attr));
	if (!ask_end(lease, granted ? &file : NULL, fresh, &node))
		lease_dispose(&lease->disposal);
	return node;
}

bool cache_lease_stands(const struct node *node)
{
	return dn_page_lease_stands(listed_all(node->cache), node->file.key);
}

uint64_t cache_lease_key(struct branch *branch, struct dn_node *lower)
{
	DN_GUARD(&leases_of(branch)->lock);
	const struct lease *lease = lease_find(leases_of(branch), lower);

	return lease && lease->node ? lease->node->file.key : 0;
}

void cache_leases_end(struct branch *branch)
{
	struct leases *leases = leases_of(branch);
	struct lease *lease, *next;
	DN_GUARD(&leases->lock);

	DL_FOREACH_SAFE(leases->oldest, lease, next) {
		if (lease->branch == branch)
			lease_end(lease);
	}
	while (branch->leases)
		pthread_cond_wait(&leases->gone, &leases->lock);
}
