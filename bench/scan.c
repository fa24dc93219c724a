/* A scan, and a slow reader of a working set beside it. Both check what they read.
 *
 *   bench-scan prepare DIR CACHE_MIB FILES    makes the working set, and what is scanned
 *   bench-scan data DIR CACHE_MIB             reads ten times the cache, in large files
 *   bench-scan files DIR FILES                reads that many small files, and an absent name each
 *   bench-scan neighbour DIR CACHE_MIB [mincore]
 *
 * The neighbour warms its set, which is three eighths of the cache, and prints "ready". It reads a
 * file every 10 ms until its input ends, and then all of them. It prints the bytes that it has read
 * since it was ready and, if asked, how many of them the kernel's page cache lacked.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "checked.h"
#include "common/util.h"

enum {
	LARGE_FILES = 10,
	SET_FILE_BYTES = 64 << 10,
	FILES_PER_FOLDER = 100,
	PAUSE_MS = 10,
	NAME_BYTES = 4096,
};

static const char *root;
static uint64_t *words;
static bool asks_kernel;
static uint64_t read_bytes, missed_bytes;

/* The result lasts until the next call. */
static char *path_of(const char *kind, size_t file)
{
	static char path[NAME_BYTES];

	snprintf(path, sizeof(path), "%s/%s%zu/%zu", root, kind, file / FILES_PER_FOLDER, file);
	return path;
}

static void files_make(const char *kind, size_t count, size_t size)
{
	for (size_t file = 0; file < count; file++) {
		char *path = path_of(kind, file), *slash = strrchr(path, '/');

		*slash = '\0';
		if (file % FILES_PER_FOLDER == 0 && mkdir(path, 0755) < 0)
			err(1, "cannot make %s", path);
		*slash = '/';
		file_make(path, words, size, file * size);
	}
}

static void misses_count(int fd, const char *path)
{
	unsigned char resident[SET_FILE_BYTES / BLOCK] = {0};
	void *mapped = mmap(NULL, SET_FILE_BYTES, PROT_READ, MAP_SHARED, fd, 0);

	if (mapped == MAP_FAILED || mincore(mapped, SET_FILE_BYTES, resident) < 0)
		err(1, "cannot tell what is cached of %s", path);
	munmap(mapped, SET_FILE_BYTES);
	for (size_t page = 0; page < SET_FILE_BYTES / (size_t)getpagesize(); page++)
		missed_bytes += resident[page] & 1 ? 0 : getpagesize();
}

static void file_read(const char *kind, size_t file, size_t size)
{
	const char *path = path_of(kind, file);
	int fd = file_open(path, O_RDONLY);

	if (asks_kernel)
		misses_count(fd, path);
	for (size_t done = 0, bytes = dn_min(size, CHUNK); done < size; done += bytes) {
		size_t last = bytes / sizeof(*words) - 1;

		moved(read(fd, words, bytes), bytes, "read", path);
		if (words[0] != file * size + done ||
		    words[last] != words[0] + last * sizeof(*words))
			errx(1, "%s has wrong data", path);
	}
	file_close(fd, path);
	read_bytes += size;
}

static void files_read(const char *kind, size_t count, size_t size)
{
	for (size_t file = 0; file < count; file++)
		file_read(kind, file, size);
}

static void small_files_scan(size_t count)
{
	for (size_t file = 0; file < count; file++) {
		char absent[NAME_BYTES + 8];

		file_read("small", file, BLOCK);
		snprintf(absent, sizeof(absent), "%s.absent", path_of("small", file));
		if (!access(absent, F_OK) || errno != ENOENT)
			errx(1, "%s is not reported absent", absent);
	}
}

static size_t set_files(size_t cache_bytes)
{
	return cache_bytes * 3 / 8 / SET_FILE_BYTES;
}

static void neighbour_run(size_t count)
{
	struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};

	/* The kernel protects a page once it has been read twice. */
	for (int pass = 0; pass < 3; pass++)
		files_read("set", count, SET_FILE_BYTES);
	read_bytes = missed_bytes = 0;
	puts("ready");
	fflush(stdout);
	for (uint64_t step = 1; !poll(&input, 1, PAUSE_MS); step++)
		file_read("set", dn_mix(dn_mix(step)) % count, SET_FILE_BYTES);
	files_read("set", count, SET_FILE_BYTES);
	printf("%ju %ju\n", read_bytes, missed_bytes);
}

int main(int argc, char **argv)
{
	const char *action = argc > 3 ? argv[1] : "";
	size_t amount = argc > 3 ? (size_t)number_parse(argv[3], 1, 1e7, "the amount") : 0;

	root = argc > 3 ? argv[2] : NULL;
	words = chunk_allocate();
	asks_kernel = argc == 5 && !strcmp(argv[4], "mincore");
	if (argc == 5 && !strcmp(action, "prepare")) {
		files_make("small", (size_t)number_parse(argv[4], 1, 1e7, "FILES"), BLOCK);
		files_make("set", set_files(amount * DN_MIB), SET_FILE_BYTES);
		files_make("large", LARGE_FILES, amount * DN_MIB);
	} else if (argc == 4 && !strcmp(action, "data")) {
		files_read("large", LARGE_FILES, amount * DN_MIB);
	} else if (argc == 4 && !strcmp(action, "files")) {
		small_files_scan(amount);
	} else if ((argc == 4 || asks_kernel) && !strcmp(action, "neighbour")) {
		neighbour_run(set_files(amount * DN_MIB));
	} else {
		errx(2, "usage: bench-scan prepare DIR CACHE_MIB FILES | data DIR CACHE_MIB | "
			"files DIR FILES | neighbour DIR CACHE_MIB [mincore]");
	}
	return 0;
}
