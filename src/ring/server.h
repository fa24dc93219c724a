/* The service's side of one identity's rings: the segment, and the threads that serve it. */
#pragma once

#include <sys/types.h>

#include "ring/segment.h"

struct dn_ring_server;

struct dn_ring_job {
	struct dn_request request; /* a private copy, unchecked */
	uint32_t session;	   /* as the client claims */
	uint64_t id;		   /* the same if it is served again after a restart; else unique */
	/* Shared: it may change at any moment. For a read or a write it may be no longer than the
	 * request's size or payload_size. */
	void *payload;
	struct dn_ring_server *server;
	uint32_t buffer; /* no other job has it until the handler returns */
	uint32_t serial;
};

/* Serves a job, on any of many threads, and may block. It calls dn_ring_reply() once, and
 * should return soon after: only then is a sleeping client woken. */
typedef void dn_ring_handler(void *context, const struct dn_ring_job *job);

/* reply->info is sent only if its id is not 0. */
void dn_ring_reply(const struct dn_ring_job *job, const struct dn_reply *reply);

/* What finds a segment again. It lives while any process has it attached, and no longer. */
struct dn_ring_address {
	int32_t shmid;
	uint64_t nonce;
};

/* Makes a segment that only uid may attach. */
int dn_ring_server_create(uid_t uid, struct dn_ring_server **server);

/* Attaches the segment of a dead service, or gives -ENOENT if no client has kept it alive. */
int dn_ring_server_adopt(const struct dn_ring_address *address, struct dn_ring_server **server);

/* Begins serving, first whatever a dead service left unanswered. */
int dn_ring_server_start(struct dn_ring_server *server, dn_ring_handler *handler, void *context);

/* The process's cores have changed. It waits for nothing; one thread at a time may call. */
void dn_ring_server_follow_cores(struct dn_ring_server *server);

/* Waits for the jobs in progress. */
void dn_ring_server_destroy(struct dn_ring_server *server);

struct dn_ring_address dn_ring_server_address(const struct dn_ring_server *server);
struct dn_ring_segment *dn_ring_server_segment(const struct dn_ring_server *server);

/* Frees the buffers and chunks of a session that has ended, each as soon as no job uses it. */
void dn_ring_server_reap(struct dn_ring_server *server, uint32_t session);

/* Likewise for the last session, and whatever the segment says of owners: so what a client has
 * scribbled does not outlast the identity's processes. No session may begin meanwhile. */
void dn_ring_server_reap_all(struct dn_ring_server *server, uint32_t session);

unsigned dn_ring_server_threads(const struct dn_ring_server *server);
