/* Landlock: which files the service may open, make and remove.
 *
 * It also keeps the service from tracing or signalling any other process. A rule is tied to the
 * file that has the name now, not to the name.
 */
#include <fcntl.h>
#include <linux/landlock.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "common/cleanup.h"
#include "common/util.h"
#include "service/confine/internal.h"

#define FS(right) LANDLOCK_ACCESS_FS_##right

/* Newer than the headers that we build with. */
#define FS_TRUNCATE ((uint64_t)1 << 14)
#define FS_IOCTL_DEV ((uint64_t)1 << 15)
#define NET_BIND_AND_CONNECT 3
#define SCOPE_SOCKETS_AND_SIGNALS 3

struct ruleset {
	uint64_t files, network, scopes;
};

/* The version of Landlock that brought each. */
enum {
	WITH_REFER = 2, /* before it, no file could move to another directory */
	WITH_TRUNCATE,
	WITH_NETWORK,
	WITH_IOCTL,
	WITH_SCOPES,
};

static const char *const system_files[] = {
	"/proc",
	"/sys",
	"/usr",
	"/lib",
	"/lib64",
	"/dev/null",
	"/dev/urandom",
	"/proc/self/exe",
	"/etc/ld.so.cache",
	"/etc/localtime",
	"/etc/machine-id",
};

/* Names of hosts and users, and what Ceph's cryptography reads. The directories are where
 * resolv.conf often leads, to a file that is replaced whenever the network changes. */
static const char *const ceph_files[] = {
	"/etc/gai.conf",      "/etc/group",	      "/etc/host.conf",	 "/etc/hosts",
	"/etc/nsswitch.conf", "/etc/os-release",      "/etc/passwd",	 "/etc/resolv.conf",
	"/etc/services",      "/etc/ssl/openssl.cnf", "/run/resolvconf", "/run/systemd/resolve",
};

static uint64_t rights_known(int version)
{
	return ((FS(REFER) << 1) - 1) | (version >= WITH_TRUNCATE ? FS_TRUNCATE : 0) |
	       (version >= WITH_IOCTL ? FS_IOCTL_DEV : 0);
}

static uint64_t rights_of(enum dn_reach reach)
{
	const uint64_t read = FS(READ_FILE) | FS(READ_DIR);

	switch (reach) {
	case DN_REACH_READ:
		return read;
	case DN_REACH_WRITE:
		return read | FS(WRITE_FILE) | FS_TRUNCATE | FS(MAKE_REG) | FS(REMOVE_FILE);
	case DN_REACH_SOCKETS:
		return FS(MAKE_SOCK) | FS(REMOVE_FILE);
	default:
		return ~(FS(EXECUTE) | FS_IOCTL_DEV);
	}
}

void dn_confinement_allow(struct dn_confinement *confinement, const char *path, enum dn_reach reach)
{
	dn_autoclose int fd = confinement->ruleset < 0 ? -1 : open(path, O_PATH | O_CLOEXEC);
	struct landlock_path_beneath_attr rule = {
		rights_of(reach) & rights_known(confinement->landlock), fd};
	struct stat info;

	if (fd < 0 || fstat(fd, &info) < 0)
		return;
	if (!S_ISDIR(info.st_mode))
		rule.allowed_access &= FS(READ_FILE) | FS(WRITE_FILE) | FS_TRUNCATE;
	syscall(SYS_landlock_add_rule, confinement->ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

static void ceph_file_allow(void *confinement, const char *path, enum dn_ceph_file kind)
{
	static const enum dn_reach reaches[] = {[DN_CEPH_SETTINGS] = DN_REACH_READ,
						[DN_CEPH_LOG] = DN_REACH_WRITE,
						[DN_CEPH_SOCKET_DIR] = DN_REACH_SOCKETS};

	/* A rule needs its file. */
	if (kind == DN_CEPH_LOG)
		mknod(path, S_IFREG | 0644, 0);
	dn_confinement_allow(confinement, path, reaches[kind]);
}

/* libcephfs starts threads even to read its configuration. So a child does, and adds to the ruleset
 * that it shares with us. */
void dn_confinement_allow_ceph(struct dn_confinement *confinement,
			       const struct dn_ceph_config *config)
{
	char ours[16];

	snprintf(ours, sizeof(ours), "%d", getpid());

	pid_t child = confinement->ruleset < 0 ? -1 : fork();

	if (!child) {
		/* What libcephfs puts for $pid, which is usual in the name of a client's log. */
		setenv("PID", ours, 0);
		dn_ceph_files_visit(config, ceph_file_allow, confinement);
		_exit(0);
	}
	if (child > 0)
		(void)TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
}

/* Threads are named through /proc. A directory there comes back as another file once memory has run
 * short, unless it is open: so it stays open. */
static void naming_allow(struct dn_confinement *confinement)
{
	static const char tasks[] = "/proc/self/task";

	if (open(tasks, O_PATH | O_CLOEXEC) >= 0)
		dn_confinement_allow(confinement, tasks, DN_REACH_WRITE);
}

int confine_paths_begin(struct dn_confinement *confinement)
{
	int version =
		(int)syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);

	if (version < WITH_REFER)
		return version < 0 ? -errno : -EPROTONOSUPPORT;

	const struct ruleset handled = {
		.files = rights_known(version),
		.network = version >= WITH_NETWORK && !confinement->ceph ? NET_BIND_AND_CONNECT : 0,
		.scopes = version >= WITH_SCOPES ? SCOPE_SOCKETS_AND_SIGNALS : 0,
	};

	confinement->ruleset =
		(int)syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0);
	if (confinement->ruleset < 0)
		return -errno;
	confinement->landlock = version;
	for (size_t i = 0; i < DN_COUNT(system_files); i++)
		dn_confinement_allow(confinement, system_files[i], DN_REACH_READ);
	for (size_t i = 0; confinement->ceph && i < DN_COUNT(ceph_files); i++)
		dn_confinement_allow(confinement, ceph_files[i], DN_REACH_READ);
	naming_allow(confinement);
	return 0;
}

int confine_paths_enter(struct dn_confinement *confinement)
{
	dn_autoclose int ruleset = dn_take_fd(&confinement->ruleset);

	if (ruleset < 0 || !syscall(SYS_landlock_restrict_self, ruleset, 0))
		return 0;
	confinement->landlock = 0;
	return -errno;
}
