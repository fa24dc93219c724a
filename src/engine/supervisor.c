/* The supervisor: it holds what must outlive a pool's service, and starts another when one dies.
 *
 * It has one thread, touches no backend and no mount, and sets no timer while the service lives.
 * It stays outside the pool's cgroups, where running out of memory could kill it. Whatever a
 * service reported to its keeper before dying is handed to the next.
 */
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/keeper.h"
#include "common/log.h"
#include "common/region.h"
#include "common/util.h"
#include "engine/channel.h"
#include "engine/child.h"
#include "engine/engine.h"
#include "engine/handover.h"
#include "engine/wait.h"
#include "ring/attach.h"

enum {
	/* How long a killed service gets to leave the kernel, before it is taken to be stuck. */
	EXIT_GRACE_MS = 2000,
	/* A service that lives this long clears the record of those before it. */
	HEALTHY_MS = 10000,
	FREE_DEATHS = 3,
	PAUSE_FIRST_MS = 25,
	PAUSE_MAX_MS = 5000,
	/* SIGKILL comes from outside, and says little about the next service's chances. */
	PAUSE_MAX_KILLED_MS = 100,
};

struct service {
	pid_t pid;
	int keeper_socket;
	int lifeline;
	uint64_t started_ns;
	bool reaped;
	int wait_status;
};

struct supervisor {
	struct dn_pool pool;
	struct dn_pathname program;
	struct dn_keeper *keeper;
	struct dn_region beacon;
	int signals;
	int report; /* until the first service has it */
	bool stopping;
	unsigned deaths; /* in quick succession */
	struct service service;
};

static int lock_take(const struct dn_pool *pool, struct dn_error *error)
{
	struct dn_pathname path = dn_pool_runtime_file(pool, DN_POOL_SUPERVISOR_LOCK);
	struct flock lock = {.l_type = F_WRLCK};
	/* Never closed. A POSIX lock is not inherited, and tells others our pid. */
	int fd = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

	if (fd < 0 || fcntl(fd, F_SETLK, &lock) < 0)
		return dn_fail(error, -errno, "cannot lock %s: %m; check $%s", path.text,
			       DN_RUNTIME_VARIABLE);
	return 0;
}

static int listener_keep(struct supervisor *self, const char *file, mode_t mode, const char *name)
{
	dn_autoclose int listener = dn_socket_listen(&self->pool, file, mode);

	return listener < 0 ? listener : dn_keeper_put(self->keeper, name, listener);
}

static int keeper_fill(struct supervisor *self)
{
	self->keeper = dn_keeper_create(-1);
	if (!self->keeper)
		return -ENOMEM;

	int status = dn_region_create(&self->beacon, "danaus-beacon", sizeof(struct dn_beacon),
				      DN_REGION_PUBLISHED);

	if (!status)
		status = dn_keeper_put(self->keeper, DN_KEPT_BEACON, self->beacon.fd);
	if (!status)
		status = listener_keep(self, DN_POOL_ATTACH, 0666, DN_KEPT_ATTACH);
	if (!status)
		status = listener_keep(self, DN_POOL_CONTROL, 0600, DN_KEPT_CONTROL);
	return status;
}

static int signals_open(void)
{
	sigset_t signals;

	signal(SIGPIPE, SIG_IGN);
	signal(SIGHUP, SIG_IGN);
	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, DN_SIGNAL_STOP);
	sigaddset(&signals, DN_SIGNAL_ABORT);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	return signalfd(-1, &signals, SFD_CLOEXEC);
}

/* For the service too, which inherits it: it has a descriptor for each client and open file. */
static void descriptor_limit_raise(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) < 0)
		return;
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
}

