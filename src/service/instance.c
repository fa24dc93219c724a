#include "service/instance.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/log.h"
#include "engine/events.h"
#include "service/accounts.h"
#include "service/images.h"
#include "service/quotas.h"

/* How long to wait for another request to let go of an instance. */
#define HOLD_TIMEOUT_MS 3000

static void instance_free(struct dn_instance *instance)
{
	json_decref(instance->storage);
	free(instance);
}

static struct dn_instance *instance_new(struct dn_service *service, json_t *json)
{
	struct dn_instance *instance = calloc(1, sizeof(*instance));

	if (!instance)
		return NULL;
	instance->service = service;
	/* A copy: another thread may free it, and jansson's counts order no reads before that. */
	instance->storage = json_deep_copy(json);
	if (!dn_mount_record_parse(instance->storage, &instance->record)) {
		instance->stack.mount = instance->record.id;
		return instance;
	}
	instance_free(instance);
	return NULL;
}

/* Gives it a slot, held. */
static int instance_list(struct dn_instance *instance, struct dn_error *error)
{
	struct dn_service *service = instance->service;
	const char *point = instance->record.point;
	DN_GUARD(&service->lock);

	instance->slot = DN_MOUNTS_MAX;
	for (uint32_t slot = DN_MOUNTS_MAX; slot-- > 0;) {
		const struct dn_instance *other = service->instances[slot];

		if (!other)
			instance->slot = slot;
		else if (!strcmp(other->record.point, point))
			return dn_fail(
				error, -EBUSY,
				"the mount point %s is busy: the pool has a mount there; run "
				"`danaus umount %s %s` first",
				point, service->pool.name, point);
	}
	if (instance->slot == DN_MOUNTS_MAX)
		return dn_fail(error, -EMFILE,
			       "the pool has %d mounts, which is the most; unmount one, or create "
			       "another pool",
			       DN_MOUNTS_MAX);
	instance->held_for = "mounting";
	dn_accounts_join(instance);
	service->instances[instance->slot] = instance;
	return 0;
}

static void instance_forget(struct dn_instance *instance)
{
	struct dn_service *service = instance->service;

	dn_images_mount_release(service, &instance->record);
	dn_mount_record_delete(&service->pool, instance->slot);
	dn_hold_forget(service->keeper, instance->record.id);
	pthread_mutex_lock(&service->lock);
	service->instances[instance->slot] = NULL;
	dn_accounts_leave(instance);
	pthread_cond_broadcast(&service->changed);
	pthread_mutex_unlock(&service->lock);
	instance_free(instance);
}

static int table_enter(struct dn_instance *instance, bool resume, struct dn_error *error)
{
	const struct dn_mount_record *record = &instance->record;
	const char *origin = record->origin ?: record->id;
	const struct dn_mount_spec spec = {
		.layer = instance->stack.top,
		.flags = (record->tree.read_only ? DN_MOUNT_READ_ONLY : 0) |
			 (record->fuse ? 0 : DN_MOUNT_NO_FUSE),
		.dev = record->dev,
		.path = record->point,
		.tag = XXH3_64bits(origin, strlen(origin)),
		.resume = resume,
	};
	int status = dn_files_mount_add(instance->service->files, instance->slot, &spec);

	if (status < 0)
		return dn_fail(error, status, "cannot open the root of %s: %s; check the backend",
			       record->point, strerror(-status));
	instance->in_table = true;
	dn_arena_admit(instance->service->arena, instance->account);
	return 0;
}

static void table_leave(struct dn_instance *instance)
{
	if (instance->in_table)
		dn_files_mount_remove(instance->service->files, instance->slot);
	instance->in_table = false;
}

static int fuse_start(struct dn_instance *instance, int device, struct dn_error *error)
{
	struct dn_service *service = instance->service;
	struct dn_fuse *fuse;
	int status = dn_fuse_start(service->files, instance->slot, service->keeper, device, &fuse,
				   error);
	DN_GUARD(&service->lock);

	instance->fuse = status < 0 ? NULL : fuse;
	return status;
}

static void fuse_stop(struct dn_instance *instance)
{
	struct dn_fuse *fuse = instance->fuse;

	pthread_mutex_lock(&instance->service->lock);
	instance->fuse = NULL;
	pthread_mutex_unlock(&instance->service->lock);
	if (fuse)
		dn_fuse_stop(fuse);
}

static void instance_unhold(struct dn_instance *instance)
{
	DN_GUARD(&instance->service->lock);

	instance->held_for = NULL;
	dn_accounts_set_excused(instance, false);
	pthread_cond_broadcast(&instance->service->changed);
}

static int layers_join(struct dn_instance *instance, struct dn_error *error)
{
	int status = dn_quotas_enforce(&instance->stack, instance->record.terms.quota_bytes, error);

	return status < 0 ? status : dn_stack_join(&instance->stack, error);
}

