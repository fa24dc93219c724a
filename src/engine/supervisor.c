/* The supervisor: it holds what must outlive a pool's service, and starts another when one dies or
 * hangs.
 *
 * It has one thread, touches no backend and no mount, and sets no timer while the service is idle
 * and the pool borrows no core.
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
#include <sys/time.h>
#include <sys/wait.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/util.h"
#include "engine/child.h"
#include "engine/engine.h"
#include "engine/estate.h"
#include "engine/events.h"
#include "engine/handover.h"
#include "engine/loans.h"
#include "engine/wait.h"
#include "engine/watchdog.h"

enum {
	/* How long a killed service gets to leave the kernel, before it is taken to be stuck. */
	EXIT_GRACE_MS = 2000,
	/* A service that lives this long clears the record of those before it. */
	HEALTHY_MS = 10000,
	FREE_DEATHS = 3,
	PAUSE_FIRST_MS = 25,
	PAUSE_MAX_MS = 5000,
	/* SIGKILL and evictions come from outside, and say little about the next service's chances.
	 */
	PAUSE_MAX_KILLED_MS = 100,

	FD_OWN_PROGRAM = DN_FD_LIFELINE + 1,
};

struct service {
	pid_t pid;
	int keeper_socket;
	int lifeline;
	uint64_t started_ns;
	bool reaped;
	int wait_status;
	struct dn_watchdog watchdog;
};

struct supervisor {
	struct dn_pool pool;
	struct dn_estate estate;
	struct dn_pathname program;
	/* What program named when we started. If an upgrade has put something there that cannot
	 * read the kept state, or has left nothing, this one serves until the pool is restarted. */
	int own_program;
	bool program_foreign;
	struct dn_pathname successor; /* that a command has asked for, or "" */
	int signals;
	int report; /* until the first service has it */
	bool stopping;
	bool borrows;	 /* cores, from other pools */
	unsigned deaths; /* in quick succession */
	struct service service;
};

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
	sigaddset(&signals, DN_SIGNAL_GIVE_WAY);
	sigaddset(&signals, DN_SIGNAL_CORES);
	sigaddset(&signals, SIGALRM);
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

static int supervisor_init(struct supervisor *self, const char *name, bool succeeding,
			   struct dn_error *error)
{
	int status = dn_pool_open(&self->pool, name, error);

	descriptor_limit_raise();
	self->signals = signals_open();
	if (self->signals < 0)
		return dn_fail(error, -errno, "cannot watch for signals: %m");
	if (!status)
		status = dn_places_own_file(DN_SERVICE_FILE, &self->program, error);
	if (!status)
		status = dn_pool_take_cpus(&self->pool, error);
	if (status < 0)
		return status;
	self->own_program = open(self->program.text, O_PATH | O_CLOEXEC);
	if (!succeeding)
		return dn_estate_found(&self->estate, &self->pool, error);
	self->report = -1;
	return dn_estate_inherit(&self->estate, &self->pool, error);
}

static void program_exec(const struct supervisor *self)
{
	char *const argv[] = {"danaus-service", (char *)self->pool.name, NULL};

	fcntl(FD_OWN_PROGRAM, F_SETFD, FD_CLOEXEC);
	if (!self->program_foreign)
		execv(self->program.text, argv);
	fexecve(FD_OWN_PROGRAM, argv, environ);
}

static _Noreturn void service_exec(const struct supervisor *self, pid_t parent, int keeper_socket,
				   int lifeline)
{
	const int fds[] = {-1,
			   STDOUT_FILENO,
			   STDERR_FILENO,
			   [DN_FD_REPORT] = self->report,
			   [DN_FD_KEEPER] = keeper_socket,
			   [DN_FD_LIFELINE] = lifeline,
			   [FD_OWN_PROGRAM] = self->own_program};
	struct dn_error error;

	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent || setpgid(0, 0) < 0 ||
	    dn_child_prepare(fds, DN_COUNT(fds)) < 0)
		_exit(EXIT_FAILURE);
	setenv(DN_RESIZES_VARIABLE, self->pool.config.cpus ? DN_RESIZES_CPUSET : "", 1);
	if (!dn_pool_take_limits(&self->pool, &error)) {
		program_exec(self);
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
	self->service.pid = pid;
	self->service.keeper_socket = dn_take_fd(&ours);
	self->service.lifeline = dn_take_fd(&watched);
	self->service.started_ns = dn_monotonic_ns();
	return 0;
}

static void service_signal(const struct service *service, int number)
{
	if (service->pid && !service->reaped)
		kill(service->pid, number);
}

