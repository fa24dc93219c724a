#include "engine/terms.h"

#include <errno.h>
#include <string.h>

#include "common/util.h"

static const char *const policy_names[] = {
	[DN_POLICY_DRR] = "drr",
	[DN_POLICY_STRICT] = "strict",
	[DN_POLICY_FIFO] = "fifo",
};

const char *dn_policy_name(enum dn_policy policy)
{
	return policy_names[policy];
}

int dn_policy_parse(const char *name)
{
	for (size_t policy = 0; policy < DN_COUNT(policy_names); policy++)
		if (!strcmp(name, policy_names[policy]))
			return (int)policy;
	return -EINVAL;
}

/* One that is missing is 0. */
static bool number_read(const json_t *json, const char *key, uint64_t max, uint64_t *number)
{
	const json_t *value = json_object_get(json, key);

	*number = (uint64_t)json_integer_value(value);
	return !value || (json_is_integer(value) && *number <= max);
}

static bool rates_read(const json_t *json, struct dn_rates *rates)
{
	return number_read(json, "iops", DN_IOPS_MAX, &rates->iops) &&
	       number_read(json, "bandwidth_bytes", DN_TERMS_MAX_BYTES, &rates->bandwidth_bytes);
}

static json_t *number_if_set(uint64_t number)
{
	return number ? json_integer((json_int_t)number) : NULL;
}

static json_t *fields_add(json_t *json, json_t *fields)
{
	if (!json_object_update_new(json, fields))
		return json;
	json_decref(json);
	return NULL;
}

int dn_terms_parse(const json_t *json, struct dn_terms *terms)
{
	uint64_t weight;

	if (!number_read(json, "weight", DN_WEIGHT_MAX, &weight) ||
	    !rates_read(json, &terms->rates) ||
	    !number_read(json, "quota_bytes", DN_TERMS_MAX_BYTES, &terms->quota_bytes))
		return -EBADMSG;
	terms->weight = (uint32_t)weight;
	terms->sets_quota = json_object_get(json, "quota_bytes");
	return 0;
}

json_t *dn_terms_add(json_t *json, const struct dn_terms *terms)
{
	return fields_add(
		json,
		json_pack("{so*, so*, so*, so*}", "weight", number_if_set(terms->weight), "iops",
			  number_if_set(terms->rates.iops), "bandwidth_bytes",
			  number_if_set(terms->rates.bandwidth_bytes), "quota_bytes",
			  terms->sets_quota ? json_integer((json_int_t)terms->quota_bytes) : NULL));
}

json_t *dn_terms_describe(json_t *json, const struct dn_terms *terms)
{
	return fields_add(json, json_pack("{si, so?, so?, so?}", "weight",
					  terms->weight ?: DN_WEIGHT_DEFAULT, "iops",
					  number_if_set(terms->rates.iops), "bandwidth_bytes",
					  number_if_set(terms->rates.bandwidth_bytes),
					  "quota_bytes", number_if_set(terms->quota_bytes)));
}

int dn_sched_config_parse(const json_t *json, struct dn_sched_config *config)
{
	const json_t *name = json_object_get(json, "scheduler");
	int policy = name ? dn_policy_parse(json_string_value(name) ?: "") : DN_POLICY_DRR;
	uint64_t window;

	if (policy < 0 || !number_read(json, "window", DN_WINDOW_MAX, &window) ||
	    !rates_read(json, &config->rates))
		return -EBADMSG;
	config->policy = (enum dn_policy)policy;
	config->window_calls = (unsigned)window;
	return 0;
}

json_t *dn_sched_config_add(json_t *json, const struct dn_sched_config *config)
{
	return fields_add(
		json,
		json_pack("{ss*, so*, so*, so*}", "scheduler",
			  config->policy == DN_POLICY_DRR ? NULL : dn_policy_name(config->policy),
			  "window", number_if_set(config->window_calls), "iops",
			  number_if_set(config->rates.iops), "bandwidth_bytes",
			  number_if_set(config->rates.bandwidth_bytes)));
}

json_t *dn_sched_config_describe(json_t *json, const struct dn_sched_config *config)
{
	return fields_add(json, json_pack("{ss, so?, so?, so?}", "scheduler",
					  dn_policy_name(config->policy), "window",
					  number_if_set(config->window_calls), "iops",
					  number_if_set(config->rates.iops), "bandwidth_bytes",
					  number_if_set(config->rates.bandwidth_bytes)));
}
