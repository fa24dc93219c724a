/* A light file's position. Threads share it without a lock, by exchanging it for a new one. */
#pragma once

#include "core/own.h"
#include "core/table.h"

static inline uint64_t dn_position_load(const struct dn_file *file)
{
	uint64_t position = *file->position;

	if (dn_likely(!(position & DN_POSITION_FROZEN)))
		return position;
	/* It is being moved: to the kernel, and then it stays frozen; or to shared memory. */
	dn_lock();
	dn_unlock();
	return *file->position;
}

/* If somebody else has moved it, *position becomes what it is now. */
static inline bool dn_position_swap(struct dn_file *file, uint64_t *position, uint64_t to)
{
	if (atomic_compare_exchange_strong(file->position, position, to))
		return true;
	*position = dn_position_load(file);
	return false;
}
