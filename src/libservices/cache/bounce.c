#include "libservices/cache/bounce.h"

#include <errno.h>
#include <stdlib.h>

enum {
	BUFFER_COUNT = 24
};

int cache_bounce_init(struct bounce_store *store)
{
	store->memory = aligned_alloc(DN_PAGE_BYTES, BUFFER_COUNT * BOUNCE_BYTES);
	return store->memory ? 0 : -ENOMEM;
}

void cache_bounce_destroy(struct bounce_store *store)
{
	free(store->memory);
}

void cache_bounce_take(struct bounce_store *store, struct bounce *bounce, size_t wanted)
{
	bounce->bytes = bounce->small;
	bounce->size = sizeof(bounce->small);
	/* The lowest first: a buffer takes no memory until it is used. */
	for (uint32_t i = 0; wanted > bounce->size && i < BUFFER_COUNT; i++) {
		if (atomic_fetch_or(&store->taken, 1U << i) & 1U << i)
			continue;
		bounce->bytes = store->memory + i * BOUNCE_BYTES;
		bounce->size = BOUNCE_BYTES;
		return;
	}
}

void cache_bounce_give(struct bounce_store *store, struct bounce *bounce)
{
	if (bounce->bytes != bounce->small)
		store->taken &= ~(1U << (bounce->bytes - store->memory) / BOUNCE_BYTES);
}
