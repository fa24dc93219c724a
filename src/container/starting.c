#include "container/starting.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "common/cleanup.h"
#include "common/util.h"
#include "container/attach.h"
#include "container/ending.h"
#include "container/monitor.h"
#include "engine/child.h"
#include "engine/wait.h"

void dn_start_close(struct dn_start *start)
{
	dn_container_unlock(&start->container);
	dn_close_at(&start->socket);
	dn_close_at(&start->monitor);
	dn_close_at(&start->input);
	dn_launched_close(&start->launched);
}

static int lock_take(struct dn_container *container, struct dn_error *error)
{
	if (geteuid())
		return dn_fail(error, -EPERM, "only root can run containers; use `danaus exec`");
	if (!dn_pool_supervisor(container->pool))
		return dn_pool_stopped(container->pool, error);
	return dn_container_lock_idle(container, error);
}

/* Clears what a monitor that was killed has left, and keeps the container. */
static int leftovers_clear(struct dn_container *container, struct dn_error *error)
{
	if (container->state.phase != DN_PHASE_RUNNING)
		return 0;
	container->state.remove_at_exit = false;
	return dn_container_settle(container, DN_PHASE_EXITED, error);
}

/* What this host has of a container that has since been removed through another pool. */
static int namesake_forget(struct dn_container *container, const char *id, struct dn_error *error)
{
	if (container->state.phase == DN_PHASE_NEW || !strcmp(container->state.id, id))
		return 0;
	dn_container_erase(container);
	return lock_take(container, error);
}

static _Noreturn void monitor_become(const struct dn_container *container, const char *program,
				     const int *fds, size_t count)
{
	const struct dn_places *places = &container->pool->places;

	if (setsid() < 0 || chdir("/") < 0 || dn_child_prepare(fds, count) < 0 ||
	    setenv(DN_STATE_VARIABLE, places->state.text, 1) < 0 ||
	    setenv(DN_RUNTIME_VARIABLE, places->runtime.text, 1) < 0 || unsetenv("LD_PRELOAD") < 0)
		_exit(EXIT_FAILURE);
	umask(022);
	execl(program, "danaus-monitor", container->pool->name, container->name, NULL);
	_exit(EXIT_FAILURE);
}

/* Makes the socket and the pipes, and leaves the monitor's ends in fds. */
static int streams_make(struct dn_start *start, const struct dn_container_record *record, int *fds)
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return -errno;
	start->socket = ends[0];
	fds[DN_MONITOR_FD_COMMAND] = ends[1];
	for (int i = 0; start->attach && i < DN_OUTPUTS; i++) {
		if (pipe2(ends, O_CLOEXEC) < 0)
			return -errno;
		start->launched.outputs[i] = ends[0];
		fds[DN_MONITOR_FD_OUTPUTS + i] = ends[1];
	}
	if (start->attach && record->interactive) {
		if (pipe2(ends, O_CLOEXEC) < 0)
			return -errno;
		start->input = ends[1];
		fds[STDIN_FILENO] = ends[0];
	}
	return 0;
}

static int monitor_fork(struct dn_start *start, const struct dn_container_record *record,
			const char *program)
{
	struct dn_pathname log = dn_pool_state_file(start->container.pool, DN_POOL_LOG);
	int fds[DN_MONITOR_FD_OUTPUTS + DN_OUTPUTS];

	memset(fds, -1, sizeof(fds));
	fds[STDOUT_FILENO] = open(log.text, O_WRONLY | O_APPEND | O_CLOEXEC);
	fds[STDERR_FILENO] = fcntl(fds[STDOUT_FILENO], F_DUPFD_CLOEXEC, 0);
	fds[DN_MONITOR_FD_LOCK] = start->container.lock;

	int status = streams_make(start, record, fds);
	pid_t pid = status < 0 ? -1 : fork();

	if (!pid)
		monitor_become(&start->container, program, fds, DN_COUNT(fds));
	if (!status && pid < 0)
		status = -errno;
	if (!status)
		start->monitor = pidfd_open(pid, 0);
	for (size_t i = 0; i < DN_COUNT(fds); i++)
		if (i != DN_MONITOR_FD_LOCK)
			dn_close_at(&fds[i]);
	return status;
}

static int monitor_start(struct dn_start *start, json_t *json, const char *runtime,
			 struct dn_error *error)
{
	struct dn_container_record record;
	struct dn_pathname program;
	int status = dn_container_record_parse(start->container.name, json, &record, error);

	if (!status)
		status = namesake_forget(&start->container, record.id, error);
	if (!status)
		status = dn_places_own_file(DN_MONITOR_FILE, &program, error);
	if (status < 0)
		return status;

	json_auto_t *order = json_pack("{sO, ss, sb, sb, so*}", "record", json, "runtime", runtime,
				       "fresh", start->made != NULL, "attached", start->attach,
				       "console_size", dn_terminal_describe_size());

