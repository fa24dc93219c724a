/* Telling the tally and the tracers what FUSE carries. */
#pragma once

#include <linux/fuse.h>
#include <sys/uio.h>

#include "service/files/calls.h"
#include "service/insight/tracer.h"

/* One request, on the thread that serves it. */
struct dn_fuse_sighting {
	const struct fuse_in_header *request;
	uint64_t began_ns;
	int64_t result;
	bool is_traced;
	struct dn_traced_process process;
};

void dn_fuse_observe_begin(struct dn_fuse_sighting *sighting, const struct fuse_in_header *request);

/* Of any message that the thread sends meanwhile. */
void dn_fuse_observe_reply(struct dn_fuse_sighting *sighting, const struct iovec *parts, int count);

/* node is the one that the request names. */
void dn_fuse_observe_end(struct dn_fuse_sighting *sighting, const struct dn_call *call,
			 dn_node_id node);
