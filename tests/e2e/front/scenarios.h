/* What programs do with processes, threads and descriptors. Each scenario runs in an empty working
 * directory, and must pass on any filesystem, with the preload library or without. */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct scenario {
	const char *name;
	void (*run)(void);
};

/* clang-format off */
#define SCENARIO(function) {#function, function}
/* clang-format on */

/* Each ends with an empty entry. */
extern const struct scenario process_scenarios[], thread_scenarios[], sharing_scenarios[],
	kernel_scenarios[], signal_scenarios[], flag_scenarios[];

_Noreturn void fail(const char *file, int line, const char *condition);
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define FAILS(call, error) CHECK((call) == -1 && errno == (error))

/* Returns a descriptor for reading and writing, whose offset is 0. */
int make_file(const char *path, const char *text);

bool reads(int fd, const char *text);
bool holds(const char *path, const char *text);

/* Returns true in the child, which must exit; in the parent, once the child has succeeded. */
bool in_child(void);
void await_success(pid_t child);
