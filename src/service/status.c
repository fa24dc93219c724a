/* The status request. It waits for no backend, and so answers while everything else is stuck. */
#include <string.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/escape.h"
#include "common/pulse.h"
#include "service/accounts.h"
#include "service/control.h"
#include "service/instance.h"
#include "service/privileges.h"

/* A restart usually takes less, and then the caller is spared a report without figures. */
#define READY_GRACE_MS 500
/* A call that has waited this long for a backend is stuck. */
#define STUCK_NS DN_NS_PER_S

static const char *instance_state(const struct dn_instance *instance)
{
	if (instance->held_for)
		return instance->held_for;
	if (instance->failed)
		return instance->stack.hold.lost ? "fenced" : "failed";
	return dn_instance_detached(instance) ? "detached" : "mounted";
}

static json_t *usage_describe(const struct dn_instance *instance)
{
	if (!instance->service->ready)
		return json_null();

	struct dn_cache_usage usage = dn_arena_usage(instance->service->arena, instance->account);

	return json_pack("{sI, sI, sI}", "cached_bytes", (json_int_t)usage.cached_bytes,
			 "dirty_bytes", (json_int_t)usage.dirty_bytes, "fetched_bytes",
			 (json_int_t)usage.fetched_bytes);
}

/* A container's mount points lie in a directory that has its name. */
static json_t *container_name(const char *point)
{
	struct dn_pathname dir = dn_pathname("%s", point);

	*strrchr(dir.text, '/') = '\0';
	return json_string(basename(dir.text));
}

static json_t *instance_describe(const struct dn_instance *instance)
{
	json_t *mount = dn_mount_record_to_json(&instance->record);

	json_object_del(mount, "id");
	json_object_del(mount, "dev");
	json_object_del(mount, "snapshots");
	json_object_del(mount, "origin");
	if (instance->record.container)
		json_object_set_new(mount, "container_name",
				    container_name(instance->record.point));
	json_object_set_new(mount, "state", json_string(instance_state(instance)));
	json_object_set_new(mount, "usage", dn_accounts_describe(instance));
	json_object_set_new(mount, "cache", usage_describe(instance));
	return dn_terms_describe(mount, &instance->record.terms);
}

static json_t *mounts_describe(const struct dn_service *service)
{
	json_t *mounts = json_array();

	for (uint32_t slot = 0; slot < DN_MOUNTS_MAX; slot++)
		if (service->instances[slot])
			json_array_append_new(mounts, instance_describe(service->instances[slot]));
	return mounts;
}

static json_t *hand_overs_describe(const struct dn_client_counts *counts)
{
	json_t *reasons = json_object();

	for (int reason = 0; reason < DN_REASON_COUNT; reason++)
		json_object_set_new(reasons, dn_reason_name(reason),
				    json_integer((json_int_t)counts->hand_overs[reason]));
	return reasons;
}

static json_t *cache_describe(const struct dn_cache_stats *stats)
{
	return json_pack(
		"{sI, sI, sI, sI, sI, sI, sI, sI}", "budget_bytes", (json_int_t)stats->budget_bytes,
		"used_bytes", (json_int_t)stats->used_bytes, "dirty_bytes",
		(json_int_t)stats->dirty_bytes, "dirty_limit_bytes",
		(json_int_t)stats->dirty_limit_bytes, "fetched_bytes",
		(json_int_t)stats->fetched_bytes, "flushed_bytes", (json_int_t)stats->flushed_bytes,
		"waiting_writers", (json_int_t)stats->waiting_writers, "room_waits",
		(json_int_t)stats->room_waits);
}

/* Returns NULL unless it has a session with Ceph. */
static json_t *ceph_client_describe(const struct dn_fs *fs)
{
	if (fs->state != DN_FS_RUNNING || !fs->ceph_client)
		return NULL;
	return json_pack("{sI, ss}", "id", (json_int_t)fs->ceph_client, "user",
			 fs->config.backend.id ?: "admin");
}

/* Adds its figures to the total. */
static json_t *fs_describe(const struct dn_fs *fs, struct dn_cache_stats *total)
{
	static const char *const states[] = {[DN_FS_CONNECTING] = "connecting",
					     [DN_FS_OPENING] = "connecting",
					     [DN_FS_RUNNING] = "running",
					     [DN_FS_REMOVING] = "removing",
					     [DN_FS_FAILED] = "failed"};
	const struct dn_fs_config *config = &fs->config;
	struct dn_error trouble = fs->trouble;
	struct dn_cache_stats stats = {0};

	if (fs->state == DN_FS_RUNNING)
		dn_cache_get_stats(fs->cache, &stats);
	total->used_bytes += stats.used_bytes;
	total->dirty_bytes += stats.dirty_bytes;
	total->dirty_limit_bytes += stats.dirty_limit_bytes;
	total->fetched_bytes += stats.fetched_bytes;
	total->flushed_bytes += stats.flushed_bytes;
	total->waiting_writers += stats.waiting_writers;
	total->room_waits += stats.room_waits;
	dn_store_make_acceptable(trouble.text);
	return json_pack(
		"{ss, ss, ss?, so, so?, so?, si, so?, so?}", "name", fs->name, "state",
		states[fs->state], "trouble", *trouble.text ? trouble.text : NULL, "backend",
		dn_backend_describe(&config->backend), "ceph_client", ceph_client_describe(fs),
		"memory_bytes",
		config->memory_bytes ? json_integer((json_int_t)config->memory_bytes) : NULL,
		"writeback_age_ms", config->writeback.age_ms ?: DN_WRITEBACK_AGE_DEFAULT_MS,
		"cache", fs->state == DN_FS_RUNNING ? cache_describe(&stats) : NULL, "window",
		fs->state == DN_FS_RUNNING ? json_integer(dn_sched_window_calls(fs->backend))
					   : NULL);
}

