/* The request that fetches a tree into the cache. cli/warm.c sends it, with a path on the host or
 * with a tree of lower layers. */
#include <string.h>

#include "common/cleanup.h"
#include "libservices/path.h"
#include "service/instance.h"
#include "service/prefetch.h"

static bool warm_cancelled(void *call)
{
	return dn_control_abandoned(call);
}

static void warm_fetched(void *call, const struct dn_source *source, uint64_t size)
{
	dn_files_note_cached(((struct dn_control_call *)call)->service->files, source, size);
}

static int stack_warm(struct dn_control_call *call, const struct dn_stack *stack, const char *path)
{
	struct dn_cache_stats stats;

	dn_cache_get_stats(stack->lower_fs->cache, &stats);

	/* The last segment of each domain is partly empty, and filling it would start eviction. */
	struct dn_prefetch prefetch = {.layer = stack->top,
				       .path = path,
				       .room_bytes = stats.budget_bytes - stats.budget_bytes / 8,
				       .cancelled = warm_cancelled,
				       .fetched = warm_fetched,
				       .context = call};
	int status = dn_prefetch_run(&prefetch, &call->error);

	call->result =
		json_pack("{sI, sI, sI, sI}", "directories", (json_int_t)prefetch.directories,
			  "files", (json_int_t)prefetch.files, "bytes", (json_int_t)prefetch.bytes,
			  "left_out_bytes", (json_int_t)prefetch.left_bytes);
	return status;
}

static int layers_warm(struct dn_control_call *call)
{
	struct dn_stack stack = {0};
	struct dn_tree tree;

	if (dn_tree_parse(call->request, &tree) < 0 || tree.path || tree.upper)
		return dn_control_malformed(call);

	int status =
		dn_stack_open(call->service, &stack, &tree, "`danaus warm`", false, &call->error);

	if (!status)
		status = dn_stack_join(&stack, &call->error);
	if (!status)
		status = stack_warm(call, &stack, "/");
	for (size_t i = 0; !status && i < tree.lower_count; i++)
		dn_cache_branch_retain(stack.lowers[i], DN_RETAIN_ONCE);
	dn_stack_close(call->service, &stack);
	return status;
}

/* The innermost, where mounts are nested. Under the service's lock. */
static bool holds_path(const struct dn_instance *instance, const void *path)
{
	if (!dn_path_within(path, instance->record.point))
		return false;
	for (uint32_t slot = 0; slot < DN_MOUNTS_MAX; slot++) {
		const struct dn_instance *other = instance->service->instances[slot];

		if (other && dn_path_within(path, other->record.point) &&
		    strlen(other->record.point) > strlen(instance->record.point))
			return false;
	}
	return true;
}

static int mount_warm(struct dn_control_call *call, const char *path)
{
	struct dn_instance *instance;
	int status = dn_instance_hold(call->service, holds_path, path, &instance, &call->error);

	if (status < 0)
		return status;
	pthread_mutex_lock(&call->service->lock);
	instance->held_for = "warming";
	pthread_mutex_unlock(&call->service->lock);

	const char *point = instance->record.point, *within = path + strlen(point);

	if (!instance->stack.top)
		status = dn_fail(&call->error, -EIO,
				 "the mount at %s has failed; see the pool's log", point);
	else if (!instance->stack.top->stable)
		status = dn_fail(&call->error, -EINVAL,
				 "%s is a shared mount, which keeps only what is in use; mount it "
				 "with --consistency immutable or exclusive",
				 point);
	else
		status = stack_warm(call, &instance->stack, *within ? within : "/");
	dn_instance_release(instance);
	return status;
}

int dn_request_warm(struct dn_control_call *call)
{
	const char *path = json_string_value(json_object_get(call->request, "host_path"));

	return path ? mount_warm(call, path) : layers_warm(call);
}
