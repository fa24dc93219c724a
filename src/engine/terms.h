/* The terms on which a pool, and each of its mounts or containers, uses the backend.
 *
 * In a record they are optional fields of its own object, and those that are not set are left out.
 */
#pragma once

#include <jansson.h>

#include "libservices/sched/sched.h"

#define DN_IOPS_MAX ((uint64_t)100 * 1000 * 1000)
#define DN_BANDWIDTH_MIN_BYTES ((uint64_t)4 << 10)
#define DN_QUOTA_UNIT_BYTES ((uint64_t)4 << 10) /* some releases of CephFS take no other size */
#define DN_TERMS_MAX_BYTES ((uint64_t)1 << 60)

/* Of a mount or a container. All zeros are the defaults. */
struct dn_terms {
	uint32_t weight;
	struct dn_rates rates;
	bool sets_quota;
	uint64_t quota_bytes; /* 0 then lifts the directory's */
};

const char *dn_policy_name(enum dn_policy policy);
/* Returns the policy, or -EINVAL. */
int dn_policy_parse(const char *name);

/* The parsers return 0 or -EBADMSG. The others add to json and return it; they take its reference,
 * and give NULL without memory, or if it is NULL. */
int dn_terms_parse(const json_t *json, struct dn_terms *terms);
json_t *dn_terms_add(json_t *json, const struct dn_terms *terms);
int dn_sched_config_parse(const json_t *json, struct dn_sched_config *config);
json_t *dn_sched_config_add(json_t *json, const struct dn_sched_config *config);

/* For reports, which have every field, with null for what is not set. */
json_t *dn_terms_describe(json_t *json, const struct dn_terms *terms);
json_t *dn_sched_config_describe(json_t *json, const struct dn_sched_config *config);
