/* Runs a fuzz target as a unit test: on its seeds, and on the inputs that once found a fault. Given
 * files, it runs those instead. */
#include <glob.h>
#include <stdio.h>

#include "fuzz.h"

static void seed_run(void *count, const struct seed *seed)
{
	++*(unsigned *)count;
	fuzz_run(&(struct input){seed->bytes, seed->size});
}

static void file_run(const char *path)
{
	struct seed read;
	FILE *file = fopen(path, "re");

	assert_non_null(file);
	read.size = fread(read.bytes, 1, sizeof(read.bytes), file);
	fclose(file);
	print_message("%s\n", path);
	fuzz_run(&(struct input){read.bytes, read.size});
}

static void seeds_do_no_harm(void **state)
{
	unsigned count = 0;

	(void)state;
	fuzz_seeds(seed_run, &count);
	assert_true(count > 0);
}

static void past_findings_do_no_harm(void **state)
{
	char pattern[4096];
	glob_t found = {0};

	(void)state;
	snprintf(pattern, sizeof(pattern), FINDINGS "/%s-*", fuzz_name);
	glob(pattern, 0, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++)
		file_run(found.gl_pathv[i]);
	globfree(&found);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(seeds_do_no_harm),
		cmocka_unit_test(past_findings_do_no_harm),
	};

	for (int i = 1; i < argc; i++)
		file_run(argv[i]);
	return argc > 1 ? 0 : cmocka_run_group_tests_name(fuzz_name, tests, NULL, NULL);
}
