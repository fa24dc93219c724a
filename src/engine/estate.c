#include "engine/estate.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "common/cleanup.h"
#include "engine/channel.h"
#include "engine/child.h"
#include "engine/formats.h"
#include "engine/handover.h"
#include "engine/wait.h"
#include "ring/attach.h"

/* Programs wait meanwhile. */
#define SUCCESSION_TIMEOUT_S 8

/* A POSIX lock is not inherited, and tells others our pid. It is shared so that a successor's can
 * overlap it, but a founder first makes sure of being alone. */
static int lock_take(const char *path, bool alone, struct dn_error *error)
{
	struct flock exclusive = {.l_type = F_WRLCK}, shared = {.l_type = F_RDLCK};
	int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600); /* never closed */

	if (fd < 0 || (alone && fcntl(fd, F_SETLK, &exclusive) < 0) ||
	    fcntl(fd, F_SETLK, &shared) < 0)
		return dn_fail(error, -errno, "cannot lock %s: %m; check $%s and $%s", path,
			       DN_STATE_VARIABLE, DN_RUNTIME_VARIABLE);
	return 0;
}

static int locks_take(const struct dn_pool *pool, bool alone, struct dn_error *error)
{
	int status =
		lock_take(dn_pool_state_file(pool, DN_POOL_SUPERVISOR_LOCK).text, alone, error);

	if (status < 0)
		return status;
	return lock_take(dn_pool_runtime_file(pool, DN_POOL_SUPERVISOR_LOCK).text, alone, error);
}

/* One that was inherited is replaced only if somebody has erased its name. */
static int listener_keep(struct dn_keeper *keeper, const struct dn_pool *pool, const char *file,
			 mode_t mode, const char *name)
{
	if (dn_keeper_get(keeper, name) >= 0 &&
	    !access(dn_pool_runtime_file(pool, file).text, F_OK))
		return 0;

	dn_autoclose int listener = dn_socket_listen(pool, file, mode);

	return listener < 0 ? listener : dn_keeper_put(keeper, name, listener);
}

/* Each supervisor has a beacon of its own, as only its maker can write to one. */
static int estate_complete(struct dn_estate *estate, const struct dn_pool *pool, uint32_t epoch,
			   struct dn_error *error)
{
	int status = dn_region_create(&estate->beacon, "danaus-beacon", sizeof(struct dn_beacon),
				      DN_REGION_PUBLISHED);

	if (!status) {
		((struct dn_beacon *)estate->beacon.base)->epoch = epoch;
		status = dn_keeper_put(estate->keeper, DN_KEPT_BEACON, estate->beacon.fd);
	}
	if (!status)
		status = listener_keep(estate->keeper, pool, DN_POOL_ATTACH, 0666, DN_KEPT_ATTACH);
	if (!status)
		status =
			listener_keep(estate->keeper, pool, DN_POOL_CONTROL, 0600, DN_KEPT_CONTROL);
	if (status < 0)
		return dn_fail(error, status, "cannot make the pool's sockets in %s: %s; check $%s",
			       pool->places.runtime.text, strerror(-status), DN_RUNTIME_VARIABLE);
	return 0;
}

int dn_estate_found(struct dn_estate *estate, const struct dn_pool *pool, struct dn_error *error)
{
	int status = locks_take(pool, true, error);

	if (!status)
		status = dn_formats_record(pool, 0, error);
	if (status < 0)
		return status;
	if (pool->config.private_ipc && unshare(CLONE_NEWIPC) < 0)
		return dn_fail(error, -errno,
			       "cannot make an IPC namespace: %m; run as root, or use --ipc host");
	estate->keeper = dn_keeper_create(-1);
	if (!estate->keeper)
		return dn_fail(error, -ENOMEM, "out of memory");
	return estate_complete(estate, pool, DN_FIRST_EPOCH, error);
}

int dn_estate_show(struct dn_estate *estate, int socket, unsigned timeout_s)
{
	const struct timeval timeout = {.tv_sec = timeout_s};

	setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
	return dn_keeper_hand_over(estate->keeper, socket);
}

