/* The requests that add and remove filesystem services. engine/services.c is their other half.
 *
 * The command writes the record, and both requests may be repeated.
 */
#include <string.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "service/fs.h"
#include "service/instance.h"

#define SETTLE_TIMEOUT_MS 3000

enum {
	ALREADY_SO = 1
};

static int removal_unfinished(const struct dn_fs *fs, struct dn_error *error)
{
	return dn_fail(error, -EBUSY,
		       "the service '%s' is still being removed; try again, and if it stays so, "
		       "check its backend",
		       fs->name);
}

static int fs_list(struct dn_fs *fs, struct dn_error *error)
{
	struct dn_service *service = fs->service;
	DN_GUARD(&service->lock);
	const struct dn_fs *other = service->filesystems[fs->number];

	if (other && !strcmp(other->config.backend.session, fs->config.backend.session))
		return ALREADY_SO;
	if (other || (other = dn_fs_find(service, fs->name)))
		return removal_unfinished(other, error);
	fs->state = DN_FS_OPENING;
	service->filesystems[fs->number] = fs;
	return 0;
}

static void fs_unlist(struct dn_fs *fs)
{
	DN_GUARD(&fs->service->lock);

	fs->service->filesystems[fs->number] = NULL;
	pthread_cond_broadcast(&fs->service->changed);
}

static int budget_take(struct dn_fs *fs, struct dn_error *error)
{
	uint64_t bytes = fs->config.cache_bytes;
	int status = dn_arena_set_aside(fs->service->arena, &bytes, error);
	DN_GUARD(&fs->service->lock);

	fs->config.cache_bytes = bytes;
	return status;
}

static int fs_build(struct dn_fs *fs, struct dn_error *error)
{
	int status = budget_take(fs, error);

	if (status < 0)
		return status;
	status = dn_fs_open(fs, error);
	if (status < 0) {
		dn_fs_close(fs);
		dn_arena_give_back(fs->service->arena, fs->config.cache_bytes);
	}
	return status;
}

int dn_request_service_add(struct dn_control_call *call)
{
	struct dn_service *service = call->service;
	struct dn_fs *fs;
	int number;

	if (json_unpack(call->request, "{si}", "number", &number) < 0 ||
	    number < DN_FS_NUMBER_FIRST_ADDED || number >= DN_FS_MAX)
		return dn_control_malformed(call);

	int status = dn_fs_load(service, (uint32_t)number, &fs, &call->error);

	if (status < 0)
		return status;
	dn_fs_restart_to_reach(fs);
	status = fs_list(fs, &call->error);
	if (!status && (status = fs_build(fs, &call->error)) < 0)
		fs_unlist(fs);
	if (status) {
		dn_fs_free(fs);
		return status == ALREADY_SO ? 0 : status;
	}

	DN_GUARD(&service->lock);

	fs->state = DN_FS_RUNNING;
	pthread_cond_broadcast(&service->changed);
	return 0;
}

/* With the service's lock. */
static int removal_check(struct dn_control_call *call, const char *name, const struct dn_fs *fs)
{
	const char *pool = call->service->pool.name;
	const struct dn_instance *mount = dn_instances_find_on(call->service, name);

	if (!fs)
		return ALREADY_SO;
	if (fs->state == DN_FS_REMOVING)
		return removal_unfinished(fs, &call->error);
	if (fs->number < DN_FS_NUMBER_FIRST_ADDED)
		return dn_control_malformed(call);
	if (mount)
		return dn_fail(&call->error, -EBUSY,
			       "the service '%s' is busy: it serves %s; run `danaus umount %s %s` "
			       "first",
			       name, mount->record.point, pool, mount->record.point);
	if (fs->users || fs->state == DN_FS_OPENING)
		return dn_fail(&call->error, -EBUSY,
			       "the service '%s' is busy with another command; try again when that "
			       "has finished",
			       name);
	return 0;
}

/* What is left to do for a service that is being removed. */
struct removal {
	struct dn_fs *fs; /* NULL if its own thread frees it */
	uint64_t cache_bytes;
};

static int removal_begin(struct dn_control_call *call, const char *name, struct removal *removal)
{
	struct dn_service *service = call->service;
	uint64_t deadline_ns = dn_monotonic_ns() + SETTLE_TIMEOUT_MS * DN_NS_PER_MS;
	DN_GUARD(&service->lock);
	struct dn_fs *fs;

	while ((fs = dn_fs_find(service, name)) &&
	       (fs->state == DN_FS_OPENING || fs->state == DN_FS_REMOVING) &&
	       dn_service_wait(service, deadline_ns))
		continue;
	fs = dn_fs_find(service, name);

	int status = removal_check(call, name, fs);

	if (status)
		return status;
	*removal = (struct removal){fs, fs->config.cache_bytes};
	if (fs->state == DN_FS_CONNECTING) {
		service->filesystems[fs->number] = removal->fs = NULL;
		fs->disowned = true;
	}
	fs->state = DN_FS_REMOVING;
	return 0;
}

static int fs_remove(struct dn_fs *fs, bool force, struct dn_error *error)
{
	struct dn_service *service = fs->service;
	int status = force ? 0 : dn_cache_drain(fs->cache);

	if (status < 0) {
		DN_GUARD(&service->lock);

		fs->state = DN_FS_RUNNING;
		pthread_cond_broadcast(&service->changed);
		return dn_fail(error, status,
			       "cannot write back the changes that service '%s' holds: %s; mend "
			       "its backend, or give them up with --force",
			       fs->name, strerror(-status));
	}
	dn_fs_close(fs);
	fs_unlist(fs);
	dn_fs_free(fs);
	return 0;
}

int dn_request_service_remove(struct dn_control_call *call)
{
	struct removal removal = {0};
	const char *name;
	int force;

	if (json_unpack(call->request, "{ss, sb}", "name", &name, "force", &force) < 0)
		return dn_control_malformed(call);

	int status = removal_begin(call, name, &removal);

	if (!status && removal.fs)
		status = fs_remove(removal.fs, force, &call->error);
	if (!status)
		dn_arena_give_back(call->service->arena, removal.cache_bytes);
	return status == ALREADY_SO ? 0 : status;
}
