/* What one process tells the service without a request. Clients write it; the service doubts it. */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>

#include "common/util.h"
#include "ring/reasons.h"
#include "ring/request.h"

enum {
	DN_HIT_SHARDS = 15,
	DN_PINS_MAX = 384,
};

struct dn_session_page {
	/* The program's calls that we served, each counted once, however many requests it took. A
	 * thread keeps to one shard. */
	struct {
		alignas(DN_CACHE_LINE) _Atomic uint64_t count; /* wholly from the cache */
		_Atomic uint64_t ring;			       /* with the ring's help */
		_Atomic uint64_t reads;			       /* hits too, and not in count */
	} hits[DN_HIT_SHARDS];

	/* Nodes that are open for reading without a handle; 0 in a free slot.
	 *
	 * To open: raise pin_limit above the slot, store the id, and then (all seq_cst) check that
	 * the view still shows the node as DN_NODE_PINNABLE; if it does not, close, and ask for a
	 * handle. The service withdraws a node from the views before it looks here, so one of the
	 * two sees the other.
	 *
	 * To close: store 0, and then (seq_cst) read unpin_wanted. If that is not 0, send
	 * DN_OP_UNPIN: the service is keeping an unlinked file for a pin of this session. */
	alignas(DN_CACHE_LINE) _Atomic uint32_t pin_limit;
	_Atomic uint32_t unpin_wanted;
	_Atomic uint32_t hand_overs[DN_REASON_COUNT];
	alignas(DN_CACHE_LINE) _Atomic dn_node_id pins[DN_PINS_MAX];
};

DN_ASSERT_NEW_LINE(struct dn_session_page, hits[1]);
DN_ASSERT_NEW_LINE(struct dn_session_page, pin_limit);
DN_ASSERT_NEW_LINE(struct dn_session_page, pins);
_Static_assert(sizeof(struct dn_session_page) == 4096, "a session touches one page");

/* A session's id is never 0, and holds the index of its page. */
static inline uint32_t dn_session_slot(uint32_t session)
{
	return session & 0xffff;
}
