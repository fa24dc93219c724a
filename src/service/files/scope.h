/* Which mounts a contained session may use: those that its process has in its own tree.
 *
 * There are too few identities to give each container its own, so containers share those of their
 * users, though never with the host's programs. A session's scope grows from the kernel's list of
 * its mounts. A device number in it cannot pass to another mount, as the container holds it.
 */
#pragma once

#include "common/account.h"
#include "service/files/state.h"

/* For a session that is starting, under its identity's lock. */
void dn_scope_clear(struct dn_identity *identity, uint32_t slot);

/* Reads the kernel's list again, if the caller is contained. No lock may be held. */
void dn_scope_survey(const struct dn_call *call);

/* By the last survey; takes no lock. True for a caller that is not contained. */
bool dn_scope_has(const struct dn_call *call, const struct dn_mount *mount);

/* The same, but surveys before it refuses. */
bool dn_scope_allows(const struct dn_call *call, const struct dn_mount *mount);

/* That of the container whose process has the session in that slot, or DN_ACCOUNT_POOL. */
dn_account dn_scope_account(const struct dn_identity *identity, uint32_t slot);
