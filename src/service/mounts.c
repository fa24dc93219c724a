/* The requests that mount and unmount. engine/mounting.c is their other half.
 *
 * Unmounting takes two, because the command removes the kernel's mount between them. The connection
 * holds the instance meanwhile, so a command that dies there leaves nothing held.
 */
#include <string.h>

#include "common/cleanup.h"
#include "common/log.h"
#include "service/control.h"
#include "service/instance.h"
#include "service/snapshots.h"

/* The kernel tells us of closed files, and of the connection's end, a moment after the fact. */
#define KERNEL_END_MS 1000
#define KERNEL_POLL_MS 50

static bool id_matches(const struct dn_instance *instance, const void *id)
{
	return !strcmp(instance->record.id, id);
}

static bool point_matches(const struct dn_instance *instance, const void *point)
{
	return !strcmp(instance->record.point, point);
}

/* One that has something that the new mount needs, and was unmounted by hand or may be on its way
 * out. */
static bool leftover_matches(const struct dn_instance *instance, const void *key)
{
	const struct dn_mount_record *old = &instance->record, *wanted = key;

	return (instance->held_for || dn_instance_detached(instance)) &&
	       (!strcmp(old->point, wanted->point) || (wanted->fuse && old->dev == wanted->dev) ||
		dn_trees_conflict(instance->service, &old->tree, &wanted->tree));
}

static int leftovers_remove(struct dn_control_call *call, const struct dn_mount_record *wanted)
{
	for (;;) {
		struct dn_instance *instance;
		int status = dn_instance_hold(call->service, leftover_matches, wanted, &instance,
					      &call->error);

		if (status < 0)
			return status == -ENXIO ? 0 : status;
		dn_instance_close(instance, true);
		status = dn_instance_remove(instance, false, &call->error);
		if (status < 0)
			return status;
	}
}

int dn_request_mount(struct dn_control_call *call)
{
	struct dn_mount_record record;

	if (dn_mount_record_parse(call->request, &record) < 0 || record.fuse != (call->fd >= 0))
		return dn_control_malformed(call);

	int status = dn_control_superseded(call);

	if (!status)
		status = leftovers_remove(call, &record);
	if (!status)
		status = dn_snapshots_pin(call->service, &record.tree, call->request, &call->error);
	return status < 0 ? status : dn_instance_mount(call);
}

int dn_request_mount_withdraw(struct dn_control_call *call)
{
	struct dn_instance *instance;
	const char *id;

	if (json_unpack(call->request, "{ss}", "id", &id) < 0)
		return dn_control_malformed(call);

	int status = dn_instance_hold(call->service, id_matches, id, &instance, &call->error);

	if (status < 0)
		return status == -ENXIO ? 0 : status;
	dn_instance_close(instance, true);
	return dn_instance_remove(instance, true, &call->error);
}

int dn_request_umount_begin(struct dn_control_call *call)
{
	struct dn_connection *connection = call->connection;
	const char *pool = call->service->pool.name, *point;
	struct dn_instance *instance;
	int force;

	if (connection->unmounting ||
	    json_unpack(call->request, "{ss, sb}", "mount_point", &point, "force", &force) < 0)
		return dn_control_malformed(call);

	int status = dn_instance_hold(call->service, point_matches, point, &instance, &call->error);

	if (status == -ENXIO)
		return dn_fail(&call->error, status,
			       "pool '%s' has no mount at %s; `danaus mount %s` lists its mounts",
			       pool, point, pool);
	if (status < 0)
		return status;
	dn_back_settle(call->service->back);
	if (dn_instance_close(instance, force) < 0) {
		dn_instance_release(instance);
		return dn_fail(
			&call->error, -EBUSY,
			"%s is busy: a program of the pool has a file open there; end it, or "
			"use --force",
			point);
	}
	connection->unmounting = instance;
	connection->force = force;
	call->result = dn_mount_record_to_json(&instance->record);
	return 0;
}

static struct dn_instance *unmounting_take(struct dn_connection *connection)
{
	struct dn_instance *instance = connection->unmounting;

	connection->unmounting = NULL;
	return instance;
}

int dn_request_umount_cancel(struct dn_control_call *call)
{
	struct dn_instance *instance = unmounting_take(call->connection);

	if (!instance)
		return dn_control_malformed(call);
	dn_instance_release(instance);
	return 0;
}

/* Every mount namespace made since has a copy of the mount, mostly without knowing. So a copy
 * counts only while files are open in it. */
static bool used_elsewhere(struct dn_instance *instance)
{
	for (unsigned waited_ms = 0; waited_ms < KERNEL_END_MS; waited_ms += KERNEL_POLL_MS)
		if (!instance->fuse ||
		    !dn_files_mount_in_use(instance->service->files, instance->slot) ||
		    dn_fuse_ended(instance->fuse, KERNEL_POLL_MS))
			return false;
	return true;
}

int dn_request_umount_finish(struct dn_control_call *call)
{
	struct dn_instance *instance = unmounting_take(call->connection);
	bool force = call->connection->force;

	if (!instance)
		return dn_control_malformed(call);
	if (force || !used_elsewhere(instance))
		return dn_instance_remove(instance, force, &call->error);
	dn_error_set(&call->error,
		     "%s is busy: it is not mounted here now, but is still in use through a bind "
		     "mount or another mount namespace; end that and unmount again, or use --force",
		     instance->record.point);
	dn_instance_release(instance);
	return -EBUSY;
}

void dn_request_umount_abandon(struct dn_connection *connection)
{
	struct dn_instance *instance = unmounting_take(connection);
	struct dn_error error;

	if (!instance)
		return;
	if (!dn_instance_detached(instance))
		dn_instance_release(instance);
	else if (dn_instance_remove(instance, false, &error) < 0)
		dn_log("%s", error.text);
}
