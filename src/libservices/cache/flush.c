/* Writing one file back, in two steps: it is sent, and after the backend's commit it is settled.
 *
 * A file has one sending at a time, whose runs go in parallel. Each run is copied out first, so
 * writers carry on; a page that they change becomes unsent again, and stays dirty at settling.
 * Attributes follow the data, which would otherwise move the times that they set. What fails stays
 * dirty, to be tried again.
 *
 * If we die with a file open in Ceph, it moves the file's mtime up to that of its last write. So
 * a file keeps its record until a commit that follows its closing there. An fsync leaves that to
 * the next round, as opening the file again would double the cost of the next fsync.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <utlist.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "libservices/cache/pending.h"

#define GROUP_BLOCKS (BOUNCE_BYTES / DN_BLOCK_BYTES)
#define BRIDGE_PAGES_MAX 8
#define OWNER_FIELDS (DN_SET_UID | DN_SET_GID)

/* A group is an aligned megabyte of the file, which one thread sends. */
struct groups {
	struct sending *sending;
	uint64_t *numbers;
	size_t count;
};

static struct block *block_of(const struct node *node, uint64_t page)
{
	return cache_block_find(&node->file, page / DN_BLOCK_PAGES);
}

static bool page_is_unsent(const struct node *node, uint64_t page)
{
	const struct block *block = block_of(node, page);

	return block && block->unsent >> page % DN_BLOCK_PAGES & 1;
}

/* Whether writing the page again would change nothing. One of zeros may be a hole. */
static bool page_can_bridge(const struct node *node, uint64_t page)
{
	static const char zeros[DN_PAGE_BYTES];
	const struct block *block = block_of(node, page);

	return block_has(block, page % DN_BLOCK_PAGES) &&
	       memcmp(block_bytes(&node->cache->pool, block, page % DN_BLOCK_PAGES), zeros,
		      sizeof(zeros));
}

/* Counts the pages of the run that starts at first. It takes in short gaps between unsent pages,
 * as those cost the backend less than another write. */
static size_t run_measure(const struct node *node, uint64_t first, uint64_t end)
{
	size_t count = 0;

	for (uint64_t page = first; page < end; page++) {
		if (page_is_unsent(node, page))
			count = page - first + 1;
		else if (!count || page - first - count == BRIDGE_PAGES_MAX ||
			 !page_can_bridge(node, page))
			break;
	}
	return count;
}

static void run_gather(struct sending *sending, uint64_t first, size_t count, char *bytes)
{
	struct node *node = sending->node;

	for (uint64_t page = first; page < first + count; page++) {
		struct block *block = block_of(node, page);

		memcpy(bytes + (page - first) * DN_PAGE_BYTES,
		       block_bytes(&node->cache->pool, block, page % DN_BLOCK_PAGES),
		       DN_PAGE_BYTES);
		block->unsent &= ~(1U << page % DN_BLOCK_PAGES);
		block->sent_in = sending->number;
	}
}

static int bytes_send(struct node *node, const char *bytes, size_t size, uint64_t offset)
{
	/* A short write is followed by the one that says why. */
	for (size_t done = 0; done < size;) {
		ssize_t sent = LOWER(node, write, bytes + done, size - done, offset + done,
				     DN_AUDIENCE_PRIVATE);

		if (sent <= 0)
			return sent ? (int)sent : -EIO;
		node->cache->flushed_bytes += sent;
		done += sent;
	}
	return 0;
}

static void run_send(struct sending *sending, uint64_t first, size_t count, char *bytes)
{
	struct node *node = sending->node;
	uint64_t offset = first * DN_PAGE_BYTES;
	size_t size = dn_min(count * DN_PAGE_BYTES, node->attr.size - offset);

	run_gather(sending, first, count, bytes);
	node->lower_size = dn_max(node->lower_size, offset + size);
	node->record->fields |= DN_SET_SIZE; /* to be set outright if the commit fails */
	node->held = true;
	node_unlock(node);

	int status = bytes_send(node, bytes, size, offset);

	node_lock(node);
	cache_xattrs_sent(node, DN_SET_SIZE);
	/* The backend has moved the time, and may have cleared set-id bits. */
	cache_record_update(
		node, DN_SET_MTIME | (node->attr.mode & (S_ISUID | S_ISGID) ? DN_SET_MODE : 0));
	if (!status)
		return;
	sending->status = status;
	node->unsent_fields |= DN_SET_SIZE;
	for (uint64_t page = first; page < first + count; page++) {
		struct block *block = block_of(node, page);

		if (block)
			block->unsent |= block->dirty & 1U << page % DN_BLOCK_PAGES;
	}
}

