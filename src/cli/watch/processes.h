/* Which path serves each process of a pool, and why. */
#pragma once

#include <jansson.h>

/* Makes the "processes" of a status report from the service's answer to that request. */
json_t *dn_processes_explain(const json_t *report, const json_t *seen);
