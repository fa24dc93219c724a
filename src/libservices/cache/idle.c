/* Which files and names the cache forgets when it has too many.
 *
 * Each account has its own lists, and the loser is the one that holds most for its weight. What
 * belongs to no mount, or to one that has gone, goes before that.
 */
#include <utlist.h>

#include "libservices/cache/names.h"

typedef size_t holding_of(const struct tenant *tenant);

struct ranking {
	struct tenant *vacant;	 /* one that has no mount, but holds something; or NULL */
	struct tenant *heaviest; /* of the others; or NULL */
	uint64_t weight;	 /* the heaviest's */
	uint64_t weights;	 /* of all those others */
};

static size_t idle_count(const struct tenant *tenant)
{
	return tenant ? tenant->idle_bare.count + tenant->idle_with_data.count : 0;
}

static size_t name_bytes(const struct tenant *tenant)
{
	return tenant->directories ? tenant->name_bytes : 0;
}

static struct ranking tenants_rank(struct dn_cache *cache, holding_of *holding)
{
	const struct dn_arena *arena = cache->pool.arena;
	struct ranking ranking = {0};
	uint64_t most = 0;

	for (dn_account account = 0; !account || account < arena->accounts_end; account++) {
		struct tenant *tenant = &cache->tenants[account];
		uint64_t held = holding(tenant), weight = dn_account_weight(account);

		if (!held)
			continue;
		if (!arena->admitted[account]) {
			ranking.vacant = tenant;
			continue;
		}
		ranking.weights += weight;
		if (!ranking.heaviest || held * ranking.weight > most * weight) {
			ranking.heaviest = tenant;
			ranking.weight = weight;
			most = held;
		}
	}
	return ranking;
}

static double idle_load(const struct dn_cache *cache, dn_account account, size_t more)
{
	return (double)(idle_count(&cache->tenants[account]) + more) / dn_account_weight(account);
}

/* The user of the file that has fewest idle files for its weight. */
static dn_account user_lightest(const struct node *node)
{
	const struct dn_cache *cache = node->cache;
	dn_account best = DN_ACCOUNT_POOL;

	for (unsigned i = 0; i < FILE_USERS; i++) {
		dn_account user = cache_file_user(cache->pool.arena, &node->file, i);

		if (user && (!best || idle_load(cache, user, 1) < idle_load(cache, best, 1)))
			best = user;
	}
	return best;
}

static void idle_enlist(struct node *node, dn_account account)
{
	struct tenant *tenant = &node->cache->tenants[account];

	cache_node_enlist(node, node->had_data ? &tenant->idle_with_data : &tenant->idle_bare);
}

void cache_idle_add(struct node *node)
{
	idle_enlist(node, user_lightest(node));
}

static size_t bare_count(const struct tenant *tenant)
{
	return tenant ? tenant->idle_bare.count : 0;
}

/* A walk over a large tree must not push out the files whose data is cached. */
static struct node *idle_oldest(struct dn_cache *cache, struct tenant **loser)
{
	struct ranking ranking = tenants_rank(cache, idle_count);
	struct tenant *first = ranking.vacant, *second = ranking.heaviest;

	if (first && idle_count(second) * dn_max(ranking.weights, 2 * ranking.weight) <=
			     cache->idle_nodes_max * ranking.weight)
		second = NULL;
	if (bare_count(first) + bare_count(second) > (idle_count(first) + idle_count(second)) / 4) {
		*loser = bare_count(first) ? first : second;
		return *loser ? (*loser)->idle_bare.head : NULL;
	}
	*loser = idle_count(first) > bare_count(first) ? first : second;
	return *loser ? (*loser)->idle_with_data.head : NULL;
}

struct node *cache_idle_surplus(struct dn_cache *cache)
{
	if (cache->idle_count <= cache->idle_nodes_max)
		return NULL;
	/* A file that a lighter mount has used too passes to that one, which evens their loads. */
	for (int passed = 0;; passed++) {
		struct tenant *loser;
		struct node *node = idle_oldest(cache, &loser);

		if (!node || passed == (int)cache->idle_count)
			return node;

		dn_account holder = loser - cache->tenants, heir = user_lightest(node);

		if (!heir || (cache->pool.arena->admitted[holder] &&
			      idle_load(cache, heir, 1) * 4 > idle_load(cache, holder, 0) * 3))
			return node;
		idle_enlist(node, heir);
	}
}

static double name_load(const struct dn_cache *cache, dn_account account, size_t more)
{
	return (double)(cache->tenants[account].name_bytes + more) / dn_account_weight(account);
}

/* With its lock: gives the directory to another of its users, if that is much the lighter. */
static bool directory_bequeath(struct directory *directory)
{
	struct dn_cache *cache = directory->node->cache;
	const struct dn_arena *arena = cache->pool.arena;
	size_t bytes = directory->names.bytes;

	for (unsigned i = 0; i < FILE_USERS; i++) {
		dn_account heir = cache_file_user(arena, &directory->node->file, i);

		if (!heir ||
		    (arena->admitted[directory->payer] &&
		     name_load(cache, heir, bytes) * 4 > name_load(cache, directory->payer, 0) * 3))
			continue;
		cache->tenants[directory->payer].name_bytes -= bytes;
		cache->tenants[heir].name_bytes += bytes;
		directory->payer = heir;
		return true;
	}
	return false;
}

struct node *cache_idle_directory(struct dn_cache *cache)
{
	for (int tries = 64; tries; tries--) {
		struct ranking ranking = tenants_rank(cache, name_bytes);
		struct tenant *loser = ranking.vacant ?: ranking.heaviest;
		struct directory *directory = loser ? loser->directories : NULL;

		/* Against the order of locks, so we may only try. */
		if (!directory || pthread_mutex_trylock(&directory->node->file.lock))
			return NULL;
		if (tries == 1 || (!directory_bequeath(directory) && !directory->used))
			return directory->node;
		directory->used = false;
		DL_DELETE(loser->directories, directory);
		DL_APPEND(cache->tenants[directory->payer].directories, directory);
		node_unlock(directory->node);
	}
	return NULL;
}
