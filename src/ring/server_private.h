/* What the parts of a ring server share. All of it is out of the clients' reach, and it alone
 * decides which thread may touch a buffer and how many threads there are. */
#pragma once

#include <pthread.h>

#include "ring/server.h"
#include "ring/topology.h"
#include "ring/wait.h"

/* The workers of one station, all pinned to its core. */
struct dn_crew {
	alignas(DN_CACHE_LINE) struct dn_ring_server *server;
	struct dn_group *group;
	struct dn_station *station;
	unsigned cpu;
	_Atomic bool closed; /* the pool has lost the core: workers leave once the queue is empty */

	_Atomic unsigned free;	 /* workers that will look at the queue, or sleep on the bell */
	_Atomic unsigned asleep; /* those of them that may be sleeping */
	_Atomic bool invited;	 /* one of them is to become the group's poller */

	/* Relaxed, as they only steer choices. */
	_Atomic uint32_t cursor;      /* where the next look at the queue begins */
	_Atomic unsigned streak;      /* of quick jobs in quick succession */
	_Atomic uint64_t last_job_ns; /* when one ended */
	_Atomic uint64_t no_poll_until_ns;

	/* Surplus workers wait here to be recalled, and retire if they are not. */
	pthread_cond_t recall;
	unsigned parked;   /* guarded by the server's lock */
	unsigned recalled; /* likewise */
};

struct dn_group {
	struct dn_ring *ring;
	_Atomic bool polled;	/* a poller has been invited, and has not finished */
	_Atomic unsigned count; /* raised once the new crews are ready */
	struct dn_crew crews[DN_GROUP_CORES_MAX];
};

struct dn_ring_server {
	struct dn_ring_segment *segment;
	struct dn_ring_address address;
	dn_ring_handler *handler;
	void *context;
	struct dn_topology topology;  /* only for whoever makes the server follow its cores */
	struct dn_group *groups;      /* with room for DN_GROUPS_MAX */
	_Atomic unsigned group_count; /* raised likewise */
	_Atomic struct dn_route routes[DN_CPUS_MAX];
	_Atomic uint32_t reroutings;
	_Atomic bool stopping;

	alignas(DN_CACHE_LINE) pthread_mutex_t lock;
	pthread_cond_t all_gone;
	_Atomic unsigned threads;  /* changed under lock */
	_Atomic bool start_failed; /* the last attempt did, and has been logged */

	struct {
		alignas(DN_CACHE_LINE) _Atomic unsigned state;
	} holds[DN_BUFFERS_MAX];

	pthread_mutex_t clearing;		    /* held to clear a chunk */
	_Atomic uint32_t chunk_jobs[DN_CHUNKS_MAX]; /* that may be using each */
};

DN_ASSERT_OWN_LINES(struct dn_crew);
DN_ASSERT_NEW_LINE(struct dn_ring_server, lock);
DN_ASSERT_NEW_LINE(struct dn_ring_server, holds[1]);

/* server_buffers.c */

/* Takes a buffer off a queue, going round so that none starves. Returns it, or -1. */
int dn_queue_take(struct dn_queue *queue, _Atomic uint32_t *cursor);

/* Serves the buffer's request, if it has one that no other thread is serving; if so, returns true,
 * and the caller must then call dn_buffer_wake(). */
bool dn_buffer_serve(struct dn_ring_server *server, uint32_t index);
void dn_buffer_wake(struct dn_ring_server *server, uint32_t index);

/* Finishes the clearing and the waking that a dead service had begun. */
void dn_buffers_recover(struct dn_ring_server *server);

/* Posts every request that no thread is serving, without ringing. */
void dn_buffers_repost(struct dn_ring_server *server);

/* server_chunks.c */

/* Serves a read or a write whose data is in a shared buffer, or refuses it. */
void dn_chunks_serve(struct dn_ring_server *server, struct dn_ring_job *job);
/* With owner 0, everybody's. */
void dn_chunks_reap(struct dn_ring_server *server, uint32_t owner);

/* server_crew.c */

int dn_crews_start(struct dn_ring_server *server);
void dn_crews_stop(struct dn_ring_server *server);

/* After the routes have changed: publishes them, and has every worker look at its core. */
void dn_crews_reroute(struct dn_ring_server *server);

/* Has a worker look at the station, starting one if need be. */
void dn_crew_alert(struct dn_crew *crew);

/* server_poller.c */

/* Notes a job that was handed over, and invites a poller if one would pay. Returns whether
 * the job was quick, and came close behind another. */
bool dn_poller_consider(struct dn_crew *crew, uint32_t client_cpu, uint64_t began_ns);

/* Polls the group's queue for as long as that pays. */
void dn_poller_run(struct dn_crew *crew);
