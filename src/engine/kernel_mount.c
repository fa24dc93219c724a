#include "engine/kernel_mount.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "common/cleanup.h"
#include "common/message.h"
#include "common/util.h"
#include "engine/child.h"
#include "engine/mountinfo.h"
#include "engine/pathname.h"
#include "fuse/server.h"

#define HELPER "fusermount3"
#define NO_FUSE_REMEDY "or use --no-fuse, for linked programs only"

/* What is mounted at one place. */
struct sighting {
	const char *pool;
	const char *point;
	dev_t dev;    /* of the pool's mount there, or 0 */
	bool covered; /* by another mount */
	char top_source[128];
};

static void mount_visit(void *context, const struct dn_mountinfo *mount)
{
	struct sighting *seen = context;

	if (strcmp(mount->point, seen->point))
		return;
	snprintf(seen->top_source, sizeof(seen->top_source), "%s (%s)", mount->source, mount->type);
	seen->covered = strcmp(mount->type, "fuse." DN_FUSE_SUBTYPE) ||
			strcmp(mount->source, dn_pathname(DN_SOURCE_PREFIX "%s", seen->pool).text);
	if (!seen->covered)
		seen->dev = mount->dev;
}

static struct sighting mounts_search(const char *pool, const char *point)
{
	struct sighting seen = {.pool = pool, .point = point};

	dn_mountinfo_scan(DN_MOUNTINFO_FILE, mount_visit, &seen);
	return seen;
}

dev_t dn_kernel_mount_find(const char *pool, const char *point)
{
	return mounts_search(pool, point).dev;
}

struct dn_pathname dn_kernel_mount_pool(const char *point)
{
	struct dn_pathname pool = {""};

	sscanf(mounts_search("", point).top_source, DN_SOURCE_PREFIX "%127s", pool.text);
	return pool;
}

int dn_kernel_mount_check(const char *point, struct dn_error *error)
{
	struct sighting seen = mounts_search("", point);
	struct stat info;

	if (*seen.top_source)
		return dn_fail(error, -EBUSY,
			       "the mount point %s is busy: %s is mounted there; unmount that, or "
			       "choose another directory",
			       point, seen.top_source);
	if (stat(point, &info) < 0)
		return dn_fail(error, -errno,
			       "cannot use the mount point %s: %m; create it, or choose another "
			       "directory",
			       point);
	if (!S_ISDIR(info.st_mode))
		return dn_fail(error, -ENOTDIR,
			       "the mount point %s is not a directory; choose one that is", point);
	return 0;
}

static _Noreturn void helper_exec(const char *const *argv, int complaints, int socket)
{
	const int fds[] = {-1, complaints, complaints, socket};

	if (!dn_child_prepare(fds, DN_COUNT(fds)) && !setenv("_FUSE_COMMFD", "3", 1))
		execvp(HELPER, (char *const *)argv);
	dprintf(STDERR_FILENO, "cannot run " HELPER ", of the package fuse3: %m");
	_exit(EXIT_FAILURE);
}

/* Runs fusermount3, and leaves the first line that it printed in complaint. */
static int helper_run(const char *const *argv, int socket, struct dn_error *complaint)
{
	int pipes[2], wait_status = -1;

	*complaint = (struct dn_error){""};
	if (pipe2(pipes, O_CLOEXEC | O_NONBLOCK) < 0)
		return dn_fail(complaint, -errno, "%m");

	dn_autoclose int from = pipes[0], to = pipes[1];
	pid_t pid = fork();

	if (pid < 0)
		return dn_fail(complaint, -errno, "%m");
	if (!pid)
		helper_exec(argv, to, socket);
	waitpid(pid, &wait_status, 0);
	if (read(from, complaint->text, sizeof(complaint->text) - 1) > 0)
		complaint->text[strcspn(complaint->text, "\n")] = '\0';
	return wait_status ? -EPERM : 0;
}

