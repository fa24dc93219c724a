/* The attach socket: SOCK_SEQPACKET, one reply to each request.
 *
 * It proves identity, passes descriptors and reveals death; no file operation crosses it. The
 * supervisor holds the listening end, so connecting works while a service restarts, and is refused
 * only when the pool is gone. A session ends with its connection, unless the service died first
 * or it owns chunks: then it lasts as long as its process, and may be resumed over a new one.
 */
#pragma once

#include <linux/limits.h>
#include <stdatomic.h>
#include <stdint.h>

#include "ring/pages.h"
#include "ring/sizes.h"

/* The environment variable that holds the socket's path. */
#define DN_SOCKET_VARIABLE "DANAUS_SOCKET"

/* Written by the supervisor. It moves epoch before it starts another service, and when the pool
 * ends. From then on the view, the page index and the segments of the old epoch must not be used;
 * the ring, the session, node ids and handles remain good. */
struct dn_beacon {
	_Atomic uint32_t epoch;
};

enum dn_attach_kind {
	/* Starts a session, or resumes hello.session. The reply brings DN_HELLO_FDS descriptors.
	 * It is refused for a caller whose rights the service cannot mirror exactly. */
	DN_ATTACH_HELLO = 1,
	/* Needs a session. Brings a descriptor for each segment, going round from segments.first.
	 */
	DN_ATTACH_SEGMENTS,
	/* Brings the patch plan for a C library, or -ENOENT. With a descriptor of that library's
	 * image, it makes the plan first. See patch/plan.h. */
	DN_ATTACH_PLAN,
	/* Gives -ESTALE unless the service has the ring with probe.nonce. A pool that has been
	 * started afresh answers at the same socket, but will never serve the old one's rings. */
	DN_ATTACH_PROBE,
};

enum {
	DN_HELLO_FD_BEACON,
	DN_HELLO_FD_VIEW,
	DN_HELLO_FD_PAGE_INDEX,
	DN_HELLO_FDS,

	DN_ATTACH_SEGMENTS_MAX = 32,
	DN_PLAN_KEY_BYTES = 32,
};

struct dn_attach_request {
	uint32_t version; /* DN_PROTOCOL_VERSION; another gets -EPROTONOSUPPORT */
	uint32_t kind;
	union {
		struct {
			uint32_t session; /* or 0 */
		} hello;
		struct {
			uint32_t first;
		} segments;
		struct {
			uint8_t key[DN_PLAN_KEY_BYTES];
		} plan;
		struct {
			uint64_t nonce;
		} probe;
	};
};

struct dn_attach_reply {
	int32_t status; /* 0 or -errno */
	union {
		struct {
			uint32_t session;
			uint32_t epoch;	       /* of the view and the page index */
			int32_t shmid;	       /* of the identity's struct dn_ring_segment */
			uint64_t nonce;	       /* which that segment must show */
			uint32_t pins_threads; /* each to the group of its first request */
		} hello;
		struct {
			uint32_t count;
			struct dn_segment_id ids[DN_ATTACH_SEGMENTS_MAX];
		} segments;
	};
};

/* The one exchange that every version shares. A process whose ring has been refused keeps its
 * session, and asks here for what it needs to make its descriptors real. The session then ends with
 * this connection. */
struct dn_rescue_request {
	uint32_t version; /* DN_RESCUE_VERSION */
	uint32_t session;
	uint32_t wants_ticket; /* as DN_OP_TICKET; otherwise as DN_OP_PATH */
	uint32_t unused;
	uint64_t node, handle;
};

enum {
	DN_RESCUE_VERSION = 0
};

struct dn_rescue_reply {
	int32_t length; /* or -errno */
	char path[PATH_MAX];
};
