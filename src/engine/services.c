#include "engine/services.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "engine/ceph_session.h"
#include "engine/channel.h"
#include "engine/events.h"
#include "engine/memory.h"
#include "engine/mount_record.h"
#include "engine/units.h"
#include "libservices/cache/geometry.h"
#include "libservices/path.h"
#include "ring/sizes.h"

/* Every record. A free number's has no name. */
struct roster {
	struct dn_fs_config configs[DN_FS_MAX];
	json_t *storage[DN_FS_MAX];
};

static void roster_close(struct roster *roster)
{
	for (uint32_t number = 0; number < DN_FS_MAX; number++)
		json_decref(roster->storage[number]);
}

#define roster_auto __attribute__((cleanup(roster_close))) struct roster

static int roster_load(const struct dn_pool *pool, struct roster *roster, struct dn_error *error)
{
	for (uint32_t number = 0; number < DN_FS_MAX; number++) {
		int status = dn_fs_record_load(pool, number, &roster->storage[number],
					       &roster->configs[number], error);

		if (status < 0 && status != -ENOENT)
			return status;
	}
	return 0;
}

/* Returns DN_FS_MAX if there is none. */
static uint32_t roster_find(const struct roster *roster, const char *name)
{
	uint32_t number = 0;

	while (number < DN_FS_MAX && strcmp(roster->configs[number].name ?: "", name))
		number++;
	return number;
}

static unsigned roster_added_clients(const struct roster *roster)
{
	unsigned count = 0;

	for (uint32_t number = DN_FS_NUMBER_FIRST_ADDED; number < DN_FS_MAX; number++)
		count += roster->configs[number].backend.ceph;
	return count;
}

static int share_check(uint64_t total, const struct dn_fs_config *fs, struct dn_error *error)
{
	uint64_t step = dn_segment_bytes(total), least = dn_share_min_bytes(step);

	if (fs->cache_bytes >= least)
		return 0;
	return dn_fail(error, -EINVAL,
		       "a cache of %s is divided in steps of %s, so the service '%s' must have at "
		       "least %s",
		       dn_size_format(total).text, dn_size_format(step).text, fs->name,
		       dn_size_format(least).text);
}

/* By the segments of a service that starts now: one that has been resized may still have others.
 * added may be NULL. */
static int caches_check(const struct dn_pool *pool, const struct roster *roster,
			const struct dn_fs_config *added, struct dn_error *error)
{
	uint64_t total = pool->config.cache_bytes, step = dn_segment_bytes(total);
	uint64_t least = dn_share_min_bytes(step), taken = 0;
	int status = added ? share_check(total, added, error) : 0;

	for (uint32_t number = DN_FS_NUMBER_FIRST_ADDED; !status && number < DN_FS_MAX; number++) {
		const struct dn_fs_config *fs = &roster->configs[number];

		status = fs->name ? share_check(total, fs, error) : 0;
		taken += fs->cache_bytes / step * step;
	}
	if (status < 0 || least + taken + (added ? added->cache_bytes / step * step : 0) <= total)
		return status;
	if (added)
		return dn_fail(
			error, -ENOSPC,
			"the pool's cache has only %s to spare, as the default service keeps "
			"%s; ask for less, remove another service, or give the pool a larger "
			"--cache with `danaus pool resize`",
			dn_size_format((total - dn_min(total, least + taken)) / step * step).text,
			dn_size_format(least).text);
	return dn_fail(
		error, -ENOSPC,
		"the pool's added services have %s of its cache, and the default service keeps "
		"%s; remove one, or give a --cache of at least %s",
		dn_size_format(taken).text, dn_size_format(least).text,
		dn_size_format(least + taken).text);
}

int dn_services_size_check(const struct dn_pool *pool, struct dn_error *error)
{
	roster_auto roster = {0};
	int status = roster_load(pool, &roster, error) ?: caches_check(pool, &roster, NULL, error);

	for (uint32_t number = DN_FS_NUMBER_FIRST_ADDED; !status && number < DN_FS_MAX; number++) {
		const struct dn_fs_config *fs = &roster.configs[number];

		if (fs->name &&
		    dn_memory_check(&pool->config, fs,
				    roster_added_clients(&roster) - fs->backend.ceph, NULL))
			status = dn_fail(error, -ENOSPC,
					 "a memory of %s with a cache of %s has no room for the "
					 "service '%s'; remove that, or give more --memory",
					 dn_size_format(pool->config.memory_bytes).text,
					 dn_size_format(pool->config.cache_bytes).text, fs->name);
	}
	return status;
}

int dn_overlap_check(const char *point, const char *what, const char *path, struct dn_error *error)
{
	if (path && *path && (dn_path_within(path, point) || dn_path_within(point, path)))
		return dn_fail(error, -ELOOP,
			       "the mount point %s overlaps the pool's %s, %s; choose a directory "
			       "that neither holds it nor lies in it",
			       point, what, path);
	return 0;
}

static int backend_overlap_check(const struct dn_backend_config *backend, const char *point,
				 struct dn_error *error)
{
	int status = backend->ceph ? 0 : dn_overlap_check(point, "backend", backend->path, error);

	if (!status)
		status = dn_overlap_check(point, "Ceph configuration", backend->conf, error);
	return status ?: dn_overlap_check(point, "Ceph keyring", backend->keyring, error);
}

int dn_services_overlap_check(const struct dn_pool *pool, const char *point, struct dn_error *error)
{
	roster_auto roster = {0};
	int status = roster_load(pool, &roster, error);

	for (uint32_t number = 0; !status && number < DN_FS_MAX; number++)
		status = backend_overlap_check(&roster.configs[number].backend, point, error);
	return status;
}

