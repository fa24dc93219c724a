#include "cli/terms.h"

#include <stdlib.h>
#include <string.h>

#include "engine/units.h"

int dn_terms_take_count(const struct dn_arguments *arguments, int option, uint64_t max,
			uint64_t *count)
{
	const char *text = arguments->options[option];

	*count = text ? strtoull(text, NULL, 10) : 0;
	if (text && (text[strspn(text, "0123456789")] || !*count || *count > max))
		return dn_command_misused(
			arguments, "bad --%s '%.80s'; give a whole number from 1 to %llu",
			arguments->command->options[option].name, text, (unsigned long long)max);
	return 0;
}

static int size_take(const struct dn_arguments *arguments, int option, uint64_t *bytes)
{
	const char *text = arguments->options[option];

	*bytes = 0;
	if (text && (dn_size_parse(text, bytes) < 0 || *bytes > DN_TERMS_MAX_BYTES))
		return dn_command_misused(
			arguments,
			"bad size '%.80s' for --%s; write a number with K, M, G or T, such as 512M",
			text, arguments->command->options[option].name);
	return 0;
}

static int rates_take(const struct dn_arguments *arguments, int first, struct dn_rates *rates)
{
	const char *bandwidth = arguments->options[first + 1];

	if (dn_terms_take_count(arguments, first, DN_IOPS_MAX, &rates->iops) ||
	    size_take(arguments, first + 1, &rates->bandwidth_bytes))
		return DN_EXIT_USAGE;
	if (bandwidth && rates->bandwidth_bytes < DN_BANDWIDTH_MIN_BYTES)
		return dn_command_misused(arguments,
					  "--bandwidth %s is too small; give at least %s",
					  bandwidth, dn_size_format(DN_BANDWIDTH_MIN_BYTES).text);
	return 0;
}

int dn_terms_take(const struct dn_arguments *arguments, int first, struct dn_terms *terms)
{
	const char *quota = arguments->options[first + 3];
	uint64_t weight;

	if (rates_take(arguments, first, &terms->rates) ||
	    dn_terms_take_count(arguments, first + 2, DN_WEIGHT_MAX, &weight) ||
	    size_take(arguments, first + 3, &terms->quota_bytes))
		return DN_EXIT_USAGE;
	if (terms->quota_bytes && terms->quota_bytes < DN_QUOTA_UNIT_BYTES)
		return dn_command_misused(
			arguments, "--quota %s is too small; give at least %s, or 0 for none",
			quota, dn_size_format(DN_QUOTA_UNIT_BYTES).text);
	terms->weight = (uint32_t)weight;
	terms->sets_quota = quota;
	terms->quota_bytes -= terms->quota_bytes % DN_QUOTA_UNIT_BYTES;
	return 0;
}

int dn_scheduler_take(const struct dn_arguments *arguments, int first,
		      struct dn_sched_config *config)
{
	const char *name = arguments->options[first + 2];
	int policy = name ? dn_policy_parse(name) : DN_POLICY_DRR;
	uint64_t window;

	if (policy < 0)
		return dn_command_misused(
			arguments, "bad --scheduler '%.80s'; give drr, strict or fifo", name);
	if (rates_take(arguments, first, &config->rates) ||
	    dn_terms_take_count(arguments, first + 3, DN_WINDOW_MAX, &window))
		return DN_EXIT_USAGE;
	config->policy = (enum dn_policy)policy;
	config->window_calls = (unsigned)window;
	return 0;
}