/* Settings that cannot be read leave us with those that we have. */
static void settings_reload(struct supervisor *self)
{
	dn_pool_auto stored = DN_POOL_INIT;

	if (dn_pool_open(&stored, self->pool.name, NULL) < 0)
		return;
	json_decref(self->pool.storage);
	self->pool.storage = json_incref(stored.storage);
	self->pool.config = stored.config;
	dn_pool_take_cpus(&self->pool, NULL);
}

/* Sets an alarm for the end of a loan's lease. Returns whether the cpuset has changed. */
static bool cores_settle(struct supervisor *self)
{
	struct dn_error error;
	unsigned left_ms;
	int status = dn_pool_settle_cores(&self->pool, &left_ms, &error);

	if (status < 0 && self->borrows)
		dn_log("cannot give borrowed cores back: %s", error.text);
	/* After a failure we may still have them. */
	self->borrows = left_ms || (status < 0 && self->borrows);
	left_ms = left_ms ?: self->borrows ? DN_LEASE_MS : 0;
	setitimer(ITIMER_REAL,
		  &(struct itimerval){.it_value = {left_ms / 1000, (long)(left_ms % 1000) * 1000}},
		  NULL);
	return status;
}

static int service_start(struct supervisor *self)
{
	settings_reload(self);
	cores_settle(self);

	unsigned hang_timeout_s = self->pool.config.hang_timeout_s;
	int status = dn_watchdog_open(&self->service.watchdog, hang_timeout_s, self->estate.keeper);

	if (!status)
		status = service_fork(self);
	if (status < 0)
		return status;
	dn_close_at(&self->report);
	/* Without the whole of it, the service would take its predecessor's state to be gone. */
	if (dn_estate_show(&self->estate, self->service.keeper_socket, hang_timeout_s) < 0)
		service_signal(&self->service, SIGKILL);
	fcntl(self->service.keeper_socket, F_SETFL, O_NONBLOCK);
	return 0;
}

