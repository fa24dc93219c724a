/* A container's monitor: it starts the container, logs its output, and clears up after it.
 *
 * It has one thread, lives in the pool's cgroups, and sets no timer unless it is stopping the
 * container. monitor.h says how it is spoken to.
 */
#include "container/monitor.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/pidfd.h>
#include <sys/signalfd.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/util.h"
#include "container/boot.h"
#include "container/ending.h"
#include "container/relay.h"
#include "engine/engine.h"
#include "engine/events.h"
#include "engine/wait.h"

struct monitor {
	struct dn_pool pool;
	struct dn_container container;
	struct dn_launched launched;
	struct dn_output_log log;
	struct dn_relay relays[DN_OUTPUTS];
	int command, signals, supervisor;
	int attached;

	enum dn_phase ending; /* what its end will mean */
	bool abandoned;
	uint64_t kill_ns; /* or 0 */
};

/* Takes message's reference. */
static void command_tell(const struct monitor *self, json_t *message, int fd)
{
	dn_socket_send(self->command, message, fd);
	json_decref(message);
}

/* It may quote the runtime, which may be cut in the middle of a character. */
static json_t *text_to_json(struct dn_error *error)
{
	if (!dn_store_accepts(error->text))
		for (char *at = error->text; *at; at++)
			*at = *at & 0x80 ? '?' : *at;
	return json_string(error->text);
}

/* A container that is detached with -i reads from a pipe that stays open and silent. */
static int input_choose(const struct monitor *self, const struct dn_container_record *record)
{
	int ends[2];

	if (!record->interactive || record->terminal)
		return -1;
	if (self->attached)
		return fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
	return pipe2(ends, O_CLOEXEC) < 0 ? -1 : ends[0];
}

static int container_start(struct monitor *self, struct dn_error *error)
{
	struct dn_container *container = &self->container;
	json_auto_t *order = NULL;
	struct dn_boot boot = {0};
	json_t *record;
	int fresh;

	if (dn_socket_receive(self->command, &order, NULL) < 0 ||
	    json_unpack(order, "{so, ss, sb, sb}", "record", &record, "runtime", &boot.runtime,
			"fresh", &fresh, "attached", &self->attached) < 0)
		return dn_fail(error, -EPROTO, "the monitor got no order; install Danaus again");

	int status = dn_container_record_parse(container->name, record, &boot.record, error);

	if (!status)
		status = dn_container_monitor_announce(container, error);
	if (!status)
		status = dn_pool_enter(&self->pool, error);
	if (!status && (self->supervisor = dn_pool_supervisor_open(&self->pool, error)) < 0)
		status = self->supervisor;
	if (status < 0)
		return status;

	dn_autoclose int input = input_choose(self, &boot.record);

	boot.input = input;
	boot.fresh = fresh;
	boot.console_size = json_object_get(order, "console_size");
	return dn_container_boot(container, &boot, &self->launched, error);
}

static void start_report(struct monitor *self)
{
	struct dn_launched *launched = &self->launched;

	/* So that the command's writes fail once the container no longer reads. */
	if (!freopen("/dev/null", "r", stdin))
		dn_log("cannot open /dev/null: %m");
	dn_output_log_open(&self->log, &self->container);
	for (int i = 0; i < DN_OUTPUTS; i++) {
		int copy = DN_MONITOR_FD_OUTPUTS + i;

		if (!self->attached)
			dn_close_at(&copy);
		dn_relay_start(&self->relays[i], &self->log, i, dn_take_fd(&launched->outputs[i]),
			       copy);
	}
	dn_event(&self->pool, "container-start", "container %s started", self->container.name);
	command_tell(self, json_pack("{sb}", "terminal", launched->terminal >= 0),
		     launched->process);
	if (launched->terminal >= 0)
		command_tell(self, json_object(), launched->terminal);
	dn_container_sync(&self->container);
}

static void container_signal(const struct monitor *self, int number)
{
	pidfd_send_signal(self->launched.process, number, NULL, 0);
}

static void end_begin(struct monitor *self, int request)
{
	self->ending = request == DN_MONITOR_CANCEL ? DN_PHASE_EXITED : DN_PHASE_SUSPENDED;
	self->abandoned |= request == DN_MONITOR_ABANDON;
	if (request != DN_MONITOR_SUSPEND) {
		container_signal(self, SIGKILL);
	} else if (!self->kill_ns) {
		container_signal(self, self->container.state.stop_signal);
		self->kill_ns = dn_monotonic_ns() + DN_STOP_GRACE_MS * DN_NS_PER_MS;
	}
}

static void signal_take(struct monitor *self)
{
	struct signalfd_siginfo info;

	if (read(self->signals, &info, sizeof(info)) == sizeof(info))
		end_begin(self, (int)info.ssi_signo);
}

/* After `pool restart` there is a successor. Otherwise the root has died with the pool. */
static void supervisor_replace(struct monitor *self)
{
	dn_close_at(&self->supervisor);
	do
		self->supervisor = dn_pool_supervisor_open(&self->pool, NULL);
	while (self->supervisor == -ESRCH && dn_pool_supervisor(&self->pool));
	if (self->supervisor == -ESRCH)
		end_begin(self, DN_MONITOR_ABANDON);
}

