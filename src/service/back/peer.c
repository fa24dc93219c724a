/* The socket tells the user and groups as they were at connect(). Capabilities can only be read
 * from /proc, later, by when the process may have executed a privileged program. So they are
 * believed of root alone, who could have them anyway. */
#include "service/back/peer.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "common/cleanup.h"
#include "engine/mountinfo.h"
#include "engine/pathname.h"

#define BIT(capability) ((uint64_t)1 << (capability))
#define FILE_CAPABILITIES                                                                          \
	(BIT(CAP_CHOWN) | BIT(CAP_DAC_OVERRIDE) | BIT(CAP_DAC_READ_SEARCH) | BIT(CAP_FOWNER) |     \
	 BIT(CAP_FSETID) | BIT(CAP_SYS_ADMIN) | BIT(CAP_MKNOD) | BIT(CAP_SETFCAP))

static int proc_open(pid_t pid)
{
	char path[32];

	snprintf(path, sizeof(path), "/proc/%d", pid);
	return open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

static bool proc_read(int proc, const char *name, char *text, size_t size)
{
	dn_autoclose int fd = openat(proc, name, O_RDONLY | O_CLOEXEC);
	ssize_t length = fd < 0 ? -1 : read(fd, text, size - 1);

	if (length > 0)
		text[length] = '\0';
	return length > 0;
}

/* The 22nd field. The second is the command's name, in brackets, and may hold anything. */
static bool start_time(int proc, uint64_t *started)
{
	char text[1024];
	const char *field = proc_read(proc, "stat", text, sizeof(text)) ? strrchr(text, ')') : NULL;

	for (int number = 2; field && number < 22; number++)
		field = strchr(field + 1, ' ');
	if (field)
		*started = strtoull(field, NULL, 10);
	return field;
}

/* Whether the real, effective and filesystem ids on that line are all id. */
static bool ids_are(const char *status, const char *label, uint32_t id)
{
	const char *line = strstr(status, label);
	char *at = line ? (char *)line + strlen(label) : NULL;

	for (int column = 0; at && column < 4; column++) {
		if (strtoul(at, &at, 10) != id && column != 2)
			return false;
	}
	return at;
}

/* Landlock hides a process's namespaces from us, but not how its ids are mapped. */
static bool shares_map(int proc, const char *name)
{
	char path[32], ours[1024], theirs[sizeof(ours)];

	snprintf(path, sizeof(path), "/proc/self/%s", name);
	if (!proc_read(AT_FDCWD, path, ours, sizeof(ours)))
		return errno == ENOENT; /* a kernel without user namespaces */
	return proc_read(proc, name, theirs, sizeof(theirs)) && !strcmp(ours, theirs);
}

/* That line has a process's id in each PID namespace, from that of /proc down to its own. */
static size_t pid_depth(const char *status)
{
	const char *at = strstr(status, "\nNSpid:");
	size_t depth = 0;

	while (at && *++at && *at != '\n')
		depth += *at == '\t';
	return depth;
}

static void root_note(void *context, const struct dn_mountinfo *mount)
{
	struct dn_pathname *root = context;

	if (!*root->text && !strcmp(mount->point, "/"))
		*root = dn_pathname("%u:%u %s", major(mount->dev), minor(mount->dev), mount->root);
}

/* A container can change its root, but not to a directory that it was never given. */
static bool shares_root(int proc)
{
	struct dn_pathname ours = {""}, theirs = {""};

	dn_mountinfo_scan(dn_pathname("/proc/self/fd/%d/mountinfo", proc).text, root_note, &theirs);
	dn_mountinfo_scan(DN_MOUNTINFO_FILE, root_note, &ours);
	return *theirs.text && !strcmp(ours.text, theirs.text);
}

static int by_value(const void *a, const void *b)
{
	return (*(const uint32_t *)a > *(const uint32_t *)b) -
	       (*(const uint32_t *)a < *(const uint32_t *)b);
}

static int read_socket(int socket, struct dn_credentials *credentials, struct ucred *peer)
{
	socklen_t size = sizeof(*peer), groups_size = sizeof(credentials->groups);

	memset(credentials, 0, sizeof(*credentials));
	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, peer, &size) < 0 ||
	    getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, credentials->groups, &groups_size) < 0)
		return -EPERM;
	credentials->uid = peer->uid;
	credentials->gid = peer->gid;
	credentials->group_count = groups_size / sizeof(uint32_t);
	qsort(credentials->groups, credentials->group_count, sizeof(uint32_t), by_value);
	return 0;
}

int dn_peer_identify(int socket, struct dn_credentials *credentials, struct dn_process *process)
{
	struct ucred peer;
	char status[8192];

	if (read_socket(socket, credentials, &peer))
		return -EPERM;

	dn_autoclose int proc = proc_open(peer.pid);

	process->pid = peer.pid;
	if (proc < 0 || !start_time(proc, &process->started) ||
	    !proc_read(proc, "status", status, sizeof(status)))
		return -EPERM;

	const char *effective = strstr(status, "\nCapEff:");

	if (!effective || !ids_are(status, "\nUid:", peer.uid) ||
	    !ids_are(status, "\nGid:", peer.gid) || !shares_map(proc, "uid_map") ||
	    !shares_map(proc, "gid_map"))
		return -EPERM;
	credentials->capabilities =
		strtoull(effective + strlen("\nCapEff:"), NULL, 16) & FILE_CAPABILITIES;
	credentials->contained = pid_depth(status) > 1 && !shares_root(proc);
	if (credentials->capabilities && peer.uid)
		return -EPERM;
	/* An ordinary user's mounts are closed to others, root included. */
	return geteuid() && peer.uid != geteuid() ? -EPERM : 0;
}

int dn_peer_uid(int socket, uid_t *uid)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
		return -errno;
	*uid = peer.uid;
	return 0;
}

int dn_process_watch(const struct dn_process *process)
{
	errno = 0;

	dn_autoclose int watch = (int)syscall(SYS_pidfd_open, process->pid, 0);
	dn_autoclose int proc = proc_open(process->pid);
	uint64_t started;

	if (watch < 0 || proc < 0 || !start_time(proc, &started) || started != process->started)
		return errno == EMFILE || errno == ENFILE || errno == ENOMEM ? -errno : -ESRCH;
	return dn_take_fd(&watch);
}

/* A line begins "ID PARENT MAJOR:MINOR", and has no space in a path. */
static bool fuse_device_parse(const char *line, dev_t *device)
{
	const char *number = strstr(line, " 0:");

	if (!number || number != strchr(strchr(line, ' ') + 1, ' ') || !strstr(line, " - fuse"))
		return false;
	*device = makedev(0, strtoul(number + strlen(" 0:"), NULL, 10));
	return true;
}

size_t dn_process_list_mounts(const struct dn_process *process, dev_t *devices, size_t max)
{
	dn_autoclose int proc = proc_open(process->pid);
	dn_autoclose int fd = openat(proc, "mountinfo", O_RDONLY | O_CLOEXEC);
	size_t count = 0, room = 0;
	uint64_t started;
	char *line = NULL;

	/* The session may have outlived its process, whose pid may be another's. */
	if (fd < 0 || !start_time(proc, &started) || started != process->started)
		return 0;

	FILE *file = fdopen(fd, "r");

	if (!file)
		return 0;
	dn_take_fd(&fd);
	while (count < max && getline(&line, &room, file) > 0)
		count += fuse_device_parse(line, &devices[count]);
	free(line);
	fclose(file);
	return count;
}
