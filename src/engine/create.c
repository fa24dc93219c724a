/* Creating a pool: its files, its cgroups and its daemons, or none of them. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "common/cleanup.h"
#include "common/util.h"
#include "engine/ceph_session.h"
#include "engine/child.h"
#include "engine/engine.h"
#include "engine/events.h"
#include "engine/handover.h"
#include "engine/reserve.h"
#include "engine/wait.h"
#include "ring/attach.h"

/* The strings that the engine adds to a config. */
struct choices {
	char session[DN_TOKEN_BYTES];
	struct dn_pathname backend;
};

static int dirs_make(const char *path, mode_t mode, const char *variable, struct dn_error *error)
{
	int status = dn_pathname_make_dirs(path, mode);

	if (status < 0)
		return dn_fail(error, status,
			       "cannot make %s: %s; set $%s to a directory that you may write",
			       path, strerror(-status), variable);
	return 0;
}

/* Takes the name, under the pool's lock. */
static int name_claim(struct dn_pool *pool, struct dn_error *error)
{
	int status;

	do {
		status = dirs_make(dn_pool_state_file(pool, "").text, 0700, DN_STATE_VARIABLE,
				   error);
		if (status < 0)
			return status;
		status = dn_pool_lock(pool, LOCK_EX, DN_ANSWER_TIMEOUT_MS, error);
	} while (status == -ENOENT);
	if (status < 0)
		return status;
	if (!access(dn_pool_state_file(pool, DN_POOL_CONFIG).text, F_OK))
		return dn_fail(
			error, -EEXIST,
			"pool '%s' already exists%s; choose another name, or run `danaus pool "
			"destroy %s` first",
			pool->name, dn_pool_supervisor(pool) ? "" : ", but is not running",
			pool->name);
	if (!dn_pool_supervisor(pool))
		return 0;
	rmdir(dn_pool_state_file(pool, "").text);
	return dn_fail(error, -EEXIST,
		       "a pool '%s' of another state directory is running in %s; choose another "
		       "name, or another $%s",
		       pool->name, pool->places.runtime.text, DN_RUNTIME_VARIABLE);
}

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

/* The log is about to be removed with the rest, so its end goes into the message. */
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
		return dn_fail(error, status, "interrupted; the pool was not created");
	if (status < 0)
		return dn_fail(error, status,
			       "the backend %s did not answer within %d s; check that it is up and "
			       "reachable",
			       pool->config.backend_path, DN_ANSWER_TIMEOUT_MS / 1000);
	if (read(report, reason.text, sizeof(reason.text) - 1) <= 0)
		return death_explain(pool, error);
	return *reason.text ? dn_fail(error, -EIO, "%s", reason.text) : 0;
}

static int daemons_start(const struct dn_pool *pool, struct dn_error *error)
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

static int pool_build(struct dn_pool *pool, struct dn_error *error)
{
	const struct dn_backend_config backends[] = {dn_pool_backend(&pool->config),
						     pool->config.images};
	int made[DN_COUNT(backends)] = {0}, status = dn_pool_save(pool, error);

	if (!status)
		status = dirs_make(dn_pool_state_file(pool, DN_POOL_MOUNTS).text, 0700,
				   DN_STATE_VARIABLE, error);
	if (!status)
		status = dirs_make(dn_pool_state_file(pool, DN_POOL_NOTES).text, 0700,
				   DN_STATE_VARIABLE, error);
	if (!status)
		status = dirs_make(dn_pool_runtime_file(pool, "").text, 0755, DN_RUNTIME_VARIABLE,
				   error);
	if (!status)
		status = dn_pool_reserve(pool, error);
	for (size_t i = 0; status >= 0 && i < DN_COUNT(backends); i++)
		status = made[i] = dn_backend_make_dir(&backends[i], error);
	if (status >= 0)
		status = daemons_start(pool, error);
	for (size_t i = DN_COUNT(backends); status < 0 && i-- > 0;)
		if (made[i] > 0)
			rmdir(backends[i].path);
	return status;
}

static int backend_choose(struct dn_pool *pool, struct choices *choices, struct dn_error *error)
{
	struct dn_pathname data = dn_pathname("%s/data", pool->places.state.text);

	if (pool->config.ceph || pool->config.images.ceph) {
		dn_ceph_session_choose(pool, choices->session);
		pool->config.ceph_session = choices->session;
	}
	if (pool->config.backend_path)
		return 0;
	choices->backend = dn_pathname("%s/%s", data.text, pool->name);
	pool->config.backend_path = choices->backend.text;
	/* Closed to others: tenants keep set-id programs and devices in there. */
	return dirs_make(data.text, 0700, DN_STATE_VARIABLE, error);
}

int dn_pool_create(struct dn_pool *pool, const char *cgroup_parent, struct dn_error *error)
{
	const struct dn_pool_config asked = pool->config;
	struct choices choices;
	int status = dn_pool_take_cpus(pool, error);

	if (!dn_store_accepts(pool->places.state.text) ||
	    !dn_store_accepts(pool->places.runtime.text))
		return dn_fail(error, -EILSEQ, "$%s and $%s must be UTF-8; rename the directory",
			       DN_STATE_VARIABLE, DN_RUNTIME_VARIABLE);
	if (!status)
		status = dn_pool_choose_cgroups(pool, cgroup_parent, error);
	if (!status)
		status = backend_choose(pool, &choices, error);
	if (!status)
		status = name_claim(pool, error);
	if (!status) {
		status = pool_build(pool, error);
		if (status < 0)
			dn_pool_erase(pool, NULL);
	}
	if (!status) {
		dn_ceph_session_settle(pool);
		dn_event(pool, "pool-create", "created the pool, on %s:%s",
			 pool->config.ceph ? "ceph" : "dir", pool->config.backend_path);
	}
	pool->config = asked;
	return status;
}