static bool sending_is_over(const struct sending *sending)
{
	return sending->status < 0 || (sending->node->deleted && !sending->even_deleted);
}

static void group_send(void *context, size_t index)
{
	const struct groups *groups = context;
	struct sending *sending = groups->sending;
	struct node *node = sending->node;
	uint64_t page = groups->numbers[index] * BOUNCE_PAGES, end = page + BOUNCE_PAGES;
	struct bounce bounce;

	DN_GUARD(&node->file.lock);

	end = dn_min(end, dn_round_up(node->attr.size, DN_PAGE_BYTES) / DN_PAGE_BYTES);
	cache_bounce_take(&node->cache->bounces, &bounce, (end - page) * DN_PAGE_BYTES);
	while (page < end && !sending_is_over(sending)) {
		size_t count =
			run_measure(node, page, dn_min(end, page + bounce.size / DN_PAGE_BYTES));

		if (count)
			run_send(sending, page, count, bounce.bytes);
		page += dn_max(count, 1);
	}
	cache_bounce_give(&node->cache->bounces, &bounce);
}

static int number_compare(const void *a, const void *b)
{
	uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;

	return (first > second) - (first < second);
}

/* Picks the blocks that have waited longest, and sends them to the back of the queue. */
static int groups_choose(struct groups *groups)
{
	struct file *file = &groups->sending->node->file;
	size_t count = 0, max = groups->sending->blocks_max;

	for (struct block *block = file->dirty; block && count < max; block = block->next)
		count++;
	if (!count)
		return 0;
	groups->numbers = malloc(count * sizeof(*groups->numbers));
	if (!groups->numbers)
		return -ENOMEM;
	for (size_t i = 0; i < count && file->dirty; i++) {
		struct block *block = file->dirty;

		groups->numbers[i] = block->number / GROUP_BLOCKS;
		/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it misreads utlist's loop */
		DL_DELETE(file->dirty, block);
		DL_APPEND(file->dirty, block);
	}
	qsort(groups->numbers, count, sizeof(*groups->numbers), number_compare);
	for (size_t i = 0; i < count; i++) {
		if (!i || groups->numbers[i] != groups->numbers[groups->count - 1])
			groups->numbers[groups->count++] = groups->numbers[i];
	}
	return 0;
}

static void data_send(struct sending *sending)
{
	struct groups groups = {.sending = sending};

	sending->status = groups_choose(&groups);
	node_unlock(sending->node);
	cache_crew_share(&sending->node->cache->writers, groups.count, group_send, &groups);
	free(groups.numbers);
	node_lock(sending->node);
}

/* A change of owner or size may clear set-id bits, so then the mode is set again afterwards. */
static int attrs_send(struct node *node, const struct dn_attr *attr, uint32_t fields)
{
	uint32_t early =
		attr->mode & (S_ISUID | S_ISGID) ? fields & (OWNER_FIELDS | DN_SET_SIZE) : 0;
	int status = early ? LOWER(node, setattr, attr, early) : 0;

	if (early)
		fields = (fields & ~early) | DN_SET_MODE;
	return status < 0 ? status : LOWER(node, setattr, attr, fields);
}

/* Sends those of fields that are unsent, and all of again. */
static int attrs_flush(struct node *node, uint32_t fields, uint32_t again)
{
	struct dn_attr attr = node->attr;

	fields &= node->unsent_fields;
	node->unsent_fields &= ~fields;
	if (!fields && !again)
		return 0;
	if (fields & DN_SET_SIZE) {
		node->lower_size = attr.size;
		fields |= DN_SET_MTIME;
	}
	node->attr_sent_in = ++node->sendings;
	node_unlock(node);

	int status = attrs_send(node, &attr, fields | again);

	node_lock(node);
	cache_xattrs_sent(node, fields);
	/* A backend that will never take this owner must not hold up the rest for ever, nor get
	 * set-id bits that were meant for that owner. */
	if (status == -EPERM || status == -EINVAL) {
		if (fields & OWNER_FIELDS && S_ISREG(node->type))
			node->attr.mode &= ~(S_ISUID | S_ISGID);
		fields = fields & OWNER_FIELDS ? fields & ~OWNER_FIELDS : 0;
	}
	if (status < 0)
		node->unsent_fields |= fields;
	return status;
}

int cache_flush_attrs(struct node *node, uint32_t fields)
{
	return attrs_flush(node, fields, 0);
}

static void file_close(struct node *node)
{
	node->held = node->fills;
	node_unlock(node);
	node_idle(node);
	node_lock(node);
}

static bool has_pending(const struct node *node)
{
	return node->directory ? node->directory->has_pending : node->pending != NULL;
}

