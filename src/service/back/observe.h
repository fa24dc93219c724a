/* Telling the tally and the tracers what the rings carry. */
#pragma once

#include "service/back/members.h"

/* After a request has been served on the thread's account. */
void dn_back_observe(const struct dn_request *request, int64_t result, uint64_t began_ns);

/* Serves a DN_OP_TRACE. */
int dn_back_trace(struct dn_call *call, const char *path);
