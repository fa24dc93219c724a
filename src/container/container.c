#include "container/container.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/stat.h>
#include <time.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/util.h"
#include "container/cgroups.h"
#include "engine/units.h"
#include "engine/wait.h"

#define LOCK_FILE "lock"
#define MONITOR_FILE "monitor"
#define STATE_FILE "state.json"
#define LOCK_PAUSE_MS 5
/* How long a new program is given to install a handler for its stop signal. */
#define HANDLER_NS DN_NS_PER_S

static const char *const phase_names[] = {
	[DN_PHASE_NEW] = "new",
	[DN_PHASE_RUNNING] = "running",
	[DN_PHASE_SUSPENDED] = "suspended",
	[DN_PHASE_EXITED] = "exited",
};

struct dn_pathname dn_container_state_file(const struct dn_container *container, const char *file)
{
	return dn_pathname("%s/%s%s%s",
			   dn_pool_state_file(container->pool, DN_POOL_CONTAINERS).text,
			   container->name, *file ? "/" : "", file);
}

struct dn_pathname dn_container_runtime_file(const struct dn_container *container, const char *file)
{
	return dn_pathname("%s/%s%s%s",
			   dn_pool_runtime_file(container->pool, DN_POOL_CONTAINERS).text,
			   container->name, *file ? "/" : "", file);
}

/* Gives -ESTALE if its holder removed the container meanwhile. */
static int lock_try(struct dn_container *container)
{
	/* It belongs to the open file, and so passes to the monitor. */
	struct flock lock = {.l_type = F_WRLCK};
	struct stat info;

	if ((mkdir(dn_pool_state_file(container->pool, DN_POOL_CONTAINERS).text, 0700) < 0 &&
	     errno != EEXIST) ||
	    (mkdir(dn_container_state_file(container, "").text, 0700) < 0 && errno != EEXIST))
		return -errno;

	dn_autoclose int fd = open(dn_container_state_file(container, LOCK_FILE).text,
				   O_RDWR | O_CREAT | O_CLOEXEC, 0600);

	if (fd < 0)
		return errno == ENOENT ? -ESTALE : -errno;
	if (fcntl(fd, F_OFD_SETLK, &lock) < 0 || fstat(fd, &info) < 0)
		return -errno;
	if (!info.st_nlink)
		return -ESTALE;
	container->lock = dn_take_fd(&fd);
	return 0;
}

int dn_container_lock(struct dn_container *container, struct dn_error *error)
{
	int status;

	do
		status = lock_try(container);
	while (status == -ESTALE);
	if (status < 0 && status != -EWOULDBLOCK)
		return dn_fail(error, status, "cannot lock %s: %s; check the state directory",
			       dn_container_state_file(container, "").text, strerror(-status));
	return status < 0 ? status : dn_container_load(container, error);
}

int dn_container_lock_idle(struct dn_container *container, struct dn_error *error)
{
	for (int waited_ms = 0; waited_ms < DN_ANSWER_TIMEOUT_MS; waited_ms += LOCK_PAUSE_MS) {
		int status = dn_container_lock(container, error);

		if (status == -EWOULDBLOCK)
			dn_container_load(container, NULL);
		if (dn_container_is_running(container))
			return dn_fail(error, -EALREADY, "container '%s' is running already",
				       container->name);
		if (status != -EWOULDBLOCK)
			return status;
		if (dn_wait_readable(-1, LOCK_PAUSE_MS) == -EINTR)
			return dn_fail(error, -EINTR, "interrupted");
	}
	return dn_fail(error, -EBUSY,
		       "another command is working on container '%s'; try again when it has "
		       "finished",
		       container->name);
}

void dn_container_unlock(struct dn_container *container)
{
	dn_close_at(&container->lock);
}

/* Returns the pid of a POSIX lock's holder, -1 for another kind of lock, or 0. */
static pid_t holder_of(const struct dn_container *container, const char *file)
{
	struct flock lock = {.l_type = F_WRLCK};
	dn_autoclose int fd =
		open(dn_container_state_file(container, file).text, O_RDONLY | O_CLOEXEC);

	if (fd < 0 || fcntl(fd, F_OFD_GETLK, &lock) < 0 || lock.l_type == F_UNLCK)
		return 0;
	return lock.l_pid > 0 ? lock.l_pid : -1;
}

