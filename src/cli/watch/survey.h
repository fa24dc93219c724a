/* Asking pools what they are doing, for `status`, `top` and `metrics`. */
#pragma once

#include "engine/pool.h"

/* The group of what belongs to no container and no mount: the hits of programs outside containers,
 * and all that mounts which have gone had done. */
#define DN_GROUP_OTHER "(other)"

/* What `status --json` prints. The caller owns *report. */
int dn_survey_status(const struct dn_pool *pool, int timeout_ms, bool with_processes,
		     json_t **report, struct dn_error *error);

/* An array with the report of that pool, or of every pool if name is NULL. One that is stopped, or
 * does not answer soon, has only its settings, its state and a "trouble". The others also have
 *
 *	"groups": {NAME: {"kind", "mount", "counts"}}, for each container, other mount and the rest;
 *	"counts": the sum of theirs.
 *
 * Counts only grow, while the service's pid stays the same. */
int dn_survey(const char *name, bool with_processes, json_t **pools, struct dn_error *error);

/* The first mount on that account, or NULL; and the name of such a mount's group. Borrowed. */
const json_t *dn_survey_mount_of(const json_t *report, json_int_t account);
const char *dn_survey_group_name(const json_t *mount);

/* What a path of keys such as "cache.dirty_bytes" leads to, or NULL. Borrowed. */
json_t *dn_json_at(const json_t *object, const char *path);

/* Adds each of other's numbers, times factor, to that in the same place of sum. */
void dn_json_accumulate(json_t *sum, const json_t *other, int factor);
