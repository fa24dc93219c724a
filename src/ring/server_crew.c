/* The threads: workers at each core's station, and the porter, who starts a station's first.
 *
 * A worker is free unless it is in a job or polling. Two rules keep a request from waiting behind
 * a slow one, and they are applied by the worker that is about to stop being free:
 * - if it is the last free one, it recruits another;
 * - if the queue is not empty, it rings the bell again.
 * Whoever becomes free looks at the queue before sleeping. Free workers sleep without a timeout.
 *
 * No route leads to a closed station, but a client may still post there by an old one. So whatever
 * may make its staffed untrue rings for the porter, who corrects that and then looks at the queue.
 */
#include <errno.h>
#include <string.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/thread.h"
#include "ring/server_private.h"

enum {
	/* One to take a job and one to stand by, so that a lone client causes no recruiting. */
	FREE_WORKERS = 2,
	RETIRE_AFTER_MS = 1000,
	STOP_RETRY_MS = 10,
};

static void *worker_main(void *argument);

/* Counts a thread before it starts, so that the server cannot be destroyed under it. */
static bool thread_admit(struct dn_ring_server *server)
{
	DN_GUARD(&server->lock);

	if (server->stopping)
		return false;
	server->threads++;
	return true;
}

/* The server may be gone when this returns. */
static void thread_leave(struct dn_ring_server *server)
{
	DN_GUARD(&server->lock);

	if (!--server->threads)
		pthread_cond_signal(&server->all_gone);
}

static cpu_set_t core_of(const struct dn_crew *crew)
{
	cpu_set_t core;

	CPU_ZERO(&core);
	CPU_SET(crew->cpu, &core);
	return core;
}

static bool worker_start(struct dn_crew *crew)
{
	struct dn_ring_server *server = crew->server;
	cpu_set_t core = core_of(crew);

	if (!thread_admit(server))
		return false;

	int error = dn_thread_start(NULL, "dn-ring", &core, worker_main, crew);

	/* The core has been taken from the pool. */
	if (error == -EINVAL)
		error = dn_thread_start(NULL, "dn-ring", NULL, worker_main, crew);
	if (atomic_exchange(&server->start_failed, error) != !!error && error)
		dn_log("cannot start a ring thread: %s; requests will wait for the running ones. "
		       "Raise the pool's limit on tasks or memory",
		       strerror(-error));
	if (error)
		thread_leave(server);
	return !error;
}

static bool worker_recall(struct dn_crew *crew)
{
	DN_GUARD(&crew->server->lock);

	if (crew->recalled == crew->parked)
		return false;
	crew->recalled++;
	return true;
}

/* Adds a free worker if there is none, and returns whether it did. After a failure the porter
 * tries again, whenever a waiting client rings for it. */
static bool crew_recruit(struct dn_crew *crew)
{
	unsigned none = 0;

	if (!atomic_compare_exchange_strong(&crew->free, &none, 1))
		return false;
	if (worker_recall(crew)) {
		pthread_cond_signal(&crew->recall);
	} else if (!worker_start(crew)) {
		crew->free--;
		return false;
	}
	atomic_store(&crew->station->staffed, 1);
	/* The new worker may have left already. */
	if (crew->closed)
		dn_bell_ring(&crew->server->segment->porter);
	return true;
}

void dn_crew_alert(struct dn_crew *crew)
{
	if (!crew_recruit(crew))
		dn_bell_ring(&crew->station->bell);
}

static bool crew_has_work(const struct dn_crew *crew)
{
	return dn_queue_find(&crew->station->queue, 0) >= 0 || crew->invited;
}

static void worker_engage(struct dn_crew *crew)
{
	if (!--crew->free)
		crew_recruit(crew);
	else if (crew_has_work(crew) && crew->asleep)
		dn_bell_ring(&crew->station->bell);
}

/* Stays runnable for one turn, so that the next call needs no waking. */
static void worker_linger(struct dn_crew *crew)
{
	atomic_store_explicit(&crew->station->lingering, 1, memory_order_relaxed);
	dn_station_yield(crew->station);
	atomic_store_explicit(&crew->station->lingering, 0, memory_order_relaxed);
}

static void worker_serve(struct dn_crew *crew, uint32_t index)
{
	struct dn_ring_server *server = crew->server;
	uint32_t client_cpu = atomic_load(&server->segment->buffers[index].cpu);
	uint64_t began_ns = dn_rough_ns();

	worker_engage(crew);

	bool served = dn_buffer_serve(server, index);

	/* Before the waking: the client may take the core at once, and call again. */
	crew->free++;
	if (!served)
		return;

	bool brisk = dn_poller_consider(crew, client_cpu, began_ns);

	atomic_fetch_add_explicit(&crew->station->jobs, 1, memory_order_relaxed);
	dn_buffer_wake(server, index);
	if (brisk && client_cpu == crew->cpu && !crew_has_work(crew))
		worker_linger(crew);
}

/* Returns true if the worker was recalled, and so counts as free again. */
static bool worker_park(struct dn_crew *crew)
{
	struct dn_ring_server *server = crew->server;
	uint64_t deadline_ns = dn_monotonic_ns() + RETIRE_AFTER_MS * DN_NS_PER_MS;
	DN_GUARD(&server->lock);

	crew->parked++;
	while (!crew->recalled && !server->stopping &&
	       dn_cond_wait_until(&crew->recall, &server->lock, deadline_ns))
		;
	crew->parked--;
	if (!crew->recalled)
		return false;
	crew->recalled--;
	return true;
}

