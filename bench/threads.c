/* The total rate of many threads or processes that all do one kind of file operation.
 *
 *   bench-threads prepare DIR
 *   bench-threads OPERATION DIR threads|processes COUNT SECONDS     prints operations per second
 *
 * All workers are counted over one interval, which begins once the last is warm. Together they
 * write the same number of bytes of files, however many they are.
 */
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "checked.h"
#include "common/clock.h"
#include "common/util.h"

enum {
	LARGE_BYTES = 16 << 20,
	WRITTEN_BLOCKS = 4096,
	SMALL_FILES = 256,
	WORKERS_MAX = 256,
	NAME_BYTES = 512,
	WORDS = BLOCK / sizeof(uint64_t),
	SETTLE_US = 100000,
};

struct worker {
	alignas(2 * DN_CACHE_LINE) _Atomic uint64_t steps;
	uint64_t dice, writes;
	unsigned index;
	int large, written;
	off_t written_base;
	pthread_t thread;
	char own_path[NAME_BYTES];
	uint64_t words[WORDS];
};

/* Shared with forked workers. */
struct board {
	_Atomic bool over;
	_Atomic unsigned warm;
	struct worker workers[WORKERS_MAX];
};

struct operation {
	const char *name;
	void (*step)(struct worker *worker);
	enum {
		WRITES_NOTHING,
		WRITES_OWN_FILE,
		WRITES_COMMON_FILE
	} writes;
};

static const struct operation *operation;
static struct board *board;
static unsigned worker_count;
static char large_path[NAME_BYTES], common_path[NAME_BYTES], small_paths[SMALL_FILES][NAME_BYTES];

static uint32_t pick(struct worker *worker, uint32_t count)
{
	worker->dice += 0x2545f4914f6cdd1dU;
	return (dn_mix(worker->dice) & UINT32_MAX) * count >> 32;
}

static uint64_t small_origin(size_t file)
{
	return LARGE_BYTES + file * BLOCK;
}

static void block_check(const struct worker *worker, uint64_t origin)
{
	if (worker->words[0] != origin ||
	    worker->words[WORDS - 1] != origin + BLOCK - sizeof(uint64_t))
		errx(1, "%s read wrong data", operation->name);
}

static void block_read(struct worker *worker)
{
	off_t offset = (off_t)pick(worker, LARGE_BYTES / BLOCK) * BLOCK;

	moved(pread(worker->large, worker->words, BLOCK, offset), BLOCK, "read", large_path);
	block_check(worker, offset);
}

static void small_stat(struct worker *worker)
{
	const char *path = small_paths[pick(worker, SMALL_FILES)];
	struct stat status;

	if (stat(path, &status) < 0)
		err(1, "cannot stat %s", path);
	if (status.st_size != BLOCK)
		errx(1, "%s has the wrong size", path);
}

static void small_read(struct worker *worker)
{
	size_t file = pick(worker, SMALL_FILES);
	int fd = file_open(small_paths[file], O_RDONLY);

	moved(read(fd, worker->words, BLOCK), BLOCK, "read", small_paths[file]);
	file_close(fd, small_paths[file]);
	block_check(worker, small_origin(file));
}

static unsigned own_blocks(void)
{
	return WRITTEN_BLOCKS / worker_count;
}

static off_t written_offset(const struct worker *worker, uint64_t write)
{
	return worker->written_base + (off_t)(write % own_blocks()) * BLOCK;
}

static void block_write(struct worker *worker)
{
	worker->words[0] = worker->writes;
	worker->words[WORDS - 1] = worker->index;
	moved(pwrite(worker->written, worker->words, BLOCK, written_offset(worker, worker->writes)),
	      BLOCK, "write", worker->own_path);
	worker->writes++;
}

static void file_cycle(struct worker *worker)
{
	int fd = file_open(worker->own_path, O_WRONLY | O_CREAT | O_EXCL);

	moved(write(fd, worker->words, BLOCK), BLOCK, "write", worker->own_path);
	file_close(fd, worker->own_path);
	file_remove(worker->own_path);
}

static void any_step(struct worker *worker)
{
	static void (*const steps[])(struct worker *) = {block_read, small_stat, small_read,
							 block_write};

	steps[pick(worker, DN_COUNT(steps))](worker);
}

static const struct operation operations[] = {
	{"pread", block_read, WRITES_NOTHING},
	{"stat", small_stat, WRITES_NOTHING},
	{"open", small_read, WRITES_NOTHING},
	{"pwrite", block_write, WRITES_OWN_FILE},
	{"pwrite-one-file", block_write, WRITES_COMMON_FILE},
	{"create", file_cycle, WRITES_NOTHING},
	{"mix", any_step, WRITES_OWN_FILE},
};

static void writing_begin(struct worker *worker)
{
	bool common = operation->writes == WRITES_COMMON_FILE;

	worker->written = file_open(common ? common_path : worker->own_path, O_RDWR | O_CREAT);
	worker->written_base = common ? (off_t)worker->index * own_blocks() * BLOCK : 0;
	while (worker->writes < own_blocks())
		block_write(worker);
}

