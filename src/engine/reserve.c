#include "engine/reserve.h"

#include <dirent.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/file.h>

#include "common/cleanup.h"
#include "engine/cgroup.h"
#include "engine/nodes.h"
#include "engine/units.h"

/* A pool that cannot be read has no cores to defend. */
static int rival_check(const char *name, const cpu_set_t *wanted, struct dn_error *error)
{
	dn_pool_auto rival = DN_POOL_INIT;
	cpu_set_t both;

	if (dn_pool_open(&rival, name, NULL) < 0 || !rival.config.cpus ||
	    dn_cpus_parse(rival.config.cpus, &both) < 0)
		return 0;
	CPU_AND(&both, &both, wanted);
	if (!CPU_COUNT(&both))
		return 0;

	char *list = dn_cpus_format(&both);

	dn_error_set(error, "pool '%s' has core%s %s; choose other --cpus, or give --share-cpus",
		     name, CPU_COUNT(&both) > 1 ? "s" : "", list ?: rival.config.cpus);
	free(list);
	return -EBUSY;
}

int dn_pool_save_new(const struct dn_pool *pool, struct dn_error *error)
{
	struct dn_pathname path = dn_pathname("%s/pools", pool->places.state.text);
	cpu_set_t wanted;
	int status = 0;

	if (!pool->config.cpus || dn_cpus_parse(pool->config.cpus, &wanted) < 0)
		return dn_pool_save(pool, error);

	DIR *pools = opendir(path.text);

	if (!pools)
		return dn_fail(error, -errno, "cannot read %s: %m; check $%s", path.text,
			       DN_STATE_VARIABLE);
	/* Of two commands that want one core, the second must find the first's pool. */
	if (flock(dirfd(pools), LOCK_EX) < 0)
		status = dn_fail(error, -errno, "cannot lock %s: %m; check $%s", path.text,
				 DN_STATE_VARIABLE);
	for (struct dirent *entry; !status && !pool->config.share_cpus && (entry = readdir(pools));)
		status = rival_check(entry->d_name, &wanted, error);
	if (!status)
		status = dn_pool_save(pool, error);
	closedir(pools);
	return status;
}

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
			dn_pathname("%s/" DN_CGROUP_PREFIX "%s-%08x", dir.text, pool->name, suffix);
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

static int cpuset_make(const struct dn_pool_config *config, struct dn_error *error)
{
	char *nodes;
	int status = dn_nodes_list(config->cpus, &nodes, error);

	if (!status)
		status = dn_cgroup_limit_cpus(config->cgroups[DN_LIMIT_CPUS], config->cpus, nodes,
					      error);
	free(nodes);
	return status;
}

int dn_pool_reserve(struct dn_pool *pool, struct dn_error *error)
{
	const struct dn_pool_config *config = &pool->config;
	int status = parents_exist(config) ? 0 : cgroups_move(pool, error);

	if (!status && config->cpus)
		status = cpuset_make(config, error);
	if (!status && config->memory_bytes)
		status = dn_cgroup_limit_memory(config->cgroups[DN_LIMIT_MEMORY],
						config->memory_bytes, error);
	return status;
}
