/* What a service says of its memory, in reply to the requests "resize" and "loan". */
#pragma once

#include <errno.h>
#include <jansson.h>
#include <stdint.h>

struct dn_gauge {
	json_int_t held_bytes;	    /* by the cache */
	json_int_t lingering_bytes; /* besides: freed, but mapped by idle programs */
	json_int_t heap_bytes;
	json_int_t fetched_bytes; /* ever, into the part of the cache that can grow */
	int is_full;
};

#define DN_GAUGE_FORMAT "{sI, sI, sI, sI, sb}"

static inline json_t *dn_gauge_to_json(const struct dn_gauge *gauge)
{
	return json_pack(DN_GAUGE_FORMAT, "held_bytes", gauge->held_bytes, "lingering_bytes",
			 gauge->lingering_bytes, "heap_bytes", gauge->heap_bytes, "fetched_bytes",
			 gauge->fetched_bytes, "is_full", gauge->is_full);
}

static inline int dn_gauge_parse(json_t *json, struct dn_gauge *gauge)
{
	return json_unpack(json, DN_GAUGE_FORMAT, "held_bytes", &gauge->held_bytes,
			   "lingering_bytes", &gauge->lingering_bytes, "heap_bytes",
			   &gauge->heap_bytes, "fetched_bytes", &gauge->fetched_bytes, "is_full",
			   &gauge->is_full) < 0
		       ? -EPROTO
		       : 0;
}

static inline uint64_t dn_gauge_cache_bytes(const struct dn_gauge *gauge)
{
	return (uint64_t)(gauge->held_bytes + gauge->lingering_bytes);
}
