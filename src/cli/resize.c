/* danaus pool resize, and danaus balance. */
#include "cli/resize.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "balance/balance.h"
#include "cli/settings.h"
#include "engine/engine.h"
#include "engine/loans.h"
#include "engine/memory.h"
#include "engine/resize.h"
#include "engine/units.h"
#include "engine/wait.h"

int dn_settings_take_cpus(const struct dn_arguments *arguments, int option,
			  struct dn_pool_config *config, char **cpus)
{
	const char *text = arguments->options[option];
	cpu_set_t set;

	if (!text)
		return 0;
	if (dn_cpus_parse(text, &set) < 0)
		return dn_command_misused(
			arguments,
			"bad list of cores '%s' for --cpus; write numbers below %d "
			"and ranges, such as 0-3,8",
			text, CPU_SETSIZE);
	*cpus = dn_cpus_format(&set);
	config->cpus = *cpus ? *cpus : text;
	return 0;
}

static int max_cpus_take(const struct dn_arguments *arguments, const char *text,
			 struct dn_pool_config *config)
{
	cpu_set_t own, allowed;
	unsigned count;

	config->max_cpus = strcmp(text, "0") ? text : NULL;
	if (!config->max_cpus)
		return 0;
	if (!config->cpus || dn_cpus_parse(config->cpus, &own) < 0)
		return dn_command_misused(arguments, "--max-cpus needs --cpus");
	dn_loan_ceiling(config, &allowed, &count);
	if (!count)
		return dn_command_misused(arguments,
					  "bad --max-cpus '%s'; give a number of cores, or a list "
					  "such as 0-3,8",
					  text);
	CPU_AND(&allowed, &allowed, &own);
	if (count < (unsigned)CPU_COUNT(&own) || !CPU_EQUAL(&allowed, &own))
		return dn_command_misused(
			arguments, "--max-cpus %s leaves out some of the pool's own cores, %s",
			text, config->cpus);
	return 0;
}

static int max_cache_take(const struct dn_arguments *arguments, int option,
			  struct dn_pool_config *config)
{
	const char *text = arguments->options[option];

	if (dn_settings_take_size(arguments, option, 0, &config->max_cache_bytes))
		return DN_EXIT_USAGE;
	if (config->max_cache_bytes && config->max_cache_bytes < config->cache_bytes)
		return dn_command_misused(arguments,
					  "--max-cache %s is less than the pool's own cache; give "
					  "at least %s, or a smaller --cache",
					  text, dn_size_format(config->cache_bytes).text);
	if (config->memory_bytes && config->max_cache_bytes > config->memory_bytes / 2)
		return dn_command_misused(arguments,
					  "--max-cache %s is more than half of --memory; give at "
					  "most %s, or more memory",
					  text, dn_size_format(config->memory_bytes / 2).text);
	return 0;
}

int dn_settings_take_ceilings(const struct dn_arguments *arguments, int cpus_option,
			      int cache_option, struct dn_pool_config *config)
{
	const char *const *options = arguments->options;

	if (options[cpus_option] && max_cpus_take(arguments, options[cpus_option], config))
		return DN_EXIT_USAGE;
	return options[cache_option] ? max_cache_take(arguments, cache_option, config) : 0;
}

enum {
	RESIZE_CPUS,
	RESIZE_MEMORY,
	RESIZE_CACHE,
	RESIZE_MAX_CPUS,
	RESIZE_MAX_CACHE,
	RESIZE_SHARE_CPUS,
	RESIZE_CGROUP_PARENT,
};

/* A cache that has the size it would get by default goes on doing so. */
static int sizes_take(const struct dn_arguments *arguments, struct dn_pool_config *config)
{
	bool follows = config->cache_bytes ==
		       (config->memory_bytes ? config->memory_bytes / 2 : DN_CACHE_DEFAULT_BYTES);

	if (dn_settings_take_size(arguments, RESIZE_MEMORY, DN_POOL_MEMORY_MIN_BYTES,
				  &config->memory_bytes))
		return DN_EXIT_USAGE;
	if (follows && config->memory_bytes)
		config->cache_bytes = config->memory_bytes / 2;
	if (dn_settings_take_size(arguments, RESIZE_CACHE, DN_CACHE_MIN_BYTES,
				  &config->cache_bytes))
		return DN_EXIT_USAGE;
	if (config->memory_bytes && config->cache_bytes > config->memory_bytes / 2)
		return dn_command_misused(
			arguments,
			"a cache of %s is more than half of the memory, %s; give a --cache of at "
			"most %s, or more --memory",
			dn_size_format(config->cache_bytes).text,
			dn_size_format(config->memory_bytes).text,
			dn_size_format(config->memory_bytes / 2).text);
	return 0;
}

