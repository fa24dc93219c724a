#include "engine/cgroup.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "common/cleanup.h"
#include "engine/mountinfo.h"
#include "engine/wait.h"
#include "libservices/path.h"

#define REMEDY "run as root, name a cgroup that you may use with --cgroup-parent, or drop the limit"

/* Version 2 allows no processes in a cgroup that shares its limits out among others. */
#define LEAF "programs"

enum {
	REMOVE_TRIES = 100,
	REMOVE_PAUSE_MS = 20,
};

static bool list_has(const char *list, const char *word)
{
	size_t length = strlen(word);

	for (const char *at = list; (at = strstr(at, word)); at += length)
		if ((at == list || strchr(", ", at[-1])) && strchr(", \n", at[length]))
			return true;
	return false;
}

int dn_cgroup_read(const char *dir, const char *file, char value[DN_CGROUP_VALUE_BYTES])
{
	dn_autoclose int fd = open(dn_pathname("%s/%s", dir, file).text, O_RDONLY | O_CLOEXEC);
	ssize_t size = fd < 0 ? -1 : read(fd, value, DN_CGROUP_VALUE_BYTES - 1);

	value[size < 0 ? 0 : size] = '\0';
	return size < 0 ? -errno : 0;
}

int dn_cgroup_write(const char *dir, const char *file, const char *value)
{
	dn_autoclose int fd = open(dn_pathname("%s/%s", dir, file).text, O_WRONLY | O_CLOEXEC);

	return fd < 0 || write(fd, value, strlen(value)) < 0 ? -errno : 0;
}

struct search {
	const char *controller;
	bool unified;		 /* the controller has no hierarchy of its own */
	struct dn_pathname name; /* of the cgroup, from the hierarchy's root */
	struct dn_pathname *dir;
};

/* Each line is ID:CONTROLLERS:NAME, and the unified hierarchy's lists no controller. */
static void membership_read(const char *file, struct search *search)
{
	FILE *stream = fopen(file, "re");
	char line[PATH_MAX + 256];

	while (stream && search->unified && fgets(line, sizeof(line), stream)) {
		char *rest = line;

		strsep(&rest, ":");

		const char *controllers = strsep(&rest, ":");

		if (!rest || (*controllers && !list_has(controllers, search->controller)))
			continue;
		search->name = dn_pathname("%s", strsep(&rest, "\n"));
		search->unified = !*controllers;
	}
	if (stream)
		fclose(stream);
}

static void hierarchy_visit(void *context, const struct dn_mountinfo *mount)
{
	struct search *search = context;
	const char *name = search->name.text;

	if (strcmp(mount->type, search->unified ? "cgroup2" : "cgroup") ||
	    (!search->unified && !list_has(mount->options, search->controller)) ||
	    !dn_path_within(name, mount->root))
		return;
	if (strcmp(mount->root, "/"))
		name += strlen(mount->root);
	*search->dir = dn_pathname("%s%s", mount->point, strcmp(name, "/") ? name : "");
}

/* The own cgroup of a pool's program is the pool's. */
static void leaf_leave(char *name)
{
	char *last = strrchr(name, '/');

	if (!last || strcmp(last + 1, LEAF))
		return;
	*last = '\0';
	if (strncmp(basename(name), DN_CGROUP_PREFIX, strlen(DN_CGROUP_PREFIX)))
		*last = '/';
}

int dn_cgroup_find(const struct dn_cgroup_sources *sources, const char *controller,
		   const char *parent, struct dn_pathname *dir, struct dn_error *error)
{
	struct search search = {.controller = controller, .unified = true, .dir = dir};

	membership_read(sources->membership, &search);
	if (search.unified)
		leaf_leave(search.name.text);
	if (parent && dn_path_normalize(parent, search.name.text, PATH_MAX) < 0)
		return dn_fail(error, -EINVAL,
			       "bad --cgroup-parent '%.200s'; name it as /proc/self/cgroup does",
			       parent);
	*dir->text = '\0';
	if (*search.name.text)
		dn_mountinfo_scan(sources->mountinfo, hierarchy_visit, &search);
	if (!*dir->text)
		return dn_fail(
			error, -ENOENT,
			"the %s cgroup controller is not mounted; mount it, or drop the limit",
			controller);
	return 0;
}

static int setting_write(const char *dir, const char *file, const char *value,
			 struct dn_error *error)
{
	int status = dn_cgroup_write(dir, file, value);

	if (status < 0)
		return dn_fail(error, status, "cannot set %s/%s to %s: %s; " REMEDY, dir, file,
			       value, strerror(-status));
	return 0;
}

static int controller_delegate(const char *parent, const char *controller, struct dn_error *error)
{
	char enabled[DN_CGROUP_VALUE_BYTES];

	dn_cgroup_read(parent, "cgroup.subtree_control", enabled);
	if (list_has(enabled, controller))
		return 0;

	int status = dn_cgroup_write(parent, "cgroup.subtree_control",
				     dn_pathname("+%s", controller).text);

	if (status == -EBUSY)
		return dn_fail(error, status,
			       "the cgroup %s holds processes, so cgroup v2 allows no %s limit "
			       "beneath it; name another with --cgroup-parent, such as /",
			       parent, controller);
	if (status < 0)
		return dn_fail(error, status, "cannot enable the %s controller in %s: %s; " REMEDY,
			       controller, parent, strerror(-status));
	return 0;
}