static int supervisor_init(struct supervisor *self, const char *name, struct dn_error *error)
{
	int status = dn_pool_open(&self->pool, name, error);

	descriptor_limit_raise();
	self->signals = signals_open();
	if (self->signals < 0)
		return dn_fail(error, -errno, "cannot watch for signals: %m");
	if (!status)
		status = dn_places_own_file(DN_SERVICE_FILE, &self->program, error);
	if (!status)
		status = lock_take(&self->pool, error);
	if (!status)
		status = dn_pool_take_cpus(&self->pool, error);
	if (status < 0)
		return status;
	if (self->pool.config.private_ipc && unshare(CLONE_NEWIPC) < 0)
		return dn_fail(error, -errno,
			       "cannot make an IPC namespace: %m; run as root, or use --ipc host");
	status = keeper_fill(self);
	if (status < 0)
		return dn_fail(error, status, "cannot make the pool's sockets in %s: %s; check $%s",
			       self->pool.places.runtime.text, strerror(-status),
			       DN_RUNTIME_VARIABLE);
	return 0;
}

static void epoch_move(struct supervisor *self)
{
	struct dn_beacon *beacon = self->beacon.base;

	/* Sequentially consistent: clients must see it before anything the next service does. */
	atomic_fetch_add(&beacon->epoch, 1);
}

static _Noreturn void service_exec(const struct supervisor *self, pid_t parent, int keeper_socket,
				   int lifeline)
{
	const int fds[] = {-1,
			   STDOUT_FILENO,
			   STDERR_FILENO,
			   [DN_FD_REPORT] = self->report,
			   [DN_FD_KEEPER] = keeper_socket,
			   [DN_FD_LIFELINE] = lifeline};
	struct dn_error error;

	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent || setpgid(0, 0) < 0 ||
	    dn_child_prepare(fds, DN_COUNT(fds)) < 0)
		_exit(EXIT_FAILURE);
	if (!dn_pool_take_limits(&self->pool, &error)) {
		execl(self->program.text, "danaus-service", self->pool.name, NULL);
		dn_error_set(&error, "cannot run %s: %m; build or install Danaus again",
			     self->program.text);
	}
	dn_handover_report(error.text);
	_exit(EXIT_FAILURE);
}

static int service_fork(struct supervisor *self)
{
	int sockets[2], pipes[2];
	pid_t parent = getpid();

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets) < 0)
		return -errno;

	dn_autoclose int ours = sockets[0], theirs = sockets[1];

	if (pipe2(pipes, O_CLOEXEC) < 0)
		return -errno;

	dn_autoclose int watched = pipes[0], held = pipes[1];
	pid_t pid = fork();

	if (pid < 0)
		return -errno;
	if (!pid)
		service_exec(self, parent, theirs, held);
	self->service = (struct service){.pid = pid,
					 .keeper_socket = dn_take_fd(&ours),
					 .lifeline = dn_take_fd(&watched),
					 .started_ns = dn_monotonic_ns()};
	return 0;
}

static void service_signal(const struct service *service, int number)
{
	if (service->pid && !service->reaped)
		kill(service->pid, number);
}

static int service_start(struct supervisor *self)
{
	int status = service_fork(self);

	if (status < 0)
		return status;
	dn_close_at(&self->report);
	/* Without the whole of it, the service would take its predecessor's state to be gone. */
	if (dn_keeper_hand_over(self->keeper, self->service.keeper_socket) < 0)
		service_signal(&self->service, SIGKILL);
	fcntl(self->service.keeper_socket, F_SETFL, O_NONBLOCK);
	return 0;
}

/* Takes in what the service has reported so far. Returns false once there can be no more. */
static bool keeper_drain(struct supervisor *self)
{
	for (;;) {
		int status = dn_keeper_receive(self->keeper, self->service.keeper_socket);

		if (status == -EAGAIN || status == -EPIPE)
			return status == -EAGAIN;
		if (status < 0 && status != -ECONNRESET)
			dn_log("lost a descriptor that the service wanted kept: %s",
			       strerror(-status));
	}
}

static void children_reap(struct service *service)
{
	int wait_status;

	for (pid_t pid; (pid = waitpid(-1, &wait_status, WNOHANG)) > 0;) {
		if (pid != service->pid)
			continue;
		service->reaped = true;
		service->wait_status = wait_status;
	}
}

