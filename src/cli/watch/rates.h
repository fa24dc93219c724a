/* What a pool did between two surveys: one pool of `top --json`. */
#pragma once

#include <jansson.h>

/* before is the same pool's earlier survey, or NULL. */
json_t *dn_rates_compute(const json_t *before, const json_t *now, double seconds);
