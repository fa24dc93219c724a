#include "common/table.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

static struct dn_link **bucket_of(const struct dn_table *table, uint64_t hash)
{
	return table->buckets ? &table->buckets[hash & table->mask]
			      : (struct dn_link **)&table->only;
}

static void push(struct dn_link *link, void *context)
{
	struct dn_table *table = context;
	struct dn_link **bucket = bucket_of(table, link->hash);

	link->next = *bucket;
	*bucket = link;
	table->count++;
}

/* Without memory the table keeps its size, and only gets slower. */
static void resize(struct dn_table *table, size_t bucket_count)
{
	struct dn_table resized = {.mask = bucket_count - 1};

	if (bucket_count > 1 && !(resized.buckets = calloc(bucket_count, sizeof(struct dn_link *))))
		return;
	dn_table_clear(table, push, &resized);
	*table = resized;
}

void dn_table_insert(struct dn_table *table, struct dn_link *link, uint64_t hash)
{
	if (table->count > table->mask + 3)
		resize(table, (table->mask + 1) * 4);
	link->hash = hash;
	push(link, table);
}

void dn_table_remove(struct dn_table *table, struct dn_link *link)
{
	struct dn_link **at = bucket_of(table, link->hash);

	while (*at != link)
		at = &(*at)->next;
	*at = link->next;
	if (!--table->count)
		dn_table_clear(table, NULL, NULL);
	else if (table->count < table->mask / 16)
		resize(table, (table->mask + 1) / 4);
}

static struct dn_link *first_with(struct dn_link *link, uint64_t hash)
{
	while (link && link->hash != hash)
		link = link->next;
	return link;
}

struct dn_link *dn_table_find(const struct dn_table *table, uint64_t hash)
{
	return first_with(*bucket_of(table, hash), hash);
}

struct dn_link *dn_table_find_next(const struct dn_link *link)
{
	return first_with(link->next, link->hash);
}

struct dn_link *dn_table_walk(const struct dn_table *table, const struct dn_link *after)
{
	if (after && after->next)
		return after->next;
	for (size_t i = after ? (after->hash & table->mask) + 1 : 0; i <= table->mask; i++) {
		if (*bucket_of(table, i))
			return *bucket_of(table, i);
	}
	return NULL;
}

void dn_table_clear(struct dn_table *table, void (*release)(struct dn_link *link, void *context),
		    void *context)
{
	struct dn_table old = *table;

	*table = (struct dn_table){0};
	for (size_t i = 0; release && i <= old.mask; i++) {
		for (struct dn_link *link = *bucket_of(&old, i), *next; link; link = next) {
			next = link->next;
			release(link, context);
		}
	}
	free(old.buckets);
}

uint64_t dn_hash_name(uint64_t seed, const char *name)
{
	return XXH3_64bits_withSeed(name, strlen(name), seed);
}
