/* When to write back. One thread runs rounds: it sends many files in parallel, commits once, and
 * settles them. It runs one when files come of age, when half of what may be dirty is, or when
 * somebody needs room; with nothing dirty it sleeps without a timer.
 *
 * A deleted file is written only for somebody who needs room.
 */
#include <stdlib.h>
#include <string.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/thread.h"
#include "libservices/cache/state.h"

enum {
	ROUND_FILES_MAX = 1024
};

struct round {
	struct sending *sendings;
	size_t count;
	bool cleaned;
	int status;
};

static void round_add(struct round *round, struct node *node, size_t blocks_max)
{
	cache_node_get_locked(node);
	round->sendings[round->count++] = (struct sending){
		.node = node, .blocks_max = blocks_max, .even_deleted = node->deleted};
}

static void round_step(void *round, size_t index)
{
	cache_flush_send(&((struct round *)round)->sendings[index]);
}

/* With the cache's lock, which it lets go of meanwhile. */
static void round_run(struct dn_cache *cache, struct round *round, bool durable)
{
	cache->nodes_in_use++;
	pthread_mutex_unlock(&cache->lock);
	cache_crew_share(&cache->writers, round->count, round_step, round);

	int committed = durable ? DN_CALL(cache->backend, fsync, NULL)
				: (round->count ? DN_CALL(cache->backend, commit) : 0);

	round->status = committed;
	for (size_t i = 0; i < round->count; i++) {
		struct sending *sending = &round->sendings[i];

		round->cleaned |= cache_flush_settle(sending, committed);
		if (sending->status < 0)
			round->status = sending->status;
		cache_node_put(sending->node);
	}
	pthread_mutex_lock(&cache->lock);
	cache->nodes_in_use--;
	pthread_cond_broadcast(&cache->progress);
}

/* Late, because much is deleted within seconds, as a database's log is, and need never be sent. */
static uint64_t crowded_pages(const struct dn_cache *cache)
{
	return cache->dirty_limit / 4 * 3;
}

static bool is_crowded(const struct dn_cache *cache)
{
	return cache->pool.dirty_pages > crowded_pages(cache) ||
	       cache->dirty.count > cache->dirty_nodes_max / 2;
}

/* Takes the files that are due by until_ns, from the front of a list to its back. */
static void round_fill(struct dn_cache *cache, struct round *round, struct node_list *list,
		       uint64_t until_ns)
{
	/* Writers that wait for room should get some well before all is written. */
	size_t blocks_max =
		until_ns == UINT64_MAX ? cache->dirty_limit / 2 / DN_BLOCK_PAGES : SIZE_MAX;
	uint64_t due_ns = dn_monotonic_ns() + cache->age_ns;

	for (size_t left = dn_min(list->count, ROUND_FILES_MAX - round->count);
	     left && list->head && list->head->due_ns <= until_ns; left--) {
		struct node *node = list->head;

		round_add(round, node, blocks_max);
		round->sendings[round->count - 1].files_wait = true;
		node->due_ns = due_ns;
		cache_node_enlist(node, list);
	}
}

static void flusher_round(struct dn_cache *cache, uint64_t until_ns)
{
	struct sending sendings[ROUND_FILES_MAX];
	struct round round = {.sendings = sendings};
	bool wanted = cache->room_wanted;

	cache->room_wanted = false;
	cache->rounds_begun++;
	round_fill(cache, &round, &cache->dirty, until_ns);
	if (wanted && round.count < ROUND_FILES_MAX)
		round_fill(cache, &round, &cache->dirty_deleted, until_ns);
	round_run(cache, &round, false);
	if (round.status < 0 && !cache->failing)
		dn_log("cannot write back cached changes, and will keep trying: %s",
		       strerror(-round.status));
	cache->failing = round.status < 0;
	cache->round_error = round.cleaned ? 0 : round.status;
	cache->retry_ns = round.cleaned ? 0 : dn_monotonic_ns() + cache->age_ns / 8;
	cache->rounds_ended++;
}

static void flusher_sleep(struct dn_cache *cache, uint64_t until_ns)
{
	cache->flusher_timed = true;
	dn_cond_wait_until(&cache->flusher_work, &cache->lock, until_ns);
	cache->flusher_timed = false;
}