static int mounts_check(const struct dn_pool *pool, const struct dn_backend_config *backend,
			struct dn_error *error)
{
	int status = 0;

	for (uint32_t slot = 0; !status && slot < DN_MOUNTS_MAX; slot++) {
		json_auto_t *json = NULL;
		struct dn_mount_record record;

		if (!dn_mount_record_load(pool, slot, &json, NULL) &&
		    !dn_mount_record_parse(json, &record) && record.fuse)
			status = backend_overlap_check(backend, record.point, error);
	}
	return status;
}

/* Returns the number for a new service, or -errno. */
static int number_choose(const struct dn_pool *pool, const struct dn_fs_config *config,
			 struct dn_error *error)
{
	roster_auto roster = {0};
	int status = roster_load(pool, &roster, error);

	if (status < 0)
		return status;
	if (roster_find(&roster, config->name) < DN_FS_MAX)
		return dn_fail(error, -EEXIST,
			       "pool '%s' already has a service '%s'; choose another name, or run "
			       "`danaus service remove %s %s` first",
			       pool->name, config->name, pool->name, config->name);
	status = dn_memory_check(&pool->config, config, roster_added_clients(&roster), error);
	if (!status)
		status = caches_check(pool, &roster, config, error);
	if (status < 0)
		return status;
	for (int number = DN_FS_NUMBER_FIRST_ADDED; number < DN_FS_MAX; number++)
		if (!roster.configs[number].name)
			return number;
	return dn_fail(error, -EMFILE,
		       "the pool has %d added services, which is the most; remove one, or create "
		       "another pool",
		       DN_FS_MAX - DN_FS_NUMBER_FIRST_ADDED);
}

static int request_send(struct dn_channel *channel, const char *request, json_t *arguments,
			struct dn_error *error)
{
	int tries = 0, status;

	do
		status = dn_channel_call(channel, request, json_incref(arguments), -1, NULL, error);
	while (dn_channel_retry(status, &tries));
	json_decref(arguments);
	return status;
}

static json_t *removal_request(const char *name, bool force)
{
	return json_pack("{ss, sb}", "name", name, "force", force);
}

/* It asks twice, in case the process that answered died while the record was still pending. */
static int service_make(const struct dn_pool *pool, uint32_t number, struct dn_fs_config config,
			struct dn_error *error)
{
	dn_channel_auto channel = DN_CHANNEL_INIT(pool);
	int status = 0;

	for (int pass = 0; !status && pass < 2; pass++) {
		config.pending = !pass;
		status = dn_fs_record_save(pool, number, &config, error);
		if (!status)
			status = request_send(&channel, "service-add",
					      json_pack("{si}", "number", number), error);
	}
	if (!status)
		return 0;
	dn_fs_record_delete(pool, number);
	/* On the same connection, so that it is served after the request that it undoes. */
	dn_channel_post(&channel, "service-remove", removal_request(config.name, true), -1, NULL);
	return status;
}

int dn_pool_add_service(const struct dn_pool *pool, const struct dn_fs_config *wanted,
			struct dn_error *error)
{
	struct dn_fs_config config = *wanted;
	char session[DN_TOKEN_BYTES];
	int number = dn_pool_supervisor(pool) ? number_choose(pool, &config, error)
					      : dn_pool_stopped(pool, error);
	int status = number < 0 ? number : mounts_check(pool, &config.backend, error);
	int made = status < 0 ? status : dn_backend_make_dir(&config.backend, error);

	if (made < 0)
		return made;
	if (config.backend.ceph)
		dn_ceph_session_choose(pool, config.name, &config.backend, session);
	else
		dn_store_make_token(session);
	config.backend.session = session;
	status = service_make(pool, (uint32_t)number, config, error);
	if (status < 0 && made)
		rmdir(config.backend.path);
	if (!status && config.backend.ceph)
		dn_ceph_session_settle(pool, config.name);
	if (!status)
		dn_event(pool, "service-add", "added the service '%s', on %s:%s", config.name,
			 config.backend.ceph ? "ceph" : "dir", config.backend.path);
	return status;
}

static int service_unmake(const struct dn_pool *pool, uint32_t number,
			  const struct dn_fs_config *config, bool force, struct dn_error *error)
{
	dn_channel_auto channel = DN_CHANNEL_INIT(pool);
	struct dn_fs_config leaving = *config;

	leaving.pending = true;

	int status = dn_fs_record_save(pool, number, &leaving, error);

	if (!status)
		status = request_send(&channel, "service-remove",
				      removal_request(config->name, force), error);
	/* Without an answer it may be gone, and the record stays pending for another try. */
	if (status < 0 && status != -ETIME && status != -EINTR)
		dn_fs_record_save(pool, number, config, NULL);
	if (!status)
		dn_fs_record_delete(pool, number);
	return status;
}

int dn_pool_remove_service(const struct dn_pool *pool, const char *name, bool force,
			   struct dn_error *error)
{
	roster_auto roster = {0};
	int status = roster_load(pool, &roster, error);
	uint32_t number = roster_find(&roster, name);

	if (status < 0)
		return status;
	if (number == DN_FS_MAX)
		return dn_fail(error, -ENODEV, DN_NO_SUCH_SERVICE, pool->name, name, pool->name);
	if (number < DN_FS_NUMBER_FIRST_ADDED)
		return dn_fail(error, -EPERM,
			       "the service '%s' is part of the pool, and ends only with it", name);
	status = service_unmake(pool, number, &roster.configs[number], force, error);
	if (!status)
		dn_event(pool, "service-remove", "removed the service '%s'", name);
	return status;
}
