/* Changes that outlive their program. One that is killed loses its locks at once, but its call may
 * be waiting for the backend, and must not land once another has those locks. Which files a lock
 * stands for only programs know, so every change on a shared mount counts.
 */
#pragma once

#include "service/files/state.h"

struct dn_call;

/* Before a call changes anything on a shared mount. Gives -EINTR if its program has gone. */
int dn_stragglers_enlist(struct dn_call *call);
/* At the end of a call that is enlisted. */
void dn_stragglers_discharge(struct dn_call *call);

/* With the arbiter's lock. */
bool dn_stragglers_remain(const struct dn_arbiter *arbiter);
