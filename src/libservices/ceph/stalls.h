/* Ending a stall of the metadata server, which would otherwise last up to five seconds.
 *
 * It answers a change early, and holds that change's locks until its journal is flushed. A request
 * that must wait for those locks asks for a flush, but only once. If the change reaches the journal
 * after that, the request waits for the server's next tick. So when a request of ours has outlived
 * a change of ours, and is still unanswered some time later, we ask for another flush.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

struct cfs_request {
	struct cfs_stalls *stalls;
	struct cfs_request *prev, *next;
	uint64_t began_ns;
	bool changes;
};

struct cfs_stalls {
	void (*flush)(void *context);
	void *context;
	pthread_mutex_t lock; /* guards the rest, and is not held during a flush */
	pthread_cond_t work;
	struct cfs_request *requests; /* the oldest first */
	uint64_t changed_ns;	      /* when a change last ended; 0 once a flush has followed */
	uint64_t flushed_ns;
	pthread_t flusher; /* it starts when first needed */
	bool started, idle, stopping;
};

void cfs_stalls_init(struct cfs_stalls *stalls, void (*flush)(void *context), void *context);
/* No request may be under way. */
void cfs_stalls_destroy(struct cfs_stalls *stalls);

void cfs_request_begin(struct cfs_stalls *stalls, struct cfs_request *request, bool changes);
void cfs_request_end(struct cfs_request *request);

#define CFS_REQUEST(cfs, changes)                                                                  \
	struct cfs_request cfs_request __attribute__((cleanup(cfs_request_end)));                  \
	cfs_request_begin(&(cfs)->stalls, &cfs_request, changes)

/* Until the end of the scope, we may ask the metadata server something, or have it change it. */
#define CFS_ASKING(cfs) CFS_REQUEST(cfs, false)
#define CFS_JOURNALLING(cfs) CFS_REQUEST(cfs, true)
