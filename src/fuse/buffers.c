#include "fuse/buffers.h"

#include <stdbool.h>
#include <sys/mman.h>

#include "common/cleanup.h"

enum {
	SPARES_MAX = 8,
	RETRY_PAUSE_US = 10000,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *spares[SPARES_MAX]; /* guarded by lock, as is their count */
static unsigned spare_count;

static void *spare_take(void)
{
	DN_GUARD(&lock);

	return spare_count ? spares[--spare_count] : NULL;
}

static bool spare_keep(void *buffer)
{
	DN_GUARD(&lock);

	if (spare_count == SPARES_MAX)
		return false;
	spares[spare_count++] = buffer;
	return true;
}

void *dn_fuse_buffer_take(void)
{
	for (;; usleep(RETRY_PAUSE_US)) {
		void *buffer = spare_take();

		if (!buffer)
			buffer = mmap(NULL, DN_FUSE_MESSAGE_BYTES, PROT_READ | PROT_WRITE,
				      MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
		if (buffer != MAP_FAILED)
			return buffer;
	}
}

void dn_fuse_buffer_give(void *buffer)
{
	if (!spare_keep(buffer))
		munmap(buffer, DN_FUSE_MESSAGE_BYTES);
}
