#include "service/lifeline.h"

#include <semaphore.h>
#include <stdbool.h>
#include <unistd.h>

#include "common/thread.h"
#include "engine/handover.h"

struct start {
	sem_t done;
	bool alone;
};

static void *lifeline_hold(void *argument)
{
	struct start *start = argument;

	/* A descriptor table of this thread's own, which goes with the thread. */
	start->alone = !close_range(0, DN_FD_LIFELINE - 1, CLOSE_RANGE_UNSHARE);
	sem_post(&start->done);
	for (;;)
		pause();
	return NULL;
}

/* Where this fails the process keeps the pipe, and the supervisor waits for all of it to end. */
void dn_lifeline_start(void)
{
	static struct start start;

	sem_init(&start.done, 0, 0);
	if (dn_thread_start(NULL, "dn-lifeline", NULL, lifeline_hold, &start) < 0)
		return;
	while (sem_wait(&start.done) < 0)
		continue;
	if (start.alone)
		close(DN_FD_LIFELINE);
}
