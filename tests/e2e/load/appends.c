/* Appending: each worker to logs of its own, and all of them to one. */
#include <fcntl.h>
#include <sys/stat.h>

#include "load.h"

enum {
	LOG_RECORDS = 200,
	LOGS_KEPT = 4,
	RECORD_BYTES_MAX = 150000,
	COMMON_BYTES_MAX = 300,
};

static size_t record_size(unsigned worker, uint64_t step)
{
	return 1 +
	       chance(worker, step, 0) % (chance(worker, step, 1) % 32 ? 6000 : RECORD_BYTES_MAX);
}

static void log_check(unsigned worker, uint64_t log, uint64_t steps)
{
	size_t size, at = 0;
	char *bytes = file_read(name_of("log", worker, log).text, &size);

	for (uint64_t step = log * LOG_RECORDS; step < dn_min(steps, (log + 1) * LOG_RECORDS);
	     step++) {
		size_t length = record_size(worker, step);

		CHECK(at + length <= size &&
		      bytes_match(bytes + at, length, chance(worker, step, 2)));
		at += length;
	}
	CHECK(at == size);
	free(bytes);
}

static void own_step(unsigned worker, uint64_t step)
{
	static char record[RECORD_BYTES_MAX];
	static int fd = -1;
	static off_t end;
	uint64_t log = step / LOG_RECORDS;
	size_t size = record_size(worker, step);
	struct stat info;

	if (step % LOG_RECORDS == 0) {
		CHECK(fd < 0 || !close(fd));
		if (log >= LOGS_KEPT) {
			log_check(worker, log - LOGS_KEPT, step);
			CHECK(!unlink(name_of("log", worker, log - LOGS_KEPT).text));
		}
		fd = open(name_of("log", worker, log).text, O_WRONLY | O_APPEND | O_CREAT | O_EXCL,
			  0644);
		end = 0;
	}
	bytes_make(record, size, chance(worker, step, 2));
	CHECK(write(fd, record, size) == (ssize_t)size);
	end += (off_t)size;
	CHECK(!fstat(fd, &info) && info.st_size == end && lseek(fd, 0, SEEK_CUR) == end);
	CHECK(chance(worker, step, 3) % 128 || !fsync(fd));
}

static void own_check(const uint64_t steps[WORKERS_MAX])
{
	for (unsigned worker = 0; worker < WORKERS_MAX && steps[worker]; worker++) {
		uint64_t last = (steps[worker] - 1) / LOG_RECORDS;

		for (uint64_t log = last - dn_min(last, LOGS_KEPT - 1); log <= last; log++)
			log_check(worker, log, steps[worker]);
	}
}

const struct activity own_appends = {"appends", own_step, own_check};

/* A record of the common log is its worker's number, and then this many bytes. */
static size_t common_size(unsigned worker, uint64_t step)
{
	return 8 + chance(worker, step, 4) % (COMMON_BYTES_MAX - 8);
}

static void common_step(unsigned worker, uint64_t step)
{
	static int fd;
	char record[1 + COMMON_BYTES_MAX] = {(char)worker};
	size_t size = common_size(worker, step);

	if (!step)
		fd = open("common", O_WRONLY | O_APPEND | O_CREAT, 0644);
	bytes_make(record + 1, size, chance(worker, step, 5));
	CHECK(write(fd, record, 1 + size) == (ssize_t)(1 + size));
}

static void common_check(const uint64_t steps[WORKERS_MAX])
{
	uint64_t seen[WORKERS_MAX] = {0};
	size_t size;
	char *bytes = file_read("common", &size);

	for (size_t at = 0; at < size;) {
		unsigned worker = (unsigned char)bytes[at++];

		CHECK(worker < WORKERS_MAX);

		uint64_t step = seen[worker]++;
		size_t length = common_size(worker, step);

		CHECK(at + length <= size &&
		      bytes_match(bytes + at, length, chance(worker, step, 5)));
		at += length;
	}
	CHECK(!memcmp(seen, steps, sizeof(seen)));
	free(bytes);
}

const struct activity common_appends = {"common", common_step, common_check};
