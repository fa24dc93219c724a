/* danaus pool serve: a pool as an init system wants it, with one process that stands for it. */
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "cli/configured.h"
#include "common/cleanup.h"
#include "engine/engine.h"
#include "engine/wait.h"

#define NOTIFY_VARIABLE "NOTIFY_SOCKET"

enum {
	SERVE_CONFIG
};

/* systemd's protocol is one datagram. A name that begins with '@' is abstract. */
static void notify(const char *path, const char *state)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	dn_autoclose int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	size_t length = strnlen(path, sizeof(address.sun_path));

	memcpy(address.sun_path, path, length);
	if (*path == '@')
		*address.sun_path = '\0';
	if (length && sendto(fd, state, strlen(state), MSG_NOSIGNAL, (struct sockaddr *)&address,
			     offsetof(struct sockaddr_un, sun_path) + length) < 0)
		fprintf(stderr, "danaus: warning: cannot reach $" NOTIFY_VARIABLE ": %m\n");
}

/* A mount that fails is reported, and does not keep the pool's others from being used. */
static int bring_up(const char *name, const char *file)
{
	dn_pool_auto pool = DN_POOL_INIT;
	struct dn_error error;
	int status = dn_pool_locate(&pool, name, &error);

	if (status < 0)
		return dn_command_finish(status, &error);
	if (file && access(dn_pool_state_file(&pool, DN_POOL_CONFIG).text, F_OK) < 0)
		return dn_configured_create(file, name, NULL);
	status = dn_pool_start(&pool, &error);
	return dn_command_finish(status, &error) &&
	       (status == -EINTR || !dn_pool_supervisor(&pool));
}

/* Returns a pidfd; or -ENOENT if a command has ended the pool, or -ESRCH if it has died. The lock
 * waits out a command that is replacing the supervisor. */
static int supervisor_find(const char *name, struct dn_error *error)
{
	dn_pool_auto pool = DN_POOL_INIT;
	int status = dn_pool_locate(&pool, name, error);

	while (!status &&
	       (status = dn_pool_lock(&pool, LOCK_SH, DN_ANSWER_TIMEOUT_MS, error)) == -EBUSY)
		status = 0;
	if (!status)
		status = dn_pool_supervisor_open(&pool, error);
	if (status != -ESRCH)
		return status;
	if (access(dn_pool_runtime_file(&pool, DN_POOL_CONTROL).text, F_OK) < 0)
		return -ENOENT;
	return dn_fail(error, status, "the daemons of pool '%s' have died; see %s", name,
		       dn_pool_state_file(&pool, DN_POOL_LOG).text);
}

static int supervisors_outlast(const char *name, struct dn_error *error)
{
	for (;;) {
		dn_autoclose int supervisor = supervisor_find(name, error);
		int status =
			supervisor < 0 ? supervisor : dn_wait_readable(supervisor, DN_FOR_EVER);

		if (status < 0)
			return status;
	}
}

static int stop(const char *name, bool force)
{
	char *words[] = {(char *)name, force ? "--force" : NULL, NULL};

	return dn_command_run(&dn_command_pool_stop, words);
}

static int serve_run(const struct dn_arguments *arguments)
{
	const struct dn_pathname init = dn_pathname("%s", getenv(NOTIFY_VARIABLE) ?: "");
	const char *name = arguments->operands[0];
	struct dn_error error;

	/* Or runc would take it for a container's. */
	unsetenv(NOTIFY_VARIABLE);
	dn_wait_catch_interrupts();

	int exit_status = bring_up(name, arguments->options[SERVE_CONFIG]);

	if (exit_status)
		return exit_status;
	notify(init.text, "READY=1");

	int status = supervisors_outlast(name, &error);

	if (status != -EINTR)
		return dn_command_finish(status == -ENOENT ? 0 : status, &error);
	notify(init.text, "STOPPING=1");
	return stop(name, false) ? stop(name, true) : 0;
}

const struct dn_command dn_command_pool_serve = {
	.name = "pool serve",
	.operands = "POOL",
	.summary = "Start a pool, stay in the foreground, and stop it on a signal",
	.details = "It tells systemd when the pool is ready, and exits 1 if the daemons die.",
	.operands_min = 1,
	.operands_max = 1,
	.options = {[SERVE_CONFIG] = {"config", "FILE",
				      "create the pool from this, if there is none"}},
	.run = serve_run,
};
