/* How a budget is cut into segments. The engine asks too, so that it stores no sizes with which the
 * next service could not start. */
#pragma once

#include "libservices/cache/cache.h"

#define DN_SEGMENT_MIN_BYTES (2 * DN_MIB) /* a huge page */

/* One for pages that anybody may map, and one for the rest. */
#define DN_SHARE_SLOTS_MIN 2

/* Small segments share the budget out finely; large ones cost a new process fewer mappings. */
static inline uint64_t dn_segment_bytes(uint64_t budget_bytes)
{
	uint64_t size = DN_SEGMENT_MIN_BYTES;

	while (budget_bytes / size > (size < 8 * DN_MIB ? 64 : DN_SEGMENTS_MAX))
		size *= 2;
	return size;
}

static inline uint64_t dn_share_min_bytes(uint64_t segment_bytes)
{
	return dn_max(DN_CACHE_MIN_BYTES, DN_SHARE_SLOTS_MIN * segment_bytes);
}