static int instance_build(struct dn_instance *instance, struct dn_control_call *call)
{
	struct dn_service *service = instance->service;
	struct dn_error *error = &call->error;
	const struct dn_mount_record *record = &instance->record;
	int status = dn_mount_record_save(&service->pool, instance->slot, record, error);

	if (!status)
		status = dn_stack_open(service, &instance->stack, &record->tree, record->point,
				       !record->origin, error);
	if (!status)
		status = dn_images_mount_hold(service, record, error);
	/* Asked after the likeliest wait, and while the directories that we made are still empty. A
	 * command that gave up has sent mount-withdraw. One that was killed has not, and the
	 * kernel's mount is still there to be served. */
	if (!status)
		status = dn_control_superseded(call);
	if (!status && record->terms.sets_quota)
		status = dn_quotas_set(&instance->stack, record->terms.quota_bytes, error);
	if (!status)
		status = layers_join(instance, error);
	if (!status)
		status = table_enter(instance, false, error);
	if (!status && record->fuse)
		status = fuse_start(instance, call->fd, error);
	return status;
}

int dn_instance_mount(struct dn_control_call *call)
{
	struct dn_instance *instance = instance_new(call->service, call->request);

	if (!instance)
		return dn_fail(&call->error, -ENOMEM, "out of memory");

	int status = instance_list(instance, &call->error);

	if (status < 0) {
		instance_free(instance);
		return status;
	}
	status = instance_build(instance, call);
	if (!status) {
		dn_log("mounted %s", instance->record.point);
		dn_event(&call->service->pool, "mount", "mounted %s", instance->record.point);
		instance_unhold(instance);
		return 0;
	}
	dn_instance_close(instance, true);
	table_leave(instance);
	dn_stack_undo(call->service, &instance->stack);
	instance_forget(instance);
	return status;
}

static struct dn_instance *instance_find(struct dn_service *service, dn_instance_match *match,
					 const void *key)
{
	for (uint32_t slot = 0; slot < DN_MOUNTS_MAX; slot++)
		if (service->instances[slot] && match(service->instances[slot], key))
			return service->instances[slot];
	return NULL;
}

static bool service_matches(const struct dn_instance *instance, const void *name)
{
	const struct dn_tree *tree = &instance->record.tree;

	return !strcmp(dn_tree_service(tree), name) || !strcmp(dn_tree_lower_service(tree), name);
}

const struct dn_instance *dn_instances_find_on(struct dn_service *service, const char *name)
{
	return instance_find(service, service_matches, name);
}

int dn_instance_hold(struct dn_service *service, dn_instance_match *match, const void *key,
		     struct dn_instance **instance, struct dn_error *error)
{
	uint64_t deadline_ns = dn_monotonic_ns() + HOLD_TIMEOUT_MS * DN_NS_PER_MS;
	DN_GUARD(&service->lock);

	for (bool in_time = true;; in_time = dn_service_wait(service, deadline_ns)) {
		struct dn_instance *found = instance_find(service, match, key);

		if (!found)
			return -ENXIO;
		if (!found->held_for) {
			found->held_for = "unmounting";
			*instance = found;
			return 0;
		}
		if (!in_time)
			return dn_fail(
				error, -EAGAIN,
				"%s is still %s, for an earlier command; try again, and if it "
				"stays so, check the backend",
				found->record.point, found->held_for);
	}
}

bool dn_instance_detached(const struct dn_instance *instance)
{
	return instance->record.fuse && (!instance->fuse || dn_fuse_ended(instance->fuse, 0));
}

int dn_instance_close(struct dn_instance *instance, bool force)
{
	pthread_mutex_lock(&instance->service->lock);
	dn_accounts_set_excused(instance, true);
	pthread_mutex_unlock(&instance->service->lock);
	if (!instance->in_table)
		return 0;
	return dn_files_mount_close(instance->service->files, instance->slot, force);
}

void dn_instance_release(struct dn_instance *instance)
{
	if (instance->in_table)
		dn_files_mount_reopen(instance->service->files, instance->slot);
	instance_unhold(instance);
}

static int instance_sync(struct dn_instance *instance)
{
	struct dn_layer *top = instance->stack.top;

	return top ? DN_CALL(top, fsync, NULL)
		   : dn_stack_drain(&instance->stack, &instance->record.tree);
}

