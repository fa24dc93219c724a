#include "tally.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

struct tally *tally_map(const char *path)
{
	int fd = open(path, O_RDWR | O_CLOEXEC);

	if (fd < 0)
		return NULL;

	void *map = MAP_FAILED;

	errno = EINVAL;
	if (lseek(fd, 0, SEEK_END) == sizeof(struct tally))
		map = mmap(NULL, sizeof(struct tally), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	int failure = errno;

	close(fd);
	errno = failure;
	return map == MAP_FAILED ? NULL : map;
}

void tally_add(struct tally *tally, uint64_t latency_ns)
{
	unsigned shift = 63 - TALLY_STEP_BITS - (unsigned)__builtin_clzll(latency_ns | TALLY_STEPS);
	uint64_t bucket = (uint64_t)shift * TALLY_STEPS + (latency_ns >> shift);

	if (bucket >= TALLY_BUCKETS)
		bucket = TALLY_BUCKETS - 1;
	/* Relaxed: a count publishes nothing else. */
	atomic_fetch_add_explicit(&tally->counts[bucket], 1, memory_order_relaxed);
}
