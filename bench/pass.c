/* What the C library's way into the kernel costs beyond a bare system call.
 *
 *   bench-pass read|stat FILE
 *
 * It prints two medians in nanoseconds: the bare call, and the excess. The two ways take turns
 * every hundred calls, because between one process and the next the kernel's own time varies by far
 * more.
 */
#include <err.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "checked.h"
#include "common/clock.h"

enum {
	TURNS = 1000,
	CALLS = 100,
};

typedef long bare_call(long a, void *b, void *c, long d, long number);

static bare_call *bare;
static const char *path;
static int fd;

/* Made at run time: the preload library would stand back from a program that had it in its code. */
static bare_call *bare_make(void)
{
#ifdef __x86_64__
	/* mov %rcx, %r10; mov %r8, %rax; syscall; ret. Volatile, or it could become an operand. */
	static volatile unsigned char code[] = {0x49, 0x89, 0xca, 0x4c, 0x89,
						0xc0, 0x0f, 0x05, 0xc3};
	unsigned char *page = mmap(NULL, sizeof(code), PROT_READ | PROT_WRITE | PROT_EXEC,
				   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (page == MAP_FAILED)
		err(1, "cannot map code");
	for (size_t i = 0; i < sizeof(code); i++)
		page[i] = code[i];
	return (bare_call *)page;
#else
	errx(1, "the preload library serves no call on this architecture");
#endif
}

static bool read_byte(bool is_bare)
{
	char byte;

	return (is_bare ? bare(fd, &byte, (void *)1, 0, SYS_read) : read(fd, &byte, 1)) == 1;
}

static bool stat_path(bool is_bare)
{
	struct stat status;

	return !(is_bare ? bare(AT_FDCWD, (void *)path, &status, 0, SYS_newfstatat)
			 : stat(path, &status));
}

static double time_calls(bool (*call)(bool is_bare), bool is_bare)
{
	uint64_t start_ns = dn_monotonic_ns();

	for (int i = 0; i < CALLS; i++)
		if (!call(is_bare))
			errx(1, "a call on %s failed", path);
	return (double)(dn_monotonic_ns() - start_ns) / CALLS;
}

static int by_value(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static double median(double *samples)
{
	qsort(samples, TURNS, sizeof(*samples), by_value);
	return samples[TURNS / 2];
}

int main(int argc, char **argv)
{
	static double bare_ns[TURNS], excess_ns[TURNS];

	if (argc != 3 || (strcmp(argv[1], "read") && strcmp(argv[1], "stat")))
		errx(2, "usage: bench-pass read|stat FILE");

	bool (*call)(bool is_bare) = strcmp(argv[1], "read") ? stat_path : read_byte;

	path = argv[2];
	fd = file_open(path, O_RDONLY);
	bare = bare_make();
	for (int turn = 0; turn < TURNS; turn++) {
		bare_ns[turn] = time_calls(call, true);
		excess_ns[turn] = time_calls(call, false) - bare_ns[turn];
	}
	printf("%.1f %.1f\n", median(bare_ns), median(excess_ns));
	return 0;
}
