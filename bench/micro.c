/* Times one kind of file operation through ordinary libc calls, and checks what they return.
 *
 *   bench-micro prepare DIR                        makes the files that are read
 *   bench-micro OPERATION DIR THREADS SECONDS      prints nanoseconds per operation in a thread
 *
 * Whatever is timed has been done once before to every file and block, so all caches are warm.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checked.h"
#include "common/clock.h"
#include "common/util.h"

enum {
	LARGE_BYTES = 64 << 20,
	WRITTEN_BYTES = 16 << 20,
	SMALL_FILES = 500,
	THREADS_MAX = 256,
	NAME_BYTES = 512,
	BATCH_NS = 200000, /* between looks at the clock */
};

#define SMALL_FOLDER "opt/tool/data"

struct worker {
	pthread_t thread;
	int fd;
	uint64_t *words; /* CHUNK bytes */
	uint64_t step;
	char own_path[NAME_BYTES];
	double ns_per_step;
};

struct operation {
	const char *name;
	void (*step)(struct worker *worker);
	unsigned warm_up_steps;
	void (*begin)(struct worker *worker); /* these two may be NULL */
	void (*end)(struct worker *worker);
};

static const struct operation *operation;
static uint64_t duration_ns;
static pthread_barrier_t all_warm;
static char large_path[NAME_BYTES];
static char present_paths[SMALL_FILES][NAME_BYTES], absent_paths[SMALL_FILES][NAME_BYTES];

/* Whole during the warm-up. Afterwards both ends, or the check would be what is timed. */
static void words_check(const struct worker *worker, size_t bytes, uint64_t origin)
{
	size_t last = bytes / sizeof(uint64_t) - 1;
	size_t stride = worker->step < operation->warm_up_steps ? 1 : last;

	for (size_t i = 0; i <= last; i += stride)
		if (worker->words[i] != origin + i * sizeof(uint64_t))
			errx(1, "%s read wrong data", operation->name);
}

static uint64_t small_origin(size_t file)
{
	return LARGE_BYTES + file * BLOCK;
}

/* One of count things: each in turn while warming up, then at random. */
static size_t pick(const struct worker *worker, size_t count)
{
	if (worker->step < count)
		return worker->step;
	return (uint32_t)dn_mix(dn_mix(worker->step) ^ (uintptr_t)worker) * count >> 32;
}

static void large_open(struct worker *worker)
{
	worker->fd = file_open(large_path, O_RDONLY);
}

static void large_read(struct worker *worker, size_t bytes, size_t index)
{
	moved(pread(worker->fd, worker->words, bytes, (off_t)(index * bytes)), bytes, "read",
	      large_path);
	words_check(worker, bytes, index * bytes);
}

static void block_read(struct worker *worker)
{
	large_read(worker, BLOCK, pick(worker, LARGE_BYTES / BLOCK));
}

static void chunk_read(struct worker *worker)
{
	large_read(worker, CHUNK, worker->step % (LARGE_BYTES / CHUNK));
}

static void present_stat(struct worker *worker)
{
	const char *path = present_paths[pick(worker, SMALL_FILES)];
	struct stat status;

	if (stat(path, &status) < 0)
		err(1, "cannot stat %s", path);
	if (!S_ISREG(status.st_mode) || status.st_size != BLOCK)
		errx(1, "%s has the wrong type or size", path);
}

static void absent_stat(struct worker *worker)
{
	const char *path = absent_paths[pick(worker, SMALL_FILES)];
	struct stat status;

	if (!stat(path, &status) || errno != ENOENT)
		errx(1, "%s is not reported absent", path);
}

static void small_read(struct worker *worker)
{
	size_t file = pick(worker, SMALL_FILES);
	const char *path = present_paths[file];
	int fd = file_open(path, O_RDONLY);

	moved(read(fd, worker->words, BLOCK), BLOCK, "read", path);
	file_close(fd, path);
	words_check(worker, BLOCK, small_origin(file));
}

static void own_create(struct worker *worker)
{
	worker->fd = file_open(worker->own_path, O_RDWR | O_CREAT | O_EXCL);
}

static off_t written_offset(uint64_t step)
{
	return (off_t)(step * BLOCK % WRITTEN_BYTES);
}

static void block_write(struct worker *worker)
{
	worker->words[0] = worker->words[BLOCK / sizeof(uint64_t) - 1] = worker->step;
	moved(pwrite(worker->fd, worker->words, BLOCK, written_offset(worker->step)), BLOCK,
	      "write", worker->own_path);
}

static void own_verify(struct worker *worker)
{
	for (uint64_t step = worker->step - WRITTEN_BYTES / BLOCK; step < worker->step; step++) {
		moved(pread(worker->fd, worker->words, BLOCK, written_offset(step)), BLOCK, "read",
		      worker->own_path);
		if (worker->words[0] != step || worker->words[BLOCK / sizeof(uint64_t) - 1] != step)
			errx(1, "%s has lost a write", worker->own_path);
	}
	file_close(worker->fd, worker->own_path);
	file_remove(worker->own_path);
}

