/* The options that `pool create` and `pool resize` have in common, beside those of settings.h. */
#pragma once

#include "cli/command.h"
#include "engine/pool.h"

#define DN_OPTION_MAX_CPUS                                                                         \
	{                                                                                          \
		"max-cpus", "N|LIST", "how many cores, or which, it may have with loans"           \
	}
#define DN_OPTION_MAX_CACHE                                                                        \
	{                                                                                          \
		"max-cache", "SIZE", "how much cache it may have with loans"                       \
	}

/* These return 0, or complain and return DN_EXIT_USAGE. An option that was not given changes
 * nothing. */

/* The caller frees *cpus, which the config may point to. */
int dn_settings_take_cpus(const struct dn_arguments *arguments, int option,
			  struct dn_pool_config *config, char **cpus);

/* Once the config has its cores, memory and cache. */
int dn_settings_take_ceilings(const struct dn_arguments *arguments, int cpus_option,
			      int cache_option, struct dn_pool_config *config);
