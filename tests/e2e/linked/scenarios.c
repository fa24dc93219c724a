/* usage: linked-scenarios [DIRECTORY NAME]
 * Runs one scenario, or lists those that stand alone. */
#include "scenarios.h"

#include <sys/wait.h>

int new_file(const char *path, int flags)
{
	int fd = danaus_open(path, O_RDWR | O_CREAT | O_EXCL | flags, 0644);

	CHECK(fd >= 0);
	return fd;
}

static unsigned char byte_at(size_t at, uint64_t seed)
{
	return (unsigned char)(dn_mix(seed << 32 | at / 8) >> at % 8 * 8);
}

void fill(void *buffer, size_t size, uint64_t seed)
{
	for (size_t at = 0; at < size; at++)
		((unsigned char *)buffer)[at] = byte_at(at, seed);
}

bool is_filled(const void *buffer, size_t size, uint64_t seed)
{
	for (size_t at = 0; at < size; at++)
		if (((const unsigned char *)buffer)[at] != byte_at(at, seed))
			return false;
	return true;
}

bool file_is_filled(int fd, off_t offset, size_t size, uint64_t seed)
{
	char *buffer = malloc(size);
	bool is = buffer && danaus_pread(fd, buffer, size, offset) == (ssize_t)size &&
		  is_filled(buffer, size, seed);

	free(buffer);
	return is;
}

struct danaus_request request(enum danaus_op op, int fd, void *buffer, size_t size, off_t offset)
{
	return (struct danaus_request){
		.op = op, .fd = fd, .buffer = buffer, .size = size, .offset = offset};
}

void submit(DANAUS_BATCH *batch, struct danaus_request one)
{
	CHECK(danaus_batch_submit(batch, &one, 1) == 1);
}

int64_t result_of(struct danaus_request one)
{
	DANAUS_BATCH *batch = danaus_batch_create(1);
	struct danaus_completion completion;

	submit(batch, one);
	CHECK(danaus_batch_wait(batch, &completion, 1, 1, NULL) == 1);
	danaus_batch_destroy(batch);
	return completion.result;
}

void collect(DANAUS_BATCH *batch, unsigned count, int64_t result)
{
	struct danaus_completion completion;

	while (count--)
		CHECK(danaus_batch_wait(batch, &completion, 1, 1, NULL) == 1 &&
		      completion.result == result);
}

const struct dn_ring_segment *segment(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	uintptr_t found = 0;
	char line[512];

	CHECK(maps);
	while (!found && fgets(line, sizeof(line), maps)) {
		char *rest;
		uintptr_t start = strtoul(line, &rest, 16);

		if (strstr(line, "SYSV") &&
		    strtoul(rest + 1, NULL, 16) - start >= sizeof(struct dn_ring_segment))
			found = start;
	}
	CHECK(fclose(maps) == 0 && found);
	return (const struct dn_ring_segment *)found;
}

void await_success(pid_t child)
{
	int status;

	CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

int main(int argc, char **argv)
{
	const struct scenario *const groups[] = {batch_scenarios, buffer_scenarios, fork_scenarios};

	for (size_t group = 0; group < DN_COUNT(groups); group++) {
		for (const struct scenario *scenario = groups[group]; scenario->name; scenario++) {
			if (argc < 3 && scenario->stands_alone)
				puts(scenario->name);
			if (argc < 3 || strcmp(argv[2], scenario->name) != 0)
				continue;
			CHECK(danaus_mkdir(argv[1], 0755) == 0 || errno == EEXIST);
			CHECK(danaus_chdir(argv[1]) == 0);
			scenario->run();
			return EXIT_SUCCESS;
		}
	}
	return argc < 3 ? EXIT_SUCCESS : EXIT_FAILURE;
}
