/* What programs do with libdanaus. Each scenario runs after a danaus_chdir() to an empty directory,
 * and so uses relative paths. */
#pragma once

#include <danaus.h>

#include "check.h"
#include "ring/segment.h"

struct scenario {
	const char *name;
	void (*run)(void);
	/* It needs no pool, and nothing from the test. */
	bool stands_alone;
};

/* clang-format off */
#define ANYWHERE(function) {#function, function, true}
#define STAGED(function) {#function, function, false}
/* clang-format on */

/* Each ends with an empty entry. */
extern const struct scenario batch_scenarios[], buffer_scenarios[], fork_scenarios[];

enum {
	BLOCK = 4096,
	NOBODY = 65534,
	LARGE = 3 * DN_PAYLOAD_BYTES + 12345,
};

int new_file(const char *path, int flags);

/* Bytes that depend on the seed and on their place. */
void fill(void *buffer, size_t size, uint64_t seed);
bool is_filled(const void *buffer, size_t size, uint64_t seed);
bool file_is_filled(int fd, off_t offset, size_t size, uint64_t seed);

struct danaus_request request(enum danaus_op op, int fd, void *buffer, size_t size, off_t offset);
void submit(DANAUS_BATCH *batch, struct danaus_request one);

/* Runs one request in a batch of its own. */
int64_t result_of(struct danaus_request one);

/* Collects count completions, which must all have this result. */
void collect(DANAUS_BATCH *batch, unsigned count, int64_t result);

/* The ring's segment, as the library has it mapped. */
const struct dn_ring_segment *segment(void);

void await_success(pid_t child);
