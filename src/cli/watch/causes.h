/* Saying why a pool is slow. */
#pragma once

#include <jansson.h>

/* Of two surveys of a pool, so many seconds apart: an array of objects with kind and text, the
 * gravest first. before is NULL if its counts began in between. */
json_t *dn_causes_find(const json_t *before, const json_t *now, double seconds);
