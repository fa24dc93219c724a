#include "checked.h"

#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "calls.h"
#include "common/util.h"

static void words_fill(uint64_t *words, size_t bytes, uint64_t origin)
{
	for (size_t i = 0; i < bytes / sizeof(*words); i++)
		words[i] = origin + i * sizeof(*words);
}

void moved(ssize_t result, size_t wanted, const char *action, const char *path)
{
	if (result < 0)
		err(1, "cannot %s %s", action, path);
	if ((size_t)result != wanted)
		errx(1, "could %s only %zd of %zu bytes of %s", action, result, wanted, path);
}

int file_open(const char *path, int flags)
{
	int fd = call_open(path, flags, 0644);

	if (fd < 0)
		err(1, "cannot open %s", path);
	return fd;
}

void file_close(int fd, const char *path)
{
	if (call_close(fd) < 0)
		err(1, "cannot close %s", path);
}

void file_remove(const char *path)
{
	if (call_unlink(path) < 0)
		err(1, "cannot remove %s", path);
}

uint64_t *chunk_allocate(void)
{
	uint64_t *words = aligned_alloc(BLOCK, CHUNK);

	if (!words)
		err(1, "cannot allocate a buffer");
	words_fill(words, CHUNK, 0);
	return words;
}

void file_make(const char *path, uint64_t *words, size_t size, uint64_t origin)
{
	int fd = file_open(path, O_WRONLY | O_CREAT | O_TRUNC);

	for (size_t done = 0, bytes = dn_min(size, CHUNK); done < size; done += bytes) {
		words_fill(words, bytes, origin + done);
		moved(call_write(fd, words, bytes), bytes, "write", path);
	}
	if (size > BLOCK && call_fsync(fd) < 0)
		err(1, "cannot sync %s", path);
	file_close(fd, path);
}

double number_parse(const char *text, double least, double most, const char *what)
{
	char *end;
	double number = strtod(text, &end);

	if (*end || !(number >= least && number <= most))
		errx(2, "%s must be from %g to %g, not '%s'", what, least, most, text);
	return number;
}
