/* Fetching pages from the backend, on demand and ahead of it.
 *
 * An absent page is one that the backend has right. A fill claims a run of them, and whoever would
 * read or write one waits for the fill; so each is fetched once, and is never stale on arrival.
 *
 * We do not see the hits that clients serve themselves. So a stream is recognised by what it has
 * left behind: the more pages are cached just before a miss, the further we read ahead. That
 * follows any number of streams, and backs off when they evict each other. One page in each window
 * is marked DN_ENTRY_ASK, which brings its reader here while there is time to fetch the next.
 */
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#include "libservices/cache/state.h"

enum {
	WINDOW_GROWTH = 4,
	WINDOW_FIRST_PAGES = 32, /* at the start of a file */
	WINDOW_MAX_PAGES = 4096,
	FILLS_PER_WINDOW_MAX = 24,
};

#define NO_PAGE UINT64_MAX

struct fill {
	struct crew_job job;
	struct node *node;
	struct fill *prev, *next;
	uint64_t first, end; /* pages */
	uint64_t ask;	     /* a page, or NO_PAGE */
	uint64_t domain;
};

/* The pages that are still to be claimed. */
struct window {
	uint64_t next, end;
	uint64_t ask; /* mark the first page from here on that is fetched */
	uint64_t domain;
};

/* What the backend lacks is zeros. */
static int bytes_fetch(struct node *node, char *buffer, size_t size, uint64_t offset)
{
	ssize_t got = 0;

	if (offset < node->lower_size) {
		size_t wanted = dn_min(size, dn_round_up(node->lower_size - offset, DN_PAGE_BYTES));
		size_t valid = dn_min(size, node->lower_size - offset);

		node->held = true;
		node_unlock(node);
		got = LOWER(node, read, buffer, wanted, offset, DN_AUDIENCE_PRIVATE);
		node_lock(node);
		if (got < 0)
			return (int)got;
		got = (ssize_t)dn_min(got, valid);
		node->cache->fetched_bytes += got;
		node->cache->pool.arena->fetched_bytes_of[dn_account_current()] += got;
	}
	memset(buffer + got, 0, size - got);
	return 0;
}

/* Caches count pages of one block. Nobody else knows the frames, so they are filled unlocked. */
static int fill_install(const struct fill *fill, uint64_t first, uint32_t count, const char *bytes)
{
	struct node *node = fill->node;
	struct pool *pool = &node->cache->pool;
	uint64_t number = first / DN_BLOCK_PAGES;
	uint16_t pages = ((1U << count) - 1) << first % DN_BLOCK_PAGES;
	uint16_t ask = (fill->ask / DN_BLOCK_PAGES == number) << fill->ask % DN_BLOCK_PAGES;
	struct frames frames;

	node_unlock(node);

	int status = cache_frames_take(pool, fill->domain, count, &frames);

	for (uint32_t i = 0; i < frames.count; i++)
		memcpy(frame_bytes(pool, frames.numbers[i]), bytes + i * DN_PAGE_BYTES,
		       DN_PAGE_BYTES);
	node_lock(node);
	if (status < 0)
		return -EAGAIN;
	cache_block_attach(pool, &node->file, number, pages, ask, &frames);
	node->had_data = true;
	return 0;
}

static int fill_piece(const struct fill *fill, uint64_t first, uint64_t end, char *bytes)
{
	int status = bytes_fetch(fill->node, bytes, (end - first) * DN_PAGE_BYTES,
				 first * DN_PAGE_BYTES);

	for (uint64_t page = first, count; !status && page < end; page += count) {
		count = dn_min(end - page, DN_BLOCK_PAGES - page % DN_BLOCK_PAGES);
		status = fill_install(fill, page, count, bytes + (page - first) * DN_PAGE_BYTES);
	}
	return status;
}

static void fill_release(struct fill *fill)
{
	DL_DELETE(fill->node->fills, fill);
	pthread_cond_broadcast(&fill->node->changed);
}

static int fill_run(struct fill *fill)
{
	struct bounce_store *store = &fill->node->cache->bounces;
	struct bounce bounce;
	int status = 0;

	cache_bounce_take(store, &bounce, (fill->end - fill->first) * DN_PAGE_BYTES);
	for (uint64_t page = fill->first, end; !status && page < fill->end; page = end) {
		end = dn_min(fill->end, page + bounce.size / DN_PAGE_BYTES);
		status = fill_piece(fill, page, end, bounce.bytes);
	}
	cache_bounce_give(store, &bounce);
	fill_release(fill);
	return status;
}

/* A failure is left for whoever comes to need the page to find. */
static void fill_job(struct crew_job *job)
{
	struct fill *fill = DN_CONTAINER(job, struct fill, job);

	node_lock(fill->node);
	fill_run(fill);
	node_unlock(fill->node);
	free(fill);
}

static struct fill *fill_find(const struct node *node, uint64_t first, uint64_t end)
{
	struct fill *fill = node->fills;

	while (fill && (fill->end <= first || fill->first >= end))
		fill = fill->next;
	return fill;
}

bool cache_fetch_await(struct node *node, uint64_t first, uint64_t end)
{
	struct fill *fill = fill_find(node, first, end);

	if (!fill)
		return false;
	if (cache_crew_cancel(&node->cache->readers, &fill->job)) {
		DN_ON_ACCOUNT(fill->job.account);

		fill_run(fill);
		free(fill);
	} else {
		node_wait(node);
	}
	return true;
}

