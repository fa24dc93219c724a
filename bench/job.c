/* Whole jobs, each timed once. Every one but fill prints nanoseconds.
 *
 *   bench-job fill FILE MIB         makes a file
 *   bench-job append FILE           opens it, appends 1 MiB and closes it
 *   bench-job read FILE MIB         reads and checks all of it
 *   bench-job folder DIR COUNT      fills a directory, then lists and removes it: per entry
 *   bench-job start PROGRAM COUNT   starts a program and waits for it: the median
 *   bench-job cat FILE COUNT        likewise cat(1), on that file
 */
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "checked.h"
#include "common/clock.h"
#include "common/util.h"

static uint64_t *words;

static double since(uint64_t start_ns)
{
	return (double)(dn_monotonic_ns() - start_ns);
}

static double fill(const char *path, size_t mib)
{
	file_make(path, words, mib * CHUNK, 0);
	return 0;
}

static double append(const char *path, size_t unused)
{
	uint64_t start_ns = dn_monotonic_ns();
	int fd = file_open(path, O_WRONLY | O_APPEND);

	(void)unused;
	moved(write(fd, words, CHUNK), CHUNK, "append to", path);
	file_close(fd, path);
	return since(start_ns);
}

static double read_whole(const char *path, size_t mib)
{
	uint64_t start_ns = dn_monotonic_ns();
	int fd = file_open(path, O_RDONLY);

	for (uint64_t at = 0; at < mib * CHUNK; at += CHUNK) {
		moved(read(fd, words, CHUNK), CHUNK, "read", path);
		for (size_t block = 0; block < CHUNK; block += 16 * BLOCK)
			if (words[block / sizeof(*words)] != at + block)
				errx(1, "%s holds wrong data at %ju", path,
				     (uintmax_t)(at + block));
	}
	file_close(fd, path);
	return since(start_ns);
}

static size_t entries_visit(const char *path, int remove)
{
	DIR *dir = opendir(path);
	size_t count = 0;

	if (!dir)
		err(1, "cannot open %s", path);
	for (struct dirent *entry; (entry = readdir(dir));) {
		if (entry->d_name[0] == '.')
			continue;
		if (remove && unlinkat(dirfd(dir), entry->d_name, 0) < 0)
			err(1, "cannot remove %s/%s", path, entry->d_name);
		count++;
	}
	closedir(dir);
	return count;
}

static double folder(const char *path, size_t count)
{
	char name[4096];

	if (mkdir(path, 0755) < 0)
		err(1, "cannot make %s", path);
	for (size_t i = 0; i < count; i++) {
		snprintf(name, sizeof(name), "%s/entry-%zu", path, i);
		file_close(file_open(name, O_WRONLY | O_CREAT | O_EXCL), name);
	}

	int dir = file_open(path, O_RDONLY | O_DIRECTORY);

	/* Or a small folder would be gone before the backend had heard of it. */
	if (syncfs(dir) < 0)
		err(1, "cannot sync %s", path);
	file_close(dir, path);

	uint64_t start_ns = dn_monotonic_ns();

	if (entries_visit(path, 0) != count || entries_visit(path, 1) != count)
		errx(1, "%s does not list what was put there", path);
	if (rmdir(path) < 0)
		err(1, "cannot remove %s", path);
	return since(start_ns) / (double)count;
}

static int by_value(const void *a, const void *b)
{
	return (*(const uint64_t *)a > *(const uint64_t *)b) -
	       (*(const uint64_t *)a < *(const uint64_t *)b);
}

static double time_starts(const char *program, const char *operand, size_t count)
{
	char *line[] = {(char *)program, (char *)operand, NULL};

	count = dn_min(count, CHUNK / sizeof(*words));
	for (size_t i = 0; i < count; i++) {
		uint64_t start_ns = dn_monotonic_ns();
		int status;
		pid_t child;

		if (posix_spawn(&child, program, NULL, NULL, line, environ) ||
		    waitpid(child, &status, 0) < 0 || status)
			errx(1, "%s failed", program);
		words[i] = dn_monotonic_ns() - start_ns;
	}
	qsort(words, count, sizeof(*words), by_value);
	return (double)words[count >> 1];
}

static double start(const char *program, size_t count)
{
	return time_starts(program, NULL, count);
}

static double cat(const char *path, size_t count)
{
	return time_starts("/bin/cat", path, count);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		double (*run)(const char *path, size_t amount);
	} jobs[] = {{"fill", fill},	{"append", append}, {"read", read_whole},
		    {"folder", folder}, {"start", start},   {"cat", cat}};

	words = chunk_allocate();
	for (size_t i = 0; (argc == 3 || argc == 4) && i < DN_COUNT(jobs); i++) {
		if (strcmp(argv[1], jobs[i].name))
			continue;
		printf("%.1f\n",
		       jobs[i].run(argv[2],
				   argc == 4 ? number_parse(argv[3], 1, 1e9, "the amount") : 1));
		return 0;
	}
	errx(2, "usage: bench-job fill|append|read|folder|start|cat PATH [AMOUNT]");
}