static void *flusher_main(void *argument)
{
	struct dn_cache *cache = argument;

	DN_GUARD(&cache->lock);

	while (!cache->stopping) {
		uint64_t now_ns = dn_monotonic_ns();
		const struct node *oldest = cache->dirty.head;

		if (cache->purges || (!oldest && !cache->room_wanted))
			pthread_cond_wait(&cache->flusher_work, &cache->lock);
		else if (cache->room_wanted || (is_crowded(cache) && now_ns >= cache->retry_ns))
			flusher_round(cache, UINT64_MAX);
		else if (oldest->due_ns <= now_ns) /* with the nearly due, to share the commit */
			flusher_round(cache, now_ns + cache->age_ns / 8);
		else
			flusher_sleep(cache, is_crowded(cache)
						     ? dn_min(cache->retry_ns, oldest->due_ns)
						     : oldest->due_ns);
	}
	return NULL;
}

int cache_writeback_start(struct dn_cache *cache)
{
	int status = dn_thread_start(&cache->flusher, "dn-flusher", NULL, flusher_main, cache);

	cache->flusher_started = !status;
	return status;
}

void cache_writeback_stop(struct dn_cache *cache)
{
	pthread_mutex_lock(&cache->lock);
	cache->stopping = true;
	pthread_cond_signal(&cache->flusher_work);
	pthread_mutex_unlock(&cache->lock);
	if (cache->flusher_started)
		pthread_join(cache->flusher, NULL);
}

void cache_writeback_schedule(struct node *node)
{
	struct dn_cache *cache = node->cache;

	node->due_ns = dn_monotonic_ns() + cache->age_ns;
	cache_node_enlist(node, node->deleted ? &cache->dirty_deleted : &cache->dirty);
	/* A timer that is running is for an older file. */
	if (!cache->flusher_timed || cache->dirty.count == cache->dirty_nodes_max / 2 + 1)
		pthread_cond_signal(&cache->flusher_work);
}

bool cache_writeback_charge(struct node *node, uint64_t pages)
{
	struct dn_cache *cache = node->cache;
	uint64_t before = cache->pool.dirty_pages, crowd = crowded_pages(cache);

	if (!node->file.dirty)
		node->file.writer = node->account;
	if (!cache_dirt_allowed(cache, cache->pool.dirty_pages_of, node->file.writer, before,
				cache->dirty_limit))
		return false;
	do {
		if (before + pages > cache->dirty_limit)
			return false;
	} while (!atomic_compare_exchange_weak(&cache->pool.dirty_pages, &before, before + pages));
	cache->pool.dirty_pages_of[node->file.writer] += pages;
	if (before <= crowd && before + pages > crowd) {
		DN_GUARD(&cache->lock);

		pthread_cond_signal(&cache->flusher_work);
	}
	return true;
}

static void room_ask(struct dn_cache *cache)
{
	cache->room_wanted = true;
	pthread_cond_signal(&cache->flusher_work);
}

void cache_writeback_hurry(struct dn_cache *cache)
{
	DN_GUARD(&cache->lock);

	if (!cache->round_error)
		room_ask(cache);
}

static int round_await(struct dn_cache *cache)
{
	DN_GUARD(&cache->lock);
	uint64_t ended = cache->rounds_ended, begun = cache->rounds_begun;

	/* A round that is under way will do if it cleans something; if it fails, it may be stale.
	 */
	if (begun != ended) {
		while (cache->rounds_ended == ended)
			pthread_cond_wait(&cache->progress, &cache->lock);
		if (!cache->retry_ns)
			return 0;
	}
	begun = cache->rounds_begun;
	room_ask(cache);
	while (cache->rounds_ended <= begun)
		pthread_cond_wait(&cache->progress, &cache->lock);
	if (cache->round_error == -ENOSPC || cache->round_error == -EDQUOT)
		return cache->round_error;
	return cache->round_error ? -EIO : 0;
}

int cache_writeback_await(struct dn_cache *cache)
{
	cache->room_waits++;
	cache->waiting_writers++;

	int status = round_await(cache);

	cache->waiting_writers--;
	return status;
}

int cache_writeback_branch(struct dn_cache *cache, struct branch *branch, bool durable)
{
	DN_GUARD(&cache->lock);
	struct round round = {.sendings = calloc(cache->dirty.count + 1, sizeof(struct sending))};

	if (!round.sendings)
		return -ENOMEM;
	for (struct node *node = cache->dirty.head; node; node = node->next) {
		/* An orphan may lie in any branch. */
		if (node->branch == branch || !node->branch)
			round_add(&round, node, SIZE_MAX);
	}
	round_run(cache, &round, durable);
	free(round.sendings);
	if (!branch)
		return round.status;
	if (!round.status && branch->failed_nodes)
		round.status = branch->error;
	branch->failed_nodes = 0;
	branch->reports++;
	return round.status;
}
