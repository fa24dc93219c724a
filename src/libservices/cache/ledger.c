/* Keeping the ledger; ledger.h has its rules. */
#include <string.h>
#include <sys/stat.h>

#include "common/cleanup.h"
#include "libservices/cache/state.h"

/* Release keeps our stores in the program's order, which is all that a successor needs. */
#define KEEP(word, value) atomic_store_explicit(word, value, memory_order_release)

int cache_ledger_create(struct dn_cache *cache, uint64_t epoch)
{
	int status = dn_region_create(&cache->ledger_region, "danaus-ledger",
				      sizeof(struct ledger) + LEDGER_RECORDS * LEDGER_ENTRY_BYTES,
				      DN_REGION_KEPT);

	if (status < 0)
		return status;
	cache->ledger = cache->ledger_region.base;
	*cache->ledger = (struct ledger){LEDGER_FORMAT, LEDGER_RECORDS, epoch};
	return 0;
}

static void time_keep(struct record_time *kept, struct timespec time)
{
	KEEP(&kept->seconds, time.tv_sec);
	KEEP(&kept->nanoseconds, time.tv_nsec);
}

void cache_record_update(struct node *node, uint32_t fields)
{
	struct record *record = node->record;

	KEEP(&record->size, node->attr.size);
	KEEP(&record->uid, node->attr.uid);
	KEEP(&record->gid, node->attr.gid);
	KEEP(&record->mode, node->attr.mode);
	time_keep(&record->atime, node->attr.atime);
	time_keep(&record->mtime, node->attr.mtime);
	time_keep(&record->ctime, node->attr.ctime);
	KEEP(&record->fields, record->fields | fields);
	node->unsent_fields |= fields;
}

void cache_record_cut(struct node *node, uint64_t size)
{
	KEEP(&node->record->cut, size);
}

static bool record_assign(struct node *node, const struct dn_token *token)
{
	struct dn_cache *cache = node->cache;

	DN_GUARD(&cache->lock);
	struct record *record = cache->free_records;
	size_t dirty = cache->dirty.count + cache->dirty_deleted.count;

	/* A dirty file pins a node here and one in the backend. */
	if (dirty >= cache->dirty_nodes_max ||
	    !cache_dirt_allowed(cache, cache->dirty_files_of, dn_account_current(), dirty,
				cache->dirty_nodes_max))
		return false;
	if (record)
		cache->free_records = record->next_free;
	else if (cache->records_touched < LEDGER_RECORDS)
		record = &cache->ledger->records[cache->records_touched++];
	else
		return false;
	node->record = record;
	node->account = dn_account_current();
	cache->dirty_files_of[node->account]++;
	node->was_changed = true;
	if (token)
		record->token = *token;
	KEEP(&record->ino, token ? 0 : node->ino);
	record->tree = node->branch ? node->branch->tag : node->orphan_tag;
	node->held = S_ISREG(node->type);
	KEEP(&record->fields, node->held ? DN_SET_MTIME : 0);
	cache_record_cut(node, LEDGER_NO_CUT);
	cache_record_update(node, 0);
	KEEP(&record->key, node->file.key);
	cache_writeback_schedule(node);
	dn_account_defer(1, 0); /* its attributes */
	return true;
}

int cache_record_open(struct node *node)
{
	struct dn_token token;

	if (dn_likely(node->record))
		return 0;
	node_unlock(node);

	int status = LOWER(node, token_make, &token);

	node_lock(node);
	while (!status && !node->record && !record_assign(node, &token)) {
		node_unlock(node);
		status = cache_writeback_await(node->cache);
		node_lock(node);
	}
	return status;
}

bool cache_record_open_undelivered(struct node *node)
{
	if (!record_assign(node, NULL))
		return false;
	cache_record_update(node, DN_SET_ATIME | DN_SET_MTIME);
	return true;
}

void cache_record_deliver(struct node *node, const struct dn_token *token)
{
	node->record->token = *token;
	KEEP(&node->record->ino, 0);
}

void cache_record_close(struct node *node)
{
	struct dn_cache *cache = node->cache;

	KEEP(&node->record->key, 0);
	node->record->next_free = cache->free_records;
	cache->free_records = node->record;
	node->record = NULL;
	cache->dirty_files_of[node->account]--;
	cache_node_enlist(node, NULL);
}

struct name_record *cache_name_record_open(struct dn_cache *cache, const char *text, size_t limit)
{
	DN_GUARD(&cache->lock);
	struct name_record *kept = cache->free_names;

	if (cache->pending_count >= dn_min(limit, LEDGER_RECORDS))
		return NULL;
	if (kept)
		cache->free_names = kept->next_free;
	else
		kept = &ledger_names(cache->ledger)[cache->pending_count];
	cache->pending_count++;
	strcpy(kept->text, text);
	return kept;
}

void cache_name_record_set(struct name_record *kept, const struct node *dir,
			   const struct node *file)
{
	KEEP(&kept->file, file ? 1 + file->record - dir->cache->ledger->records : 0);
	KEEP(&kept->dir, dir->file.key);
}

void cache_name_record_close(struct dn_cache *cache, struct name_record *kept)
{
	KEEP(&kept->dir, 0);

	DN_GUARD(&cache->lock);

	kept->next_free = cache->free_names;
	cache->free_names = kept;
	cache->pending_count--;
}
