/* The balancer: it lends idle pools' cores and cache to busy ones. */
#pragma once

#include "common/error.h"

/* Runs until a wait is interrupted (engine/wait.h), and then ends every loan. Gives -EBUSY if
 * another runs. */
int dn_balance_run(struct dn_error *error);