int dn_instance_remove(struct dn_instance *instance, bool force, struct dn_error *error)
{
	const char *point = instance->record.point;

	fuse_stop(instance);

	int status = instance_sync(instance);

	if (status < 0 && !force) {
		dn_error_set(
			error,
			"cannot write %s back: %s; mend the backend and unmount again, or give "
			"the data up with --force",
			point, strerror(-status));
		dn_instance_release(instance);
		return status;
	}
	/* This deletes the files that were unlinked while open, which must be durable too. */
	table_leave(instance);
	if (!status)
		status = instance_sync(instance);
	if (status < 0)
		dn_error_set(error,
			     "%s is unmounted, but some of its data was not written back: %s",
			     point, strerror(-status));
	dn_log("unmounted %s%s", point, status < 0 ? ", losing data" : "");
	dn_event(&instance->service->pool, "umount", "unmounted %s%s", point,
		 status < 0 ? ", losing data" : "");
	dn_stack_close(instance->service, &instance->stack);
	dn_stack_unhold(&instance->stack, &instance->record.tree);
	instance_forget(instance);
	malloc_trim(0);
	return status;
}

/* One mount that cannot be opened again must not take the others with it. */
static void instance_resume(struct dn_instance *instance)
{
	struct dn_service *service = instance->service;
	const struct dn_mount_record *record = &instance->record;
	struct dn_error error = {""};

	instance->stack.resuming = true;

	int status = dn_stack_open(service, &instance->stack, &record->tree, record->point, false,
				   &error);

	if (!status)
		status = layers_join(instance, &error);
	if (!status)
		status = table_enter(instance, true, &error);
	if (status < 0) {
		dn_log("cannot resume %s: %s", record->point, error.text);
		dn_event(&service->pool, "mount-failed", "cannot resume %s: %s", record->point,
			 error.text);
		dn_stack_close(service, &instance->stack);
		dn_fuse_abandon(service->keeper, instance->slot);
	}
	instance->stack.resuming = false;

	DN_GUARD(&service->lock);

	instance->failed = status < 0;
}

static int instance_load(struct dn_service *service, uint32_t slot, struct dn_error *error)
{
	json_auto_t *json = NULL;
	int status = dn_mount_record_load(&service->pool, slot, &json, error);

	if (status < 0)
		return status == -ENOENT ? 0 : status;

	struct dn_instance *instance = instance_new(service, json);

	if (!instance)
		return dn_fail(error, -ENOMEM, "out of memory");
	instance->slot = slot;
	instance->held_for = "recovering";

	DN_GUARD(&service->lock);

	dn_accounts_join(instance);
	service->instances[slot] = instance;
	return 0;
}

int dn_instances_load(struct dn_service *service, struct dn_error *error)
{
	int status = 0;

	for (uint32_t slot = 0; !status && slot < DN_MOUNTS_MAX; slot++)
		status = instance_load(service, slot, error);
	return status;
}

/* Until the service is ready nobody else changes the list, so these two read it without the lock.
 */
void dn_instances_resume(struct dn_service *service)
{
	for (uint32_t slot = 0; slot < DN_MOUNTS_MAX; slot++)
		if (service->instances[slot])
			instance_resume(service->instances[slot]);
}

void dn_instances_resume_fuse(struct dn_service *service)
{
	for (uint32_t slot = 0; slot < DN_MOUNTS_MAX; slot++) {
		struct dn_instance *instance = service->instances[slot];
		struct dn_error error = {""};

		if (!instance)
			continue;
		if (instance->in_table && instance->record.fuse &&
		    fuse_start(instance, -1, &error) < 0)
			dn_log("%s has lost its kernel mount: %s", instance->record.point,
			       error.text);
		instance_unhold(instance);
	}
}

/* Returns NULL for a free slot. */
static struct dn_instance *slot_hold(struct dn_service *service, uint32_t slot, const char *purpose)
{
	DN_GUARD(&service->lock);

	while (service->instances[slot] && service->instances[slot]->held_for)
		pthread_cond_wait(&service->changed, &service->lock);
	if (service->instances[slot])
		service->instances[slot]->held_for = purpose;
	return service->instances[slot];
}

int dn_instances_write_back(struct dn_service *service, struct dn_error *error)
{
	int status = 0;

	for (uint32_t slot = 0; !status && slot < DN_MOUNTS_MAX; slot++) {
		struct dn_instance *instance = slot_hold(service, slot, "syncing");

		if (!instance)
			continue;
		status = instance_sync(instance);
		if (status < 0)
			dn_error_set(error, "cannot write %s back: %s; mend the backend",
				     instance->record.point, strerror(-status));
		instance_unhold(instance);
	}
	return status;
}

size_t dn_instances_sync(struct dn_service *service)
{
	size_t count = 0;

	for (uint32_t slot = 0; slot < DN_MOUNTS_MAX; slot++) {
		struct dn_instance *instance = slot_hold(service, slot, "syncing");

		if (!instance)
			continue;
		count++;

		int status = instance_sync(instance);

		if (status < 0)
			dn_log("cannot write %s back: %s", instance->record.point,
			       strerror(-status));
	}
	return count;
}