static int helper_mount(const struct dn_kernel_mount_spec *wanted, const char *options,
			struct dn_error *error)
{
	struct dn_pathname all = dn_pathname(
		"%s,noatime,%s,subtype=" DN_FUSE_SUBTYPE ",fsname=" DN_SOURCE_PREFIX "%s", options,
		wanted->read_only ? "ro" : "rw", wanted->pool);
	const char *argv[] = {HELPER, "-o", all.text, "--", wanted->point, NULL};
	struct dn_error complaint;
	int sockets[2], device = -1;
	size_t count = 1;
	char byte;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, sockets) < 0)
		return dn_fail(error, -errno, "cannot make a socket: %m");

	dn_autoclose int ours = sockets[0], theirs = sockets[1];

	if (!helper_run(argv, theirs, &complaint))
		dn_message_receive(ours, &byte, 1, &device, &count);
	if (device < 0)
		return dn_fail(error, -EPERM,
			       "cannot mount at %s (%s); run as root, " NO_FUSE_REMEDY,
			       wanted->point, complaint.text);
	return device;
}

static int unprivileged_mount(const struct dn_kernel_mount_spec *wanted, struct dn_error *error)
{
	int device = helper_mount(wanted, DN_FUSE_OPTIONS, error);

	/* allow_other needs the administrator's consent, in /etc/fuse.conf. */
	return device >= 0 ? device : helper_mount(wanted, "default_permissions", error);
}

static int privileged_mount(const struct dn_kernel_mount_spec *wanted, struct dn_error *error)
{
	dn_autoclose int device = open("/dev/fuse", O_RDWR | O_CLOEXEC);
	char options[256];

	if (device < 0)
		return dn_fail(error, -errno,
			       "cannot open /dev/fuse: %m; load the fuse module and allow the "
			       "device, " NO_FUSE_REMEDY);
	snprintf(options, sizeof(options), "fd=%d,rootmode=%o,user_id=%u,group_id=%u,%s", device,
		 S_IFDIR, getuid(), getgid(), DN_FUSE_OPTIONS);
	/* Neither nosuid nor nodev: these are containers' roots. */
	if (mount(dn_pathname(DN_SOURCE_PREFIX "%s", wanted->pool).text, wanted->point,
		  "fuse." DN_FUSE_SUBTYPE, MS_NOATIME | (wanted->read_only ? MS_RDONLY : 0),
		  options) < 0)
		return dn_fail(error, -errno,
			       "cannot mount at %s: %m; run with CAP_SYS_ADMIN, " NO_FUSE_REMEDY,
			       wanted->point);
	return dn_take_fd(&device);
}

static int point_unmount(const char *point, bool detach, struct dn_error *complaint)
{
	const char *argv[] = {HELPER, detach ? "-uz" : "-u", "--", point, NULL};

	if (!umount2(point, UMOUNT_NOFOLLOW | (detach ? MNT_DETACH : 0)))
		return 0;
	if (errno != EPERM || !geteuid())
		return dn_fail(complaint, -errno, "%m");
	if (!helper_run(argv, -1, complaint))
		return 0;
	return strstr(complaint->text, strerror(EBUSY)) ? -EBUSY : -EPERM;
}

int dn_kernel_mount(const struct dn_kernel_mount_spec *wanted, dev_t *dev, struct dn_error *error)
{
	dn_autoclose int device = wanted->unprivileged ? unprivileged_mount(wanted, error)
						       : privileged_mount(wanted, error);

	if (device < 0)
		return device;
	*dev = dn_kernel_mount_find(wanted->pool, wanted->point);
	if (*dev)
		return dn_take_fd(&device);
	dn_close_at(&device);
	point_unmount(wanted->point, true, error);
	return dn_fail(error, -ENOENT, "the new mount at %s is not in %s; try again", wanted->point,
		       DN_MOUNTINFO_FILE);
}

int dn_kernel_unmount(const char *pool, const char *point, dev_t dev, bool detach,
		      struct dn_error *error)
{
	struct sighting seen = mounts_search(pool, point);
	struct dn_error complaint;

	if (!seen.dev || seen.dev != dev)
		return 0;
	if (seen.covered)
		return dn_fail(error, -EBUSY,
			       "%s is busy: %s is mounted over it; unmount that first", point,
			       seen.top_source);

	int status = point_unmount(point, detach, &complaint);

	if (status == -EBUSY)
		return dn_fail(error, status,
			       "%s is busy: a program is using it, or something is mounted beneath "
			       "it; end that (see `fuser -vm`), or use --force",
			       point);
	if (status < 0)
		return dn_fail(error, status,
			       "cannot unmount %s: %s; run this as whoever mounted it", point,
			       complaint.text);
	return 0;
}
