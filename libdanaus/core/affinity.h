/* Pinning a program's threads, in a pool that asks for it. */
#pragma once

#include "ring/segment.h"

/* Confines the calling thread to the core group that it is running in, the first time it calls. */
void dn_affinity_pin(const struct dn_ring_segment *segment);

/* Undoes that, unless the program has chosen other cores since. For a thread that is about to start
 * another, which would otherwise be born in its group. It is pinned again at its next request. */
void dn_affinity_unpin(void);
