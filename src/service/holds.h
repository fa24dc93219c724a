/* The service's exclusive trees, among other pools: owner/owner.h has the rules. */
#pragma once

#include "service/fs.h"

/* Before a filesystem service's cache is opened: learns which of its mounts still hold their trees.
 * After a failure none is resumed, and the backend may be closed. */
int dn_holds_resume(struct dn_fs *fs, struct dn_error *error);

/* The cache's inherits(), with the dn_fs as context. Only a mount's changes outlive a service, and
 * only while it holds its tree. */
bool dn_holds_cover(void *fs, uint64_t tree);
