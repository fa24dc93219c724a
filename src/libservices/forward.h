/* The base of a libservice that has no nodes of its own: it passes every call to the layer below,
 * except for those that its maker replaces in ops. */
#pragma once

#include "libservices/layer.h"

struct dn_forward {
	struct dn_layer layer;
	struct dn_layer *below;	 /* borrowed */
	struct dn_layer_ops ops; /* without those that below lacks */
};

/* It must not move afterwards. The maker sets ops.destroy. */
void dn_forward_init(struct dn_forward *forward, struct dn_layer *below);

static inline struct dn_layer *dn_forward_below(struct dn_layer *self)
{
	return ((struct dn_forward *)self)->below;
}

/* DN_FORWARD(self, lookup, dir, name, node, attr) */
#define DN_FORWARD(self, operation, ...) DN_CALL(dn_forward_below(self), operation, ##__VA_ARGS__)