/* Takes in what the service has reported so far. Returns false once there can be no more. */
static bool keeper_drain(struct supervisor *self)
{
	for (;;) {
		int status = dn_keeper_receive(self->estate.keeper, self->service.keeper_socket);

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

	for (pid_t pid; (pid = waitpid(-1, &wait_status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
		if (pid != service->pid)
			continue;
		if (WIFSTOPPED(wait_status) || WIFCONTINUED(wait_status)) {
			dn_watchdog_note_stop(&service->watchdog, WIFSTOPPED(wait_status));
			continue;
		}
		service->reaped = true;
		service->wait_status = wait_status;
	}
}

static void successor_note(struct supervisor *self, const struct signalfd_siginfo *info)
{
	struct dn_error error = {"the signal did not come from `danaus pool restart`"};

	/* With another code, the sender could have named any pid. */
	if (info->ssi_code == SI_USER &&
	    !dn_places_file_beside((pid_t)info->ssi_pid, DN_SUPERVISOR_FILE, &self->successor,
				   &error)) {
		service_signal(&self->service, SIGKILL);
		return;
	}
	*self->successor.text = '\0';
	dn_log("cannot restart the pool: %s", error.text);
}

static void signal_handle(struct supervisor *self)
{
	struct signalfd_siginfo info;

	if (read(self->signals, &info, sizeof(info)) < 0)
		return;
	if (info.ssi_signo == SIGCHLD) {
		children_reap(&self->service);
	} else if (info.ssi_signo == DN_SIGNAL_GIVE_WAY) {
		successor_note(self, &info);
	} else if (info.ssi_signo == DN_SIGNAL_CORES || info.ssi_signo == SIGALRM) {
		settings_reload(self);
		if (cores_settle(self) || info.ssi_signo == DN_SIGNAL_CORES)
			service_signal(&self->service, DN_SIGNAL_CORES);
	} else {
		self->stopping = true;
		service_signal(&self->service,
			       info.ssi_signo == DN_SIGNAL_ABORT ? SIGKILL : SIGTERM);
		service_signal(&self->service, SIGCONT);
	}
}

/* Handles signals until *done, or for timeout_ms. */
static void signals_serve(struct supervisor *self, const bool *done, unsigned timeout_ms)
{
	uint64_t end_ns = dn_monotonic_ns() + timeout_ms * DN_NS_PER_MS;

	for (uint64_t now_ns; !*done && (now_ns = dn_monotonic_ns()) < end_ns;)
		if (!dn_wait_readable(self->signals, (int)((end_ns - now_ns) / DN_NS_PER_MS) + 1))
			signal_handle(self);
}

static void service_examine(struct supervisor *self)
{
	struct service *service = &self->service;
	const char *symptom = dn_watchdog_check(&service->watchdog);

	if (!symptom)
		return;
	dn_log("service %d %s for %u s; replacing it", service->pid, symptom,
	       service->watchdog.timeout_s);
	dn_event(&self->pool, "hang", "service %d %s for %u s", service->pid, symptom,
		 service->watchdog.timeout_s);
	service_signal(service, SIGKILL);
}

static void service_watch(struct supervisor *self)
{
	struct pollfd watched[] = {{.fd = self->service.lifeline},
				   {.fd = self->service.keeper_socket, .events = POLLIN},
				   {.fd = self->signals, .events = POLLIN},
				   {.fd = self->service.watchdog.bell, .events = POLLIN}};

	while (!watched[0].revents && !self->service.reaped) {
		if (poll(watched, DN_COUNT(watched),
			 dn_watchdog_timeout_ms(&self->service.watchdog)) < 0)
			continue;
		if (watched[1].revents && !keeper_drain(self))
			watched[1].fd = -1;
		if (watched[2].revents)
			signal_handle(self);
		service_examine(self);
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
	dn_estate_move_epoch(&self->estate);

	struct dn_error end;

	if (!service->reaped)
		dn_error_set(&end, "was killed, and is stuck in the kernel");
	else if (WIFSIGNALED(service->wait_status))
		dn_error_set(&end, "ended: %s", strsignal(WTERMSIG(service->wait_status)));
	else
		dn_error_set(&end, "exited with status %d", WEXITSTATUS(service->wait_status));
	dn_log("service %d %s", service->pid, end.text);
	if (!self->stopping && !*self->successor.text)
		dn_event(&self->pool, "restart", "service %d %s", service->pid, end.text);
}

static bool service_exited_with(const struct service *service, int exit_status)
{
	return WIFEXITED(service->wait_status) && WEXITSTATUS(service->wait_status) == exit_status;
}

static unsigned pause_choose_ms(struct supervisor *self)
{
	const struct service *service = &self->service;
	bool killed =
		(WIFSIGNALED(service->wait_status) && WTERMSIG(service->wait_status) == SIGKILL) ||
		service_exited_with(service, DN_EXIT_EVICTED);

	if (service->pid && dn_monotonic_ns() - service->started_ns > HEALTHY_MS * DN_NS_PER_MS)
		self->deaths = 0;
	if (++self->deaths <= FREE_DEATHS)
		return 0;
	return dn_min((uint64_t)PAUSE_FIRST_MS << dn_min(self->deaths - FREE_DEATHS - 1, 16),
		      killed ? PAUSE_MAX_KILLED_MS : PAUSE_MAX_MS);
}

/* Runs one service to its end. Returns how long to wait before the next. */
static unsigned service_run(struct supervisor *self)
{
	int status = service_start(self);

	if (status < 0) {
		dn_log("cannot start the service: %s", strerror(-status));
	} else {
		service_watch(self);
		service_bury(self);
	}
	self->stopping |= service_exited_with(&self->service, DN_EXIT_REFUSED);
	self->program_foreign |= service_exited_with(&self->service, DN_EXIT_FOREIGN);

	unsigned pause_ms = *self->successor.text ? 0 : pause_choose_ms(self);

	dn_watchdog_close(&self->service.watchdog);
	self->service = (struct service){0};
	return pause_ms;
}

/* Returns whether a successor has the pool now. */
static bool successor_admit(struct supervisor *self)
{
	struct dn_error error;

	if (!*self->successor.text || self->stopping)
		return false;
	if (!dn_estate_bequeath(&self->estate, &self->pool, self->successor.text, &error))
		return true;
	dn_log("cannot give way to %s: %s", self->successor.text, error.text);
	*self->successor.text = '\0';
	return false;
}

static void supervise(struct supervisor *self)
{
	while (!self->stopping) {
		unsigned pause_ms = service_run(self);

		if (pause_ms && !self->stopping)
			dn_log("the service keeps dying; the next starts in %u ms", pause_ms);
		signals_serve(self, &self->stopping, pause_ms);
		if (successor_admit(self))
			return;
	}
	dn_log("pool '%s' has stopped", self->pool.name);
}

int main(int argc, char **argv)
{
	static struct supervisor self = {.report = DN_FD_REPORT};
	bool succeeding = argc == 3 && !strcmp(argv[2], DN_SUCCEED_ARGUMENT);
	struct dn_error error;

	if (argc != 2 + succeeding || fcntl(DN_FD_REPORT, F_GETFD) < 0) {
		dn_log("this program is started by `danaus pool create`");
		return 2;
	}
	if (supervisor_init(&self, argv[1], succeeding, &error) < 0) {
		dn_handover_report(error.text);
		return EXIT_FAILURE;
	}
	supervise(&self);
	return EXIT_SUCCESS;
}
