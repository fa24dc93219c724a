#include "libservices/ceph/stalls.h"

#include <utlist.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/thread.h"
#include "common/util.h"

/* Also the least time between flushes, as a server that is merely slow gets them too. */
#define PATIENCE_NS (50 * DN_NS_PER_MS)

static bool may_be_stalled(const struct cfs_stalls *stalls)
{
	return stalls->requests && stalls->requests->began_ns <= stalls->changed_ns;
}

/* Returns false when the thread is to end. */
static bool stall_await(struct cfs_stalls *stalls)
{
	DN_GUARD(&stalls->lock);

	stalls->flushed_ns = dn_monotonic_ns();
	while (!stalls->stopping) {
		stalls->idle = !may_be_stalled(stalls);
		if (stalls->idle) {
			pthread_cond_wait(&stalls->work, &stalls->lock);
			continue;
		}

		uint64_t due_ns =
			dn_max(stalls->requests->began_ns, stalls->flushed_ns) + PATIENCE_NS;

		if (dn_monotonic_ns() >= due_ns) {
			stalls->changed_ns = 0;
			return true;
		}
		dn_cond_wait_until(&stalls->work, &stalls->lock, due_ns);
	}
	return false;
}

static void *flusher_run(void *argument)
{
	struct cfs_stalls *stalls = argument;

	while (stall_await(stalls))
		stalls->flush(stalls->context);
	return NULL;
}

void cfs_request_begin(struct cfs_stalls *stalls, struct cfs_request *request, bool changes)
{
	DN_GUARD(&stalls->lock);

	*request = (struct cfs_request){
		.stalls = stalls, .began_ns = dn_monotonic_ns(), .changes = changes};
	DL_APPEND(stalls->requests, request);
}

void cfs_request_end(struct cfs_request *request)
{
	struct cfs_stalls *stalls = request->stalls;
	DN_GUARD(&stalls->lock);

	DL_DELETE(stalls->requests, request);
	if (!request->changes || !stalls->requests)
		return;
	stalls->changed_ns = dn_monotonic_ns();
	if (!stalls->started)
		stalls->started = !dn_thread_start(&stalls->flusher, "ceph-stalls", NULL,
						   flusher_run, stalls);
	else if (stalls->idle)
		pthread_cond_signal(&stalls->work);
}

void cfs_stalls_init(struct cfs_stalls *stalls, void (*flush)(void *context), void *context)
{
	*stalls = (struct cfs_stalls){.flush = flush, .context = context};
	pthread_mutex_init(&stalls->lock, NULL);
	pthread_cond_init(&stalls->work, NULL);
}

void cfs_stalls_destroy(struct cfs_stalls *stalls)
{
	pthread_mutex_lock(&stalls->lock);
	stalls->stopping = true;
	pthread_cond_signal(&stalls->work);
	pthread_mutex_unlock(&stalls->lock);
	if (stalls->started)
		pthread_join(stalls->flusher, NULL);
	pthread_cond_destroy(&stalls->work);
	pthread_mutex_destroy(&stalls->lock);
}
