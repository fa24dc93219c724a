/* The names of a pool's Ceph sessions.
 *
 * A session that was not closed makes other clients wait a minute for its files, unless a client
 * of the same name reclaims it. So a pool that ends badly leaves its names, in STATE/sessions, for
 * the next pool that is called the same: each for the service of the same name and Ceph user.
 *
 * service is NULL for the pool's own backend, whose name the image store's is made from.
 */
#pragma once

#include "engine/pool.h"

/* The name that was left for this service, or else a new one. */
void dn_ceph_session_choose(const struct dn_pool *pool, const char *service,
			    const struct dn_backend_config *backend, char session[DN_TOKEN_BYTES]);

void dn_ceph_sessions_bequeath(const struct dn_pool *pool);

/* The service has connected, so nothing is left to reclaim. */
void dn_ceph_session_settle(const struct dn_pool *pool, const char *service);