static json_t *total_describe(struct dn_arena *arena, struct dn_cache_stats *total)
{
	struct dn_arena_stats stats;

	dn_arena_get_stats(arena, 0, &stats);
	total->budget_bytes = stats.size_bytes + stats.borrowed_bytes;

	json_t *cache = cache_describe(total);

	json_object_set_new(cache, "lingering_bytes",
			    json_integer((json_int_t)stats.lingering_bytes));
	return cache;
}

static json_t *services_describe(const struct dn_service *service)
{
	struct dn_cache_stats total = {0};
	json_t *list = json_array();

	for (uint32_t number = 0; number < DN_FS_MAX; number++)
		if (service->filesystems[number])
			json_array_append_new(list,
					      fs_describe(service->filesystems[number], &total));
	return json_pack("{so, so?}", "services", list, "cache",
			 service->ready ? total_describe(service->arena, &total) : NULL);
}

static json_t *figures_describe(const struct dn_service *service)
{
	struct dn_back_stats back;

	dn_back_get_stats(service->back, &back);

	const struct dn_files_stats *files = &back.files;
	json_t *calls = json_pack("{sI, sI, sI}", "cache", (json_int_t)files->clients.calls_cache,
				  "ring", (json_int_t)files->clients.calls_ring, "fuse",
				  (json_int_t)files->calls_fuse);
	json_t *fuse = json_pack("{sI, s{sI, sI}}", "reads", (json_int_t)files->fuse_reads,
				 "passthrough", "files", (json_int_t)files->backings, "bytes",
				 (json_int_t)files->backing_bytes);

	return json_pack("{s{si, si}, so, so, so, s{sI, sI}}", "service", "clients", back.sessions,
			 "ring_threads", back.threads, "calls", calls, "fuse", fuse, "hand_overs",
			 hand_overs_describe(&files->clients), "files", "nodes",
			 (json_int_t)files->nodes, "handles", (json_int_t)files->handles);
}

/* Returns NULL if no call is stuck. */
static json_t *stuck_describe(const struct dn_service *service)
{
	uint64_t now_ns = dn_monotonic_ns();
	struct dn_pulse_wait oldest;
	unsigned count = dn_pulse_waits(now_ns - STUCK_NS, &oldest);
	char path[PATH_MAX];

	if (!count)
		return NULL;

	bool named =
		service->ready && dn_files_name(service->files, oldest.node, path, sizeof(path));

	if (named && !dn_store_accepts(path))
		dn_escape(strdupa(path), path, sizeof(path));
	return json_pack("{si, ss, ss?, sI}", "calls", count, "operation", oldest.operation, "path",
			 named ? path : NULL, "age_ms",
			 (json_int_t)((now_ns - oldest.since_ns) / DN_NS_PER_MS));
}

static json_t *service_describe(const struct dn_service *service)
{
	bool ready = service->ready;
	const char *waiting_for = dn_store_accepts(service->waiting_for.text)
					  ? service->waiting_for.text
					  : "its backend";

	return json_pack("{ss, s{si, sI, ss?}, sn, sn, sn, sn, sn, so?, so}", "state",
			 ready ? "running" : "starting", "service", "pid", getpid(), "restarts",
			 (json_int_t)service->restarts, "waiting_for", ready ? NULL : waiting_for,
			 "calls", "fuse", "hand_overs", "files", "cache", "stuck",
			 stuck_describe(service), "mounts", mounts_describe(service));
}

int dn_request_status(struct dn_control_call *call)
{
	struct dn_service *service = call->service;

	dn_service_await(service, READY_GRACE_MS, NULL);

	DN_GUARD(&service->lock);
	json_auto_t *figures = service->ready ? figures_describe(service) : json_object();

	call->result = service_describe(service);
	json_object_set_new(call->result, "confinement", dn_privileges_describe());
	if (json_object_update_recursive(call->result, figures) < 0 ||
	    json_object_update_new(call->result, services_describe(service)) < 0)
		return dn_fail(&call->error, -ENOMEM, "out of memory");
	return 0;
}