static void writing_end(struct worker *worker)
{
	for (uint64_t write = worker->writes - own_blocks(); write < worker->writes; write++) {
		moved(pread(worker->written, worker->words, BLOCK, written_offset(worker, write)),
		      BLOCK, "read", worker->own_path);
		if (worker->words[0] != write || worker->words[WORDS - 1] != worker->index)
			errx(1, "%s has lost a write", operation->name);
	}
	file_close(worker->written, worker->own_path);
	if (operation->writes == WRITES_OWN_FILE)
		file_remove(worker->own_path);
}

static void *worker_main(void *argument)
{
	struct worker *worker = argument;

	worker->large = file_open(large_path, O_RDONLY);
	if (operation->writes)
		writing_begin(worker);
	operation->step(worker);
	for (board->warm++; board->warm < worker_count;)
		usleep(5000);
	for (uint64_t steps = 1; !board->over; steps++) {
		operation->step(worker);
		atomic_store_explicit(&worker->steps, steps, memory_order_relaxed);
	}
	if (operation->writes)
		writing_end(worker);
	file_close(worker->large, large_path);
	return NULL;
}

static void worker_fork(struct worker *worker)
{
	pid_t child = fork();

	if (child < 0)
		err(1, "cannot start a process");
	if (child)
		return;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	worker_main(worker);
	exit(0);
}

/* Returns false if there was no process to reap. */
static bool process_reap(int flags)
{
	int status = 0;
	pid_t child = waitpid(-1, &status, flags);

	if (status)
		errx(1, "a worker has failed");
	return child > 0;
}

static uint64_t steps_total(void)
{
	uint64_t total = 0;

	for (unsigned i = 0; i < worker_count; i++)
		total += board->workers[i].steps;
	return total;
}

static double measure(const char *folder, bool processes, double seconds)
{
	for (unsigned i = 0; i < worker_count; i++) {
		struct worker *worker = &board->workers[i];

		worker->index = i;
		worker->dice = dn_mix(i + 1);
		snprintf(worker->own_path, NAME_BYTES, "%s/written-%d-%u", folder, getpid(), i);
		if (processes)
			worker_fork(worker);
		else if (pthread_create(&worker->thread, NULL, worker_main, worker))
			errx(1, "cannot start a thread");
	}
	for (; board->warm < worker_count; usleep(1000))
		process_reap(WNOHANG);
	usleep(SETTLE_US);

	uint64_t start_ns = dn_monotonic_ns(), before = steps_total();

	usleep((useconds_t)(seconds * 1e6));

	uint64_t steps = steps_total() - before, elapsed_ns = dn_monotonic_ns() - start_ns;

	board->over = true;
	for (unsigned i = 0; i < worker_count && !processes; i++)
		pthread_join(board->workers[i].thread, NULL);
	while (process_reap(0))
		;
	if (operation->writes == WRITES_COMMON_FILE)
		file_remove(common_path);
	return (double)steps * 1e9 / (double)elapsed_ns;
}

static void prepare(void)
{
	uint64_t *words = chunk_allocate();

	for (size_t file = 0; file < SMALL_FILES; file++)
		file_make(small_paths[file], words, BLOCK, small_origin(file));
	file_make(large_path, words, LARGE_BYTES, 0);
	free(words);
}

/* Reads every file, so that no cache is cold. */
static void warm_up(void)
{
	uint64_t *words = chunk_allocate();

	for (size_t file = 0; file <= SMALL_FILES; file++) {
		const char *path = file < SMALL_FILES ? small_paths[file] : large_path;
		int fd = file_open(path, O_RDONLY);

		while (read(fd, words, CHUNK) > 0)
			;
		file_close(fd, path);
	}
	free(words);
}

static void paths_make(const char *folder)
{
	if (strlen(folder) > NAME_BYTES - 64)
		errx(2, "the folder's name is too long; use at most %d bytes", NAME_BYTES - 64);
	snprintf(large_path, NAME_BYTES, "%s/large", folder);
	snprintf(common_path, NAME_BYTES, "%s/written-%d", folder, getpid());
	for (int file = 0; file < SMALL_FILES; file++)
		snprintf(small_paths[file], NAME_BYTES, "%s/small%d", folder, file);
}

static int usage(void)
{
	fputs("usage: bench-threads prepare DIR | OPERATION DIR threads|processes COUNT SECONDS\n"
	      "operations:",
	      stderr);
	for (size_t i = 0; i < DN_COUNT(operations); i++)
		fprintf(stderr, " %s", operations[i].name);
	fputc('\n', stderr);
	return 2;
}

int main(int argc, char **argv)
{
	if (argc == 3 && !strcmp(argv[1], "prepare")) {
		paths_make(argv[2]);
		prepare();
		return 0;
	}
	for (size_t i = 0; argc == 6 && i < DN_COUNT(operations); i++)
		if (!strcmp(argv[1], operations[i].name))
			operation = &operations[i];
	if (!operation || (strcmp(argv[3], "threads") && strcmp(argv[3], "processes")))
		return usage();
	worker_count = (unsigned)number_parse(argv[4], 1, WORKERS_MAX, "COUNT");

	double seconds = number_parse(argv[5], 0.001, 3600, "SECONDS");

	board = mmap(NULL, sizeof(*board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		     0);
	if (board == MAP_FAILED)
		err(1, "cannot map memory for the workers");
	paths_make(argv[2]);
	warm_up();
	printf("%.0f\n", measure(argv[2], !strcmp(argv[3], "processes"), seconds));
	return 0;
}
