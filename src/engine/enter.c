/* Putting a process in a pool. None of it needs the service, which may be restarting. */
#include <stdlib.h>
#include <string.h>

#include "common/cleanup.h"
#include "engine/cgroup.h"
#include "engine/engine.h"
#include "engine/nodes.h"
#include "engine/units.h"

/* The dynamic linker splits LD_PRELOAD at these, and has no way to quote them. */
#define PRELOAD_SEPARATORS ": "

int dn_pool_take_cpus(const struct dn_pool *pool, struct dn_error *error)
{
	cpu_set_t wanted, given;

	if (!pool->config.cpus)
		return 0;
	/* The kernel quietly leaves out the cores that we may not use. */
	if (dn_cpus_parse(pool->config.cpus, &wanted) < 0 ||
	    sched_setaffinity(0, sizeof(wanted), &wanted) < 0 ||
	    sched_getaffinity(0, sizeof(given), &given) < 0 || !CPU_EQUAL(&wanted, &given))
		return dn_fail(
			error, -EINVAL,
			"cannot run on cores %s: some are missing, offline or outside this "
			"process's cpuset; choose --cpus among those that `taskset -cp $$` lists",
			pool->config.cpus);
	return dn_nodes_bind(pool->config.cpus, error);
}

/* The kernel remembers the cores that a process asked for, and gives neither it nor its children
 * any others. Asking for all leaves it to the cpuset, which may grow. */
static int cpuset_follow(const struct dn_pool *pool, struct dn_error *error)
{
	cpu_set_t all;

	memset(&all, 0xff, sizeof(all));
	if (sched_setaffinity(0, sizeof(all), &all) < 0)
		return dn_fail(error, -errno,
			       "cannot run on cores %s: %m; check that they are online",
			       pool->config.cpus);
	return dn_nodes_bind(pool->config.cpus, error);
}

int dn_pool_take_limits(const struct dn_pool *pool, struct dn_error *error)
{
	for (int limit = 0; limit < DN_LIMITS; limit++) {
		const char *dir = pool->config.cgroups[limit];
		int status = dir ? dn_cgroup_join(dir, error) : 0;

		if (status < 0)
			return status;
	}
	return pool->config.cpus ? cpuset_follow(pool, error) : 0;
}

int dn_pool_enter(const struct dn_pool *pool, struct dn_error *error)
{
	dn_autoclose int supervisor = dn_pool_supervisor_open(pool, error);

	if (supervisor < 0)
		return supervisor;
	/* A pool with --ipc host too: the caller may be inside another pool. An ordinary user
	 * cannot change namespaces, and is most likely in the right one. */
	if (setns(supervisor, CLONE_NEWIPC) < 0 && pool->config.private_ipc)
		return dn_fail(error, -errno,
			       "cannot enter the IPC namespace of pool '%s': %m; run this as root, "
			       "or create the pool with --ipc host",
			       pool->name);
	return dn_pool_take_limits(pool, error);
}

static int library_find(const struct dn_pool *pool, struct dn_pathname *library,
			struct dn_error *error)
{
	struct dn_pathname link = dn_pool_runtime_file(pool, DN_POOL_PRELOAD_LINK);
	int status = dn_places_own_file(DN_PRELOAD_FILE, library, error);

	if (status < 0 || !strpbrk(library->text, PRELOAD_SEPARATORS))
		return status;
	if (strpbrk(link.text, PRELOAD_SEPARATORS) ||
	    (symlink(library->text, link.text) < 0 && errno != EEXIST))
		return dn_fail(
			error, -EINVAL,
			"LD_PRELOAD cannot name %s, which has a space or a colon; move Danaus "
			"to a path with neither",
			library->text);
	*library = link;
	return 0;
}

int dn_pool_preload_list(const struct dn_pool *pool, bool with_library, char **list,
			 struct dn_error *error)
{
	const char *present = getenv("LD_PRELOAD");
	struct dn_pathname library = {""};
	int status = with_library ? library_find(pool, &library, error) : 0;

	if (status < 0)
		return status;
	*list = calloc(1, (present ? strlen(present) : 0) + strlen(library.text) + 2);
	if (!*list)
		return dn_fail(error, -ENOMEM, "out of memory");

	char *end = *list;

	/* Ours goes last, as some libraries insist on being first. */
	for (size_t length; present && *present; present += length + (present[length] != '\0')) {
		length = strcspn(present, PRELOAD_SEPARATORS);

		struct dn_pathname entry = dn_pathname("%.*s", (int)length, present);

		if (*entry.text && strcmp(basename(entry.text), basename(DN_PRELOAD_FILE)))
			end += sprintf(end, "%s%s", end == *list ? "" : ":", entry.text);
	}
	if (with_library)
		sprintf(end, "%s%s", end == *list ? "" : ":", library.text);
	return 0;
}
