/* Which account each mount is on. A container's root and volumes share one; any other mount has its
 * own. */
#pragma once

#include "service/instance.h"

/* Makes the pool's scheduler, and lets it collect from programs. */
int dn_accounts_start(struct dn_service *service, struct dn_error *error);

/* Lets every waiting program go on, for good, as the service is about to be replaced. */
void dn_accounts_excuse_all(struct dn_service *service);

/* The rest need the service's lock. The first two come just before an instance enters the service's
 * list, and just after it has left. */
void dn_accounts_join(struct dn_instance *instance);
void dn_accounts_leave(struct dn_instance *instance);

/* Whether the instance's programs go on without waiting for limits, so that it can be unmounted. */
void dn_accounts_set_excused(struct dn_instance *instance, bool excused);

/* What the instance's account has used, for `status`. */
json_t *dn_accounts_describe(const struct dn_instance *instance);