bool dn_container_is_locked(const struct dn_container *container)
{
	return holder_of(container, LOCK_FILE);
}

int dn_container_load(struct dn_container *container, struct dn_error *error)
{
	struct dn_container_state state = {.exit_status = -1};
	const char *phase, *id, *runtime;
	json_auto_t *json = NULL;
	int status =
		dn_store_read(dn_container_state_file(container, STATE_FILE).text, &json, error);

	container->state = state;
	if (status < 0)
		return status == -ENOENT || status == -EBADMSG ? 0 : status;
	if (json_unpack(json, "{ss, ss, ss, si, si, si, si, sb}", "phase", &phase, "id", &id,
			"runtime", &runtime, "pid", &state.pid, "exit_status", &state.exit_status,
			"stop_signal", &state.stop_signal, "volumes", &state.volume_count,
			"remove_at_exit", &state.remove_at_exit) < 0)
		return 0;
	for (size_t i = 0; i < DN_COUNT(phase_names); i++)
		if (!strcmp(phase, phase_names[i]))
			state.phase = (enum dn_phase)i;
	snprintf(state.id, sizeof(state.id), "%s", id);
	state.runtime = dn_pathname("%s", runtime);
	container->state = state;
	return 0;
}

int dn_container_save(const struct dn_container *container, struct dn_error *error)
{
	const struct dn_container_state *state = &container->state;
	struct dn_pathname path = dn_container_state_file(container, STATE_FILE);
	struct dn_pathname draft = dn_pathname("%s.new", path.text);
	json_auto_t *json = json_pack(
		"{si, ss, ss, ss, si, si, si, si, sb}", "version", DN_STORE_VERSION, "phase",
		phase_names[state->phase], "id", state->id, "runtime", state->runtime.text, "pid",
		state->pid, "exit_status", state->exit_status, "stop_signal", state->stop_signal,
		"volumes", state->volume_count, "remove_at_exit", state->remove_at_exit);

	if (json_dump_file(json, draft.text, JSON_INDENT(2)) < 0 ||
	    rename(draft.text, path.text) < 0)
		return dn_fail(error, -EIO,
			       "cannot write %s: %m; check the state directory's space", path.text);
	return 0;
}

static void path_sync(struct dn_pathname path)
{
	dn_autoclose int fd = open(path.text, O_RDONLY | O_CLOEXEC);

	if (fd >= 0)
		fsync(fd);
}

void dn_container_sync(const struct dn_container *container)
{
	path_sync(dn_container_state_file(container, STATE_FILE));
	path_sync(dn_container_state_file(container, ""));
	path_sync(dn_pool_state_file(container->pool, DN_POOL_CONTAINERS));
}

static int entry_remove(const char *path, const struct stat *info, int kind, struct FTW *place)
{
	(void)info, (void)kind, (void)place;
	remove(path);
	return 0;
}

