/* A caller borrows a whole ring for one request. So no thread reaps for another, a slow request
 * delays nobody else, and nothing runs while the layer is idle.
 */
#include "libservices/dir/uring.h"

#include <liburing.h>
#include <stdlib.h>
#include <utlist.h>

#include "common/cleanup.h"
#include "common/thread.h"

enum {
	RINGS_MAX = 64
};

struct dir_ring {
	struct dir_ring *next;
	struct io_uring queue;
};

static void ring_free(struct dir_ring *ring)
{
	io_uring_queue_exit(&ring->queue);
	free(ring);
}

static struct dir_ring *ring_create(void)
{
	struct dir_ring *ring = malloc(sizeof(*ring));

	if (ring && !io_uring_queue_init(1, &ring->queue, 0))
		return ring;
	free(ring);
	return NULL;
}

/* A ring that cannot be made still uses up room, so a refusal is not met again and again. */
static struct dir_ring *ring_borrow(struct dir_uring *uring)
{
	if (uring->process != getpid())
		return NULL;
	pthread_mutex_lock(&uring->lock);

	struct dir_ring *ring = uring->spare;
	bool create = !ring && uring->room;

	if (ring)
		uring->spare = ring->next;
	uring->room -= create;
	pthread_mutex_unlock(&uring->lock);
	return create ? ring_create() : ring;
}

static void ring_return(struct dir_uring *uring, struct dir_ring *ring)
{
	DN_GUARD(&uring->lock);

	LL_PREPEND(uring->spare, ring);
}

static int ring_wait(struct dir_ring *ring)
{
	struct io_uring_cqe *completion;

	/* The kernel has the caller's buffer until it answers, so there is no giving up. */
	while (io_uring_wait_cqe(&ring->queue, &completion) < 0)
		continue;

	int result = completion->res;

	io_uring_cqe_seen(&ring->queue, completion);
	return result;
}

/* The kernel's workers belong to the submitting thread, and before Linux 6.12 ignore its cpuset.
 * Returns false if the ring is no longer usable. */
static bool workers_confine(struct dir_ring *ring)
{
	static _Thread_local unsigned confined_at;
	unsigned now = dn_threads_cpuset_changes() + 1;
	cpu_set_t cpus;

	if (confined_at == now || sched_getaffinity(getpid(), sizeof(cpus), &cpus) < 0)
		return true;
	/* A thread has no workers to confine until it has entered a ring. */
	io_uring_prep_nop(io_uring_get_sqe(&ring->queue));
	if (io_uring_submit_and_wait(&ring->queue, 1) != 1)
		return false;
	ring_wait(ring);
	io_uring_register_iowq_aff(&ring->queue, sizeof(cpus), &cpus);
	confined_at = now;
	return true;
}

static bool ring_submit(struct dir_ring *ring, const struct dir_io *io)
{
	struct io_uring_sqe *entry = io_uring_get_sqe(&ring->queue);

	if (io->kind == DIR_IO_READ)
		io_uring_prep_read(entry, io->fd, io->buffer, io->size, io->offset);
	else if (io->kind == DIR_IO_WRITE)
		io_uring_prep_write(entry, io->fd, io->buffer, io->size, io->offset);
	else
		io_uring_prep_fsync(entry, io->fd, 0);
	return io_uring_submit_and_wait(&ring->queue, 1) == 1;
}

static ssize_t call_plainly(const struct dir_io *io)
{
	if (io->kind == DIR_IO_READ)
		return pread(io->fd, io->buffer, io->size, (off_t)io->offset);
	if (io->kind == DIR_IO_WRITE)
		return pwrite(io->fd, io->buffer, io->size, (off_t)io->offset);
	return fsync(io->fd);
}

ssize_t dir_uring_run(struct dir_uring *uring, const struct dir_io *io)
{
	struct dir_ring *ring = ring_borrow(uring);
	ssize_t result;

	if (ring && workers_confine(ring) && ring_submit(ring, io)) {
		result = ring_wait(ring);
		ring_return(uring, ring);
		/* These say that the kernel could not run the request, for want of a worker. */
		if (result != -EAGAIN && result != -EINTR && result != -ECANCELED)
			return result;
	} else if (ring) {
		ring_free(ring);
	}
	result = TEMP_FAILURE_RETRY(call_plainly(io));
	return result < 0 ? -errno : result;
}

void dir_uring_init(struct dir_uring *uring, bool enabled)
{
	struct io_uring_probe *probe = enabled ? io_uring_get_probe() : NULL;

	*uring = (struct dir_uring){.process = getpid()};
	pthread_mutex_init(&uring->lock, NULL);
	if (!probe)
		return;
	if (io_uring_opcode_supported(probe, IORING_OP_WRITE))
		uring->room = RINGS_MAX;
	io_uring_free_probe(probe);
}

void dir_uring_destroy(struct dir_uring *uring)
{
	struct dir_ring *ring, *next;

	LL_FOREACH_SAFE(uring->spare, ring, next)
		ring_free(ring);
	pthread_mutex_destroy(&uring->lock);
}