void cache_fetch_stop(struct node *node)
{
	struct fill *fill, *next;

	DL_FOREACH_SAFE(node->fills, fill, next) {
		if (cache_crew_cancel(&node->cache->readers, &fill->job)) {
			fill_release(fill);
			free(fill);
		}
	}
	while (node->fills)
		node_wait(node);
}

static bool page_present(const struct node *node, uint64_t page)
{
	return block_has(cache_block_find(&node->file, page / DN_BLOCK_PAGES),
			 page % DN_BLOCK_PAGES);
}

static bool page_wanted(const struct node *node, uint64_t page)
{
	return !page_present(node, page) && !fill_find(node, page, page + 1);
}

/* How many pages in a row are cached just before this one; it stops counting at about max. */
static uint64_t history(const struct node *node, uint64_t page, uint64_t max)
{
	uint64_t count = 0;

	while (count < dn_min(page, max) && page_present(node, page - count - 1))
		count++;
	return count;
}

/* For a read of the pages from first up to end. */
static struct window window_plan(const struct node *node, uint64_t first, uint64_t end,
				 uint64_t domain)
{
	uint64_t max = dn_min(dn_min(WINDOW_MAX_PAGES, node->cache->pool.frame_count / 8),
			      dn_account_read_ahead(dn_account_current()) / DN_PAGE_BYTES);
	uint64_t ahead = WINDOW_GROWTH * history(node, first, max / WINDOW_GROWTH);

	if (ahead == WINDOW_GROWTH * first)
		ahead = dn_max(ahead, dn_max(WINDOW_FIRST_PAGES, 2 * (end - first)));
	ahead = dn_min(ahead, max);

	uint64_t stop = end + ahead, file_end = dn_round_up(node->attr.size, DN_PAGE_BYTES);

	/* Whole blocks are adjacent in memory, and whole buffers are what the backend likes. */
	if (ahead >= DN_BLOCK_PAGES)
		stop -= stop % (ahead >= 2 * BOUNCE_PAGES ? BOUNCE_PAGES : DN_BLOCK_PAGES);
	file_end /= DN_PAGE_BYTES;
	return (struct window){
		.next = first,
		.end = dn_min(stop, file_end),
		.ask = ahead >= DN_BLOCK_PAGES && stop < file_end ? end + ahead / 4 : NO_PAGE,
		.domain = domain,
	};
}

/* Describes the window's next run of pages that nobody has or is fetching. */
static bool window_next(struct node *node, struct window *window, struct fill *fill)
{
	while (window->next < window->end && !page_wanted(node, window->next))
		window->next++;
	if (window->next >= window->end)
		return false;
	*fill = (struct fill){.job.run = fill_job,
			      .node = node,
			      .first = window->next,
			      .ask = NO_PAGE,
			      .domain = window->domain};
	do
		window->next++;
	while (window->next < window->end && window->next % BOUNCE_PAGES &&
	       page_wanted(node, window->next));
	fill->end = window->next;
	if (window->ask < fill->end) {
		fill->ask = dn_max(window->ask, fill->first);
		window->ask = NO_PAGE;
	}
	return true;
}

/* The reader pays now for what the crew will fetch. */
static void fill_foresee(const struct fill *fill)
{
	uint64_t start = fill->first * DN_PAGE_BYTES, lower_size = fill->node->lower_size;

	if (start < lower_size)
		dn_account_defer(1, dn_min(fill->end * DN_PAGE_BYTES, lower_size) - start);
}

static void window_submit(struct node *node, struct window *window)
{
	struct fill planned, *fill;

	for (int i = 0; i < FILLS_PER_WINDOW_MAX && window_next(node, window, &planned); i++) {
		if (!(fill = malloc(sizeof(*fill))))
			return;
		*fill = planned;
		DL_APPEND(node->fills, fill);
		fill_foresee(fill);
		cache_crew_submit(&node->cache->readers, &fill->job);
	}
}

int cache_fetch_demand(struct node *node, uint64_t first, uint64_t end, uint64_t domain)
{
	struct window window = window_plan(node, first, end, domain);
	struct fill fill;

	if (!window_next(node, &window, &fill))
		return 0;
	DL_APPEND(node->fills, &fill);
	window_submit(node, &window);
	return fill_run(&fill);
}

void cache_fetch_ahead(struct node *node, uint64_t end, uint64_t domain)
{
	struct window window = window_plan(node, end, end, domain);

	if (!node->exclusive)
		window_submit(node, &window);
}

int cache_fetch_page(struct node *node, uint64_t page, struct frames *frames)
{
	struct pool *pool = &node->cache->pool;
	struct fill fill = {.node = node, .first = page, .end = page + 1};

	DL_APPEND(node->fills, &fill);

	int status = bytes_fetch(node, frame_bytes(pool, frames->numbers[frames->used]),
				 DN_PAGE_BYTES, page * DN_PAGE_BYTES);

	if (!status)
		cache_block_attach(pool, &node->file, page / DN_BLOCK_PAGES,
				   1U << page % DN_BLOCK_PAGES, 0, frames);
	fill_release(&fill);
	return status;
}

/* Without the claim, bytes that a truncation took meanwhile would be read as zeros. */
int cache_fetch_bytes(struct node *node, char *buffer, size_t size, uint64_t offset)
{
	struct fill fill = {.node = node,
			    .first = offset / DN_PAGE_BYTES,
			    .end = (offset + size - 1) / DN_PAGE_BYTES + 1};

	DL_APPEND(node->fills, &fill);

	int status = bytes_fetch(node, buffer, size, offset);

	fill_release(&fill);
	return status;
}