static void signal_handle(struct supervisor *self)
{
	struct signalfd_siginfo info;

	if (read(self->signals, &info, sizeof(info)) < 0)
		return;
	if (info.ssi_signo == SIGCHLD) {
		children_reap(&self->service);
		return;
	}
	self->stopping = true;
	service_signal(&self->service, info.ssi_signo == DN_SIGNAL_ABORT ? SIGKILL : SIGTERM);
}

/* Handles signals until *done, or for timeout_ms. */
static void signals_serve(struct supervisor *self, const bool *done, unsigned timeout_ms)
{
	uint64_t end_ns = dn_monotonic_ns() + timeout_ms * DN_NS_PER_MS;

	for (uint64_t now_ns; !*done && (now_ns = dn_monotonic_ns()) < end_ns;)
		if (!dn_wait_readable(self->signals, (int)((end_ns - now_ns) / DN_NS_PER_MS) + 1))
			signal_handle(self);
}

static void service_watch(struct supervisor *self)
{
	struct pollfd watched[] = {{.fd = self->service.lifeline},
				   {.fd = self->service.keeper_socket, .events = POLLIN},
				   {.fd = self->signals, .events = POLLIN}};

	while (!watched[0].revents && !self->service.reaped) {
		if (poll(watched, DN_COUNT(watched), -1) < 0)
			continue;
		if (watched[1].revents && !keeper_drain(self))
			watched[1].fd = -1;
		if (watched[2].revents)
			signal_handle(self);
	}
}

static void service_bury(struct supervisor *self)
{
	struct service *service = &self->service;

	signals_serve(self, &service->reaped, EXIT_GRACE_MS);
	kill(-service->pid, SIGKILL); /* its helpers */
	keeper_drain(self);
	dn_close_at(&service->keeper_socket);
	dn_close_at(&service->lifeline);
	if (!service->reaped)
		dn_log("service %d was killed, and is stuck in the kernel", service->pid);
	else if (WIFSIGNALED(service->wait_status))
		dn_log("service %d ended: %s", service->pid,
		       strsignal(WTERMSIG(service->wait_status)));
	else
		dn_log("service %d exited with status %d", service->pid,
		       WEXITSTATUS(service->wait_status));
}

static unsigned pause_choose_ms(struct supervisor *self)
{
	const struct service *service = &self->service;
	bool killed =
		WIFSIGNALED(service->wait_status) && WTERMSIG(service->wait_status) == SIGKILL;

	if (service->pid && dn_monotonic_ns() - service->started_ns > HEALTHY_MS * DN_NS_PER_MS)
		self->deaths = 0;
	if (++self->deaths <= FREE_DEATHS)
		return 0;
	return dn_min((uint64_t)PAUSE_FIRST_MS << dn_min(self->deaths - FREE_DEATHS - 1, 16),
		      killed ? PAUSE_MAX_KILLED_MS : PAUSE_MAX_MS);
}

static void supervise(struct supervisor *self)
{
	epoch_move(self);
	while (!self->stopping) {
		int status = service_start(self);

		if (status < 0) {
			dn_log("cannot start the service: %s", strerror(-status));
		} else {
			service_watch(self);
			service_bury(self);
			epoch_move(self);
		}
		if (WIFEXITED(self->service.wait_status) &&
		    WEXITSTATUS(self->service.wait_status) == DN_EXIT_REFUSED)
			return;

		unsigned pause_ms = pause_choose_ms(self);

		self->service = (struct service){0};
		if (pause_ms && !self->stopping)
			dn_log("the service keeps dying; the next starts in %u ms", pause_ms);
		signals_serve(self, &self->stopping, pause_ms);
	}
}

int main(int argc, char **argv)
{
	static struct supervisor self = {.report = DN_FD_REPORT};
	struct dn_error error;

	if (argc != 2 || fcntl(DN_FD_REPORT, F_GETFD) < 0) {
		dn_log("this program is started by `danaus pool create`");
		return 2;
	}
	if (supervisor_init(&self, argv[1], &error) < 0) {
		dn_handover_report(error.text);
		return EXIT_FAILURE;
	}
	supervise(&self);
	dn_log("pool '%s' has stopped", self.pool.name);
	return EXIT_SUCCESS;
}