static void file_cycle(struct worker *worker)
{
	int fd = file_open(worker->own_path, O_WRONLY | O_CREAT | O_EXCL);

	moved(write(fd, worker->words, BLOCK), BLOCK, "write", worker->own_path);
	file_close(fd, worker->own_path);
	file_remove(worker->own_path);
}

static const struct operation operations[] = {
	{"pread-4k", block_read, LARGE_BYTES / BLOCK, large_open, NULL},
	{"pread-1m", chunk_read, LARGE_BYTES / CHUNK, large_open, NULL},
	{"stat", present_stat, SMALL_FILES, NULL, NULL},
	{"stat-absent", absent_stat, SMALL_FILES, NULL, NULL},
	{"open", small_read, SMALL_FILES, NULL, NULL},
	{"pwrite-4k", block_write, WRITTEN_BYTES / BLOCK, own_create, own_verify},
	{"create", file_cycle, 4, NULL, NULL},
};

static void steps_take(struct worker *worker, uint64_t count)
{
	for (; count; count--, worker->step++)
		operation->step(worker);
}

static void *worker_main(void *argument)
{
	/* On the stack, so that two workers share no cache line. */
	struct worker worker = *(struct worker *)argument;

	if (operation->begin)
		operation->begin(&worker);
	steps_take(&worker, operation->warm_up_steps);
	pthread_barrier_wait(&all_warm);

	uint64_t start_ns = dn_monotonic_ns(), elapsed_ns = 0, steps = 0;

	for (uint64_t batch = 1; elapsed_ns < duration_ns;) {
		steps_take(&worker, batch);
		steps += batch;
		elapsed_ns = dn_max(dn_monotonic_ns() - start_ns, 1);
		batch = dn_max(steps * BATCH_NS / elapsed_ns, 1);
	}
	((struct worker *)argument)->ns_per_step = (double)elapsed_ns / (double)steps;
	if (operation->end)
		operation->end(&worker);
	return NULL;
}

/* The first worker is the main thread: a program with one thread has cheaper system calls. */
static double measure(const char *folder, unsigned threads)
{
	static struct worker workers[THREADS_MAX];
	double rate = 0;

	pthread_barrier_init(&all_warm, NULL, threads);
	for (unsigned i = 0; i < threads; i++) {
		workers[i].words = chunk_allocate();
		snprintf(workers[i].own_path, NAME_BYTES, "%s/written-%d-%u", folder, getpid(), i);
		if (i && pthread_create(&workers[i].thread, NULL, worker_main, &workers[i]))
			errx(1, "cannot start a thread");
	}
	worker_main(&workers[0]);
	for (unsigned i = 0; i < threads; i++) {
		if (i)
			pthread_join(workers[i].thread, NULL);
		rate += 1 / workers[i].ns_per_step;
		free(workers[i].words);
	}
	return threads / rate;
}

static void prepare(const char *folder)
{
	uint64_t *words = chunk_allocate();
	char path[NAME_BYTES];

	snprintf(path, sizeof(path), "%s/" SMALL_FOLDER "/", folder);
	for (char *slash = path + strlen(folder); (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		if (mkdir(path, 0755) < 0 && errno != EEXIST)
			err(1, "cannot make %s", path);
	}
	for (size_t file = 0; file < SMALL_FILES; file++)
		file_make(present_paths[file], words, BLOCK, small_origin(file));
	file_make(large_path, words, LARGE_BYTES, 0);
	free(words);
}

static void paths_make(const char *folder)
{
	if (strlen(folder) > NAME_BYTES - 64)
		errx(2, "the folder's name is too long; use at most %d bytes", NAME_BYTES - 64);
	snprintf(large_path, NAME_BYTES, "%s/large", folder);
	for (int file = 0; file < SMALL_FILES; file++) {
		snprintf(present_paths[file], NAME_BYTES, "%s/" SMALL_FOLDER "/in%d", folder, file);
		snprintf(absent_paths[file], NAME_BYTES, "%s/" SMALL_FOLDER "/out%d", folder, file);
	}
}

int main(int argc, char **argv)
{
	if (argc == 3 && !strcmp(argv[1], "prepare")) {
		paths_make(argv[2]);
		prepare(argv[2]);
		return 0;
	}
	for (size_t i = 0; argc == 5 && i < DN_COUNT(operations); i++)
		if (!strcmp(argv[1], operations[i].name))
			operation = &operations[i];
	if (!operation) {
		fputs("usage: bench-micro prepare DIR | OPERATION DIR THREADS SECONDS\noperations:",
		      stderr);
		for (size_t i = 0; i < DN_COUNT(operations); i++)
			fprintf(stderr, " %s", operations[i].name);
		fputc('\n', stderr);
		return 2;
	}
	paths_make(argv[2]);
	duration_ns = (uint64_t)(number_parse(argv[4], 0.001, 3600, "SECONDS") * 1e9);
	printf("%.1f\n", measure(argv[2], number_parse(argv[3], 1, THREADS_MAX, "THREADS")));
	return 0;
}