void dn_container_erase_runtime(const struct dn_container *container)
{
	nftw(dn_container_runtime_file(container, "").text, entry_remove, 8,
	     FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

void dn_container_erase(struct dn_container *container)
{
	struct dn_pathname dir = dn_container_state_file(container, "");
	DIR *stream = opendir(dir.text);

	dn_container_erase_runtime(container);
	/* The lock goes last, as the name is another's from then on. */
	for (struct dirent *entry; stream && (entry = readdir(stream));)
		if (strcmp(entry->d_name, LOCK_FILE))
			unlinkat(dirfd(stream), entry->d_name, 0);
	if (stream)
		closedir(stream);
	unlink(dn_container_state_file(container, LOCK_FILE).text);
	rmdir(dir.text);
	dn_container_unlock(container);
	container->state = (struct dn_container_state){.exit_status = -1};
}

int dn_container_monitor_announce(const struct dn_container *container, struct dn_error *error)
{
	struct dn_pathname path = dn_container_state_file(container, MONITOR_FILE);
	struct flock lock = {.l_type = F_WRLCK};

	/* The last monitor may still be passing on output. */
	unlink(path.text);

	/* Never closed. A POSIX lock tells others our pid. */
	int fd = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

	if (fd < 0 || fcntl(fd, F_SETLK, &lock) < 0)
		return dn_fail(error, -errno, "cannot lock %s: %m; check the state directory",
			       path.text);
	return 0;
}

int dn_container_monitor_open(const struct dn_container *container)
{
	pid_t pid = holder_of(container, MONITOR_FILE);
	dn_autoclose int process = pid > 0 ? pidfd_open(pid, 0) : -1;

	/* Asked again, in case the pid has passed to another process meanwhile. */
	if (process < 0 || holder_of(container, MONITOR_FILE) != pid)
		return -ESRCH;
	return dn_take_fd(&process);
}

int dn_container_process_open(const struct dn_container *container)
{
	pid_t pid = container->state.pid;
	dn_autoclose int process = pid > 0 ? pidfd_open(pid, 0) : -1;
	struct pollfd ended = {.fd = process, .events = POLLIN};

	/* In this order: a process that is alive after the check had its pid during it. */
	if (process < 0 || !dn_container_cgroups_hold(container, pid) || poll(&ended, 1, 0))
		return -ESRCH;
	return dn_take_fd(&process);
}

bool dn_container_is_running(const struct dn_container *container)
{
	dn_autoclose int process = dn_container_process_open(container);

	return process >= 0;
}

static bool stop_signal_is_caught(const struct dn_container_state *state)
{
	FILE *status = fopen(dn_pathname("/proc/%d/status", state->pid).text, "re");
	unsigned long long caught = 0;
	char line[128];

	while (status && fgets(line, sizeof(line), status))
		if (!strncmp(line, "SigCgt:", strlen("SigCgt:")))
			caught = strtoull(line + strlen("SigCgt:"), NULL, 16);
	if (status)
		fclose(status);
	return caught >> ((state->stop_signal - 1U) % 64) & 1;
}

/* A running container's state was last saved when its program started. */
static bool program_is_new(const struct dn_container *container)
{
	struct timespec now;
	struct stat info;

	if (stat(dn_container_state_file(container, STATE_FILE).text, &info) < 0 ||
	    clock_gettime(CLOCK_REALTIME, &now) < 0)
		return false;
	return (now.tv_sec - info.st_mtim.tv_sec) * DN_NS_PER_S + now.tv_nsec -
		       info.st_mtim.tv_nsec <
	       HANDLER_NS;
}

bool dn_container_is_starting(struct dn_container *container)
{
	/* Asked first: the lock is held from before the start until after the end. */
	bool locked = dn_container_is_locked(container);

	dn_container_load(container, NULL);
	if (!container->state.pid)
		return locked;
	return dn_container_is_running(container) && program_is_new(container) &&
	       !stop_signal_is_caught(&container->state);
}

bool dn_container_exists(const struct dn_container *container)
{
	return dn_container_ask(container, "container-get", json_object(), DN_ANSWER_TIMEOUT_MS,
				NULL, NULL) != -ENOENT;
}

json_t *dn_containers_local(const struct dn_pool *pool)
{
	DIR *dir = opendir(dn_pool_state_file(pool, DN_POOL_CONTAINERS).text);
	json_t *names = json_array();

	for (struct dirent *entry; dir && (entry = readdir(dir));)
		if (dn_name_valid(entry->d_name))
			json_array_append_new(names, json_string(entry->d_name));
	if (dir)
		closedir(dir);
	return names;
}

int dn_container_ask(const struct dn_container *container, const char *request, json_t *arguments,
		     int timeout_ms, json_t **result, struct dn_error *error)
{
	dn_channel_auto channel = DN_CHANNEL_INIT(container->pool);
	json_auto_t *message = arguments;
	int status, tries = 0;

	channel.timeout_ms = timeout_ms;
	if (container->name &&
	    json_object_set_new(message, "name", json_string(container->name)) < 0)
		return dn_fail(error, -ENOMEM, "out of memory");
	do
		status =
			dn_channel_call(&channel, request, json_incref(message), -1, result, error);
	while (dn_channel_retry(status, &tries));
	return status;
}
