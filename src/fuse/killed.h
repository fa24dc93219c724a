/* Letting go of programs that are killed while their request waits for the backend.
 *
 * Once we have read a request, the kernel holds its caller until we answer, even through SIGKILL.
 * A call to the backend cannot be cut short, so another thread answers EINTR in its place. A caller
 * that survives its signal is left waiting, as the call may yet take effect.
 */
#pragma once

#include <linux/fuse.h>

#include "service/files/calls.h"

struct dn_fuse_errand {
	struct dn_fuse_errand *prev, *next;
	struct dn_call *call; /* NULL if nobody waits for it */
	int device;
	uint64_t unique;
	bool lingers; /* it has been seen before */
};

/* Around the serving of every message. The errand stays where it is meanwhile. */
void dn_fuse_errand_begin(struct dn_fuse_errand *errand, struct dn_call *call, int device,
			  const struct fuse_in_header *message);
void dn_fuse_errand_end(struct dn_fuse_errand *errand);
