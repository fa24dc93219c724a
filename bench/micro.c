/* Times one kind of file operation through ordinary libc calls, and checks what they return.
 *
 *   bench-micro prepare DIR                        makes the files that are read
 *   bench-micro OPERATION DIR THREADS SECONDS      prints nanoseconds per operation in a thread
 *   bench-micro serve OPERATION DIR                takes a sample for each line of seconds that it
 *                                                  reads, and prints its operations and nanoseconds
 *
 * Whatever is timed has been done once before to every file and block, so all caches are warm.
 * The exceptions read DIR/cold, a file of bench-job fill, and no block of it twice.
 * With $BENCH_TALLY, one operation of each batch is timed: the clock would slow the fastest.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "calls.h"
#include "checked.h"
#include "common/clock.h"
#include "common/util.h"
#include "workload/tally.h"

enum {
	LARGE_BYTES = 64 << 20,
	WRITTEN_BYTES = 16 << 20,
	PASS_BYTES = 32 << 20,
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
	uint64_t steps_most;
	char own_path[NAME_BYTES];
	double ns_per_step;
};

struct operation {
	const char *name;
	void (*step)(struct worker *worker);
	unsigned warm_up_steps;
	void (*begin)(struct worker *worker); /* these three may be NULL */
	void (*end)(struct worker *worker);
	void (*settle)(struct worker *worker); /* after a sample that is served */
};

