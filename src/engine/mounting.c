/* Mounting and unmounting, as the command sees them: it deals with the kernel, and the service with
 * the layers. The service may die at any step, and the command then starts over with the next.
 *
 * To mount, the kernel goes first. So whatever it refuses is refused before the service has created
 * anything in the backend, and a command that is killed while it waits leaves a whole mount.
 */
#include <string.h>

#include "common/cleanup.h"
#include "common/util.h"
#include "engine/containers_hooks.h"
#include "engine/engine.h"
#include "engine/kernel_mount.h"
#include "engine/services.h"
#include "engine/take_over.h"
#include "engine/wait.h"
#include "libservices/path.h"

/* The service would wait for itself if a path that it uses led through one of its mounts. */
static int overlap_check(const struct dn_pool *pool, const char *point, struct dn_error *error)
{
	struct dn_pathname service = {""};
	const struct {
		const char *what, *path;
	} needed[] = {
		{"state directory", dn_pool_state_file(pool, "").text},
		{"runtime directory", dn_pool_runtime_file(pool, "").text},
		{"service program", service.text},
	};
	int status = dn_services_overlap_check(pool, point, error);

	dn_places_own_file(DN_SERVICE_FILE, &service, NULL);
	for (size_t i = 0; !status && i < DN_COUNT(needed); i++)
		status = dn_overlap_check(point, needed[i].what, needed[i].path, error);
	return status;
}

/* Undoes a mount whose request got no reply. */
static void mount_withdraw(struct dn_channel *channel, const char *id, bool wait)
{
	int status, tries = 0;

	if (!wait) {
		/* On the same connection, so that it is served after the request that it undoes. */
		dn_channel_post(channel, "mount-withdraw", json_pack("{ss}", "id", id), -1, NULL);
		return;
	}
	do
		status = dn_channel_call(channel, "mount-withdraw", json_pack("{ss}", "id", id), -1,
					 NULL, NULL);
	while (dn_channel_retry(status, &tries));
}

static int mount_try(struct dn_channel *channel, struct dn_mount_record record,
		     struct dn_error *error)
{
	const struct dn_kernel_mount_spec kernel = {channel->pool->name, record.point,
						    record.tree.read_only, geteuid() != 0};
	char id[DN_TOKEN_BYTES];
	dn_autoclose int device = record.fuse ? dn_kernel_mount(&kernel, &record.dev, error) : -1;

	if (record.fuse && device < 0)
		return device;
	dn_store_make_token(id);
	record.id = id;

	int status = dn_channel_call(channel, "mount", dn_mount_record_to_json(&record), device,
				     NULL, error);

	if (!status)
		return 0;
	dn_close_at(&device);
	if (record.fuse)
		dn_kernel_unmount(kernel.pool, record.point, record.dev, true, NULL);
	if (status == -ECONNRESET || status == -ETIME || status == -EINTR)
		mount_withdraw(channel, id, status == -ECONNRESET);
	return status;
}

static int mount_check(const struct dn_pool *pool, const struct dn_mount_record *wanted,
		       struct dn_error *error)
{
	int status = dn_pool_supervisor(pool) ? 0 : dn_pool_stopped(pool, error);

	/* A container's mounts lie in the runtime directory, but not in the service's namespace. */
	if (!status && wanted->fuse &&
	    !dn_path_within(wanted->point, dn_pool_runtime_file(pool, DN_POOL_CONTAINERS).text))
		status = overlap_check(pool, wanted->point, error);
	if (!status && wanted->fuse)
		status = dn_kernel_mount_check(wanted->point, error);
	return status;
}

int dn_pool_take_over(const struct dn_pool *pool, const struct dn_mount_record *wanted,
		      struct dn_error *error)
{
	int status = mount_check(pool, wanted, error);

	return status < 0 ? status : dn_tree_take_over(pool, &wanted->tree, error);
}

int dn_pool_mount(const struct dn_pool *pool, const struct dn_mount_record *wanted,
		  struct dn_error *error)
{
	dn_channel_auto channel = DN_CHANNEL_INIT(pool);
	int tries = 0, status = mount_check(pool, wanted, error);

	if (status < 0)
		return status;
	do
		status = mount_try(&channel, *wanted, error);
	while (dn_channel_retry(status, &tries));
	return status;
}

static int unmount_finish(struct dn_channel *channel, struct dn_error *error)
{
	int timeout_ms = channel->timeout_ms;

	if (!channel->patient)
		channel->timeout_ms = DN_FOR_EVER;

	int status = dn_channel_call(channel, "umount-finish", json_object(), -1, NULL, error);

	channel->timeout_ms = timeout_ms;
	if (status == -EINTR)
		dn_error_set(error,
			     "interrupted; the data is not yet durable, and the service goes "
			     "on writing it back");
	return status;
}

static int unmount_try(struct dn_channel *channel, const char *point, bool force, bool *begun,
		       struct dn_error *error)
{
	json_auto_t *json = NULL;
	struct dn_mount_record record;
	int status = dn_channel_call(channel, "umount-begin",
				     json_pack("{ss, sb}", "mount_point", point, "force", force),
				     -1, &json, error);

	if (status < 0)
		return status;
	*begun = true;
	if (dn_mount_record_parse(json, &record) < 0)
		return dn_fail(error, -EPROTO, "the service's reply makes no sense; see its log");
	if (record.fuse)
		status = dn_kernel_unmount(channel->pool->name, point, record.dev, force, error);
	if (!status)
		return unmount_finish(channel, error);
	dn_channel_call(channel, "umount-cancel", json_object(), -1, NULL, NULL);
	return status;
}

int dn_pool_unmount(struct dn_channel *channel, const char *point, bool force,
		    struct dn_error *error)
{
	const char *pool = channel->pool->name;
	int status, tries = 0;
	bool begun = false;

	do
		status = unmount_try(channel, point, force, &begun, error);
	while (dn_channel_retry(status, &tries));
	if (status != -ENXIO)
		return status;
	/* The service knows no such mount. One that died just before replying had finished. */
	if (begun)
		return 0;

	/* A command that was killed just after mount(2) leaves a mount that nobody serves. */
	dev_t orphan = dn_kernel_mount_find(pool, point);

	if (orphan && access(point, F_OK) < 0 && errno == ENOTCONN)
		return dn_kernel_unmount(pool, point, orphan, true, error);
	return status;
}
