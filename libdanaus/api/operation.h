/* One request of a batch, on its way through the cache, the ring or the kernel.
 *
 * The ring takes only what is plainly valid. Everything else, and whatever the service hands over,
 * becomes an ordinary call, which decides the result. The descriptor stays open until the end.
 */
#pragma once

#include "api/api.h"
#include "core/session.h"
#include "core/table.h"
#include "core/trace.h"

enum dn_operation_state {
	DN_OPERATION_WAITING,
	DN_OPERATION_FLYING, /* it holds a ring buffer, with a request in it */
	DN_OPERATION_ENDED,
};

struct dn_operation {
	struct dn_operation *prev, *next;
	struct danaus_request request;
	enum dn_operation_state state;
	struct dn_file *file; /* a reference; NULL unless the ring can serve it */
	size_t done;	      /* bytes */
	size_t asked;	      /* bytes, by the request in flight */
	int64_t result;	      /* once it has ended */
	struct dn_ring_call call;
	struct dn_trace trace; /* its node is 0 unless it is traced */
};

/* Leaves it waiting, or ended if the cache had it all. */
void dn_operation_begin(struct dn_operation *operation, const struct danaus_request *request);

/* These two take a waiting one. The first returns false, having done nothing, if the ring has no
 * buffer to spare; the second ends it by an ordinary call. */
bool dn_operation_launch(struct dn_operation *operation, uint32_t chime);
void dn_operation_run(struct dn_operation *operation);

/* Takes a flying one's reply, if it has come, and sends the next request if there is more to do. */
void dn_operation_poll(struct dn_operation *operation, uint32_t chime, bool is_pool_gone);
