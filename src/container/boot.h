/* Starting a container, in its monitor. */
#pragma once

#include "container/runtime.h"

struct dn_boot {
	struct dn_container_record record;
	const char *runtime;
	bool fresh;		    /* it has no upper layer yet */
	const json_t *console_size; /* or NULL */
	int input;		    /* as for dn_runtime_run() */
};

/* The caller holds the lock, and has entered the pool. Whatever a failure leaves is in the state,
 * for dn_container_settle(). */
int dn_container_boot(struct dn_container *container, const struct dn_boot *boot,
		      struct dn_launched *launched, struct dn_error *error);
