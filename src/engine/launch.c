/* Starting a pool's daemons, and hearing how that went. handover.h has what they are given. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "common/cleanup.h"
#include "common/util.h"
#include "engine/child.h"
#include "engine/engine.h"
#include "engine/handover.h"
#include "engine/wait.h"
#include "ring/attach.h"

static _Noreturn void supervisor_exec(const struct dn_pool *pool, const char *program, int log,
				      int report)
{
	const int fds[] = {-1, log, log, [DN_FD_REPORT] = report};
	struct dn_error error;

	if (setsid() < 0 || chdir("/") < 0 || dn_child_prepare(fds, DN_COUNT(fds)) < 0)
		_exit(EXIT_FAILURE);
	/* The daemons must never be a pool's clients. */
	unsetenv("LD_PRELOAD");
	unsetenv(DN_SOCKET_VARIABLE);
	setenv(DN_STATE_VARIABLE, pool->places.state.text, 1);
	setenv(DN_RUNTIME_VARIABLE, pool->places.runtime.text, 1);
	umask(077);
	execl(program, "danaus-supervisor", pool->name, NULL);
	dn_error_set(&error, "cannot run %s: %m; build or install Danaus again", program);
	dn_handover_report(error.text);
	_exit(EXIT_FAILURE);
}

/* A new pool's log is about to be removed with the rest, so its end goes into the message. */
static int death_explain(const struct dn_pool *pool, struct dn_error *error)
{
	char text[400] = "";
	dn_autoclose int log = open(dn_pool_state_file(pool, DN_POOL_LOG).text, O_RDONLY);

	lseek(log, 1 - (off_t)sizeof(text), SEEK_END);
	if (read(log, text, sizeof(text) - 1) <= 0)
		strcpy(text, "nothing");
	for (char *end; (end = strchr(text, '\n'));)
		*end = ' ';
	return dn_fail(error, -ECHILD, "the service died while starting; %s. It logged: %s",
		       pool->config.memory_bytes ? "try a larger --memory"
						 : "check that Danaus is properly installed",
		       text);
}

static int report_await(const struct dn_pool *pool, int report, struct dn_error *error)
{
	struct dn_error reason = {""};
	int status = dn_wait_readable(report, DN_ANSWER_TIMEOUT_MS);

	if (status == -EINTR)
		return dn_fail(error, status, "interrupted; the pool was not started");
	if (status < 0)
		return dn_fail(error, status,
			       "the backend %s did not answer within %d s; check that it is up and "
			       "reachable",
			       pool->config.backend.path, DN_ANSWER_TIMEOUT_MS / 1000);
	if (read(report, reason.text, sizeof(reason.text) - 1) <= 0)
		return death_explain(pool, error);
	return *reason.text ? dn_fail(error, -EIO, "%s", reason.text) : 0;
}

int dn_pool_launch(const struct dn_pool *pool, struct dn_error *error)
{
	struct dn_pathname program, path = dn_pool_state_file(pool, DN_POOL_LOG);
	int pipes[2], status = dn_places_own_file(DN_SUPERVISOR_FILE, &program, error);

	if (status < 0)
		return status;

	dn_autoclose int log = open(path.text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);

	if (log < 0 || pipe2(pipes, O_CLOEXEC) < 0)
		return dn_fail(error, -errno, "cannot open %s: %m; check $%s", path.text,
			       DN_STATE_VARIABLE);

	dn_autoclose int report = pipes[0];
	pid_t pid = fork();

	if (!pid)
		supervisor_exec(pool, program.text, log, pipes[1]);
	dn_close_at(&pipes[1]);
	if (pid < 0)
		return dn_fail(error, -errno, "cannot start a process: %m; check `ulimit -u`");
	status = report_await(pool, report, error);
	if (status < 0) {
		/* By its pid first, as it may not hold its lock yet. */
		kill(pid, SIGTERM);
		dn_pool_stop_daemons(pool, true, NULL);
		waitpid(pid, NULL, 0);
	}
	return status;
}
