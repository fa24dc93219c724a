/* Preloaded into an unmodified Filebench, to time its operations finely and to keep it tidy.
 *
 * Filebench's own histogram has a bucket per doubling, of whole microseconds, and is printed only
 * at the end. Its worker threads call gettimeofday just before and just after each operation, and
 * at no other time, so the pairs of calls give the same latencies in full. The harness checks
 * their number against Filebench's own count. No file call of the workload passes through here. */
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>

#include "tally.h"

#define EXPORTED __attribute__((visibility("default")))

static struct tally *tally; /* NULL unless this is a worker process */
static _Thread_local bool is_first_thread;
static _Thread_local uint64_t began_ns; /* 0 between operations */

/* Filebench starts a worker process as "NAME -a NAME ...". */
__attribute__((constructor)) static void stopwatch_start(int argc, char **argv)
{
	const char *path = getenv(TALLY_VARIABLE);

	is_first_thread = true;
	if (!path || argc < 2 || strcmp(argv[1], "-a") != 0)
		return;
	tally = tally_map(path);
	if (!tally)
		err(1, "map %s", path);
}

/* By Filebench's own reading of the clock: a second one would slow its briefest operations. */
static void stopwatch_click(struct timespec now)
{
	uint64_t now_ns = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;

	if (began_ns)
		tally_add(tally, now_ns - began_ns);
	began_ns = began_ns ? 0 : now_ns;
}

EXPORTED int gettimeofday(struct timeval *restrict time, void *restrict zone)
{
	struct timespec now;

	(void)zone;
	clock_gettime(CLOCK_REALTIME, &now);
	if (tally && !is_first_thread)
		stopwatch_click(now);
	*time = (struct timeval){.tv_sec = now.tv_sec, .tv_usec = now.tv_nsec / 1000};
	return 0;
}

/* Filebench keeps its threads' shared state in a mapped file in /tmp, and never removes it. There
 * it would also be written back, stalling the threads whenever the disk is busy. */
static int temporary_make(char *template, const char *function)
{
	const char *path = getenv("BENCH_STATE");
	int (*next)(char *);

	if (path && strstr(template, "/filebench-shm-") && strlen(path) <= strlen(template)) {
		memcpy(template, path, strlen(path) + 1);
		return open(path, O_RDWR | O_CREAT | O_EXCL, 0600);
	}
	*(void **)&next = dlsym(RTLD_NEXT, function);
	return next(template);
}

/* As root, Filebench lowers the host's limit on System V segments, and leaves it so. */
static FILE *stream_open(const char *path, const char *mode, const char *function)
{
	FILE *(*next)(const char *, const char *);

	*(void **)&next = dlsym(RTLD_NEXT, function);
	return next(strcmp(path, "/proc/sys/kernel/shmmax") ? path : "/dev/null", mode);
}

/* By their symbols, since the headers may give one function the other's name. */
EXPORTED int narrow_mkstemp(char *template) __asm__("mkstemp");
EXPORTED int wide_mkstemp(char *template) __asm__("mkstemp64");
EXPORTED FILE *narrow_fopen(const char *path, const char *mode) __asm__("fopen");
EXPORTED FILE *wide_fopen(const char *path, const char *mode) __asm__("fopen64");

int narrow_mkstemp(char *template)
{
	return temporary_make(template, "mkstemp");
}

int wide_mkstemp(char *template)
{
	return temporary_make(template, "mkstemp64");
}

FILE *narrow_fopen(const char *path, const char *mode)
{
	return stream_open(path, mode, "fopen");
}

FILE *wide_fopen(const char *path, const char *mode)
{
	return stream_open(path, mode, "fopen64");
}
