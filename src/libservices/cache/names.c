/* Names and listings. They share one bound, and are forgotten a directory at a time. */
#include "libservices/cache/names.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "common/cleanup.h"
#include "libservices/cache/pending.h"

struct listing {
	struct names names;
	struct names pending; /* as it began; they may be delivered meanwhile */
	size_t bytes_max;     /* a larger listing is passed on, not kept */
	dn_list_visitor *visit;
	void *context;
};

/* With malloc's header and a share of the buckets. */
static size_t name_cost(const char *text)
{
	return sizeof(struct name) + strlen(text) + 24;
}

static struct name *name_find(const struct names *names, const char *text)
{
	struct dn_link *link = dn_table_find(&names->table, dn_hash_name(0, text));

	while (link && strcmp(DN_CONTAINER(link, struct name, link)->text, text))
		link = dn_table_find_next(link);
	return link ? DN_CONTAINER(link, struct name, link) : NULL;
}

static void name_store(struct names *names, const char *text, uint64_t ino, uint32_t type)
{
	struct name *name = name_find(names, text);

	if (!type && names->complete) {
		if (!name)
			return;
		names->bytes -= name_cost(text);
		dn_table_remove(&names->table, &name->link);
		free(name);
		return;
	}
	if (!name) {
		name = malloc(offsetof(struct name, text) + strlen(text) + 1);
		if (!name) {
			names->complete = false;
			return;
		}
		strcpy(name->text, text);
		names->bytes += name_cost(text);
		dn_table_insert(&names->table, &name->link, dn_hash_name(0, text));
	}
	name->ino = ino;
	name->type = type;
}

static void name_free(struct dn_link *link, void *unused)
{
	(void)unused;
	free(DN_CONTAINER(link, struct name, link));
}

static void names_clear(struct names *names)
{
	dn_table_clear(&names->table, name_free, NULL);
	*names = (struct names){0};
}

static void directory_account(struct directory *directory, size_t bytes_before)
{
	struct dn_cache *cache = directory->node->cache;

	if (!directory->listed) {
		DN_GUARD(&cache->lock);

		directory->listed = true;
		directory->payer = cache_payer(cache->pool.arena);
		DL_APPEND(cache->tenants[directory->payer].directories, directory);
	}
	cache->name_bytes += directory->names.bytes - bytes_before;
	cache->tenants[directory->payer].name_bytes += directory->names.bytes - bytes_before;
}

int cache_names_find(struct node *dir, const char *text, const struct name **name)
{
	struct directory *directory = dir->directory;

	directory->used = true;
	*name = name_find(&directory->names, text);
	if (*name)
		return (*name)->type ? 1 : -ENOENT;
	return directory->names.complete ? -ENOENT : 0;
}

void cache_names_set(struct node *dir, const char *text, uint64_t ino, uint32_t type)
{
	size_t before = dir->directory->names.bytes;

	name_store(&dir->directory->names, text, ino, type);
	directory_account(dir->directory, before);
}

void cache_names_forget(struct node *dir)
{
	struct directory *directory = dir->directory;
	struct dn_cache *cache = dir->cache;

	cache->name_bytes -= directory->names.bytes;
	cache->tenants[directory->payer].name_bytes -= directory->names.bytes;
	names_clear(&directory->names);
	if (!directory->listed)
		return;
	directory->listed = false;

	DN_GUARD(&cache->lock);

	DL_DELETE(cache->tenants[directory->payer].directories, directory);
}

/* Returns, locked, a directory that has not been used lately; or NULL. */
static struct node *victim_find(struct dn_cache *cache)
{
	DN_GUARD(&cache->lock);

	return cache_idle_directory(cache);
}

void cache_names_trim(struct dn_cache *cache)
{
	for (struct node *dir;
	     cache->name_bytes > cache->name_bytes_max && (dir = victim_find(cache));) {
		cache_names_forget(dir);
		node_unlock(dir);
	}
}

static bool claim_covers(const struct claim *claim, const char *name)
{
	return name && (!claim->names[0] || !strcmp(claim->names[0], name) ||
			(claim->names[1] && !strcmp(claim->names[1], name)));
}

static bool claim_must_wait(const struct directory *directory, const struct claim *claim)
{
	for (const struct claim *other = directory->claims; other != claim; other = other->next) {
		if (!claim->names[0] || claim_covers(other, claim->names[0]) ||
		    claim_covers(other, claim->names[1]))
			return true;
	}
	return false;
}

void cache_names_claim(struct node *dir, struct claim *claim)
{
	DL_APPEND(dir->directory->claims, claim);
	while (claim_must_wait(dir->directory, claim))
		node_wait(dir);
}

void cache_names_release(struct node *dir, struct claim *claim)
{
	DL_DELETE(dir->directory->claims, claim);
	pthread_cond_broadcast(&dir->changed);
}

static int listing_add(void *context, const char *text, uint64_t ino, uint32_t type)
{
	struct listing *listing = context;

	if (!type || listing->names.bytes > listing->bytes_max)
		listing->names.complete = false;
	if (listing->names.complete)
		name_store(&listing->names, text, ino, type);
	return listing->visit(listing->context, text, ino, type);
}

static int listing_add_pending(struct listing *listing, const struct dn_table *table)
{
	int status = 0;

	for (struct dn_link *link = NULL; !status && (link = dn_table_walk(table, link));) {
		const struct pending *pending = DN_CONTAINER(link, struct pending, link);
		const char *text = pending->kept->text;

		name_store(&listing->pending, text, 0, 0);
		if (!name_find(&listing->pending, text))
			status = -ENOMEM;
		else if (pending->file)
			status =
				listing_add(listing, text, pending->file->ino, pending->file->type);
	}
	return status;
}

static int listing_add_lower(void *context, const char *text, uint64_t ino, uint32_t type)
{
	struct listing *listing = context;

	return name_find(&listing->pending, text) ? 0 : listing_add(listing, text, ino, type);
}

/* With the lock, which it lets go of meanwhile, and a claim on the whole directory. */
static int listing_load(struct node *dir, dn_list_visitor *visit, void *context)
{
	struct listing listing = {.names.complete = true,
				  .bytes_max = dir->cache->name_bytes_max * 2 / 3,
				  .visit = visit,
				  .context = context};
	int status = listing_add_pending(&listing, &dir->directory->pending);

	node_unlock(dir);
	if (!status)
		status = LOWER(dir, list, listing_add_lower, &listing);
	names_clear(&listing.pending);
	node_lock(dir);
	if (status || !listing.names.complete) {
		names_clear(&listing.names);
		return status;
	}
	cache_names_forget(dir);
	dir->directory->names = listing.names;
	directory_account(dir->directory, 0);
	return 0;
}

static int listing_visit(const struct names *names, dn_list_visitor *visit, void *context)
{
	int status = 0;

	for (struct dn_link *link = NULL; !status && (link = dn_table_walk(&names->table, link));) {
		const struct name *name = DN_CONTAINER(link, struct name, link);

		status = visit(context, name->text, name->ino, name->type);
	}
	return status;
}

int cache_list(struct node *dir, dn_list_visitor *visit, void *context)
{
	struct names *names = &dir->directory->names;
	struct claim claim = {0};

	node_lock(dir);
	dir->directory->used = true;

	bool claimed = !names->complete;

	if (claimed)
		cache_names_claim(dir, &claim);

	int status = names->complete ? listing_visit(names, visit, context)
				     : listing_load(dir, visit, context);

	if (claimed)
		cache_names_release(dir, &claim);
	node_unlock(dir);
	cache_names_trim(dir->cache);
	return status;
}