static void command_hear(struct monitor *self)
{
	json_auto_t *message = NULL;
	int output;

	if (dn_socket_receive(self->command, &message, NULL) < 0)
		dn_close_at(&self->command);
	else if (!json_unpack(message, "{si}", "close", &output) && output >= 0 &&
		 output < DN_OUTPUTS)
		dn_close_at(&self->relays[output].from);
}

/* Kills the container if its time is up. Returns a timeout for poll(). */
static int grace_check(struct monitor *self)
{
	uint64_t now_ns = dn_monotonic_ns();

	if (self->kill_ns > now_ns)
		return (int)((self->kill_ns - now_ns) / DN_NS_PER_MS) + 1;
	if (self->kill_ns)
		container_signal(self, SIGKILL);
	return -1;
}

static void container_watch(struct monitor *self)
{
	enum {
		PROCESS = DN_OUTPUTS,
		SIGNALS,
		SUPERVISOR,
		COMMAND
	};

	for (bool ended = false; !ended;) {
		struct pollfd watched[] = {
			dn_relay_wanted(&self->relays[0]),
			dn_relay_wanted(&self->relays[1]),
			[PROCESS] = {.fd = self->launched.process, .events = POLLIN},
			[SIGNALS] = {.fd = self->signals, .events = POLLIN},
			[SUPERVISOR] = {.fd = self->supervisor, .events = POLLIN},
			[COMMAND] = {.fd = self->command, .events = POLLIN},
		};

		if (poll(watched, DN_COUNT(watched), grace_check(self)) <= 0)
			continue;
		for (int i = 0; i < DN_OUTPUTS; i++)
			if (watched[i].revents)
				dn_relay_step(&self->relays[i]);
		if (watched[SIGNALS].revents)
			signal_take(self);
		if (watched[SUPERVISOR].revents)
			supervisor_replace(self);
		if (watched[COMMAND].revents)
			command_hear(self);
		ended = watched[PROCESS].revents;
	}
}

static void container_bury(struct monitor *self)
{
	struct dn_container *container = &self->container;
	int status, exit_status = dn_launched_reap(&self->launched);
	struct dn_error error;

	for (int i = 0; i < DN_OUTPUTS; i++)
		dn_relay_drain(&self->relays[i]);
	dn_close_at(&self->log.fd);
	dn_event(&self->pool, "container-exit", "container %s ended with status %d",
		 container->name, exit_status);
	container->state.exit_status = exit_status;
	/* Should the write-back fail, this tells the next to try whether --rm applies. */
	if (self->ending == DN_PHASE_EXITED)
		container->state.pid = 0;
	/* It may have noticed the pool's death before we did. */
	if (self->abandoned || !dn_pool_supervisor(&self->pool))
		status = dn_container_abandon(container, &error);
	else
		status = dn_container_settle(container, self->ending, &error);
	if (status < 0)
		dn_log("container %s: %s", container->name, error.text);
	dn_container_unlock(container);
	for (int i = 0; i < DN_OUTPUTS; i++)
		dn_relay_finish(&self->relays[i]);
	command_tell(self,
		     json_pack("{si, so*}", "exit_status", exit_status, "error",
			       status < 0 ? text_to_json(&error) : NULL),
		     -1);
}

static int signals_open(void)
{
	sigset_t signals;

	signal(SIGPIPE, SIG_IGN);
	signal(SIGHUP, SIG_IGN);
	/* While the container starts or is written back, they end the wait instead. */
	dn_wait_catch_interrupts();
	sigemptyset(&signals);
	sigaddset(&signals, DN_MONITOR_SUSPEND);
	sigaddset(&signals, DN_MONITOR_ABANDON);
	sigaddset(&signals, DN_MONITOR_CANCEL);
	return signalfd(-1, &signals, SFD_CLOEXEC);
}

static void start_undo(struct monitor *self, enum dn_phase before)
{
	struct dn_error error;

	self->container.state.remove_at_exit = false;
	if (dn_container_settle(&self->container,
				before == DN_PHASE_SUSPENDED ? before : DN_PHASE_EXITED,
				&error) < 0)
		dn_log("container %s: %s", self->container.name, error.text);
}

int main(int argc, char **argv)
{
	static struct monitor self = {.launched = DN_LAUNCHED_INIT,
				      .command = DN_MONITOR_FD_COMMAND,
				      .ending = DN_PHASE_EXITED};
	struct dn_error error;

	if (argc != 3 || fcntl(DN_MONITOR_FD_LOCK, F_GETFD) < 0) {
		dn_log("this program is started by `danaus run`");
		return 2;
	}
	self.signals = signals_open();
	self.container = (struct dn_container){&self.pool, argv[2], DN_MONITOR_FD_LOCK, {0}};

	int status = dn_pool_open(&self.pool, argv[1], &error);

	if (!status)
		status = dn_container_load(&self.container, &error);

	enum dn_phase before = self.container.state.phase;

	if (!status)
		status = container_start(&self, &error);
	if (status < 0) {
		if (self.container.state.phase == DN_PHASE_RUNNING)
			start_undo(&self, before);
		dn_container_unlock(&self.container);
		command_tell(&self,
			     json_pack("{so, si}", "error", text_to_json(&error), "errno", -status),
			     -1);
		return EXIT_FAILURE;
	}
	start_report(&self);
	container_watch(&self);
	container_bury(&self);
	return EXIT_SUCCESS;
}
