#include "service/holds.h"

#include <string.h>

#include "engine/events.h"
#include "service/instance.h"
#include "service/privileges.h"

/* The exclusive directory that the instance has on fs, or NULL. */
static const char *held_path(const struct dn_instance *instance, const struct dn_fs *fs)
{
	const struct dn_tree *tree = instance ? &instance->record.tree : NULL;

	return tree && !strcmp(dn_tree_service(tree), fs->name) ? dn_tree_exclusive_path(tree)
								: NULL;
}

static void holds_suspend(struct dn_fs *fs)
{
	for (uint32_t slot = 0; slot < DN_MOUNTS_MAX; slot++)
		if (held_path(fs->service->instances[slot], fs))
			dn_hold_suspend(&fs->service->instances[slot]->stack.hold);
}

/* One with mounts is needed, and nobody changes the list of them until those are open. */
int dn_holds_resume(struct dn_fs *fs, struct dn_error *error)
{
	int status = 0;

	for (uint32_t slot = 0; fs->needed && !status && slot < DN_MOUNTS_MAX; slot++) {
		struct dn_instance *instance = fs->service->instances[slot];
		const char *path = held_path(instance, fs);

		if (!path)
			continue;

		const struct dn_hold_request request = {
			.path = path, .user = instance->record.point, .mount = instance->record.id};

		status = dn_hold_resume(&fs->owner, &request, &instance->stack.hold, error);
	}
	if (status < 0)
		holds_suspend(fs);
	return status;
}

bool dn_holds_cover(void *context, uint64_t tree)
{
	const struct dn_fs *fs = context;

	for (uint32_t slot = 0; slot < DN_MOUNTS_MAX; slot++) {
		const struct dn_instance *instance = fs->service->instances[slot];
		const char *path = held_path(instance, fs);

		if (path && dn_cache_tree_tag(path) == tree && !instance->stack.hold.lost)
			return true;
	}
	return false;
}

/* Evicting takes a client of its own, which reads the configuration and the keyring afresh. */
static int eviction_check(const struct dn_fs *fs, struct dn_error *error)
{
	if (!fs->config.backend.ceph || !dn_privileges_lack(&fs->config.backend))
		return 0;
	return dn_fail(
		error, -EACCES,
		"the Ceph configuration or keyring has been replaced, and the service may "
		"read only the old one; run `danaus pool restart %s`, and take the tree over "
		"again",
		fs->service->pool.name);
}

/* A mount that would fail anyway must not cost the holder its tree. So this opens what it can, and
 * acts only if a holder is all that is in the way. */
int dn_request_take_over(struct dn_control_call *call)
{
	struct dn_service *service = call->service;
	struct dn_stack stack = {0};
	struct dn_tree tree;
	struct dn_fs *fs;

	if (dn_tree_parse(call->request, &tree) < 0 || !dn_tree_exclusive_path(&tree))
		return dn_control_malformed(call);

	int status = dn_stack_open(service, &stack, &tree, "a take-over", false, &call->error);

	dn_stack_close(service, &stack);
	if (status != DN_HELD || dn_control_abandoned(call))
		return 0;
	status = dn_fs_get(service, dn_tree_service(&tree), &fs, &call->error);
	if (status < 0)
		return status;
	status = eviction_check(fs, &call->error);
	if (!status)
		status = dn_owner_take_over(&fs->owner, dn_tree_exclusive_path(&tree),
					    &call->result, &call->error);
	dn_fs_put(service, fs);
	return status;
}
