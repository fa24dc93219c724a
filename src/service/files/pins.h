/* The service's side of pins: files that clients have open without a handle. */
#pragma once

#include "service/files/state.h"

/* The identities that have node pinned. Its record must have been withdrawn, and its lock be held.
 * With want_unpin, their sessions will report when they clear a pin. */
uint64_t dn_pins_find(struct dn_vnode *node, bool want_unpin);

/* Stops the session's reports, until dn_pins_find() asks again. */
void dn_pins_reported(struct dn_identity *identity, uint32_t session);
