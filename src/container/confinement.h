/* What a container may not do, in the terms of the OCI runtime specification. The caller owns the
 * results, which are NULL without memory. */
#pragma once

#include <jansson.h>

/* A process's "capabilities". */
json_t *dn_confinement_capabilities(void);

/* The part of "linux" that restricts devices, system calls, and /proc and /sys. */
json_t *dn_confinement_linux(void);