bool dn_cgroup_is_unified(const char *dir)
{
	return !access(dn_pathname("%s/cgroup.controllers", dir).text, F_OK);
}

struct dn_pathname dn_cgroup_parent(const char *dir)
{
	return dn_pathname("%.*s", (int)(strrchr(dir, '/') - dir), dir);
}

/* Returns the hierarchy's version, or -errno. */
static int cgroup_make(const char *dir, const char *controller, struct dn_error *error)
{
	struct dn_pathname parent = dn_cgroup_parent(dir);
	bool unified = dn_cgroup_is_unified(parent.text);
	int status = unified ? controller_delegate(parent.text, controller, error) : 0;

	if (status < 0)
		return status;
	if ((mkdir(dir, 0755) < 0 && errno != EEXIST) ||
	    (unified && mkdir(dn_pathname("%s/" LEAF, dir).text, 0755) < 0 && errno != EEXIST))
		return dn_fail(error, -errno, "cannot make a cgroup in %s: %m; " REMEDY,
			       parent.text);
	return unified ? 2 : 1;
}

/* Where the pool's own processes are. */
static struct dn_pathname home_of(const char *dir)
{
	struct dn_pathname leaf = dn_pathname("%s/" LEAF, dir);

	return access(leaf.text, F_OK) ? dn_pathname("%s", dir) : leaf;
}

int dn_cgroup_limit_cpus(const char *dir, const char *cpus, const char *nodes,
			 struct dn_error *error)
{
	char inherited[DN_CGROUP_VALUE_BYTES];
	int version = cgroup_make(dir, "cpuset", error), status = 0;

	if (version < 0)
		return version;
	/* A version 1 cpuset admits no process until it has memory nodes too. */
	if (!nodes && version == 1 &&
	    !dn_cgroup_read(dn_cgroup_parent(dir).text, "cpuset.mems", inherited))
		nodes = inherited;
	if (nodes)
		status = setting_write(dir, "cpuset.mems", nodes, error);
	return status < 0 ? status : setting_write(dir, "cpuset.cpus", cpus, error);
}

int dn_cgroup_limit_memory(const char *dir, uint64_t bytes, struct dn_error *error)
{
	char value[24];
	int version = cgroup_make(dir, "memory", error);

	if (version < 0 || !bytes)
		return version < 0 ? version : 0;
	snprintf(value, sizeof(value), "%" PRIu64, bytes);
	return setting_write(dir, version == 1 ? "memory.limit_in_bytes" : "memory.max", value,
			     error);
}

int dn_cgroup_join(const char *dir, struct dn_error *error)
{
	int status = dn_cgroup_write(home_of(dir).text, "cgroup.procs", "0");

	if (status < 0)
		return dn_fail(error, status,
			       "cannot join the cgroup %s: %s; run this as the pool's owner, or "
			       "create the pool again if the cgroup is gone",
			       dir, strerror(-status));
	return 0;
}

int dn_cgroup_admit(const char *dir, pid_t pid)
{
	return dn_cgroup_write(home_of(dir).text, "cgroup.procs", dn_pathname("%d", pid).text);
}

pid_t dn_cgroup_find_stranger(const char *dir, pid_t session)
{
	char members[DN_CGROUP_VALUE_BYTES], *rest = members;

	dn_cgroup_read(home_of(dir).text, "cgroup.procs", members);
	for (char *line; (line = strsep(&rest, "\n")) && rest;) {
		pid_t pid = (pid_t)strtol(line, NULL, 10);
		pid_t leader = getsid(pid);

		if (pid != getpid() && leader >= 0 && (!session || leader != session))
			return pid;
	}
	return 0;
}

/* To the nearest ancestor that takes it: in the unified hierarchy, only leaves and the root do. */
static void member_move_out(const char *dir, const char *pid)
{
	struct dn_pathname above = dn_cgroup_parent(dir);

	while (dn_cgroup_write(above.text, "cgroup.procs", pid) == -EBUSY)
		above = dn_cgroup_parent(above.text);
}

static int cgroup_remove(const char *dir, struct dn_error *error)
{
	/* Members may fork meanwhile, and one that is exiting cannot be moved. */
	for (int tries = 0; rmdir(dir) < 0 && access(dir, F_OK) == 0; tries++) {
		char members[DN_CGROUP_VALUE_BYTES], *rest = members;

		if (errno != EBUSY || tries == REMOVE_TRIES)
			return dn_fail(error, -errno,
				       "cannot remove the cgroup %s: %m; end what runs in it, and "
				       "try again",
				       dir);
		dn_cgroup_read(dir, "cgroup.procs", members);
		for (char *line; (line = strsep(&rest, "\n")) && rest;)
			member_move_out(dir, line);
		dn_wait_readable(-1, REMOVE_PAUSE_MS);
	}
	return 0;
}

int dn_cgroup_remove(const char *dir, struct dn_error *error)
{
	int status = cgroup_remove(dn_pathname("%s/" LEAF, dir).text, error);

	return status < 0 ? status : cgroup_remove(dir, error);
}