/* For a worker that found nothing to do since the bell read so. Returns false if it retires. */
static bool worker_rest(struct dn_crew *crew, uint32_t bell)
{
	unsigned free = crew->free;

	if (crew->closed) {
		crew->free--;
		dn_bell_ring(&crew->server->segment->porter);
		return false;
	}
	if (free > FREE_WORKERS)
		return !atomic_compare_exchange_strong(&crew->free, &free, free - 1) ||
		       worker_park(crew);
	/* We count ourselves and then look; worker_engage() looks and then counts us. */
	crew->asleep++;
	if (!crew_has_work(crew))
		dn_futex_wait(&crew->station->bell, bell, NULL);
	crew->asleep--;
	return true;
}

/* The kernel unpins a thread whose core is taken away, and before Linux 6.2 at any change. */
static void worker_repin(struct dn_crew *crew)
{
	static _Thread_local uint32_t pinned_at;
	uint32_t reroutings = crew->server->reroutings;

	if (dn_likely(reroutings == pinned_at))
		return;

	cpu_set_t core = core_of(crew);

	pinned_at = reroutings;
	sched_setaffinity(0, sizeof(core), &core);
}

static bool worker_step(struct dn_crew *crew)
{
	uint32_t bell = atomic_load(&crew->station->bell);

	if (crew->server->stopping)
		return false;
	worker_repin(crew);

	int index = dn_queue_take(&crew->station->queue, &crew->cursor);

	if (index >= 0) {
		worker_serve(crew, index);
	} else if (crew->invited && atomic_exchange(&crew->invited, false)) {
		worker_engage(crew);
		dn_poller_run(crew);
		crew->free++;
	} else {
		return worker_rest(crew, bell);
	}
	return true;
}

static void *worker_main(void *argument)
{
	struct dn_crew *crew = argument;

	while (worker_step(crew))
		;
	thread_leave(crew->server);
	return NULL;
}

static void crews_visit(struct dn_ring_server *server, void (*visit)(struct dn_crew *crew))
{
	for (unsigned group = 0; group < server->group_count; group++)
		for (unsigned crew = 0; crew < server->groups[group].count; crew++)
			visit(&server->groups[group].crews[crew]);
}

static void crew_inspect(struct dn_crew *crew)
{
	/* We store staffed and load the queue; a client posts, and loads staffed. */
	atomic_store(&crew->station->staffed, crew->free > 0);
	if (crew_has_work(crew))
		dn_crew_alert(crew);
}

static void routes_publish(struct dn_ring_server *server)
{
	uint32_t reroutings = server->reroutings;

	for (unsigned cpu = 0; cpu < DN_CPUS_MAX; cpu++)
		atomic_store_explicit(&server->segment->routes[cpu],
				      atomic_load(&server->routes[cpu]), memory_order_relaxed);
	atomic_store(&server->segment->reroutings, reroutings);
}

/* Trusts nothing that the segment says about routes, staff or queues. So the same round serves a
 * new segment, an adopted one, and one that a client has scribbled on. */
static void porter_round(struct dn_ring_server *server)
{
	routes_publish(server);
	for (unsigned group = 0; group < server->group_count; group++)
		if (!server->groups[group].polled)
			atomic_store(&server->groups[group].ring->poller, 0);
	/* Pairs with the fence in flight_queue(). */
	atomic_thread_fence(memory_order_seq_cst);
	dn_buffers_repost(server);
	crews_visit(server, crew_inspect);
}

static void *porter_main(void *argument)
{
	struct dn_ring_server *server = argument;

	for (;;) {
		uint32_t bell = atomic_load(&server->segment->porter);

		if (server->stopping)
			break;
		porter_round(server);
		dn_futex_wait(&server->segment->porter, bell, NULL);
	}
	thread_leave(server);
	return NULL;
}

int dn_crews_start(struct dn_ring_server *server)
{
	if (!thread_admit(server))
		return -ESHUTDOWN;
	/* A client may pin itself by them before the porter has run. */
	routes_publish(server);

	int error = dn_thread_start(NULL, "dn-porter", NULL, porter_main, server);

	if (error)
		thread_leave(server);
	return error;
}

static void crew_rouse(struct dn_crew *crew)
{
	pthread_cond_broadcast(&crew->recall);
	dn_futex_wake(&crew->station->bell, INT32_MAX);
}

static void crew_call_all(struct dn_crew *crew)
{
	atomic_fetch_add(&crew->station->bell, 1);
	dn_futex_wake(&crew->station->bell, INT32_MAX);
}

/* The porter may be publishing the old routes meanwhile, and so has another round. */
void dn_crews_reroute(struct dn_ring_server *server)
{
	server->reroutings++;
	routes_publish(server);
	crews_visit(server, crew_call_all);
	dn_bell_ring(&server->segment->porter);
}

void dn_crews_stop(struct dn_ring_server *server)
{
	DN_GUARD(&server->lock);

	server->stopping = true;
	/* Repeatedly, since a client can set a bell back to what a thread is about to sleep on. */
	while (server->threads) {
		dn_futex_wake(&server->segment->porter, INT32_MAX);
		crews_visit(server, crew_rouse);
		dn_cond_wait_until(&server->all_gone, &server->lock,
				   dn_monotonic_ns() + STOP_RETRY_MS * DN_NS_PER_MS);
	}
}
