/* The guest is a program that runs one scenario under the probe. It is built for glibc and for
 * musl, and so without cmocka. */
#pragma once

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/types.h>
#include <unistd.h>

#include "probe.h"

#define CHECK(condition) guest_check(condition, #condition, __FILE__, __LINE__)

static inline void guest_check(bool holds, const char *text, const char *file, int line)
{
	if (holds)
		return;
	fprintf(stderr, "%s:%d: failed: %s (errno %d)\n", file, line, text, errno);
	_exit(1);
}

struct scenario {
	const char *name; /* NULL ends a list */
	void (*run)(void);
};

#define SCENARIO(function)                                                                         \
	{                                                                                          \
#function, function                                                                \
	}

extern struct probe *hook;
extern char **guest_arguments; /* those after the scenario's name */
extern const struct scenario thread_scenarios[], step_scenarios[], loader_scenarios[];

int guest_wait(pid_t child);