static int seized_resize(const struct dn_arguments *arguments, struct dn_pool *pool, char **cpus)
{
	struct dn_resize wanted = {pool->config, arguments->options[RESIZE_SHARE_CPUS],
				   arguments->options[RESIZE_CGROUP_PARENT]};
	struct dn_error warning, error;

	if (dn_settings_take_cpus(arguments, RESIZE_CPUS, &wanted.config, cpus) ||
	    sizes_take(arguments, &wanted.config) ||
	    dn_settings_take_ceilings(arguments, RESIZE_MAX_CPUS, RESIZE_MAX_CACHE, &wanted.config))
		return DN_EXIT_USAGE;
	if (wanted.cgroup_parent && !wanted.config.cpus == !pool->config.cpus &&
	    !wanted.config.memory_bytes == !pool->config.memory_bytes)
		return dn_command_misused(
			arguments, "--cgroup-parent is only for a pool's first --cpus or --memory");

	int status = dn_pool_resize(pool, &wanted, &warning, &error);

	if (!status && *warning.text)
		fprintf(stderr, "danaus: warning: %s\n", warning.text);
	return dn_command_finish(status, &error);
}

static int resize_run(const struct dn_arguments *arguments)
{
	const char *const *options = arguments->options;
	dn_pool_auto pool = DN_POOL_INIT;
	struct dn_error error;
	char *cpus = NULL;

	if (!options[RESIZE_CPUS] && !options[RESIZE_MEMORY] && !options[RESIZE_CACHE] &&
	    !options[RESIZE_MAX_CPUS] && !options[RESIZE_MAX_CACHE])
		return dn_command_misused(
			arguments, "give --cpus, --memory, --cache, --max-cpus or --max-cache");
	if (options[RESIZE_SHARE_CPUS] && !options[RESIZE_CPUS])
		return dn_command_misused(arguments, "--share-cpus needs --cpus");
	dn_wait_catch_interrupts();

	int status = dn_pool_locate(&pool, arguments->operands[0], &error)
			     ?: dn_pool_seize(&pool, false, &error);
	int exit_status = status < 0 ? dn_command_finish(status, &error)
				     : seized_resize(arguments, &pool, &cpus);

	free(cpus);
	return exit_status;
}

const struct dn_command dn_command_pool_resize = {
	.name = "pool resize",
	.operands = "POOL",
	.summary = "Change a pool's cores, memory or cache, while its programs run",
	.details = "What is not given stays, but a cache of half the memory follows the memory.",
	.operands_min = 1,
	.operands_max = 1,
	.options =
		{
			[RESIZE_CPUS] = {"cpus", "LIST",
					 "cores for the service and the programs, as 0-3,8"},
			[RESIZE_MEMORY] = {"memory", "SIZE",
					   "memory for the service and the programs"},
			[RESIZE_CACHE] = {"cache", "SIZE", "at most half of the memory"},
			[RESIZE_MAX_CPUS] = DN_OPTION_MAX_CPUS,
			[RESIZE_MAX_CACHE] = DN_OPTION_MAX_CACHE,
			[RESIZE_SHARE_CPUS] = {"share-cpus", NULL,
					       "even if another pool has some of those cores"},
			[RESIZE_CGROUP_PARENT] =
				{"cgroup-parent", "NAME",
				 "where to make a new cgroup (default: beneath ours)"},
		},
	.run = resize_run,
};

static int balance_run(const struct dn_arguments *arguments)
{
	struct dn_error error;

	(void)arguments;
	dn_wait_catch_interrupts();
	return dn_command_finish(dn_balance_run(&error), &error);
}

const struct dn_command dn_command_balance = {
	.name = "balance",
	.operands = "",
	.summary = "Lend idle pools' cores and cache to busy ones, until it is stopped",
	.details = "A pool borrows up to its --max-cpus and --max-cache. One may run on a host.",
	.run = balance_run,
};
