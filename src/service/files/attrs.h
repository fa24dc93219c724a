/* Changes to attributes that other operations bring with them. The node's lock is held
 * exclusively. */
#pragma once

#include "service/files/state.h"

/* Empties the file, as O_TRUNC does. */
int dn_attrs_truncate(struct dn_call *call, struct dn_vnode *node);

/* Clears set-id bits and capabilities before the data changes. The kernel does so for its callers.
 */
int dn_attrs_drop_privilege(struct dn_call *call, struct dn_vnode *node);