/* A file's own name, or those in a directory. */
static int names_send(const struct sending *sending)
{
	struct node *node = sending->node;

	if (!has_pending(node))
		return 0;
	node_unlock(node);

	int status = node->directory ? cache_deliver_names(node, sending->files_wait)
				     : cache_deliver_file(node);

	node_lock(node);
	return status;
}

/* Files that are still to come would move a directory's time again. */
static bool attrs_wait(const struct sending *sending)
{
	const struct node *node = sending->node;

	return node->pending ||
	       (sending->files_wait && has_pending(node) && node->unsent_fields == DN_SET_MTIME);
}

int cache_error_take(struct node *node)
{
	struct branch *branch = node->branch;
	int error = node->error;

	node->error = 0;
	if (!error || !branch || node->error_reports != branch->reports)
		return 0;
	branch->failed_nodes--;
	return error;
}

static void error_note(struct node *node, int error)
{
	DN_GUARD(&node->cache->lock);

	cache_error_take(node);
	if (!node->branch)
		return;
	node->error = node->branch->error = error;
	node->error_reports = node->branch->reports;
	node->branch->failed_nodes++;
	node->branch->failed_ns = dn_monotonic_ns();
}

static void node_send(struct sending *sending, bool closing)
{
	struct node *node = sending->node;

	DN_GUARD(&node->file.lock);

	while (node->record && (node->sending || node->exclusive))
		node_wait(node);
	if (!node->record)
		return;

	DN_ON_ACCOUNT(node->account);

	node->sending = true;
	sending->number = ++node->sendings;
	sending->status = names_send(sending);
	if (!sending->status)
		data_send(sending);
	closing &= node->held && !node->deleted && !node->pending;
	if (closing)
		file_close(node);
	if (!node->deleted && !attrs_wait(sending)) {
		/* The time goes again, so that the commit has an answer to wait for. */
		int status = attrs_flush(node, sending->status ? ~DN_SET_SIZE : ~0,
					 closing ? DN_SET_MTIME : 0);

		if (!sending->status)
			sending->status = status;
	}
	/* Now, as an fsync may end before our commit, and will not resend what was refused. */
	if (sending->status < 0)
		error_note(node, sending->status);
	sending->number = node->sendings;
	node->sending = false;
	pthread_cond_broadcast(&node->changed);
}

void cache_flush_send(struct sending *sending)
{
	node_send(sending, true);
}

/* The backend may have lost anything that it was sent. */
static void node_unsend(struct node *node)
{
	for (struct block *block = node->file.dirty; block; block = block->next)
		block->unsent = block->dirty;
	node->unsent_fields |= node->record->fields;
}

/* A later sending's pages are left for the commit that follows it. */
static bool blocks_settle(struct node *node, uint64_t number)
{
	struct block *block, *next;
	bool cleaned = false;

	DL_FOREACH_SAFE(node->file.dirty, block, next) {
		if (block->sent_in <= number && block->dirty != block->unsent) {
			cache_block_clean(&node->cache->pool, block, ~block->unsent);
			cleaned = true;
		}
	}
	return cleaned;
}

static bool record_settle(struct node *node, uint64_t number)
{
	if (node->file.dirty || node->sending || node->exclusive || has_pending(node) ||
	    (!node->deleted && (node->held || node->unsent_fields || node->attr_sent_in > number)))
		return false;

	DN_GUARD(&node->cache->lock);

	cache_record_close(node);
	return true;
}

bool cache_flush_settle(struct sending *sending, int committed)
{
	struct node *node = sending->node;
	bool cleaned = false;

	if (!sending->status && committed < 0) {
		sending->status = committed;
		error_note(node, committed);
	}

	node_lock(node);
	if (sending->number && node->record && committed < 0) {
		node_unsend(node);
	} else if (sending->number && node->record) {
		cleaned = blocks_settle(node, sending->number);
		cleaned |= record_settle(node, sending->number);
	}

	bool idle = node->idle_owed && !node->record;

	node->idle_owed &= !idle;
	node_unlock(node);
	if (idle)
		node_idle(node);
	return cleaned;
}

int cache_flush_node(struct node *node, bool durable)
{
	struct sending sending = {.node = node, .blocks_max = SIZE_MAX};

	node_send(&sending, !durable);
	if (!durable && !sending.number)
		return 0;
	if (!node->lower)
		cache_flush_settle(&sending, 0);
	else
		cache_flush_settle(&sending, durable ? LOWER(node, fsync)
						     : DN_CALL(node->cache->backend, commit));

	DN_GUARD(&node->cache->lock);
	int earlier = durable ? cache_error_take(node) : 0;

	return sending.status < 0 ? sending.status : earlier;
}
