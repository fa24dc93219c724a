/* The process's session with the service: attaching, resuming after a restart, and ring calls. */
#pragma once

#include <sys/types.h>

#include "ring/attach.h"
#include "ring/client.h"

/* Constant while the session lasts. The page stays writable after it has ended. */
struct dn_session {
	struct dn_ring_client client;
	struct dn_session_page *page;
	uid_t uid;
	gid_t gid;
	bool access_is_effective; /* access(2) would use the rights that the service mirrors */
	bool pins_threads;
};

extern struct dn_session dn_session;

/* Returns false if path cannot be a socket's. */
bool dn_session_set_socket(const char *path);
const char *dn_session_socket_path(void);

bool dn_session_is_attached(void);

/* Whether a service of another protocol has taken over. That is final: ring calls give -ENOTCONN
 * without having been served, and only dn_session_rescue() works. */
bool dn_session_is_refused(void);

/* These need the lock. */

/* Returns the attach socket, which it connects if need be, or -errno. */
int dn_session_connect(void);
int dn_session_attach(void);

/* Resumes the session if the service has restarted, and ends it if that fails. */
void dn_session_check(void);

/* Whether both ends of the socket are still open. Needs the lock. */
bool dn_session_is_connected(void);

/* Ends the session, once the ring calls in flight have returned. */
void dn_session_end(void);

/* One exchange on the attach socket. *fd_count is the room in fds, and then the number received. */
int dn_session_exchange(struct dn_attach_request *request, struct dn_attach_reply *reply, int *fds,
			size_t *fd_count);

/* For a refused session: what DN_OP_PATH or DN_OP_TICKET would give. path has PATH_MAX bytes. */
long dn_session_rescue(const struct dn_request *request, char *path);

/* These do not. */

/* As dn_ring_begin() and its fellows. dn_call_send() returns the reply's result. */
int dn_call_begin(struct dn_ring_call *call);
int dn_call_try_begin(struct dn_ring_call *call);
long dn_call_send(struct dn_ring_call *call);
void dn_call_end(struct dn_ring_call *call);

struct dn_bytes {
	const void *start;
	size_t size;
};

/* A whole ring call. The payload is each name that is set, with a NUL, and then data. */
struct dn_question {
	struct dn_request request;
	struct dn_bytes names[2];
	struct dn_bytes data;
	void *answer; /* receives the reply's payload */
	size_t answer_size;
	struct dn_reply reply;
};

long dn_ask(struct dn_question *question);

/* What has become of the thread's present call. Only a trace clears it, and reads it. */
enum {
	DN_SERVED_COUNTED = 1,
	DN_SERVED_BY_RING = 2,
};
extern _Thread_local uint8_t dn_served __attribute__((tls_model("initial-exec")));

enum dn_count {
	DN_COUNT_METADATA_HIT,
	DN_COUNT_READ_HIT,
	DN_COUNT_BY_RING,
};

/* Counts a call that was served: wholly from the cache, or else with the ring's help. */
static inline void dn_session_count(enum dn_count kind)
{
	/* Threads' stacks lie far apart, so this keeps a thread to one shard. */
	uint32_t stack = (uint32_t)dn_mix((uintptr_t)__builtin_frame_address(0) >> 20);
	uint32_t shard = (uint32_t)((uint64_t)stack * DN_HIT_SHARDS >> 32);
	struct dn_session_page *page = dn_session.page;

	dn_served |= DN_SERVED_COUNTED;
	if (!page)
		return;

	_Atomic uint64_t *counts[] = {&page->hits[shard].count, &page->hits[shard].reads,
				      &page->hits[shard].ring};

	/* Relaxed: it is only a statistic. */
	atomic_fetch_add_explicit(counts[kind], 1, memory_order_relaxed);
}
