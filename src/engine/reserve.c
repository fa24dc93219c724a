#include "engine/reserve.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/cgroup.h"

int dn_pool_choose_cgroups(struct dn_pool *pool, const char *parent, struct dn_error *error)
{
	static const char *const controllers[DN_LIMITS] = {"cpuset", "memory"};
	const bool wanted[DN_LIMITS] = {pool->config.cpus != NULL, pool->config.memory_bytes > 0};
	/* Pools of different state directories may have one name. */
	uint32_t suffix = arc4random();

	for (int limit = 0; limit < DN_LIMITS; limit++) {
		struct dn_pathname dir;

		if (!wanted[limit])
			continue;

		int status = dn_cgroup_find(DN_CGROUP_SOURCES_SELF, controllers[limit], parent,
					    &dir, error);

		if (status < 0)
			return status;
		if (access(dir.text, F_OK) < 0)
			return dn_fail(error, -errno,
				       "cannot make a cgroup in %s: %m; create that one, or name "
				       "another with --cgroup-parent",
				       dir.text);
		pool->chosen_cgroups[limit] =
			dn_pathname("%s/danaus-%s-%08x", dir.text, pool->name, suffix);
		pool->config.cgroups[limit] = pool->chosen_cgroups[limit].text;
	}
	return 0;
}

static bool parents_exist(const struct dn_pool_config *config)
{
	for (int limit = 0; limit < DN_LIMITS; limit++) {
		struct dn_pathname dir = dn_pathname("%s", config->cgroups[limit] ?: "/");

		if (access(dirname(dir.text), F_OK) < 0)
			return false;
	}
	return true;
}

static int cgroups_move(struct dn_pool *pool, struct dn_error *error)
{
	int status = 0;

	for (int limit = 0; !status && limit < DN_LIMITS; limit++)
		if (pool->config.cgroups[limit])
			status = dn_cgroup_remove(pool->config.cgroups[limit], error);
	if (!status)
		status = dn_pool_choose_cgroups(pool, NULL, error);
	return status < 0 ? status : dn_pool_save(pool, error);
}

int dn_pool_reserve(struct dn_pool *pool, struct dn_error *error)
{
	const struct dn_pool_config *config = &pool->config;
	int status = parents_exist(config) ? 0 : cgroups_move(pool, error);

	if (!status && config->cpus)
		status = dn_cgroup_limit_cpus(config->cgroups[DN_LIMIT_CPUS], config->cpus, error);
	if (!status && config->memory_bytes)
		status = dn_cgroup_limit_memory(config->cgroups[DN_LIMIT_MEMORY],
						config->memory_bytes, error);
	return status;
}
