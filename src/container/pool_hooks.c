/* What becomes of a pool's containers when it stops, starts or is destroyed. All are signalled
 * before any is waited for, so that they share one grace period. */
#include <sys/pidfd.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/util.h"
#include "container/cgroups.h"
#include "container/ending.h"
#include "container/monitor.h"
#include "container/starting.h"
#include "engine/containers_hooks.h"

enum {
	/* For a process that was killed, and may be waiting for a backend that is stuck. */
	ABANDON_MS = 2000,
	STARTS_AT_ONCE = 16,
};

static const char *name_at(const json_t *names, size_t index)
{
	return json_string_value(json_array_get(names, index));
}

static void end_ask(struct dn_container *container, void *abandoning)
{
	bool abandon = *(bool *)abandoning;
	dn_autoclose int monitor = dn_container_monitor_open(container);

	if (monitor < 0 || !dn_container_is_locked(container)) {
		dn_container_signal_end(container, abandon);
		return;
	}
	dn_container_load(container, NULL);
	/* One whose container has ended is writing it back, and should go on. One that has not
	 * yet started it gives up. */
	if (abandon || !container->state.pid || dn_container_is_running(container))
		pidfd_send_signal(monitor, abandon ? DN_MONITOR_ABANDON : DN_MONITOR_SUSPEND, NULL,
				  0);
	pidfd_send_signal(monitor, SIGCONT, NULL, 0);
}

static int orderly_end(struct dn_container *container, uint64_t began_ns, struct dn_error *error)
{
	int status = dn_container_await_end(container, began_ns + DN_STOP_GRACE_MS * DN_NS_PER_MS,
					    UINT64_MAX, error);

	if (status < 0 || container->state.phase != DN_PHASE_RUNNING)
		return status;
	/* Without a pid, it had ended by itself and could not be written back. */
	return dn_container_settle(
		container, container->state.pid ? DN_PHASE_SUSPENDED : DN_PHASE_EXITED, error);
}

static int abrupt_end(struct dn_container *container, uint64_t began_ns, struct dn_error *error)
{
	int status =
		dn_container_await_end(container, 0, began_ns + ABANDON_MS * DN_NS_PER_MS, error);

	if (status == -ETIME) {
		dn_autoclose int monitor = dn_container_monitor_open(container);

		pidfd_send_signal(monitor, SIGKILL, NULL, 0);
		dn_container_signal_end(container, true);
		/* It cannot end before the service has. */
		if (dn_pool_supervisor(container->pool))
			return 0;
		status = dn_container_await_end(
			container, 0, dn_monotonic_ns() + ABANDON_MS * DN_NS_PER_MS, error);
	}
	if (status < 0)
		return status;
	if (container->state.phase == DN_PHASE_RUNNING)
		return dn_container_abandon(container, error);
	dn_container_erase_runtime(container);
	return dn_container_cgroups_clear(container, error);
}

int dn_containers_suspend(const struct dn_pool *pool, bool force, struct dn_error *error)
{
	json_auto_t *names = dn_containers_local(pool);
	bool abandon = force || !dn_pool_supervisor(pool);
	uint64_t patience_ns = abandon ? 0 : dn_monotonic_ns() + DN_STOP_GRACE_MS * DN_NS_PER_MS;
	int result = dn_containers_ask_end(pool, names, patience_ns, end_ask, &abandon, error);
	uint64_t began_ns = dn_monotonic_ns();

	for (size_t i = 0; result != -EINTR && i < json_array_size(names); i++) {
		dn_container_auto container = DN_CONTAINER_INIT(pool, name_at(names, i));
		struct dn_error reason;
		int status = (abandon ? abrupt_end : orderly_end)(&container, began_ns, &reason);

		if (status < 0)
			result = dn_fail(error, status, "%s", reason.text);
	}
	rmdir(dn_pool_runtime_file(pool, DN_POOL_CONTAINERS).text);
	return result;
}

/* Returns 1 if it is to be awaited. */
static int resume_begin(struct dn_start *start, struct dn_error *error)
{
	struct dn_container *container = &start->container;
	int status = dn_container_load(container, error);

	if (status < 0 || container->state.phase != DN_PHASE_SUSPENDED)
		return status;
	status = dn_start_again(start, error);
	/* It has been removed through another pool. */
	if (status == -ENOENT && container->lock >= 0 && !dn_container_exists(container)) {
		dn_container_erase(container);
		return 0;
	}
	return status < 0 ? status : 1;
}

static int batch_resume(const struct dn_pool *pool, const json_t *names, size_t first,
			struct dn_error *error)
{
	size_t count = dn_min(json_array_size(names) - first, STARTS_AT_ONCE);
	struct dn_start starts[STARTS_AT_ONCE];
	struct dn_error reasons[STARTS_AT_ONCE];
	int outcomes[STARTS_AT_ONCE], result = 0;

	for (size_t i = 0; i < count; i++) {
		starts[i] = (struct dn_start)DN_START_INIT(pool, name_at(names, first + i));
		outcomes[i] = resume_begin(&starts[i], &reasons[i]);
	}
	for (size_t i = 0; i < count; i++) {
		int status =
			outcomes[i] > 0 ? dn_start_await(&starts[i], &reasons[i]) : outcomes[i];

		if (status < 0 && result != -EINTR)
			result = dn_fail(error, status, "container '%s' did not start: %s",
					 starts[i].container.name, reasons[i].text);
		dn_start_close(&starts[i]);
	}
	return result;
}

int dn_containers_resume(const struct dn_pool *pool, struct dn_error *error)
{
	json_auto_t *names = dn_containers_local(pool);
	int result = 0;

	for (size_t i = 0; result != -EINTR && i < json_array_size(names); i += STARTS_AT_ONCE) {
		int status = batch_resume(pool, names, i, error);

		result = status < 0 ? status : result;
	}
	return result;
}

/* Returns one of the names, or NULL. */
static const char *running_find(const struct dn_pool *pool, const json_t *names)
{
	for (size_t i = 0; i < json_array_size(names); i++) {
		struct dn_container container = DN_CONTAINER_INIT(pool, name_at(names, i));

		dn_container_load(&container, NULL);
		if (dn_container_is_running(&container))
			return name_at(names, i);
	}
	return NULL;
}

bool dn_containers_any_running(const struct dn_pool *pool)
{
	json_auto_t *names = dn_containers_local(pool);

	return running_find(pool, names);
}

int dn_containers_discard(const struct dn_pool *pool, bool force, struct dn_error *error)
{
	json_auto_t *names = dn_containers_local(pool);
	const char *running = !force && dn_pool_supervisor(pool) ? running_find(pool, names) : NULL;

	if (running)
		return dn_fail(error, -EBUSY,
			       "pool '%s' is busy: container '%s' runs in it; stop that, or use "
			       "--force",
			       pool->name, running);
	return dn_containers_suspend(pool, force, error);
}

int dn_containers_erase(const struct dn_pool *pool, struct dn_error *error)
{
	int status = dn_containers_suspend(pool, true, error);
	json_auto_t *names = dn_containers_local(pool);

	for (size_t i = 0; !status && i < json_array_size(names); i++)
		dn_container_erase(
			&(struct dn_container)DN_CONTAINER_INIT(pool, name_at(names, i)));
	rmdir(dn_pool_state_file(pool, DN_POOL_CONTAINERS).text);
	return status;
}
