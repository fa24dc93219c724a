#include "engine/halt.h"

#include <string.h>
#include <sys/file.h>
#include <sys/pidfd.h>

#include "common/cleanup.h"
#include "common/util.h"
#include "engine/cgroup.h"
#include "engine/engine.h"
#include "engine/handover.h"
#include "engine/kernel_mount.h"
#include "engine/parked.h"
#include "engine/patience.h"
#include "engine/units.h"
#include "engine/wait.h"

enum {
	FORCE_LOCK_MS = 1000,
	FORCE_STALL_MS = 4000, /* without a byte written back */
	STOP_MS = 4000,
};

static bool means_stuck(int status)
{
	return status == -ETIME || status == -EINTR || status == -ESRCH || status == -EAGAIN;
}

static int mounts_remove(struct dn_channel *channel, bool force, struct dn_error *error)
{
	json_auto_t *records = dn_records_list(channel->pool, DN_POOL_MOUNTS);
	int result = records ? 0 : dn_fail(error, -ENOMEM, "out of memory");

	for (size_t i = json_array_size(records); i--;) {
		const char *point = dn_record_point(json_array_get(records, i));
		int status = dn_pool_unmount(channel, point, force, error);

		if (status < 0 && status != -ENXIO)
			result = status;
		if (result < 0 && (!force || means_stuck(status)))
			break;
	}
	return result;
}

/* Returns whether everything was written back. */
static bool mounts_force_out(const struct dn_pool *pool, struct dn_error *warning)
{
	/* Even --force lets a backend that is merely slow take all the data. */
	struct dn_patient_channel forced = dn_patient_channel(pool, FORCE_STALL_MS);
	struct dn_error reason;
	int status = mounts_remove(&forced.channel, true, &reason);

	dn_channel_close(&forced.channel);
	if (!status)
		return true;
	if (!means_stuck(status)) {
		*warning = reason;
		return false;
	}

	json_int_t dirty_bytes = dn_cache_figure(pool, "dirty_bytes");

	if (dirty_bytes < 0)
		dn_error_set(warning,
			     "the service was stuck; what it had not written back is lost");
	else if (!dirty_bytes)
		dn_error_set(warning, "the backend was stuck; it has all the data, but has not "
				      "confirmed that it is durable");
	else
		dn_error_set(warning, "the backend was stuck; discarded %s of unwritten data",
			     dn_size_format((uint64_t)dirty_bytes).text);
	return false;
}

/* Removing a cgroup would free its programs of the limit. */
static int programs_check(const struct dn_pool *pool, struct dn_error *error)
{
	for (int limit = 0; limit < DN_LIMITS; limit++) {
		const char *dir = pool->config.cgroups[limit];
		pid_t pid = dir ? dn_cgroup_find_stranger(dir, dn_pool_supervisor(pool)) : 0;

		if (pid)
			return dn_fail(error, -EBUSY,
				       "pool '%s' is busy: process %d still runs in it; end its "
				       "programs, or use --force",
				       pool->name, pid);
	}
	return 0;
}

static int mounts_empty(const struct dn_pool *pool, struct dn_error *error)
{
	dn_channel_auto channel = DN_CHANNEL_INIT(pool);
	int status = mounts_remove(&channel, false, error);

	/* If it died meanwhile, there is nothing more to be saved. */
	return status == -ESRCH && !dn_pool_supervisor(pool) ? 0 : status;
}

/* What remains of them once the daemons are gone only gives errors, so it is detached. An outer one
 * goes first and takes those inside it along, since no path leads through it any more. */
static int dead_mounts_detach(const struct dn_pool *pool, struct dn_error *error)
{
	json_auto_t *records = dn_records_list(pool, DN_POOL_MOUNTS);
	json_t *json;
	size_t i;

	json_array_foreach(records, i, json) {
		struct dn_mount_record record;
		int status = dn_mount_record_parse(json, &record);

		if (!status && record.fuse)
			status = dn_kernel_unmount(pool->name, record.point, record.dev, true,
						   error);
		if (status < 0)
			return status;
	}
	return 0;
}

static int supervisor_end(const struct dn_pool *pool, bool abort, struct dn_error *error)
{
	static const int signals[] = {DN_SIGNAL_STOP, DN_SIGNAL_ABORT, SIGKILL};
	dn_autoclose int supervisor = dn_pool_supervisor_open(pool, error);

	if (supervisor < 0)
		return supervisor == -ESRCH ? 0 : supervisor;
	for (size_t step = abort; step < DN_COUNT(signals); step++) {
		if (pidfd_send_signal(supervisor, signals[step], NULL, 0) < 0 && errno != ESRCH)
			break;
		pidfd_send_signal(supervisor, SIGCONT, NULL, 0);
		if (!dn_wait_readable(supervisor, STOP_MS))
			return 0;
	}
	return dn_fail(error, -EPERM,
		       "cannot end the supervisor of pool '%s'; run this as the pool's owner",
		       pool->name);
}

int dn_pool_stop_daemons(const struct dn_pool *pool, bool abort, struct dn_error *error)
{
	int status;

	/* One that was giving way has left a successor. */
	do
		status = supervisor_end(pool, abort, error);
	while (!status && dn_pool_supervisor(pool));
	return status;
}

int dn_pool_seize(struct dn_pool *pool, bool force, struct dn_error *error)
{
	int status =
		dn_pool_lock(pool, LOCK_EX, force ? FORCE_LOCK_MS : DN_ANSWER_TIMEOUT_MS, error);

	/* The command that holds the lock may be waiting for the backend. It ends with the pool. */
	if (status < 0 && !(force && status == -EBUSY))
		return status;
	status = dn_pool_load(pool, error);
	return force && status == -EBADMSG ? 0 : status;
}

int dn_pool_halt(const struct dn_pool *pool, bool force, bool *orderly, struct dn_error *warning,
		 struct dn_error *error)
{
	bool running = dn_pool_supervisor(pool);
	int status = force ? 0 : programs_check(pool, error);

	*orderly = running;
	if (!status && running && !force)
		status = mounts_empty(pool, error);
	if (!status && running && force)
		*orderly = mounts_force_out(pool, warning);
	if (!status)
		status = dn_pool_stop_daemons(pool, !*orderly, error);
	return status < 0 ? status : dead_mounts_detach(pool, error);
}

int dn_pool_vacate(const struct dn_pool *pool, struct dn_error *error)
{
	for (int limit = 0; limit < DN_LIMITS; limit++) {
		const char *dir = pool->config.cgroups[limit];
		int status = dir ? dn_cgroup_remove(dir, error) : 0;

		if (status < 0)
			return status;
	}
	/* By name, as the runtime directory may be one that holds other things too. */
	unlink(dn_pool_runtime_file(pool, DN_POOL_ATTACH).text);
	unlink(dn_pool_runtime_file(pool, DN_POOL_CONTROL).text);
	unlink(dn_pool_runtime_file(pool, DN_POOL_PRELOAD_LINK).text);
	unlink(dn_pool_runtime_file(pool, DN_POOL_SUPERVISOR_LOCK).text);
	rmdir(dn_pool_runtime_file(pool, "").text);
	return 0;
}
