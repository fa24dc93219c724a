/* A load in which every call must succeed, and every byte is accounted for.
 *
 * A worker is a process with a thread for each activity. What a step writes follows from the
 * worker's number and the step's, so the counts of steps are all that a later check needs.
 */
#pragma once

#include <stdint.h>

#include "../linked/check.h"
#include "common/util.h"

enum {
	WORKERS_MAX = 8
};

/* Paths are relative to the working directory, which the workers share. */
struct activity {
	const char *name;
	void (*step)(unsigned worker, uint64_t step);
	/* Judges the files, once every worker has ended after these many steps. */
	void (*check)(const uint64_t steps[WORKERS_MAX]);
};

extern const struct activity own_appends, common_appends, names, locks, mappings, overwrites;

struct name {
	char text[48];
};

struct name name_of(const char *kind, unsigned worker, uint64_t number);

/* A number that looks random, and is the same every time. */
uint64_t chance(unsigned worker, uint64_t step, unsigned purpose);

void bytes_make(void *bytes, size_t size, uint64_t seed);
bool bytes_match(const void *bytes, size_t size, uint64_t seed);

/* The whole file, which the caller frees. */
char *file_read(const char *path, size_t *size);
