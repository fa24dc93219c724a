/* usage: bench-linked read|write FILE MIB REQUEST_KIB DEPTH plain|shared
 * Moves each piece of a file once through libdanaus, in a scattered order, and prints MB/s. A depth
 * of 0 makes ordinary calls. A write is not followed by a sync. */
#include <danaus.h>
#include <err.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "checked.h"
#include "common/clock.h"

struct job {
	const char *path;
	bool writes;
	int fd;
	char *memory;
	size_t request_bytes, requests;
	unsigned depth;
};

/* The stride is a prime above any number of requests, so each piece comes once. */
static off_t offset_of(const struct job *job, size_t number)
{
	return (off_t)(number * 2654435761U % job->requests * job->request_bytes);
}

static void call_each(const struct job *job)
{
	for (size_t i = 0; i < job->requests; i++) {
		size_t size = job->request_bytes;
		off_t offset = offset_of(job, i);

		moved(job->writes ? danaus_pwrite(job->fd, job->memory, size, offset)
				  : danaus_pread(job->fd, job->memory, size, offset),
		      size, "use", job->path);
	}
}

static void submit(const struct job *job, DANAUS_BATCH *batch, size_t number, uint64_t slot)
{
	struct danaus_request request = {.op = job->writes ? DANAUS_OP_WRITE : DANAUS_OP_READ,
					 .fd = job->fd,
					 .buffer = job->memory + slot * job->request_bytes,
					 .size = job->request_bytes,
					 .offset = offset_of(job, number),
					 .user_data = slot};

	if (danaus_batch_submit(batch, &request, 1) < 0)
		err(1, "cannot submit");
}

static void batch_all(const struct job *job)
{
	DANAUS_BATCH *batch = danaus_batch_create(job->depth);
	struct danaus_completion done;
	size_t next = 0;

	for (; next < job->depth && next < job->requests; next++)
		submit(job, batch, next, next);
	while (danaus_batch_wait(batch, &done, 1, 1, NULL) > 0) {
		if (done.result != (int64_t)job->request_bytes)
			errx(1, "a request on %s gave %lld", job->path, (long long)done.result);
		if (next < job->requests)
			submit(job, batch, next++, done.user_data);
	}
	danaus_batch_destroy(batch);
}

int main(int argc, char **argv)
{
	if (argc != 7)
		errx(2, "usage: %s read|write FILE MIB REQUEST_KIB DEPTH plain|shared", argv[0]);

	size_t bytes = (size_t)number_parse(argv[3], 1, 1 << 20, "MIB") << 20;
	struct job job = {.path = argv[2],
			  .writes = !strcmp(argv[1], "write"),
			  .request_bytes = (size_t)number_parse(argv[4], 1, 1024, "REQUEST_KIB")
					   << 10,
			  .depth = (unsigned)number_parse(argv[5], 0, 128, "DEPTH")};
	size_t room = job.request_bytes * (job.depth + 1);
	bool is_shared = !strcmp(argv[6], "shared");

	job.requests = bytes / job.request_bytes;
	job.fd = danaus_open(job.path, O_RDWR | O_CREAT, 0644);
	job.memory = is_shared ? danaus_buffer_alloc(room) : aligned_alloc(BLOCK, room);
	if (job.fd < 0 || !job.memory)
		err(1, "%s", job.path);
	if (is_shared && !danaus_buffer_is_shared(job.memory, room))
		errx(1, "there is no pool to share a buffer with; run under `danaus exec`");
	memset(job.memory, 1, room);

	uint64_t start_ns = dn_monotonic_ns();

	(job.depth ? batch_all : call_each)(&job);
	printf("%f\n", (double)bytes * 1e3 / (double)(dn_monotonic_ns() - start_ns));
	(is_shared ? danaus_buffer_free : free)(job.memory);
	return danaus_close(job.fd) < 0;
}
