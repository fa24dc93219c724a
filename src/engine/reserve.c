#include "engine/reserve.h"

#include <dirent.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "common/cleanup.h"
#include "engine/cgroup_live.h"
#include "engine/engine.h"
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

/* The cores that it has now, and did not have before. */
static cpu_set_t cores_gained(const struct dn_pool *pool, const char *old_cpus)
{
	cpu_set_t now, old;

	if (!pool->config.cpus || dn_cpus_parse(pool->config.cpus, &now) < 0)
		CPU_ZERO(&now);
	if (!old_cpus || dn_cpus_parse(old_cpus, &old) < 0)
		CPU_ZERO(&old);
	CPU_AND(&old, &old, &now);
	CPU_XOR(&now, &now, &old);
	return now;
}

/* Then saves the pool, if save. */
static int rivals_check(const struct dn_pool *pool, const cpu_set_t *wanted, bool share, bool save,
			struct dn_error *error)
{
	struct dn_pathname path = dn_pathname("%s/pools", pool->places.state.text);
	DIR *pools = opendir(path.text);
	int status = 0;

	if (!pools)
		return dn_fail(error, -errno, "cannot read %s: %m; check $%s", path.text,
			       DN_STATE_VARIABLE);
	/* Of two commands that want one core, the second must find the first's pool. */
	if (flock(dirfd(pools), LOCK_EX) < 0)
		status = dn_fail(error, -errno, "cannot lock %s: %m; check $%s", path.text,
				 DN_STATE_VARIABLE);
	for (struct dirent *entry; !status && !share && (entry = readdir(pools));)
		status = rival_check(entry->d_name, wanted, error);
	if (!status && save)
		status = dn_pool_save(pool, error);
	closedir(pools);
	return status;
}

int dn_pool_save_cores(const struct dn_pool *pool, const char *old_cpus, bool share,
		       struct dn_error *error)
{
	cpu_set_t gained = cores_gained(pool, old_cpus);

	return CPU_COUNT(&gained) ? rivals_check(pool, &gained, share, true, error)
				  : dn_pool_save(pool, error);
}

int dn_pool_save_new(const struct dn_pool *pool, struct dn_error *error)
{
	return dn_pool_save_cores(pool, NULL, pool->config.share_cpus, error);
}

int dn_pool_check_cores(const struct dn_pool *pool, const char *old_cpus, bool share,
			struct dn_error *error)
{
	cpu_set_t gained = cores_gained(pool, old_cpus), available;
	int status = 0;

	if (!CPU_COUNT(&gained))
		return 0;
	/* A stopped pool whose parent has gone will get cgroups beneath its starter's. */
	if (dn_cgroup_cpus_available(pool->config.cgroups[DN_LIMIT_CPUS], &available) < 0) {
		status = dn_pool_take_cpus(pool, error);
	} else {
		CPU_AND(&available, &available, &gained);
		if (!CPU_EQUAL(&available, &gained))
			status = dn_fail(error, -EINVAL,
					 "cannot run on cores %s: some are missing, offline or "
					 "outside the cpuset above the pool's; choose other --cpus",
					 pool->config.cpus);
	}
	return status ?: rivals_check(pool, &gained, share, false, error);
}

static bool is_wanted(const struct dn_pool_config *config, enum dn_limit limit)
{
	return limit == DN_LIMIT_CPUS ? config->cpus != NULL : config->memory_bytes > 0;
}

static int cgroup_choose(struct dn_pool *pool, enum dn_limit limit, const char *parent,
			 struct dn_error *error)
{
	static const char *const controllers[DN_LIMITS] = {"cpuset", "memory"};
	const char *other = pool->config.cgroups[!limit];
	struct dn_pathname dir;
	int status =
		dn_cgroup_find(DN_CGROUP_SOURCES_SELF, controllers[limit], parent, &dir, error);

	if (status < 0)
		return status;
	/* A process is in one cgroup of the unified hierarchy, which so has both limits. */
	if (other && dn_cgroup_is_unified(dir.text) &&
	    dn_cgroup_is_unified(dn_cgroup_parent(other).text))
		dir = dn_cgroup_parent(other);
	if (access(dir.text, F_OK) < 0)
		return dn_fail(error, -errno,
			       "cannot make a cgroup in %s: %m; create that one, or name another "
			       "with --cgroup-parent",
			       dir.text);
	/* Pools of different state directories may have one name. */
	pool->chosen_cgroups[limit] = other ? dn_pathname("%s%s", dir.text, strrchr(other, '/'))
					    : dn_pathname("%s/" DN_CGROUP_PREFIX "%s-%08x",
							  dir.text, pool->name, arc4random());
	pool->config.cgroups[limit] = pool->chosen_cgroups[limit].text;
	return 0;
}

