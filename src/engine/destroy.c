/* Destroying a pool, whether its daemons are well, stuck or dead. The backend is never touched. */
#include <string.h>
#include <sys/file.h>
#include <sys/pidfd.h>

#include "common/cleanup.h"
#include "common/util.h"
#include "engine/ceph_session.h"
#include "engine/cgroup.h"
#include "engine/engine.h"
#include "engine/handover.h"
#include "engine/kernel_mount.h"
#include "engine/units.h"
#include "engine/wait.h"
#include "ring/sizes.h"

enum {
	FORCE_LOCK_MS = 1000,
	FORCE_STALL_MS = 4000, /* without a byte written back */
	STATUS_MS = 1000,
	STOP_MS = 4000,
};

/* Returns the saved mounts, each before those that it may be mounted on; or NULL. */
static json_t *records_load(const struct dn_pool *pool)
{
	json_t *records = json_array();

	for (uint32_t slot = 0; records && slot < DN_MOUNTS_MAX; slot++) {
		json_t *record, *other;
		size_t place;

		if (dn_mount_record_load(pool, slot, &record, NULL) < 0)
			continue;
		json_array_foreach(records, place, other)
			if (json_string_length(json_object_get(other, "mount_point")) <
			    json_string_length(json_object_get(record, "mount_point")))
				break;
		json_array_insert_new(records, place, record);
	}
	return records;
}

/* Returns one of the cache's figures, or -1 if the service does not tell. */
static json_int_t cache_figure(const struct dn_pool *pool, const char *name)
{
	json_auto_t *status = NULL;
	json_int_t figure = -1;

	if (!dn_channel_status(pool, STATUS_MS, &status, NULL))
		json_unpack(status, "{s{sI}}", "cache", name, &figure);
	return figure;
}

struct forced_channel {
	struct dn_channel channel;
	json_int_t flushed_bytes;
};

/* Even --force lets a backend that is merely slow take all the data. */
static bool write_back_advances(struct dn_channel *channel)
{
	struct forced_channel *forced = DN_CONTAINER(channel, struct forced_channel, channel);
	json_int_t before = forced->flushed_bytes;

	forced->flushed_bytes = cache_figure(channel->pool, "flushed_bytes");
	return forced->flushed_bytes > before;
}

static bool means_stuck(int status)
{
	return status == -ETIME || status == -EINTR || status == -ESRCH || status == -EAGAIN;
}

static int mounts_remove(struct dn_channel *channel, bool force, struct dn_error *error)
{
	json_auto_t *records = records_load(channel->pool);
	json_t *record;
	size_t i;
	int result = records ? 0 : dn_fail(error, -ENOMEM, "out of memory");

	json_array_foreach(records, i, record) {
		const char *point = json_string_value(json_object_get(record, "mount_point"));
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
	struct forced_channel forced = {DN_CHANNEL_INIT(pool), cache_figure(pool, "flushed_bytes")};
	struct dn_error reason;

	forced.channel.timeout_ms = FORCE_STALL_MS;
	forced.channel.patient = write_back_advances;

	int status = mounts_remove(&forced.channel, true, &reason);

	dn_channel_close(&forced.channel);
	if (!status)
		return true;
	if (!means_stuck(status)) {
		*warning = reason;
		return false;
	}

	json_int_t dirty_bytes = cache_figure(pool, "dirty_bytes");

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

/* What remains of them once the daemons are gone only gives errors, so it is detached. */
static int dead_mounts_detach(const struct dn_pool *pool, struct dn_error *error)
{
	json_auto_t *records = records_load(pool);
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

int dn_pool_stop_daemons(const struct dn_pool *pool, bool abort, struct dn_error *error)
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

int dn_pool_erase(const struct dn_pool *pool, struct dn_error *error)
{
	struct dn_pathname state = dn_pool_state_file(pool, "");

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
	dn_pathname_remove_dir(dn_pool_state_file(pool, DN_POOL_MOUNTS).text);
	dn_pathname_remove_dir(dn_pool_state_file(pool, DN_POOL_SERVICES).text);
	dn_pathname_remove_dir(dn_pool_state_file(pool, DN_POOL_NOTES).text);

	int status = dn_pathname_remove_dir(state.text);

	if (status < 0)
		return dn_fail(error, status, "cannot remove %s: %s; remove it by hand", state.text,
			       strerror(-status));
	return 0;
}

static int pool_seize(struct dn_pool *pool, bool force, struct dn_error *error)
{
	int status =
		dn_pool_lock(pool, LOCK_EX, force ? FORCE_LOCK_MS : DN_ANSWER_TIMEOUT_MS, error);

	/* The command that holds the lock may be waiting for the backend. It ends with the pool. */
	if (status < 0 && !(force && status == -EBUSY))
		return status;
	status = dn_pool_load(pool, error);
	return force && status == -EBADMSG ? 0 : status;
}

int dn_pool_destroy(struct dn_pool *pool, bool force, struct dn_error *warning,
		    struct dn_error *error)
{
	int status = pool_seize(pool, force, error);
	bool running = dn_pool_supervisor(pool), orderly = true;

	*warning->text = '\0';
	if (!status && !force)
		status = programs_check(pool, error);
	if (!status && running && !force)
		status = mounts_empty(pool, error);
	if (!status && running && force)
		orderly = mounts_force_out(pool, warning);
	if (!status)
		status = dn_pool_stop_daemons(pool, !orderly, error);
	if (!status && !(running && orderly))
		dn_ceph_session_bequeath(pool);
	if (!status)
		status = dead_mounts_detach(pool, error);
	return status < 0 ? status : dn_pool_erase(pool, error);
}
