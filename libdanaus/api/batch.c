/* Batches of requests.
 *
 * There is no thread of our own: whoever submits, waits, closes or destroys moves the batch's
 * operations on, under its lock, and sleeps without it.
 *
 * Nothing ever waits for another batch's ring buffers. An operation that finds none free waits for
 * one of its own batch's, or else becomes an ordinary call, for which some are reserved.
 *
 * All that changes lives in memory that the kernel wipes in a forked child, and zeros are its empty
 * state. So a child meets neither a lock nor its parent's requests. The order of locks is the
 * registry's, a batch's, and the front driver's.
 */
#include <pthread.h>
#include <utlist.h>

#include "api/operation.h"
#include "common/cleanup.h"
#include "common/clock.h"
#include "ring/wait.h"

enum {
	/* Each has a thread in the service, and others want buffers too. */
	FLYING_MAX = 128,
	BUSY_BUCKETS = 4096,
	ANY_FD = -1,
};

#define REMINDER_NS DN_NS_PER_S
#define NEVER UINT64_MAX

struct queue {
	struct queue *prev, *next; /* guarded by the registry's lock */
	_Atomic bool is_registered;

	pthread_mutex_t lock;	     /* guards the rest */
	struct dn_operation *active; /* in the order of submission */
	struct dn_operation *ended;
	struct dn_operation *spare;
	unsigned used; /* operations from here on have never been */
	unsigned held; /* active or ended */
	unsigned ready, flying, sleepers;
	bool has_news; /* for the sleepers, of which the service may not tell them */
	uint64_t remind_at_ns;
	struct dn_operation operations[];
};

struct danaus_batch {
	unsigned depth;
	struct queue *queue;
};

struct registry {
	pthread_mutex_t lock;
	struct queue *queues;
	/* Active operations, by descriptor, so that a close seldom needs the lock. */
	_Atomic uint32_t busy[BUSY_BUCKETS];
};

static struct registry *_Atomic registry;

static void *map_wiped(size_t size)
{
	void *memory = dn_kernel_zeros(NULL, size, PROT_READ | PROT_WRITE);

	if (!memory || dn_sys(SYS_madvise, memory, size, MADV_WIPEONFORK) == 0)
		return memory;
	dn_sys(SYS_munmap, memory, size);
	return NULL;
}

static bool registry_open(void)
{
	struct registry *none = NULL, *made = registry ? NULL : map_wiped(sizeof(*made));

	if (made && !atomic_compare_exchange_strong(&registry, &none, made))
		dn_sys(SYS_munmap, made, sizeof(*made));
	return registry;
}

static void registry_enter(struct queue *queue)
{
	DN_GUARD(&registry->lock);

	if (!atomic_exchange(&queue->is_registered, true))
		DL_APPEND(registry->queues, queue);
}

static void registry_leave(struct queue *queue)
{
	DN_GUARD(&registry->lock);

	if (queue->is_registered)
		DL_DELETE(registry->queues, queue);
}

static _Atomic uint32_t *busy_count(int fd)
{
	return &registry->busy[(unsigned)fd % BUSY_BUCKETS];
}

static uint32_t chime_of(const struct queue *queue)
{
	return (uint32_t)(dn_mix((uintptr_t)queue + dn_session.client.session) % DN_CHIMES_MAX);
}

static void queue_unlock(struct queue *queue)
{
	if (queue->has_news && queue->sleepers)
		dn_chime_sound(dn_session.client.segment, chime_of(queue));
	queue->has_news = false;
	pthread_mutex_unlock(&queue->lock);
}

static void queue_complete(struct queue *queue, struct dn_operation *operation)
{
	DL_APPEND(queue->ended, operation);
	queue->ready++;
	queue->has_news = true;
}

static void queue_retire(struct queue *queue, struct dn_operation *operation)
{
	DL_DELETE(queue->active, operation);
	atomic_fetch_sub(busy_count(operation->request.fd), 1);
	queue_complete(queue, operation);
}

static bool must_follow_a_write(const struct queue *queue, const struct dn_operation *operation)
{
	const struct danaus_request *request = &operation->request;

	if (request->op == DANAUS_OP_READ || request->op == DANAUS_OP_WRITE)
		return false;
	for (const struct dn_operation *other = queue->active; other != operation;
	     other = other->next)
		if (other->request.op == DANAUS_OP_WRITE && other->request.fd == request->fd)
			return true;
	return false;
}

