/* Telling the service of each call that we answer, while somebody traces the pool. */
#pragma once

#include "core/session.h"

struct dn_trace {
	long number;
	dn_node_id node; /* of the descriptor, or of the directory where the path begins */
	const char *path;
	uint64_t began_ns; /* rough; 0 if the process had not attached */
};

/* Also while it cannot be known, since the call may be the one that attaches. */
static inline bool dn_trace_may_be_wanted(void)
{
	const struct dn_ring_segment *segment = dn_session.client.segment;

	/* Relaxed: a trace may begin a call late. */
	return !segment || atomic_load_explicit(&segment->is_traced, memory_order_relaxed);
}

/* fd is -1, and path NULL, if the call has none. */
struct dn_trace dn_trace_begin(long number, int fd, const char *path);

/* served has the DN_SERVED_ bits of the call. */
void dn_trace_end(const struct dn_trace *trace, long result, unsigned served);
