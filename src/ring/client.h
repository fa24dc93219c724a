/* The client's side of the rings. It runs inside applications: no C library, no lock, and safe in
 * a signal handler that interrupted another call. */
#pragma once

#include "ring/segment.h"

struct dn_ring_client {
	struct dn_ring_segment *segment;
	uint32_t session;
	/* Asked about once a second during a long wait: is anybody left to answer? */
	bool (*pool_alive)(void);
};

struct dn_ring_call {
	struct dn_request request; /* the caller fills it, and the payload */
	struct dn_reply reply;
	void *payload; /* DN_PAYLOAD_BYTES */
	uint32_t buffer;
	uint32_t serial; /* of a posted request */
};

/* Takes a request buffer, the thread's usual one if that is free, and zeroes the request. These
 * two return 0, or -ENOTCONN if the pool is gone or the session has been reaped. */
int dn_ring_begin(const struct dn_ring_client *client, struct dn_ring_call *call);

/* Sends the request and waits for the reply, through signals and restarts of the service. May be
 * repeated on one buffer. */
int dn_ring_call(const struct dn_ring_client *client, struct dn_ring_call *call);

void dn_ring_end(const struct dn_ring_client *client, struct dn_ring_call *call);

/* Posted calls, of which one thread can have many in flight. None of these waits. */

/* As dn_ring_begin(), or -EAGAIN if only reserved buffers are free. */
int dn_ring_try_begin(const struct dn_ring_client *client, struct dn_ring_call *call);

/* Sends the request; the reply will sound the chime. Returns 0 or -ENOTCONN. To wait: read the
 * chime, try to collect, and sleep on the chime if it still reads the same. */
int dn_ring_post(const struct dn_ring_client *client, struct dn_ring_call *call, uint32_t chime);

/* Returns 0 with the reply, -EAGAIN if there is none yet, or -ENOTCONN. */
int dn_ring_collect(const struct dn_ring_client *client, struct dn_ring_call *call);

/* For about once a second while replies are overdue. Returns false if none will ever come. */
bool dn_ring_remind(const struct dn_ring_client *client);
