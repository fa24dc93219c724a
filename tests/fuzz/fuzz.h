/* A fuzz target: one function that runs an input, and one that makes the first inputs.
 *
 * libFuzzer drives it in a build with DANAUS_FUZZ. Elsewhere replay.c does, as a unit test. Either
 * way a fault is a failed assertion, or a sanitizer's report.
 */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "common/util.h"
#include "support/test.h"

/* What is left of an input. Past its end it gives zeros. */
struct input {
	const uint8_t *bytes;
	size_t size;
};

struct seed {
	uint8_t bytes[4096];
	size_t size;
};

typedef void seed_sink(void *context, const struct seed *seed);

extern const char fuzz_name[];
void fuzz_run(struct input *input);
void fuzz_seeds(seed_sink *sink, void *context);

static inline void input_take(struct input *input, void *to, size_t size)
{
	size_t there = dn_min(size, input->size);

	memset(to, 0, size);
	if (there)
		memcpy(to, input->bytes, there);
	input->bytes += there;
	input->size -= there;
}

static inline uint8_t input_byte(struct input *input)
{
	uint8_t byte;

	input_take(input, &byte, 1);
	return byte;
}

static inline void seed_add(struct seed *seed, const void *bytes, size_t size)
{
	assert_true(size <= sizeof(seed->bytes) - seed->size);
	memcpy(seed->bytes + seed->size, bytes, size);
	seed->size += size;
}

static inline void seed_add_byte(struct seed *seed, uint8_t byte)
{
	seed_add(seed, &byte, 1);
}
