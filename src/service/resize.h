/* Following the pool's cores, memory and cache while the service runs. */
#pragma once

#include "service/control.h"

dn_request_handler dn_request_gauge, dn_request_resize, dn_request_loan;

/* The pool's settings, whose sizes change under the service's lock. This takes that lock. */
struct dn_pool_config dn_resize_config(struct dn_service *service);

/* Before any thread starts. */
void dn_resize_prepare(void);

/* The pool's cpuset may have changed. The service must be ready. */
void dn_resize_follow_cores(struct dn_service *service);

/* The connection has ended, perhaps with a size on trial or a loan. */
void dn_resize_abandon(struct dn_connection *connection);
