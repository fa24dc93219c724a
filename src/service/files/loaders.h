/* Telling the dynamic loader's opens from a program's own.
 *
 * The loader opens each library that a program needs once, on the thread that called execve(2) and
 * before any of the program's code runs. So we follow the needs from file to file as it does.
 */
#pragma once

#include <pthread.h>

#include "service/files/linkage.h"

enum {
	DN_LOADS_MAX = 128,
	DN_LOAD_NAMES_MAX = 120,
};

/* A program that is starting. */
struct dn_load {
	uint32_t thread; /* 0 if free */
	uint32_t mount;
	uint64_t until_ns;
	bool has_loader; /* and it is this mount's, so the libraries are too */
	/* The libraries that it has, and then those that it still needs. */
	uint32_t loaded_count, count;
	uint32_t names[DN_LOAD_NAMES_MAX];
};

struct dn_loaders {
	pthread_mutex_t lock;
	struct dn_load loads[DN_LOADS_MAX];
};

/* The kernel has opened a file to execute it: a program, or then its loader. */
void dn_loaders_execute(struct dn_loaders *loaders, uint32_t mount, uint32_t thread,
			const struct dn_linkage *file);

/* A thread has opened a file otherwise. Returns whether that was its loader. */
bool dn_loaders_open(struct dn_loaders *loaders, uint32_t mount, uint32_t thread,
		     const struct dn_linkage *file);
