/* What this process is confined to: the pool's backends, as they were when it started. */
#pragma once

#include "engine/fs_record.h"

/* Call it before any thread is started. */
int dn_privileges_drop(const char *pool, struct dn_error *error);

/* Whether a process that started now would reach more of that backend than we do: it was added
 * since, or one of its files has appeared or been replaced. */
bool dn_privileges_lack(const struct dn_backend_config *backend);

/* For `danaus status`. */
json_t *dn_privileges_describe(void);
