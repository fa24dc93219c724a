/* Taking over from a service that died.
 *
 * Its arena is sealed, so we copy the dirty pages into ours, as ordinary writes. Until ours is
 * settled we have changed nothing of its, and our successor would start from
 * the same place. The files become orphans: dirty nodes without a branch, which write-back treats
 * like any others, and which an exclusive branch adopts when a lookup meets them.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/log.h"
#include "libservices/cache/pending.h"

struct survivor {
	struct dn_link link; /* by its old key */
	const struct record *record;
	uint64_t size;
	struct node *node;
};

struct recovery {
	struct dn_cache *cache;
	const char *prefix;
	struct dn_region index;
	struct dn_region segments[DN_SEGMENTS_MAX];
	struct dn_table by_key;
	size_t count;
	struct survivor survivors[];
};

uint64_t dn_cache_tree_tag(const char *path)
{
	return XXH3_64bits(path, strlen(path)) | LEDGER_TAGGED;
}

static struct timespec time_recall(const struct record_time *kept)
{
	return (struct timespec){kept->seconds, kept->nanoseconds};
}

/* Our writes moved the times, so this comes last; but also first, in case we run short of room and
 * write the file back meanwhile. */
static int attrs_restore(const struct survivor *survivor)
{
	const struct record *record = survivor->record;
	struct node *node = survivor->node;
	struct dn_attr attr = {
		.size = survivor->size,
		.mode = record->mode,
		.uid = record->uid,
		.gid = record->gid,
		.atime = time_recall(&record->atime),
		.mtime = time_recall(&record->mtime),
	};
	uint32_t fields = record->fields;

	if (S_ISREG(node->type) && attr.size != node->attr.size)
		fields |= DN_SET_SIZE | DN_SET_MTIME;
	else
		fields &= ~DN_SET_SIZE;

	int status = cache_setattr(node, &attr, fields);

	DN_GUARD(&node->file.lock);

	node->attr.ctime = time_recall(&record->ctime);
	if (node->record)
		cache_record_update(node, 0);
	return status;
}

static bool time_is_sound(const struct record_time *kept, bool counts)
{
	return !counts || (uint64_t)kept->nanoseconds < DN_NS_PER_S;
}

static bool record_is_sound(const struct record *record)
{
	return record->size <= INT64_MAX &&
	       time_is_sound(&record->atime, record->fields & DN_SET_ATIME) &&
	       time_is_sound(&record->mtime, record->fields & DN_SET_MTIME);
}

/* Its node has been set. */
static int survivor_add(struct recovery *recovery, const struct record *record, uint64_t size)
{
	struct survivor *survivor = &recovery->survivors[recovery->count++];

	survivor->record = record;
	survivor->size = size;
	dn_table_insert(&recovery->by_key, &survivor->link, record->key);
	return attrs_restore(survivor);
}

static int survivor_find(struct recovery *recovery, const struct record *record)
{
	struct dn_cache *cache = recovery->cache;
	struct survivor *survivor = &recovery->survivors[recovery->count];
	uint64_t stamp = cache_nodes_stamp(cache);
	struct dn_node *lower;
	struct dn_attr attr;

	if (!record_is_sound(record))
		return -EUCLEAN;
	if (record->tree & LEDGER_TAGGED && cache->inherits &&
	    !cache->inherits(cache->inherits_context, record->tree))
		return 0;

	int status = DN_CALL(cache->backend, token_find, &record->token, &lower, &attr);

	if (status < 0)
		return status == -ESTALE ? 0 : status;
	if (!attr.nlink) {
		DN_CALL(cache->backend, put, lower);
		return 0;
	}
	status = cache_node_obtain(cache, NULL, lower, &attr, stamp, &survivor->node);
	if (status < 0)
		return status;
	survivor->node->orphan_tag = record->tree;
	return survivor_add(recovery, record,
			    attr.size <= record->cut ? dn_min(record->cut, record->size)
						     : record->size);
}

static int undelivered_restore(struct recovery *recovery, struct node *dir,
			       const struct name_record *kept, const struct record *record)
{
	struct dn_attr attr = {.ino = record->ino,
			       .mode = record->mode,
			       .nlink = 1,
			       .uid = record->uid,
			       .gid = record->gid};

	if (!record->key || !record_is_sound(record) || !S_ISREG(attr.mode) ||
	    dn_table_find(&recovery->by_key, record->key))
		return -EUCLEAN;

	int status =
		cache_pending_restore(dir, kept, &attr, &recovery->survivors[recovery->count].node);

	return status < 0 ? status : survivor_add(recovery, record, record->size);
}

static int name_restore(struct recovery *recovery, const struct ledger *old,
			const struct name_record *kept)
{
	struct dn_link *link = dn_table_find(&recovery->by_key, kept->dir);
	struct node *dir = link ? DN_CONTAINER(link, struct survivor, link)->node : NULL, *none;

	if (!dir)
		return 0;
	if (!dir->directory || kept->file > old->record_count ||
	    !memchr(kept->text, '\0', sizeof(kept->text)))
		return -EUCLEAN;
	if (!kept->file)
		return cache_pending_restore(dir, kept, NULL, &none);

	const struct record *record = &old->records[kept->file - 1];

	return record->ino ? undelivered_restore(recovery, dir, kept, record) : 0;
}