/* Whether the pool has gone; it is asked only now and then. */
static bool queue_remind(struct queue *queue)
{
	uint64_t now_ns = dn_monotonic_ns();

	if (now_ns < queue->remind_at_ns)
		return false;
	queue->remind_at_ns = now_ns + REMINDER_NS;
	return !dn_ring_remind(&dn_session.client);
}

static void queue_take_replies(struct queue *queue)
{
	bool is_pool_gone = queue->flying && queue_remind(queue);
	struct dn_operation *operation, *next;

	DL_FOREACH_SAFE(queue->active, operation, next) {
		if (operation->state != DN_OPERATION_FLYING)
			continue;
		dn_operation_poll(operation, chime_of(queue), is_pool_gone);
		if (operation->state == DN_OPERATION_ENDED) {
			queue->flying--;
			queue_retire(queue, operation);
		}
	}
}

/* Afterwards some operation is flying, unless none is active. */
static void queue_launch(struct queue *queue)
{
	struct dn_operation *operation, *next;

	DL_FOREACH_SAFE(queue->active, operation, next) {
		if (operation->state != DN_OPERATION_WAITING ||
		    must_follow_a_write(queue, operation))
			continue;
		if (queue->flying == FLYING_MAX ||
		    !dn_operation_launch(operation, chime_of(queue))) {
			if (queue->flying)
				return;
			dn_operation_run(operation);
		}
		if (operation->state == DN_OPERATION_ENDED)
			queue_retire(queue, operation);
		else if (!queue->flying++)
			queue->remind_at_ns = dn_monotonic_ns() + REMINDER_NS;
	}
}

static _Atomic uint32_t *queue_chime(const struct queue *queue)
{
	return &dn_session.client.segment->chimes[chime_of(queue)];
}

/* Moves everything on. Returns the chime as it read before the last look at any reply. */
static uint32_t queue_advance(struct queue *queue)
{
	uint32_t heard = 0;
	bool was_flying;

	/* Only with a call in flight is there sure to be a session, and so a chime. */
	do {
		was_flying = queue->flying;
		if (was_flying)
			heard = atomic_load(queue_chime(queue));
		queue_take_replies(queue);
		queue_launch(queue);
	} while (queue->flying && !was_flying);
	return heard;
}

/* Needs an operation in flight. Returns 0, -ETIMEDOUT or -EINTR. */
static int queue_sleep(struct queue *queue, uint32_t heard, uint64_t deadline_ns)
{
	_Atomic uint32_t *chime = queue_chime(queue);
	uint64_t now_ns = dn_monotonic_ns();

	if (now_ns >= deadline_ns)
		return -ETIMEDOUT;

	uint64_t nap_ns = dn_min(deadline_ns - now_ns, REMINDER_NS);
	struct timespec nap = {(time_t)(nap_ns / DN_NS_PER_S), (long)(nap_ns % DN_NS_PER_S)};

	/* We have seen our own news; the others are told of it, and we look once more. */
	queue->has_news &= queue->sleepers > 0;
	queue->sleepers++;
	queue_unlock(queue);

	long result = dn_futex_wait(chime, heard, &nap);

	pthread_mutex_lock(&queue->lock);
	queue->sleepers--;
	return result == -EINTR ? -EINTR : 0;
}

static bool queue_uses(const struct queue *queue, int fd)
{
	const struct dn_operation *operation;

	DL_FOREACH(queue->active, operation) {
		if (fd == ANY_FD || operation->request.fd == fd)
			return true;
	}
	return false;
}

static void queue_settle(struct queue *queue, int fd)
{
	pthread_mutex_lock(&queue->lock);
	while (queue_uses(queue, fd)) {
		uint32_t heard = queue_advance(queue);

		if (queue_uses(queue, fd))
			queue_sleep(queue, heard, NEVER);
	}
	queue_unlock(queue);
}

void dn_batches_settle(int fd)
{
	if (fd < 0 || !registry || !atomic_load(busy_count(fd)))
		return;

	DN_GUARD(&registry->lock);
	struct queue *queue;

	DL_FOREACH(registry->queues, queue) {
		queue_settle(queue, fd);
	}
}

static size_t queue_bytes(unsigned depth)
{
	return sizeof(struct queue) + depth * sizeof(struct dn_operation);
}

