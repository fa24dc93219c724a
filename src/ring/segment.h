/* The System V segment that one identity's processes share with the service. Clients can write to
 * all of it, so the service copies what it reads there, and checks the copy.
 *
 * A buffer holds a request exactly while its serial differs from its answer's. Queues, bells and
 * routes only say where to look and whom to wake: a surplus bit costs a glance, and a lost one
 * costs a second, after which the client posts it again. docs/rings.md has the whole protocol.
 */
#pragma once

#include <stdbool.h>

#include "ring/pages.h"
#include "ring/session.h"
#include "ring/sizes.h"

enum {
	DN_CPUS_MAX = 1024, /* higher numbers share the routes of lower ones */
	DN_GROUPS_MAX = 256,
	DN_GROUP_CORES_MAX = 16, /* more cores than this on one cache make several groups */
	DN_QUEUE_WORDS = DN_BUFFERS_MAX / 64,
	/* The lowest buffers are kept for calls that wait for their reply. A posted call holds its
	 * buffer for as long as its program pleases, and so must never hold the last. */
	DN_BUFFERS_RESERVED = 128,
	DN_CHIMES_MAX = 1024,
	DN_SHARED_BYTES = DN_CHUNKS_MAX * DN_CHUNK_BYTES,
};

/* What a buffer's sleeping asks for, once there is a reply. */
enum {
	DN_WAKE_ANSWERED = 1, /* wake whoever sleeps on answered */
	DN_WAKE_CHIME = 2,    /* plus a chime's number: sound that */
};

/* Owns a buffer or a chunk that the service is clearing. No session has this id. */
#define DN_OWNER_SERVICE UINT32_MAX

/* A bit for each buffer that wants attention. Posting is one atomic step, so a queue has no state
 * in which a client that stops or dies holds up another. */
struct dn_queue {
	alignas(DN_CACHE_LINE) _Atomic uint64_t words[DN_QUEUE_WORDS];
};

/* Where a core's clients hand requests to the workers that sleep on that core. */
struct dn_station {
	struct dn_queue queue;
	alignas(DN_CACHE_LINE) _Atomic uint32_t bell; /* a futex; it counts rings */
	_Atomic uint32_t staffed;		      /* if 0, ring the porter too */
	/* Relaxed hints, which order nothing. */
	_Atomic uint32_t lingering; /* a worker has yielded, and will look without being woken */
	_Atomic uint32_t jobs;	    /* counts those that its workers have done */
	_Atomic uint64_t crowded_until; /* nobody yields here before then */
};

/* One for each group of cores that share a cache. */
struct dn_ring {
	alignas(4096) struct dn_queue queue; /* for the poller */
	/* 0, or one more than the core on which a thread polls the queue. A client clears it to
	 * dismiss the poller. Apart from the queue, so that it stays in every client's cache. */
	alignas(2 * DN_CACHE_LINE) _Atomic uint32_t poller;
	alignas(2 * DN_CACHE_LINE) struct dn_station stations[DN_GROUP_CORES_MAX];
};

/* The station that serves a core. */
struct dn_route {
	uint8_t group;
	uint8_t station : 4;
	uint8_t local : 1; /* the station is on that very core */
	uint8_t : 3;
};

/* Each part has its own cache line and, in a call that does not sleep, one writer. */
struct dn_buffer {
	/* A session, or 0 if the buffer is free. Serving a call does not touch it. */
	alignas(2 * DN_CACHE_LINE) _Atomic uint32_t owner;

	alignas(DN_CACHE_LINE) struct dn_request request;
	_Atomic uint64_t serial; /* counts this buffer's calls, and publishes each */
	_Atomic uint32_t session;
	_Atomic uint32_t cpu; /* where the client was */

	alignas(DN_CACHE_LINE) _Atomic uint32_t answered; /* a futex; the low half of a serial */
	_Atomic uint32_t sleeping;			  /* 0, or DN_WAKE_ */
	struct dn_reply reply;
};

/* A service may inherit one from a service of another protocol. So its size, its first three fields
 * and its session pages change only together with the format of the kept state. */
struct dn_ring_segment {
	uint64_t nonce;		     /* random: tells this segment from another with the same id */
	uint32_t version;	     /* the DN_PROTOCOL_VERSION that it was made for */
	_Atomic uint32_t is_refused; /* nobody will answer here again; see dn_rescue_request */
	_Atomic struct dn_route routes[DN_CPUS_MAX];
	_Atomic uint32_t reroutings; /* moves after the pool's cores have changed */
	_Atomic uint32_t is_traced;  /* follow each call with a DN_OP_TRACE */
	/* The bell of the thread that staffs stations. */
	alignas(DN_CACHE_LINE) _Atomic uint32_t porter;
	/* Bells for clients that wait for any of several replies. Strangers may share one. */
	alignas(DN_CACHE_LINE) _Atomic uint32_t chimes[DN_CHIMES_MAX];

	struct dn_ring rings[DN_GROUPS_MAX];
	struct dn_buffer buffers[DN_BUFFERS_MAX];

	alignas(4096) struct dn_session_page sessions[DN_SESSIONS_MAX];
	_Atomic uint32_t lock_bells[DN_LOCK_BELLS]; /* futexes; see lock.h */
	_Atomic uint8_t hints[DN_PAGE_HINTS];
	_Atomic uint32_t chunk_owners[DN_CHUNKS_MAX]; /* sessions; 0 if free, and then all zeros */
	alignas(4096) char payloads[DN_BUFFERS_MAX][DN_PAYLOAD_BYTES];
	alignas(4096) char shared[DN_SHARED_BYTES];
};

DN_ASSERT_OWN_LINES(struct dn_station);
DN_ASSERT_NEW_LINE(struct dn_station, bell);
DN_ASSERT_NEW_LINE(struct dn_ring, poller);
DN_ASSERT_NEW_LINE(struct dn_buffer, request);
DN_ASSERT_NEW_LINE(struct dn_buffer, answered);
DN_ASSERT_NEW_LINE(struct dn_ring_segment, porter);
DN_ASSERT_NEW_LINE(struct dn_ring_segment, chimes);
_Static_assert(sizeof(struct dn_queue) == DN_CACHE_LINE, "a poller watches one line");
_Static_assert(sizeof(struct dn_ring) == 4096, "a ring is a page, to be placed on its own node");
_Static_assert(sizeof(struct dn_route) == 2 && DN_GROUPS_MAX == 1 << 8 &&
		       DN_GROUP_CORES_MAX == 1 << 4,
	       "every route, however corrupt, names a station inside the segment");
_Static_assert(offsetof(struct dn_buffer, answered) - offsetof(struct dn_buffer, request) ==
		       DN_CACHE_LINE,
	       "a request crosses in one line");
_Static_assert(offsetof(struct dn_buffer, reply.info.flags) -
			       offsetof(struct dn_buffer, answered) <=
		       DN_CACHE_LINE,
	       "a reply without node information crosses in one line");

static inline bool dn_buffer_pending(const struct dn_buffer *buffer)
{
	return (uint32_t)atomic_load(&buffer->serial) != atomic_load(&buffer->answered);
}
