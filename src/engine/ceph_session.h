/* The name of a pool's Ceph session.
 *
 * A session that was not closed makes other clients wait a minute for its files, unless a client
 * of the same name reclaims it. So a pool that ends badly leaves its name, in STATE/sessions, for
 * the next pool that is called the same and is the same Ceph user.
 */
#pragma once

#include "engine/pool.h"

/* The name that was left for this pool, or else a new one. */
void dn_ceph_session_choose(const struct dn_pool *pool, char session[DN_TOKEN_BYTES]);

void dn_ceph_session_bequeath(const struct dn_pool *pool);

/* The pool has connected, so nothing is left to reclaim. */
void dn_ceph_session_settle(const struct dn_pool *pool);
