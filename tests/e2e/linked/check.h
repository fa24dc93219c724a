/* What these programs check with, and how the test that runs them steps them. */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, #condition))
#define FAILS(call, error) CHECK((call) == -1 && errno == (error))

static inline _Noreturn void check_failed(const char *file, int line, const char *condition)
{
	dprintf(STDERR_FILENO, "%s:%d: not so: %s; errno is %d\n", file, line, condition, errno);
	_exit(EXIT_FAILURE);
}

/* Says a line, and waits for one. */
static inline void step(const char *line)
{
	char heard = 0;

	dprintf(STDOUT_FILENO, "%s\n", line);
	while (heard != '\n')
		CHECK(read(STDIN_FILENO, &heard, 1) == 1);
}

/* Counts the pages of a mapping that exist, and hold the text unless that is NULL. Reading the
 * others would bring them into being. */
static inline size_t pages_with(const void *start, size_t size, const char *text)
{
	size_t page = getpagesize(), pages = (size + page - 1) / page, count = 0;
	unsigned char *present = malloc(pages);

	CHECK(present && mincore((void *)start, size, present) == 0);
	for (size_t i = 0; i < pages; i++)
		count += present[i] & 1 && (!text || memmem((const char *)start + i * page, page,
							    text, strlen(text)));
	free(present);
	return count;
}
