#include "common/heap.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/thread.h"
#include "common/util.h"

enum {
	RELEASES_TO_TRIM = 2048,
	/* libcephfs lets go of a deleted file only at one of its next ticks. */
	QUIET_SECONDS = 8,
};

static _Atomic bool enabled, trimming;
static _Atomic unsigned releases;

/* The thread ends afterwards, so that an idle pool has no timer. */
static void *trim_when_quiet(void *unused)
{
	for (int quiet_s = 0; quiet_s < QUIET_SECONDS;) {
		sleep(1);
		quiet_s = atomic_exchange(&releases, 0) ? 0 : quiet_s + 1;
		if (quiet_s == 1 || quiet_s == QUIET_SECONDS)
			malloc_trim(0);
	}
	trimming = false;
	return unused;
}

void dn_heap_trim_enable(void)
{
	enabled = true;
}

void dn_heap_note_release(void)
{
	if (enabled && ++releases >= RELEASES_TO_TRIM && !atomic_exchange(&trimming, true) &&
	    dn_thread_start(NULL, "trim", NULL, trim_when_quiet, NULL))
		trimming = false;
}

void *dn_lines_allocate(size_t size)
{
	void *memory = aligned_alloc(DN_CACHE_LINE, dn_round_up(size, DN_CACHE_LINE));

	return memory ? memset(memory, 0, size) : NULL;
}
