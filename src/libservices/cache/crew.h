/* A crew: threads that start as work queues up, and sleep without a timer when there is none.
 *
 * Nobody need wait for a job that has not started: they can take it back and do it themselves. So
 * a crew that is stuck in slow calls, or that cannot start a thread, costs only parallelism.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

#include "common/account.h"

enum {
	CREW_THREADS_MAX = 16
};

struct crew_job {
	void (*run)(struct crew_job *job); /* may free the job */
	struct crew_job *prev, *next;	   /* prev is NULL unless it is queued */
	dn_account account;		   /* its submitter's, on which it runs */
};

struct crew {
	const char *name;
	_Atomic size_t threads_max; /* lowering it ends none */
	pthread_mutex_t lock;	    /* guards the rest, and the links of queued jobs */
	pthread_cond_t work;
	struct crew_job *queue;
	size_t queued, sleeping, thread_count;
	bool stopping;
	pthread_t threads[CREW_THREADS_MAX];
};

void cache_crew_init(struct crew *crew, const char *name);
void cache_crew_destroy(struct crew *crew);

void cache_crew_submit(struct crew *crew, struct crew_job *job);

/* Takes the job back, unless it has started. */
bool cache_crew_cancel(struct crew *crew, struct crew_job *job);

/* Calls step for every index below count, on this thread and on any that are free. It may nest. */
void cache_crew_share(struct crew *crew, size_t count, void (*step)(void *context, size_t index),
		      void *context);