static int page_restore(struct recovery *recovery, const struct survivor *survivor, uint64_t offset,
			uint32_t frame)
{
	const struct dn_page_index *index = recovery->index.base;
	uint64_t at = frame * DN_PAGE_BYTES, slot = at / index->segment_bytes;
	uint64_t size = survivor->size;

	if (offset >= size)
		return 0;
	if (slot >= DN_SEGMENTS_MAX || !S_ISREG(survivor->node->type))
		return -EUCLEAN;

	struct dn_region *segment = &recovery->segments[slot];

	if (!segment->base) {
		int fd = dn_keeper_get(recovery->cache->pool.arena->keeper,
				       cache_segment_name(recovery->prefix, slot).text);
		int status = fd < 0 ? fd : dn_region_open(segment, fd, DN_REGION_PUBLISHED);

		if (status < 0)
			return status;
	}
	if (segment->size != index->segment_bytes)
		return -EUCLEAN;

	ssize_t written =
		cache_write(survivor->node, (char *)segment->base + at % index->segment_bytes,
			    dn_min(DN_PAGE_BYTES, size - offset), offset, DOMAIN_PRIVATE);

	return written < 0 ? (int)written : 0;
}

static int block_restore(struct recovery *recovery, const struct dn_page_block *block)
{
	struct dn_link *link = dn_table_find(&recovery->by_key, block->key);
	int status = 0;

	for (unsigned page = 0; link && !status && page < DN_BLOCK_PAGES; page++) {
		uint32_t entry = block->entries[page];

		if (entry & DN_ENTRY_DIRTY)
			status = page_restore(recovery, DN_CONTAINER(link, struct survivor, link),
					      block->number * DN_BLOCK_BYTES + page * DN_PAGE_BYTES,
					      (entry & DN_ENTRY_FRAME) - 1);
	}
	return status;
}

static int pages_restore(struct recovery *recovery)
{
	int status = cache_old_index_open(recovery->cache->pool.arena, &recovery->index);
	const struct dn_page_index *index = recovery->index.base;

	/* Blocks come into use in order, and one that has been used has a version. */
	for (uint32_t i = 1; !status && i < index->block_count && index->blocks[i].version; i++)
		status = block_restore(recovery, &index->blocks[i]);
	return status;
}

static int recovery_run(struct recovery *recovery, const struct ledger *old)
{
	const struct name_record *names = ledger_names(old);
	int status = 0;

	for (uint32_t i = 0; !status && i < old->record_count; i++) {
		if (old->records[i].key && !old->records[i].ino)
			status = survivor_find(recovery, &old->records[i]);
	}
	for (uint32_t i = 0; !status && i < old->record_count && *names[i].text; i++) {
		if (names[i].dir)
			status = name_restore(recovery, old, &names[i]);
	}
	if (!status && recovery->count)
		status = pages_restore(recovery);
	for (size_t i = 0; !status && i < recovery->count; i++)
		status = attrs_restore(&recovery->survivors[i]);
	return status;
}

int cache_recover(struct dn_cache *cache, const struct ledger *old, struct dn_error *error)
{
	struct recovery *recovery =
		calloc(1, sizeof(*recovery) + old->record_count * sizeof(struct survivor));
	int status = -ENOMEM;

	if (recovery) {
		recovery->cache = cache;
		recovery->prefix = ledger_prefix(old->epoch);
		status = recovery_run(recovery, old);
		dn_table_clear(&recovery->by_key, NULL, NULL);
		for (size_t i = 0; i < recovery->count; i++)
			cache_node_put(recovery->survivors[i].node);
		for (size_t slot = 0; slot < DN_SEGMENTS_MAX; slot++)
			dn_region_close(&recovery->segments[slot]);
		dn_region_close(&recovery->index);
		free(recovery);
	}
	if (status < 0)
		return dn_fail(error, status,
			       "cannot take over the changes that the last service had not written "
			       "back: %s. They are kept while the pool runs; check the backend",
			       strerror(-status));
	return 0;
}

int cache_orphan_flush(struct dn_cache *cache, struct dn_node *lower, struct dn_attr *attr)
{
	struct node *orphan = cache->orphans ? cache_node_find(cache, NULL, attr->ino) : NULL;

	if (!orphan)
		return 0;

	int status = cache_flush_node(orphan, false);

	cache_node_put(orphan);
	return status < 0 ? status : DN_CALL(cache->backend, getattr, lower, attr);
}

/* Returns a reference to a dirty orphan of the tree, or NULL. */
static struct node *orphan_find(struct dn_cache *cache, const char *path)
{
	uint64_t tag = dn_cache_tree_tag(path);
	DN_GUARD(&cache->lock);

	for (struct node *node = cache->dirty.head; node && cache->orphans; node = node->next) {
		if (!node->branch && node->orphan_tag == tag) {
			cache_node_get_locked(node);
			return node;
		}
	}
	return NULL;
}

static bool has_orphans(struct dn_cache *cache, const char *path)
{
	struct node *orphan = orphan_find(cache, path);

	if (!orphan)
		return false;
	cache_node_put(orphan);
	return true;
}

int dn_cache_tree_drain(struct dn_cache *cache, const char *path)
{
	int status = has_orphans(cache, path) ? dn_cache_drain(cache) : 0;

	/* The failure may be another tree's. */
	return status < 0 && has_orphans(cache, path) ? status : 0;
}

void dn_cache_tree_discard(struct dn_cache *cache, const char *path)
{
	size_t count = cache_pending_abandon(cache, NULL, dn_cache_tree_tag(path));

	for (struct node *orphan; (orphan = orphan_find(cache, path)); count++) {
		cache_orphan_discard(orphan);
		cache_node_put(orphan);
	}
	if (count)
		dn_log("lost recovered changes to %zu files under %s, which could not be written "
		       "back",
		       count, path);
}
