/* The entry points that libFuzzer calls. With $DANAUS_FUZZ_CORPUS, the seeds are put there first.
 */
#include <stdio.h>
#include <stdlib.h>

#include "fuzz.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static void seed_save(void *directory, const struct seed *seed)
{
	static unsigned count;
	char path[4096];

	snprintf(path, sizeof(path), "%s/seed-%u", (const char *)directory, count++);

	FILE *file = fopen(path, "we");

	assert_non_null(file);
	assert_int_equal(fwrite(seed->bytes, 1, seed->size, file), seed->size);
	assert_ok(fclose(file));
}

int LLVMFuzzerInitialize(int *argc, char ***argv) // NOLINT(readability-non-const-parameter)
{
	char *corpus = getenv("DANAUS_FUZZ_CORPUS");

	(void)argc, (void)argv;
	setenv("CMOCKA_TEST_ABORT", "1", true);
	if (corpus)
		fuzz_seeds(seed_save, corpus);
	return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	fuzz_run(&(struct input){bytes, size});
	return 0;
}