int dn_pool_choose_more_cgroups(struct dn_pool *pool, const char *parent, struct dn_error *error)
{
	int status = 0;

	for (int limit = 0; !status && limit < DN_LIMITS; limit++)
		if (is_wanted(&pool->config, limit) && !pool->config.cgroups[limit])
			status = cgroup_choose(pool, limit, parent, error);
	return status;
}

int dn_pool_choose_cgroups(struct dn_pool *pool, const char *parent, struct dn_error *error)
{
	for (int limit = 0; limit < DN_LIMITS; limit++)
		pool->config.cgroups[limit] = NULL;
	return dn_pool_choose_more_cgroups(pool, parent, error);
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

/* Its directory, if the limit is one that the pool did not have. */
static const char *cgroup_gained(const struct dn_pool_config *config,
				 const struct dn_pool_config *old, enum dn_limit limit)
{
	return old->cgroups[limit] ? NULL : config->cgroups[limit];
}

int dn_pool_reserve_more(const struct dn_pool *pool, const struct dn_pool_config *old,
			 struct dn_error *error)
{
	const struct dn_pool_config *config = &pool->config;
	const char *memory = cgroup_gained(config, old, DN_LIMIT_MEMORY);
	int status = cgroup_gained(config, old, DN_LIMIT_CPUS) ? cpuset_make(config, error) : 0;

	return !status && memory ? dn_cgroup_limit_memory(memory, 0, error) : status;
}

void dn_pool_release_more(const struct dn_pool_config *config, const struct dn_pool_config *old)
{
	for (int limit = 0; limit < DN_LIMITS; limit++) {
		const char *dir = cgroup_gained(config, old, limit);

		if (dir && strcmp(dir, old->cgroups[!limit] ?: "")) {
			dn_cgroup_remove(dir, NULL);
		} else if (dir && limit == DN_LIMIT_CPUS) {
			dn_cgroup_write(dir, "cpuset.cpus", "\n");
			dn_cgroup_write(dir, "cpuset.mems", "\n");
		}
	}
}

struct gathering {
	const struct dn_pool_config *config, *old;
};

/* A thread stands for its whole process. */
static void program_admit(void *context, pid_t pid)
{
	const struct gathering *gathering = context;

	for (int limit = 0; limit < DN_LIMITS; limit++) {
		const char *dir = cgroup_gained(gathering->config, gathering->old, limit);

		if (dir && strcmp(dir, gathering->old->cgroups[!limit] ?: ""))
			dn_cgroup_admit(dir, pid);
	}
}

static ino_t ipc_namespace_of(pid_t pid)
{
	struct stat info;

	return stat(dn_pathname("/proc/%d/ns/ipc", pid).text, &info) < 0 ? 0 : info.st_ino;
}

static void namespace_gather(pid_t supervisor, struct gathering *gathering)
{
	ino_t ours = ipc_namespace_of(supervisor);
	DIR *processes = ours ? opendir("/proc") : NULL;

	if (!processes)
		return;
	for (const struct dirent *entry; (entry = readdir(processes));) {
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

		if (pid > 0 && pid != supervisor && ipc_namespace_of(pid) == ours)
			program_admit(gathering, pid);
	}
	closedir(processes);
}

bool dn_pool_gather_programs(const struct dn_pool *pool, const struct dn_pool_config *old)
{
	const char *other = old->cgroups[DN_LIMIT_CPUS] ?: old->cgroups[DN_LIMIT_MEMORY];
	struct gathering gathering = {&pool->config, old};

	/* Twice, for the children of those that forked before their turn. */
	for (int pass = 0; pass < 2; pass++) {
		if (other)
			dn_cgroup_threads_visit(other, program_admit, &gathering);
		else if (old->private_ipc)
			namespace_gather(dn_pool_supervisor(pool), &gathering);
	}
	return other || old->private_ipc;
}