	status = monitor_fork(start, &record, program.text);
	if (status || (status = dn_socket_send(start->socket, order, -1)))
		return dn_fail(error, -EIO, "cannot start %s: %s", program.text, strerror(-status));
	return 0;
}

static void start_undo(struct dn_start *start)
{
	struct dn_container *container = &start->container;

	if (container->lock < 0 || dn_container_load(container, NULL) < 0)
		return;
	if (start->made)
		dn_container_remove(container,
				    json_string_value(json_object_get(start->made, "id")), NULL);
	else if (container->state.phase == DN_PHASE_NEW)
		dn_container_erase(container);
}

int dn_start_new(struct dn_start *start, json_t *record, struct dn_error *error)
{
	struct dn_container *container = &start->container;
	struct dn_pathname runtime;
	int status = dn_runtime_find(start->runtime, &runtime, error);

	if (!status)
		status = lock_take(container, error);
	if (status == -EALREADY)
		return dn_fail(error, -EEXIST,
			       "the name '%s' is taken, by a container that runs; choose another",
			       container->name);
	if (!status)
		status = leftovers_clear(container, error);
	if (!status)
		status = dn_container_ask(container, "container-add",
					  json_pack("{sO}", "record", record), DN_ANSWER_TIMEOUT_MS,
					  NULL, error);
	if (!status) {
		start->made = record;
		status = monitor_start(start, record, runtime.text, error);
	}
	if (status < 0)
		start_undo(start);
	return status;
}

int dn_start_again(struct dn_start *start, struct dn_error *error)
{
	struct dn_container *container = &start->container;
	const char *last = container->state.runtime.text;
	json_auto_t *record = NULL;
	struct dn_pathname runtime;
	int status = lock_take(container, error);

	if (!status)
		status = leftovers_clear(container, error);
	if (!status)
		status = dn_container_ask(container, "container-get", json_object(),
					  DN_ANSWER_TIMEOUT_MS, &record, error);
	if (!status)
		status = dn_runtime_find(start->runtime || access(last, X_OK) ? start->runtime
									      : last,
					 &runtime, error);
	if (!status && start->take_over)
		status = dn_container_take_over(container, record, error);
	if (!status)
		status = monitor_start(start, record, runtime.text, error);
	if (status < 0)
		start_undo(start);
	return status;
}

static int monitor_hear(struct dn_start *start, json_t **message, int *fd, struct dn_error *error)
{
	const struct dn_container *container = &start->container;
	const char *text;
	int code;

	if (dn_socket_receive(start->socket, message, fd) < 0)
		return dn_fail(error, -EPIPE,
			       "the monitor of container '%s' died; `danaus stop %s %s` clears up "
			       "after it",
			       container->name, container->pool->name, container->name);
	if (!json_unpack(*message, "{ss, si}", "error", &text, "errno", &code))
		return dn_fail(error, code > 0 ? -code : -EPROTO, "%s", text);
	return 0;
}

static int report_await(struct dn_start *start, struct dn_error *error)
{
	struct dn_launched *launched = &start->launched;
	json_auto_t *first = NULL;
	json_auto_t *second = NULL;

	if (dn_wait_readable(start->socket, DN_FOR_EVER) == -EINTR) {
		pidfd_send_signal(start->monitor, DN_MONITOR_CANCEL, NULL, 0);
		/* If we are interrupted again, the container is left to the monitor. */
		if (dn_wait_readable(start->monitor, DN_ANSWER_TIMEOUT_MS) < 0)
			dn_container_unlock(&start->container);
		return dn_fail(error, -EINTR, "interrupted");
	}

	int status = monitor_hear(start, &first, &launched->process, error);

	if (!status && json_is_true(json_object_get(first, "terminal")))
		status = monitor_hear(start, &second, &launched->terminal, error);
	return status;
}

int dn_start_await(struct dn_start *start, struct dn_error *error)
{
	int status = report_await(start, error);

	if (status < 0) {
		dn_monitor_await_exit(start->monitor);
		start_undo(start);
	}
	dn_container_unlock(&start->container);
	return status;
}

static void output_close(void *context, int output)
{
	struct dn_start *start = context;
	json_auto_t *message = json_pack("{si}", "close", output);

	dn_socket_send(start->socket, message, -1);
	dn_launched_hang_up(&start->launched, output);
}

int dn_start_follow(struct dn_start *start, struct dn_error *error)
{
	struct dn_attachment attachment = {
		.finished = start->socket, .output_lost = output_close, .context = start};
	json_auto_t *message = NULL;
	const char *text;

	dn_attachment_fill(&attachment, &start->launched, dn_take_fd(&start->input));
	dn_attach(&attachment);

	int status = monitor_hear(start, &message, NULL, error);

	dn_monitor_await_exit(start->monitor);
	if (!status && !json_unpack(message, "{ss}", "error", &text))
		return dn_fail(error, -EIO, "%s", text);
	return status < 0 ? status
			  : (int)json_integer_value(json_object_get(message, "exit_status"));
}
