#include "libservices/cache/crew.h"

#include <stdatomic.h>
#include <utlist.h>

#include "common/cleanup.h"
#include "common/thread.h"
#include "common/util.h"

struct share {
	void (*step)(void *context, size_t index);
	void *context;
	size_t count;
	_Atomic size_t taken;
	pthread_mutex_t lock;
	pthread_cond_t left;
	size_t helping; /* guarded by lock */
};

struct helper {
	struct crew_job job;
	struct share *share;
};

void cache_crew_init(struct crew *crew, const char *name)
{
	*crew = (struct crew){.name = name,
			      .threads_max = CREW_THREADS_MAX,
			      .lock = PTHREAD_MUTEX_INITIALIZER,
			      .work = PTHREAD_COND_INITIALIZER};
}

void cache_crew_destroy(struct crew *crew)
{
	pthread_mutex_lock(&crew->lock);
	crew->stopping = true;
	pthread_cond_broadcast(&crew->work);
	pthread_mutex_unlock(&crew->lock);
	for (size_t i = 0; i < crew->thread_count; i++)
		pthread_join(crew->threads[i], NULL);
}

static void dequeue(struct crew *crew, struct crew_job *job)
{
	DL_DELETE(crew->queue, job);
	job->prev = NULL;
	crew->queued--;
}

static struct crew_job *job_await(struct crew *crew)
{
	DN_GUARD(&crew->lock);

	crew->sleeping++;
	while (!crew->queue && !crew->stopping)
		pthread_cond_wait(&crew->work, &crew->lock);
	crew->sleeping--;

	struct crew_job *job = crew->queue;

	if (job)
		dequeue(crew, job);
	return job;
}

static void *work(void *crew)
{
	for (struct crew_job *job; (job = job_await(crew));) {
		DN_ON_ACCOUNT(job->account);

		job->run(job);
	}
	return NULL;
}

void cache_crew_submit(struct crew *crew, struct crew_job *job)
{
	DN_GUARD(&crew->lock);

	job->account = dn_account_current();
	DL_APPEND(crew->queue, job);
	if (++crew->queued > crew->sleeping && crew->thread_count < crew->threads_max &&
	    !dn_thread_start(&crew->threads[crew->thread_count], crew->name, NULL, work, crew))
		crew->thread_count++;
	pthread_cond_signal(&crew->work);
}

bool cache_crew_cancel(struct crew *crew, struct crew_job *job)
{
	DN_GUARD(&crew->lock);

	if (!job->prev)
		return false;
	dequeue(crew, job);
	return true;
}

static void share_steps(struct share *share)
{
	for (size_t index; (index = share->taken++) < share->count;)
		share->step(share->context, index);
}

static void share_leave(struct share *share)
{
	DN_GUARD(&share->lock);

	share->helping--;
	pthread_cond_signal(&share->left);
}

static void share_help(struct crew_job *job)
{
	struct share *share = DN_CONTAINER(job, struct helper, job)->share;

	share_steps(share);
	share_leave(share);
}

void cache_crew_share(struct crew *crew, size_t count, void (*step)(void *context, size_t index),
		      void *context)
{
	struct helper helpers[CREW_THREADS_MAX];
	size_t helper_count = count ? dn_min(count - 1, CREW_THREADS_MAX) : 0;
	struct share share = {.step = step,
			      .context = context,
			      .count = count,
			      .lock = PTHREAD_MUTEX_INITIALIZER,
			      .left = PTHREAD_COND_INITIALIZER,
			      .helping = helper_count};

	for (size_t i = 0; i < helper_count; i++) {
		helpers[i] = (struct helper){.job.run = share_help, .share = &share};
		cache_crew_submit(crew, &helpers[i].job);
	}
	share_steps(&share);
	for (size_t i = 0; i < helper_count; i++) {
		if (cache_crew_cancel(crew, &helpers[i].job))
			share_leave(&share);
	}
	pthread_mutex_lock(&share.lock);
	while (share.helping)
		pthread_cond_wait(&share.left, &share.lock);
	pthread_mutex_unlock(&share.lock);
	pthread_cond_destroy(&share.left);
	pthread_mutex_destroy(&share.lock);
}