DANAUS_BATCH *danaus_batch_create(unsigned depth)
{
	if (!depth || depth > DANAUS_BATCH_DEPTH_MAX) {
		errno = EINVAL;
		return NULL;
	}

	DANAUS_BATCH *batch = dn_kernel_zeros(NULL, sizeof(*batch), PROT_READ | PROT_WRITE);

	if (batch && registry_open())
		*batch = (DANAUS_BATCH){depth, map_wiped(queue_bytes(depth))};
	if (batch && batch->queue)
		return batch;
	if (batch)
		dn_sys(SYS_munmap, batch, sizeof(*batch));
	errno = ENOMEM;
	return NULL;
}

void danaus_batch_destroy(DANAUS_BATCH *batch)
{
	if (!batch)
		return;
	queue_settle(batch->queue, ANY_FD);
	registry_leave(batch->queue);
	dn_sys(SYS_munmap, batch->queue, queue_bytes(batch->depth));
	dn_sys(SYS_munmap, batch, sizeof(*batch));
}

static bool is_well_formed(const struct danaus_request *request)
{
	unsigned known =
		request->op == DANAUS_OP_WRITE ? DANAUS_WRITE_DSYNC | DANAUS_WRITE_APPEND : 0;

	return request->op >= DANAUS_OP_READ && request->op <= DANAUS_OP_FDATASYNC &&
	       !(request->flags & ~known) &&
	       !(request->reserved[0] | request->reserved[1] | request->reserved[2]);
}

static void queue_add(struct queue *queue, const struct danaus_request *request)
{
	struct dn_operation *operation = queue->spare;

	if (operation)
		LL_DELETE(queue->spare, operation);
	else
		operation = &queue->operations[queue->used++];
	queue->held++;
	dn_operation_begin(operation, request);
	if (operation->state == DN_OPERATION_ENDED) {
		queue_complete(queue, operation);
		return;
	}
	DL_APPEND(queue->active, operation);
	atomic_fetch_add(busy_count(request->fd), 1);
}

int danaus_batch_submit(DANAUS_BATCH *batch, const struct danaus_request *requests, unsigned count)
{
	unsigned taken = 0;

	if (!batch || (count && (!requests || !is_well_formed(requests))))
		return (int)dn_api_result(-EINVAL);

	struct queue *queue = batch->queue;

	if (!queue->is_registered)
		registry_enter(queue);
	pthread_mutex_lock(&queue->lock);
	while (taken < count && queue->held < batch->depth && is_well_formed(&requests[taken]))
		queue_add(queue, &requests[taken++]);
	queue_take_replies(queue);
	queue_launch(queue);
	queue_unlock(queue);
	return (int)dn_api_result(count && !taken ? -EAGAIN : (long)taken);
}

static unsigned queue_collect(struct queue *queue, struct danaus_completion *completions,
			      unsigned max)
{
	unsigned count = 0;

	for (; count < max && queue->ended; count++) {
		struct dn_operation *operation = queue->ended;

		completions[count] =
			(struct danaus_completion){operation->request.user_data, operation->result};
		DL_DELETE(queue->ended, operation);
		LL_PREPEND(queue->spare, operation);
	}
	queue->ready -= count;
	queue->held -= count;
	return count;
}

static uint64_t deadline_after(const struct timespec *timeout)
{
	if (!timeout || timeout->tv_sec > UINT32_MAX)
		return NEVER;
	return dn_monotonic_ns() + timeout->tv_sec * DN_NS_PER_S + timeout->tv_nsec;
}

int danaus_batch_wait(DANAUS_BATCH *batch, struct danaus_completion *completions, unsigned min,
		      unsigned max, const struct timespec *timeout)
{
	if (!batch || min > max || (max && !completions) ||
	    (timeout && (timeout->tv_sec < 0 || (uint64_t)timeout->tv_nsec >= DN_NS_PER_S)))
		return (int)dn_api_result(-EINVAL);

	struct queue *queue = batch->queue;
	uint64_t deadline_ns = deadline_after(timeout);
	int error = 0;

	pthread_mutex_lock(&queue->lock);
	while (!error) {
		uint32_t heard = queue_advance(queue);

		if (queue->ready >= min || !queue->active)
			break;
		error = queue_sleep(queue, heard, deadline_ns);
	}

	unsigned count = queue_collect(queue, completions, max);

	queue_unlock(queue);
	return (int)dn_api_result(!count && error == -EINTR ? -EINTR : (long)count);
}
