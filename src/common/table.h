/* An intrusive hash table. Unlike uthash's, an insertion cannot fail, a link takes 16 bytes, and
 * the table shrinks again: all three matter for a table with an entry per file.
 *
 * The caller locks, hashes and compares keys. A zeroed table is empty; it must not be moved.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct dn_link {
	struct dn_link *next;
	uint64_t hash;
};

struct dn_table {
	struct dn_link **buckets; /* NULL while one bucket, only, serves */
	struct dn_link *only;
	size_t mask;
	size_t count;
};

void dn_table_insert(struct dn_table *table, struct dn_link *link, uint64_t hash);
void dn_table_remove(struct dn_table *table, struct dn_link *link);

/* The links that have this hash: for (l = dn_table_find(t, h); l; l = dn_table_find_next(l)). */
struct dn_link *dn_table_find(const struct dn_table *table, uint64_t hash);
struct dn_link *dn_table_find_next(const struct dn_link *link);

/* Every link, from after == NULL, while the table does not change. */
struct dn_link *dn_table_walk(const struct dn_table *table, const struct dn_link *after);

/* Empties the table, passing each link to release (or NULL), which may free it. */
void dn_table_clear(struct dn_table *table, void (*release)(struct dn_link *link, void *context),
		    void *context);

uint64_t dn_hash_name(uint64_t seed, const char *name);