static const struct operation *operation;
static uint64_t duration_ns;
static pthread_barrier_t all_warm;
static struct tally *tally;
static char large_path[NAME_BYTES], cold_path[NAME_BYTES];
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
	moved(call_pread(worker->fd, worker->words, bytes, (off_t)(index * bytes)), bytes, "read",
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

static void cold_open(struct worker *worker, size_t bytes)
{
	struct stat status;

	if (call_stat(cold_path, &status) < 0)
		err(1, "cannot stat %s", cold_path);
	worker->fd = file_open(cold_path, O_RDONLY);
	worker->steps_most = (uint64_t)status.st_size / bytes;
}

static void cold_read(struct worker *worker, size_t bytes, uint64_t index)
{
	moved(call_pread(worker->fd, worker->words, bytes, (off_t)(index * bytes)), bytes, "read",
	      cold_path);
	words_check(worker, bytes, index * bytes);
}

static void cold_chunks_open(struct worker *worker)
{
	cold_open(worker, CHUNK);
}

static void cold_chunk_read(struct worker *worker)
{
	cold_read(worker, CHUNK, worker->step);
}

static void cold_blocks_open(struct worker *worker)
{
	cold_open(worker, BLOCK);
}

/* The stride is a prime, and so visits every block once. */
static void cold_block_read(struct worker *worker)
{
	cold_read(worker, BLOCK, (worker->step + 1) * 2654435761U % worker->steps_most);
}

static void present_stat(struct worker *worker)
{
	const char *path = present_paths[pick(worker, SMALL_FILES)];
	struct stat status;

	if (call_stat(path, &status) < 0)
		err(1, "cannot stat %s", path);
	if (!S_ISREG(status.st_mode) || status.st_size != BLOCK)
		errx(1, "%s has the wrong type or size", path);
}

static void absent_stat(struct worker *worker)
{
	const char *path = absent_paths[pick(worker, SMALL_FILES)];
	struct stat status;

	if (!call_stat(path, &status) || errno != ENOENT)
		errx(1, "%s is not reported absent", path);
}

static void small_read(struct worker *worker)
{
	size_t file = pick(worker, SMALL_FILES);
	const char *path = present_paths[file];
	int fd = file_open(path, O_RDONLY);

	moved(call_read(fd, worker->words, BLOCK), BLOCK, "read", path);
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
	moved(call_pwrite(worker->fd, worker->words, BLOCK, written_offset(worker->step)), BLOCK,
	      "write", worker->own_path);
}

static void own_sync(struct worker *worker)
{
	if (call_fsync(worker->fd) < 0)
		err(1, "cannot sync %s", worker->own_path);
}

static void own_remove(struct worker *worker)
{
	file_remove(worker->own_path);
}

/* A pass of bench/profiles/seqwrite.f. */
static void pass_write(struct worker *worker)
{
	worker->fd = file_open(worker->own_path, O_WRONLY | O_CREAT);
	for (size_t done = 0; done < PASS_BYTES; done += CHUNK)
		moved(call_write(worker->fd, worker->words, CHUNK), CHUNK, "write",
		      worker->own_path);
	own_sync(worker);
	file_close(worker->fd, worker->own_path);
}

static void own_verify(struct worker *worker)
{
	for (uint64_t step = worker->step - WRITTEN_BYTES / BLOCK; step < worker->step; step++) {
		moved(call_pread(worker->fd, worker->words, BLOCK, written_offset(step)), BLOCK,
		      "read", worker->own_path);
		if (worker->words[0] != step || worker->words[BLOCK / sizeof(uint64_t) - 1] != step)
			errx(1, "%s has lost a write", worker->own_path);
	}
	file_close(worker->fd, worker->own_path);
	file_remove(worker->own_path);
}

static void file_cycle(struct worker *worker)
{
	int fd = file_open(worker->own_path, O_WRONLY | O_CREAT | O_EXCL);

	moved(call_write(fd, worker->words, BLOCK), BLOCK, "write", worker->own_path);
	file_close(fd, worker->own_path);
	file_remove(worker->own_path);
}

static const struct operation operations[] = {
	{"pread-4k", block_read, LARGE_BYTES / BLOCK, large_open, NULL, NULL},
	{"pread-1m", chunk_read, LARGE_BYTES / CHUNK, large_open, NULL, NULL},
	{"stat", present_stat, SMALL_FILES, NULL, NULL, NULL},
	{"stat-absent", absent_stat, SMALL_FILES, NULL, NULL, NULL},
	{"open", small_read, SMALL_FILES, NULL, NULL, NULL},
	{"pwrite-4k", block_write, WRITTEN_BYTES / BLOCK, own_create, own_verify, own_sync},
	{"create", file_cycle, 4, NULL, NULL, NULL},
	{"write-32m", pass_write, 1, NULL, own_remove, NULL},
	{"cold-1m", cold_chunk_read, 0, cold_chunks_open, NULL, NULL},
	{"cold-4k", cold_block_read, 0, cold_blocks_open, NULL, NULL},
};

static void steps_take(struct worker *worker, uint64_t count)
{
	for (; count; count--, worker->step++)
		operation->step(worker);
}

static void worker_init(struct worker *worker, const char *folder, unsigned number)
{
	*worker = (struct worker){.words = chunk_allocate(), .steps_most = UINT64_MAX};
	snprintf(worker->own_path, NAME_BYTES, "%s/written-%d-%u", folder, getpid(), number);
}

static void worker_warm(struct worker *worker)
{
	if (operation->begin)
		operation->begin(worker);
	steps_take(worker, operation->warm_up_steps);
}

/* Returns the nanoseconds that it took. */
static uint64_t sample_take(struct worker *worker)
{
	uint64_t start_ns = dn_monotonic_ns(), elapsed_ns = 0, first = worker->step;

	for (uint64_t batch = 1; elapsed_ns < duration_ns && worker->step < worker->steps_most;) {
		steps_take(worker, dn_min(batch, worker->steps_most - worker->step) - 1);

		uint64_t before_ns = tally ? dn_monotonic_ns() : 0;

		steps_take(worker, 1);

		uint64_t now_ns = dn_monotonic_ns();

		if (tally)
			tally_add(tally, now_ns - before_ns);
		elapsed_ns = dn_max(now_ns - start_ns, 1);
		batch = dn_max((worker->step - first) * BATCH_NS / elapsed_ns, 1);
	}
	return elapsed_ns;
}

static void *worker_main(void *argument)
{
	/* On the stack, so that two workers share no cache line. */
	struct worker worker = *(struct worker *)argument;

	worker_warm(&worker);
	pthread_barrier_wait(&all_warm);

	uint64_t elapsed_ns = sample_take(&worker), steps = worker.step - operation->warm_up_steps;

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
		worker_init(&workers[i], folder, i);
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

static void duration_parse(const char *seconds)
{
	duration_ns = (uint64_t)(number_parse(seconds, 0.001, 3600, "SECONDS") * 1e9);
}

static void serve(const char *folder)
{
	const char *tally_path = getenv(TALLY_VARIABLE);
	struct worker worker;
	char line[64];

	if (tally_path && !(tally = tally_map(tally_path)))
		err(1, "cannot map %s", tally_path);
	setlinebuf(stdout);
	worker_init(&worker, folder, 0);
	worker_warm(&worker);
	if (operation->settle)
		operation->settle(&worker);
	puts("ready");
	while (fgets(line, sizeof(line), stdin)) {
		line[strcspn(line, "\n")] = '\0';
		duration_parse(line);

		uint64_t first = worker.step, elapsed_ns = sample_take(&worker);

		if (operation->settle)
			operation->settle(&worker);
		printf("%" PRIu64 " %" PRIu64 "\n", worker.step - first, elapsed_ns);
	}
	if (operation->end)
		operation->end(&worker);
	free(worker.words);
}

static void prepare(const char *folder)
{
	uint64_t *words = chunk_allocate();
	char path[NAME_BYTES];

	snprintf(path, sizeof(path), "%s/" SMALL_FOLDER "/", folder);
	for (char *slash = path + strlen(folder); (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		if (call_mkdir(path, 0755) < 0 && errno != EEXIST)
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
	snprintf(cold_path, NAME_BYTES, "%s/cold", folder);
	for (int file = 0; file < SMALL_FILES; file++) {
		snprintf(present_paths[file], NAME_BYTES, "%s/" SMALL_FOLDER "/in%d", folder, file);
		snprintf(absent_paths[file], NAME_BYTES, "%s/" SMALL_FOLDER "/out%d", folder, file);
	}
}

int main(int argc, char **argv)
{
	if (argc == 3 && !strcmp(argv[1], "prepare")) {
		paths_make(argv[2]);
		calls_begin();
		prepare(argv[2]);
		calls_end();
		return 0;
	}

	bool serving = argc == 4 && !strcmp(argv[1], "serve");

	for (size_t i = 0; (serving || argc == 5) && i < DN_COUNT(operations); i++)
		if (!strcmp(argv[serving ? 2 : 1], operations[i].name))
			operation = &operations[i];
	if (!operation) {
		fputs("usage: bench-micro prepare DIR | OPERATION DIR THREADS SECONDS | "
		      "serve OPERATION DIR\noperations:",
		      stderr);
		for (size_t i = 0; i < DN_COUNT(operations); i++)
			fprintf(stderr, " %s", operations[i].name);
		fputc('\n', stderr);
		return 2;
	}
	paths_make(argv[serving ? 3 : 2]);
	calls_begin();
	if (serving) {
		serve(argv[3]);
	} else {
		duration_parse(argv[4]);
		printf("%.1f\n",
		       measure(argv[2], number_parse(argv[3], 1, THREADS_MAX, "THREADS")));
	}
	calls_end();
	return 0;
}
