#include "container/ending.h"

#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/util.h"
#include "container/bundle.h"
#include "container/cgroups.h"
#include "engine/engine.h"
#include "engine/events.h"
#include "engine/take_over.h"
#include "engine/wait.h"
#include "image/client.h"

enum {
	PAUSE_MS = 5,
	WAIT_MS_MAX = 1000,
	/* Each waits a few seconds for a request that is unmounting the same. */
	UNMOUNT_TRIES = 100,
};

bool dn_container_signal_end(struct dn_container *container, bool kill)
{
	dn_container_load(container, NULL);

	dn_autoclose int process = dn_container_process_open(container);

	if (process >= 0)
		pidfd_send_signal(process, kill ? SIGKILL : container->state.stop_signal, NULL, 0);
	return process >= 0;
}

int dn_containers_ask_end(const struct dn_pool *pool, json_t *names, uint64_t until_ns,
			  void (*ask)(struct dn_container *container, void *context), void *context,
			  struct dn_error *error)
{
	json_auto_t *left = json_copy(names);

	do {
		for (size_t i = json_array_size(left); i--;) {
			struct dn_container container =
				DN_CONTAINER_INIT(pool, json_string_value(json_array_get(left, i)));

			if (dn_monotonic_ns() < until_ns && dn_container_is_starting(&container))
				continue;
			ask(&container, context);
			json_array_remove(left, i);
		}
	} while (json_array_size(left) && dn_wait_readable(-1, PAUSE_MS) != -EINTR);
	return json_array_size(left) ? dn_fail(error, -EINTR, "interrupted") : 0;
}

/* Returns 1 if it was running, 0 if not, or -EINTR. */
static int process_await(struct dn_container *container, uint64_t kill_ns)
{
	dn_autoclose int process = dn_container_process_open(container);
	uint64_t now_ns = dn_monotonic_ns();
	uint64_t left_ms = now_ns < kill_ns ? (kill_ns - now_ns) / DN_NS_PER_MS + 1 : PAUSE_MS;

	if (process < 0)
		return 0;
	if (now_ns >= kill_ns)
		pidfd_send_signal(process, SIGKILL, NULL, 0);
	return dn_wait_readable(process, (int)dn_min(left_ms, WAIT_MS_MAX)) == -EINTR ? -EINTR : 1;
}

/* Longer only if it has output for a command that does not read. */
void dn_monitor_await_exit(int monitor)
{
	if (monitor >= 0)
		poll(&(struct pollfd){.fd = monitor, .events = POLLIN}, 1, WAIT_MS_MAX);
}

static bool runs_anew(const struct dn_container *container, int pid)
{
	return pid != DN_ANY_RUN && container->state.pid != pid &&
	       dn_container_is_running(container);
}

static int end_await(struct dn_container *container, int pid, uint64_t kill_ns, uint64_t give_up_ns,
		     struct dn_error *error)
{
	dn_autoclose int monitor = dn_container_monitor_open(container);

	do {
		int status = container->lock < 0 ? dn_container_lock(container, error) : 0;

		if (status == -EWOULDBLOCK)
			status = dn_container_load(container, error);
		if (status < 0)
			return status;
		if (runs_anew(container, pid))
			return -EALREADY;
		status = process_await(container, kill_ns);
		if (!status && container->lock >= 0) {
			dn_monitor_await_exit(monitor);
			return 0;
		}
		if (status == -EINTR || (!status && dn_wait_readable(-1, PAUSE_MS) == -EINTR))
			return dn_fail(error, -EINTR, "interrupted");
	} while (dn_monotonic_ns() < give_up_ns);
	return dn_fail(error, -ETIME, "container '%s' does not end; check the backend",
		       container->name);
}

int dn_container_await_end(struct dn_container *container, uint64_t kill_ns, uint64_t give_up_ns,
			   struct dn_error *error)
{
	return end_await(container, DN_ANY_RUN, kill_ns, give_up_ns, error);
}

int dn_container_await_run_end(struct dn_container *container, int pid, uint64_t kill_ns,
			       struct dn_error *error)
{
	return end_await(container, pid, kill_ns, UINT64_MAX, error);
}

