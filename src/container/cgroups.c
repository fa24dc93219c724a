#include "container/cgroups.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/vfs.h>

#include "common/cleanup.h"
#include "engine/cgroup.h"
#include "engine/mountinfo.h"
#include "engine/wait.h"

/* The monitor's /proc/self/cgroup. */
#define MEMBERSHIP_FILE "cgroups"

enum {
	MEMBERSHIP_BYTES = 1 << 16,
	CLEAR_TRIES = 400,
	CLEAR_PAUSE_MS = 10,
};

bool dn_cgroups_unified(void)
{
	struct statfs info;

	return !statfs("/sys/fs/cgroup", &info) && info.f_type == CGROUP2_SUPER_MAGIC;
}

static struct dn_pathname leaf_name(const struct dn_container *container)
{
	return dn_pathname("danaus-%s-%s-%.12s", container->pool->name, container->name,
			   container->state.id);
}

/* Returns the length, and leaves the text empty if it fails. */
static ssize_t text_read(const char *path, char text[MEMBERSHIP_BYTES])
{
	dn_autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t size = fd < 0 ? -1 : read(fd, text, MEMBERSHIP_BYTES - 1);

	text[size < 0 ? 0 : size] = '\0';
	return size;
}

static bool pool_has_cgroup(const struct dn_pool *pool)
{
	return pool->config.cgroups[DN_LIMIT_CPUS] || pool->config.cgroups[DN_LIMIT_MEMORY];
}

/* Only a relative path can lead beneath us in several hierarchies. In the unified one, the runtimes
 * disagree about what it is relative to; and a pool's processes are in a leaf, beside which the
 * container goes. So there membership is cut to name the parent. */
static struct dn_pathname path_choose(const struct dn_container *container, char *membership)
{
	char *own = strstr(membership, "0::/");

	if (!own || !dn_cgroups_unified())
		return leaf_name(container);
	own += strlen("0::");
	own[strcspn(own, "\n")] = '\0';
	if (pool_has_cgroup(container->pool))
		*strrchr(own, '/') = '\0';
	return dn_pathname("%s/%s", strcmp(own, "/") ? own : "", leaf_name(container).text);
}

int dn_container_cgroups_plan(const struct dn_container *container, struct dn_pathname *path,
			      struct dn_error *error)
{
	struct dn_pathname copy = dn_container_state_file(container, MEMBERSHIP_FILE);
	dn_autoclose int fd = open(copy.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
	char text[MEMBERSHIP_BYTES];
	ssize_t size = text_read("/proc/self/cgroup", text);

	*path = path_choose(container, text);
	if (fd < 0 || size < 0 || dprintf(fd, "%s", text) < 0)
		return dn_fail(error, -EIO, "cannot copy /proc/self/cgroup to %s: %m", copy.text);
	return 0;
}

bool dn_container_cgroups_limited(const struct dn_container *container)
{
	for (int limit = 0; limit < DN_LIMITS; limit++) {
		const char *dir = container->pool->config.cgroups[limit];

		if (dir && access(dn_pathname("%s/%s", dir, leaf_name(container).text).text, F_OK))
			return false;
	}
	return true;
}

bool dn_container_cgroups_hold(const struct dn_container *container, pid_t pid)
{
	char text[MEMBERSHIP_BYTES];

	text_read(dn_pathname("/proc/%d/cgroup", pid).text, text);
	return strstr(text, dn_pathname("/%s\n", leaf_name(container).text).text);
}

static void members_kill(const struct dn_container *container, const char *dir)
{
	FILE *members = fopen(dn_pathname("%s/cgroup.procs", dir).text, "re");
	char line[32];

	while (members && fgets(line, sizeof(line), members)) {
		pid_t pid = (pid_t)strtol(line, NULL, 10);
		dn_autoclose int process = pidfd_open(pid, 0);

		if (process >= 0 && dn_container_cgroups_hold(container, pid))
			pidfd_send_signal(process, SIGKILL, NULL, 0);
	}
	if (members)
		fclose(members);
}

static int cgroup_clear(const struct dn_container *container, const char *dir,
			struct dn_error *error)
{
	for (int tries = 0; rmdir(dir) < 0 && errno != ENOENT; tries++) {
		if (errno != EBUSY || tries == CLEAR_TRIES)
			return dn_fail(error, -errno,
				       "cannot end container '%s': its cgroup %s stays (%m); check "
				       "the backend, and try again",
				       container->name, dir);
		members_kill(container, dir);
		dn_wait_readable(-1, CLEAR_PAUSE_MS);
	}
	return 0;
}

int dn_container_cgroups_clear(const struct dn_container *container, struct dn_error *error)
{
	struct dn_pathname copy = dn_container_state_file(container, MEMBERSHIP_FILE), parent;
	const struct dn_cgroup_sources sources = {DN_MOUNTINFO_FILE, copy.text};
	char text[MEMBERSHIP_BYTES], *rest = text;
	int status = 0;

	text_read(copy.text, text);
	/* Each line is ID:CONTROLLERS:NAME. No line lists "unified", which so finds that one. */
	for (char *line; !status && (line = strsep(&rest, "\n"));) {
		strsep(&line, ":");

		const char *controller = strsep(&line, ",:");

		if (line && !dn_cgroup_find(&sources, *controller ? controller : "unified", NULL,
					    &parent, NULL))
			status = cgroup_clear(
				container,
				dn_pathname("%s/%s", parent.text, leaf_name(container).text).text,
				error);
	}
	if (!status)
		unlink(copy.text);
	return status;
}