void dn_estate_move_epoch(struct dn_estate *estate)
{
	struct dn_beacon *beacon = estate->beacon.base;

	/* Sequentially consistent: clients must see it before anything the next service does. */
	atomic_fetch_add(&beacon->epoch, 1);
}

static _Noreturn void successor_exec(const struct dn_pool *pool, const char *program, int report,
				     int socket)
{
	const int fds[] = {-1, STDOUT_FILENO,
			   STDERR_FILENO, [DN_FD_REPORT] = report, [DN_FD_KEEPER] = socket};
	struct dn_error error;

	if (setsid() < 0 || dn_child_prepare(fds, DN_COUNT(fds)) < 0)
		_exit(EXIT_FAILURE);
	execl(program, "danaus-supervisor", pool->name, DN_SUCCEED_ARGUMENT, NULL);
	dn_error_set(&error, "cannot run it: %m");
	dn_handover_report(error.text);
	_exit(EXIT_FAILURE);
}

static int acceptance_await(int report, struct dn_error *error)
{
	struct dn_error reason = {""};

	if (dn_wait_readable(report, SUCCESSION_TIMEOUT_S * 1000) < 0)
		return dn_fail(error, -ETIMEDOUT, "it did not answer");
	if (read(report, reason.text, sizeof(reason.text) - 1) <= 0)
		return dn_fail(error, -ECHILD, "it died while starting");
	return *reason.text ? dn_fail(error, -EIO, "%s", reason.text) : 0;
}

int dn_estate_bequeath(struct dn_estate *estate, const struct dn_pool *pool, const char *program,
		       struct dn_error *error)
{
	int sockets[2], pipes[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) < 0)
		return dn_fail(error, -errno, "cannot make a socket: %m");

	dn_autoclose int ours = sockets[0], theirs = sockets[1];

	if (pipe2(pipes, O_CLOEXEC) < 0)
		return dn_fail(error, -errno, "cannot make a pipe: %m");

	dn_autoclose int report = pipes[0], reporter = pipes[1];
	pid_t pid = fork();

	if (pid < 0)
		return dn_fail(error, -errno, "cannot start a process: %m");
	if (!pid)
		successor_exec(pool, program, reporter, theirs);
	dn_close_at(&reporter);
	dn_close_at(&theirs);
	/* Without the end mark, it does not accept. */
	dn_estate_show(estate, ours, SUCCESSION_TIMEOUT_S);

	int status = acceptance_await(report, error);

	/* The socket's closing is its signal to begin: by our exit, or else after its death. */
	if (status < 0)
		kill(pid, SIGKILL);
	else
		dn_take_fd(&ours);
	return status;
}

static int keeper_inherit(struct dn_estate *estate, uint32_t *epoch, struct dn_error *error)
{
	int status;

	estate->keeper = dn_keeper_create(-1);
	do
		status = estate->keeper ? dn_keeper_receive(estate->keeper, DN_FD_KEEPER) : -ENOMEM;
	while (status > 0);
	if (!status && pread(dn_keeper_get(estate->keeper, DN_KEPT_BEACON), epoch, sizeof(*epoch),
			     offsetof(struct dn_beacon, epoch)) != sizeof(*epoch))
		status = -EPROTO;
	if (status < 0)
		return dn_fail(error, status, "cannot receive what the supervisor kept: %s",
			       strerror(-status));
	return 0;
}

int dn_estate_inherit(struct dn_estate *estate, const struct dn_pool *pool, struct dn_error *error)
{
	uint32_t epoch = 0;
	/* The command has looked, but a service may have started since. */
	int status = dn_formats_compare(pool, error);

	if (status > 0)
		return dn_fail(error, -EPROTO, "this build has another %s",
			       dn_formats_name(status));
	if (!status)
		status = keeper_inherit(estate, &epoch, error);
	if (!status)
		status = estate_complete(estate, pool, epoch, error);
	if (!status)
		status = locks_take(pool, false, error);
	if (status < 0)
		return status;
	dn_handover_report("");
	while (dn_wait_readable(DN_FD_KEEPER, DN_FOR_EVER) < 0)
		continue;
	close(DN_FD_KEEPER);
	return 0;
}