/* The kernel has let go of them already. Each is tried, as each has data to save. */
static int mounts_remove(const struct dn_container *container, struct dn_error *error)
{
	dn_channel_auto channel = DN_CHANNEL_INIT(container->pool);
	int result = 0;

	for (int index = container->state.volume_count; index >= 0; index--) {
		struct dn_pathname point = dn_bundle_mount_point(container, index);
		struct dn_error reason;
		int status, tries = 0;

		do
			status = dn_pool_unmount(&channel, point.text, false, &reason);
		while (status == -EAGAIN && ++tries < UNMOUNT_TRIES);
		if (status < 0 && status != -ENXIO)
			result = dn_fail(error, status, "%s", reason.text);
		if (status == -EINTR || status == -ETIME)
			break;
	}
	return result;
}

static int phase_record(struct dn_container *container, enum dn_phase phase, struct dn_error *error)
{
	container->state.phase = phase;
	container->state.pid = 0;

	int status = dn_container_save(container, error);

	dn_container_sync(container);
	return status;
}

static int traces_clear(const struct dn_container *container, struct dn_error *error)
{
	int status = dn_container_cgroups_clear(container, error);

	if (!status && dn_pool_supervisor(container->pool))
		status = mounts_remove(container, error);
	if (!status)
		dn_container_erase_runtime(container);
	return status;
}

static int record_remove(struct dn_container *container, const char *id, struct dn_error *error)
{
	int status = dn_container_ask(container, "container-remove", json_pack("{ss*}", "id", id),
				      DN_FOR_EVER, NULL, error);
	/* One that was removed through another pool has still left its log here. */
	bool known_here = container->state.phase != DN_PHASE_NEW;

	if (!status) {
		dn_image_release(container->pool, dn_container_upper(container->name).text, NULL);
		dn_event(container->pool, "container-remove", "container %s removed",
			 container->name);
	}
	if (!status || status == -ENOENT || !known_here)
		dn_container_erase(container);
	return status == -ENOENT && known_here ? 0 : status;
}

int dn_container_settle(struct dn_container *container, enum dn_phase phase, struct dn_error *error)
{
	int status = traces_clear(container, error);

	if (status < 0) {
		dn_container_save(container, NULL);
		return status;
	}
	if (phase != DN_PHASE_EXITED || !container->state.remove_at_exit ||
	    !dn_pool_supervisor(container->pool))
		return phase_record(container, phase, error);
	status = record_remove(container, container->state.id, error);
	if (status < 0)
		phase_record(container, phase, NULL);
	return status;
}

int dn_container_abandon(struct dn_container *container, struct dn_error *error)
{
	int status = phase_record(container, DN_PHASE_SUSPENDED, error);

	if (!status)
		status = dn_container_cgroups_clear(container, error);
	if (!status)
		dn_container_erase_runtime(container);
	return status;
}

int dn_container_take_over(const struct dn_container *container, json_t *json,
			   struct dn_error *error)
{
	struct dn_pathname upper = dn_container_upper(container->name);
	struct dn_tree tree = {.path = upper.text, .consistency = DN_EXCLUSIVE};
	struct dn_container_record record = {0};
	int status = json ? dn_container_record_parse(container->name, json, &record, error) : 0;

	if (!status)
		status = dn_tree_take_over(container->pool, &tree, error);
	for (size_t i = 0; !status && i < json_array_size(record.volumes); i++) {
		dn_volume_tree(dn_container_volume(&record, i), &tree);
		if (tree.consistency == DN_EXCLUSIVE)
			status = dn_tree_take_over(container->pool, &tree, error);
	}
	return status;
}

int dn_container_remove(struct dn_container *container, const char *id, struct dn_error *error)
{
	enum dn_phase phase = container->state.phase;
	int status = phase == DN_PHASE_RUNNING || phase == DN_PHASE_SUSPENDED
			     ? traces_clear(container, error)
			     : 0;

	return status < 0 ? status : record_remove(container, id, error);
}
