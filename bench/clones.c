/* bench-clones SETTLE_S SECONDS FIRST [KIND THREADS FILE]...
 *
 * Runs several jobs at once, each thread with one call outstanding, and prints the calls a second
 * that each job completed after the settling time. The last line is the FIRST for the next run.
 *
 * KIND is "scatter" (4 KiB reads), "read" or "write" (64 KiB, in order). Scattered reads, of all
 * jobs together, visit every page of a file before any again, and never a neighbour of a recent
 * one: so a cache that is much smaller neither hits nor reads ahead.
 */
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "checked.h"

enum {
	FILE_PAGES = 65536,
	STRIDE = 40503, /* FILE_PAGES over the golden ratio */
	RUN_BYTES = 16 * BLOCK,
	JOBS_MAX = 8,
	THREADS_MAX = 1024,
};

struct job {
	const char *path;
	bool scatters, writes;
	int fd;
	_Atomic uint64_t position, calls;
};

static _Atomic uint64_t scattered;
static _Atomic bool stopping;

static void *work(void *argument)
{
	struct job *job = argument;
	size_t size = job->scatters ? BLOCK : RUN_BYTES;
	char *bytes = aligned_alloc(BLOCK, size);

	if (!bytes)
		err(1, "cannot allocate a buffer");
	memset(bytes, 'x', size);
	while (!stopping) {
		uint64_t index = job->scatters ? scattered++ * STRIDE : job->position++;
		off_t offset = (off_t)(index * size % ((uint64_t)FILE_PAGES * BLOCK));

		moved(job->writes ? pwrite(job->fd, bytes, size, offset)
				  : pread(job->fd, bytes, size, offset),
		      size, job->writes ? "write" : "read", job->path);
		job->calls++;
	}
	free(bytes);
	return NULL;
}

static void job_open(struct job *job, const char *kind, const char *path)
{
	job->path = path;
	job->scatters = !strcmp(kind, "scatter");
	job->writes = !strcmp(kind, "write");
	if (!job->scatters && !job->writes && strcmp(kind, "read"))
		errx(2, "bad kind '%s'; give scatter, read or write", kind);
	job->fd = file_open(path, O_DIRECT | (job->writes ? O_WRONLY | O_CREAT : O_RDONLY));
	job->position = job->writes ? 0 : scattered * STRIDE;
}

/* Returns the time at its end, in seconds. */
static double pause_for(double seconds)
{
	struct timespec time = {(time_t)seconds, (long)(seconds * 1e9) % 1000000000};

	nanosleep(&time, NULL);
	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void measure(struct job *jobs, int count, double settle_s, double seconds)
{
	uint64_t calls[JOBS_MAX];
	double began_s = pause_for(settle_s);

	for (int i = 0; i < count; i++)
		calls[i] = jobs[i].calls;

	double took_s = pause_for(seconds) - began_s;

	for (int i = 0; i < count; i++)
		calls[i] = jobs[i].calls - calls[i];
	for (int i = 0; i < count; i++)
		printf("%f\n", (double)calls[i] / took_s);
}

int main(int argc, char **argv)
{
	static struct job jobs[JOBS_MAX];
	static pthread_t threads[JOBS_MAX * THREADS_MAX];
	int job_count = (argc - 4) / 3, thread_count = 0;

	if (job_count < 1 || job_count > JOBS_MAX || argc != 4 + 3 * job_count)
		errx(2, "usage: bench-clones SETTLE_S SECONDS FIRST [KIND THREADS FILE]...");

	double settle_s = number_parse(argv[1], 0, 3600, "SETTLE_S");
	double seconds = number_parse(argv[2], 0.001, 36000, "SECONDS");

	scattered = (uint64_t)number_parse(argv[3], 0, 1e15, "FIRST");
	for (int i = 0; i < job_count; i++)
		job_open(&jobs[i], argv[4 + 3 * i], argv[6 + 3 * i]);
	for (int i = 0; i < job_count; i++)
		for (int left = (int)number_parse(argv[5 + 3 * i], 1, THREADS_MAX, "THREADS"); left;
		     left--)
			if (pthread_create(&threads[thread_count++], NULL, work, &jobs[i]))
				errx(1, "cannot start a thread");
	measure(jobs, job_count, settle_s, seconds);
	stopping = true;
	while (thread_count)
		pthread_join(threads[--thread_count], NULL);
	printf("%llu\n", (unsigned long long)scattered);
	return 0;
}
