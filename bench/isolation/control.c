/* Work that uses no filesystem client, to show what a neighbour costs through the hardware alone.
 * It counts its operations in the tally that $BENCH_TALLY names, until it is killed.
 *
 *   bench-control processor   sorts a few numbers and copies 128 KiB, with no system call
 *   bench-control disk FILE   overwrites 64 KiB directly and syncs it, as an OSD commits a write */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../checked.h"
#include "../workload/tally.h"
#include "common/clock.h"
#include "common/util.h"

enum {
	AREA = 128 << 20, /* as large as Fileserver's files, by default */
	COPY = 128 << 10,
	SORTED = 256,
	DISK_AREA = 16 << 20,
	COMMIT = 64 << 10,
};

static char *area;
static const char *path;
static int fd;

static int numbers_compare(const void *a, const void *b)
{
	uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;

	return (left > right) - (left < right);
}

static void processor_work(uint64_t *chunk, uint64_t serial)
{
	for (unsigned i = 0; i < SORTED; i++)
		chunk[i] = dn_mix(dn_mix(serial * SORTED + i));
	qsort(chunk, SORTED, sizeof(*chunk), numbers_compare);
	memcpy(area + dn_mix(serial) % (AREA / COPY) * COPY, chunk, COPY);
}

static void disk_work(uint64_t *chunk, uint64_t serial)
{
	moved(pwrite(fd, chunk, COMMIT, (off_t)(serial * COMMIT % DISK_AREA)), COMMIT, "write",
	      path);
	if (fdatasync(fd) < 0)
		err(1, "cannot sync %s", path);
}

int main(int argc, char **argv)
{
	const char *tally_path = getenv(TALLY_VARIABLE);
	uint64_t *chunk = chunk_allocate();
	void (*work)(uint64_t *, uint64_t);

	if (tally_path && argc == 2 && strcmp(argv[1], "processor") == 0) {
		work = processor_work;
		area = malloc(AREA);
		if (!area)
			err(1, "cannot allocate memory to copy to");
		memset(area, 1, AREA);
	} else if (tally_path && argc == 3 && strcmp(argv[1], "disk") == 0) {
		work = disk_work;
		path = argv[2];
		file_make(path, chunk, DISK_AREA, 0);
		fd = file_open(path, O_WRONLY | O_DIRECT);
	} else {
		errx(2, "usage: " TALLY_VARIABLE "=FILE bench-control processor | disk FILE");
	}

	struct tally *tally = tally_map(tally_path);

	if (!tally)
		err(1, "cannot map %s", tally_path);
	puts("Running...");
	fflush(stdout);
	for (uint64_t serial = 0;; serial++) {
		uint64_t began_ns = dn_monotonic_ns();

		work(chunk, serial);
		tally_add(tally, dn_monotonic_ns() - began_ns);
	}
}
