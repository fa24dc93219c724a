/* Changing files in place: under locks, through a mapping, and by writes and truncations. */
#include <fcntl.h>
#include <sys/file.h>

#include "load.h"

enum {
	PAGE_BYTES = 4096,
	MAPPED_PAGES = 16,
	IMAGE_BYTES = 1 << 18, /* harness/load.py makes such a file */
	WRITE_BYTES_MAX = 20000,
};

static void counter_raise(int fd)
{
	uint64_t count = 0;

	CHECK(pread(fd, &count, sizeof(count), 0) >= 0);
	count++;
	CHECK(pwrite(fd, &count, sizeof(count), 0) == sizeof(count));
}

/* One lock is held throughout. The others guard counters, which would miss a step otherwise. */
static void locks_step(unsigned worker, uint64_t step)
{
	static int by_range, by_file, holder, rival;
	struct flock take = {.l_type = F_WRLCK}, give = {.l_type = F_UNLCK};

	if (!step) {
		by_range = open("count-by-range", O_RDWR | O_CREAT, 0644);
		by_file = open("count-by-file", O_RDWR | O_CREAT, 0644);
		holder = open(name_of("held", worker, 0).text, O_RDWR | O_CREAT | O_EXCL, 0644);
		rival = open(name_of("held", worker, 0).text, O_RDWR);
		CHECK(!flock(holder, LOCK_EX));
	}
	FAILS(flock(rival, LOCK_SH | LOCK_NB), EWOULDBLOCK);
	CHECK(!fcntl(by_range, F_SETLKW, &take));
	counter_raise(by_range);
	CHECK(!fcntl(by_range, F_SETLK, &give) && !flock(by_file, LOCK_EX));
	counter_raise(by_file);
	CHECK(!flock(by_file, LOCK_UN));
}

static void counter_check(const char *path, uint64_t total)
{
	size_t size;
	char *bytes = file_read(path, &size);

	CHECK(size == sizeof(total) && !memcmp(bytes, &total, size));
	free(bytes);
}

static void locks_check(const uint64_t steps[WORKERS_MAX])
{
	uint64_t total = 0;

	for (unsigned worker = 0; worker < WORKERS_MAX; worker++)
		total += steps[worker];
	counter_check("count-by-range", total);
	counter_check("count-by-file", total);
}

const struct activity locks = {"locks", locks_step, locks_check};

static void mappings_step(unsigned worker, uint64_t step)
{
	static const size_t size = (size_t)MAPPED_PAGES * PAGE_BYTES;
	static char *map;
	static int fd;
	size_t at = step % MAPPED_PAGES * PAGE_BYTES;
	char page[PAGE_BYTES];

	if (!step) {
		fd = open(name_of("mapped", worker, 0).text, O_RDWR | O_CREAT | O_EXCL, 0644);
		CHECK(!ftruncate(fd, size));
	}
	/* So that the pages are written to the service, and read from it again. */
	if (step && step % 23 == 0)
		CHECK(!msync(map, size, MS_SYNC) && !munmap(map, size) &&
		      !posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED));
	if (step % 23 == 0)
		map = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	CHECK(map && map != MAP_FAILED);
	CHECK(step < MAPPED_PAGES ||
	      bytes_match(map + at, PAGE_BYTES, chance(worker, step - MAPPED_PAGES, 7)));
	bytes_make(map + at, PAGE_BYTES, chance(worker, step, 7));
	CHECK(pread(fd, page, PAGE_BYTES, at) == PAGE_BYTES && !memcmp(page, map + at, PAGE_BYTES));
}

static void mappings_check(const uint64_t steps[WORKERS_MAX])
{
	for (unsigned worker = 0; worker < WORKERS_MAX && steps[worker]; worker++) {
		size_t size;
		char *bytes = file_read(name_of("mapped", worker, 0).text, &size);

		CHECK(size == (size_t)MAPPED_PAGES * PAGE_BYTES);
		for (uint64_t step = steps[worker] - dn_min(steps[worker], MAPPED_PAGES);
		     step < steps[worker]; step++)
			CHECK(bytes_match(bytes + step % MAPPED_PAGES * PAGE_BYTES, PAGE_BYTES,
					  chance(worker, step, 7)));
		free(bytes);
	}
}

const struct activity mappings = {"mappings", mappings_step, mappings_check};

/* What the image file should hold. Beyond size it is zeros. */
static struct {
	char bytes[IMAGE_BYTES + WRITE_BYTES_MAX];
	size_t size;
} model;

/* Changes the model, and the file too unless fd is -1. */
static void overwrite(int fd, unsigned worker, uint64_t step)
{
	size_t at = chance(worker, step, 8) % IMAGE_BYTES;
	size_t size = 1 + chance(worker, step, 9) % WRITE_BYTES_MAX;

	if (!step) {
		memset(&model, 0, sizeof(model));
		memset(model.bytes, 'i', model.size = IMAGE_BYTES);
	}
	if (step % 50 == 49) {
		memset(model.bytes + at, 0, sizeof(model.bytes) - at);
		model.size = at;
		CHECK(fd < 0 || !ftruncate(fd, at));
		return;
	}
	bytes_make(model.bytes + at, size, chance(worker, step, 10));
	model.size = dn_max(model.size, at + size);
	CHECK(fd < 0 || pwrite(fd, model.bytes + at, size, at) == (ssize_t)size);
}

static void model_compare(unsigned worker)
{
	size_t size;
	char *bytes = file_read(name_of("image", worker, 0).text, &size);

	CHECK(size == model.size && !memcmp(bytes, model.bytes, size));
	free(bytes);
}

static void overwrites_step(unsigned worker, uint64_t step)
{
	static int fd;

	if (!step)
		fd = open(name_of("image", worker, 0).text, O_WRONLY);
	CHECK(fd >= 0);
	overwrite(fd, worker, step);
	if (step % 4 == 0)
		model_compare(worker);
}

static void overwrites_check(const uint64_t steps[WORKERS_MAX])
{
	for (unsigned worker = 0; worker < WORKERS_MAX && steps[worker]; worker++) {
		for (uint64_t step = 0; step < steps[worker]; step++)
			overwrite(-1, worker, step);
		model_compare(worker);
	}
}

const struct activity overwrites = {"overwrites", overwrites_step, overwrites_check};
