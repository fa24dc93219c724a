/* A mount's quota. It is CephFS's, on the directory that the mount writes to, and stays there after
 * the mount has gone. The quota libservice enforces it in time. */
#pragma once

#include "service/stack.h"

/* Gives an open stack's directory that quota; 0 lifts it. One that is so already needs no right. */
int dn_quotas_set(const struct dn_stack *stack, uint64_t bytes, struct dn_error *error);

/* Puts the libservice in the place of an open stack's upper branch, before it is joined. With 0
 * bytes it does nothing. */
int dn_quotas_enforce(struct dn_stack *stack, uint64_t bytes, struct dn_error *error);
