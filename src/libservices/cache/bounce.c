#include "libservices/cache/bounce.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

int cache_bounce_init(struct bounce_store *store)
{
	store->memory = aligned_alloc(DN_PAGE_BYTES, BOUNCES_MAX * BOUNCE_BYTES);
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
	for (uint32_t i = 0; wanted > bounce->size && i < store->count; i++) {
		if (atomic_fetch_or(&store->taken, 1U << i) & 1U << i)
			continue;
		bounce->bytes = store->memory + i * BOUNCE_BYTES;
		bounce->size = BOUNCE_BYTES;
		return;
	}
}

/* Gives back a buffer that the caller has taken. */
static void buffer_give(struct bounce_store *store, uint32_t index)
{
	if (index >= store->count)
		madvise(store->memory + index * BOUNCE_BYTES, BOUNCE_BYTES, MADV_DONTNEED);
	store->taken &= ~(1U << index);
}

void cache_bounce_give(struct bounce_store *store, struct bounce *bounce)
{
	if (bounce->bytes != bounce->small)
		buffer_give(store, (bounce->bytes - store->memory) / BOUNCE_BYTES);
}

void cache_bounce_limit(struct bounce_store *store, uint32_t count)
{
	for (uint32_t i = atomic_exchange(&store->count, count); i-- > count;)
		if (!(atomic_fetch_or(&store->taken, 1U << i) & 1U << i))
			buffer_give(store, i);
}
