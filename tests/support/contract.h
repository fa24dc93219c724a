/* The one test suite for the contract of layer.h, which every libservice runs. */
#pragma once

#include "libservices/layer.h"

struct contract_fixture {
	const char *name;
	/* Gives an empty, writable layer for one test. *state starts as context, and is passed on.
	 */
	struct dn_layer *(*create)(void **state);
	/* Disposes of the layer, and of all else that create made. */
	void (*destroy)(struct dn_layer *layer, void *state);
	void *context;
	/* The rename flags for which the layer gives -EINVAL. */
	unsigned refused_rename_flags;
};

/* Returns how many tests failed. Optional operations are tested where the layer has them. Run as
 * root, it also tests other owners, devices and trusted attributes. */
int contract_run(const struct contract_fixture *fixture);
