/* Pools' counters in Prometheus's text format. */
#pragma once

#include <jansson.h>
#include <stdio.h>

/* pools is what dn_survey() gives. */
void dn_exposition_print(FILE *stream, const json_t *pools);
