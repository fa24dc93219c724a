/* Random operations on a union and, side by side, on a plain directory that began as the same tree.
 *
 * DANAUS_UNION_SEED and DANAUS_UNION_OPERATIONS override the seed and the count.
 */
#pragma once

#include "rig.h"

/* On a rig that has not been mounted. With native, its backend is of the plain directory's kind. */
void model_run(struct rig *rig, uint64_t operations, bool native);
