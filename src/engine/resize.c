/* service/resize.c has the other half.
 *
 * The stored settings decide, since a service or a supervisor may start at any moment. Before they
 * change, all that can refuse is tried: the service shrinks on trial, which lasts only as long as
 * our connection. The memory limit rises before the cache grows, and falls after it has shrunk. So
 * a command that is killed leaves the limit too high at worst, and may simply be repeated.
 */
#include "engine/resize.h"

#include <string.h>

#include "common/cleanup.h"
#include "common/util.h"
#include "engine/cgroup_live.h"
#include "engine/containers_hooks.h"
#include "engine/engine.h"
#include "engine/events.h"
#include "engine/gauge.h"
#include "engine/loans.h"
#include "engine/memory.h"
#include "engine/patience.h"
#include "engine/reserve.h"
#include "engine/services.h"
#include "engine/units.h"

enum {
	/* Without a byte written back. More than the service takes to say that it is not ready. */
	STALL_MS = 11000,
	/* The supervisor closes freed segments a moment after the service. */
	ROOM_TRIES = 10,
	ROOM_PAUSE_US = 20000,
};

/* For the calls in progress, beside what is in use now. */
#define MARGIN_BYTES (4 * DN_MIB)

struct resize {
	struct dn_pool *pool; /* with the new config */
	struct dn_pool_config old;
	bool share_cpus;
	struct dn_patient_channel service;
	struct dn_gauge gauge; /* its last */
	bool saved;
};

static bool gains(const struct resize *resize, enum dn_limit limit)
{
	return resize->pool->config.cgroups[limit] && !resize->old.cgroups[limit];
}

static bool gains_any(const struct resize *resize)
{
	return gains(resize, DN_LIMIT_CPUS) || gains(resize, DN_LIMIT_MEMORY);
}

/* NULL if there is none, as while the pool is stopped. */
static const char *memory_cgroup(const struct dn_pool_config *config)
{
	const char *dir = config->cgroups[DN_LIMIT_MEMORY];

	return dir && !access(dir, F_OK) ? dir : NULL;
}

static int memory_apply(const struct dn_pool_config *config, struct dn_error *error)
{
	const char *dir = memory_cgroup(config);

	return dir ? dn_cgroup_change_memory(dir, config->memory_bytes, error) : 0;
}

/* Takes the reference of arguments. */
static int service_ask(struct resize *resize, const char *request, json_t *arguments,
		       struct dn_error *error)
{
	json_auto_t *kept = arguments, *result = NULL;
	int status, tries = 0;

	do
		status = dn_channel_call(&resize->service.channel, request, json_incref(kept), -1,
					 &result, error);
	while (dn_channel_retry(status, &tries));
	if (status == -ETIME || status == -EINTR)
		dn_channel_close(&resize->service.channel);
	if (status == -EBADMSG || (!status && dn_gauge_parse(result, &resize->gauge) < 0))
		return dn_fail(error, -EPROTO,
			       "pool '%s' runs a version of Danaus that cannot resize; run `danaus "
			       "pool restart %s` first",
			       resize->pool->name, resize->pool->name);
	return status;
}

static bool tightens(const struct resize *resize)
{
	const struct dn_pool_config *config = &resize->pool->config;

	return gains(resize, DN_LIMIT_MEMORY) || config->memory_bytes < resize->old.memory_bytes ||
	       config->cache_bytes > resize->old.cache_bytes;
}

/* Whether the memory would do once the cache is full. Until the service has shrunk, it is taken to
 * need no more than an idle one. */
static int room_check(const struct resize *resize, bool shrunk, struct dn_error *error)
{
	const struct dn_pool_config *config = &resize->pool->config;
	const char *dir = memory_cgroup(config);
	uint64_t used, cached = dn_gauge_cache_bytes(&resize->gauge);
	uint64_t heap = shrunk ? 0 : (uint64_t)resize->gauge.heap_bytes;
	uint64_t cache = shrunk ? dn_max(config->cache_bytes, cached) : config->cache_bytes;

	if (!dir || !tightens(resize) || dn_cgroup_firm_memory(dir, &used) < 0)
		return 0;
	used -= dn_min(used, cached + heap);
	if (used + cache + MARGIN_BYTES <= config->memory_bytes)
		return 0;
	if (used + config->cache_bytes + MARGIN_BYTES <= config->memory_bytes)
		return dn_fail(error, -EBUSY,
			       "idle programs still map %s of the cache, which %s of memory has no "
			       "room for; they let go at their next file call, or when they end",
			       dn_size_format((uint64_t)resize->gauge.lingering_bytes).text,
			       dn_size_format(config->memory_bytes).text);
	return dn_fail(
		error, -EBUSY,
		"pool '%s' has %s of memory in use, and with a cache of %s that does not fit "
		"in %s; end some of its programs, or give more --memory or less --cache",
		resize->pool->name, dn_size_format(used).text,
		dn_size_format(config->cache_bytes).text,
		dn_size_format(config->memory_bytes).text);
}

static int room_await(struct resize *resize, struct dn_error *error)
{
	int status = room_check(resize, true, error);

	for (int tries = 1; status == -EBUSY && tries < ROOM_TRIES; tries++) {
		usleep(ROOM_PAUSE_US);
		status = service_ask(resize, "gauge", json_object(), error);
		if (status < 0)
			break;
		status = room_check(resize, true, error);
	}
	return status;
}

/* Has the service give up what it must, and keeps it from taking more. */
static int service_try(struct resize *resize, struct dn_error *error)
{
	const struct dn_pool_config *config = &resize->pool->config;
	uint64_t cache_bytes = dn_min(config->cache_bytes, resize->old.cache_bytes);
	int status = service_ask(resize, "gauge", json_object(), error);

	if (!status)
		status = room_check(resize, false, error);
	if (status < 0 || (!tightens(resize) && cache_bytes == resize->old.cache_bytes))
		return status;
	status = service_ask(resize, "resize",
			     json_pack("{sI, sI}", "memory_bytes", (json_int_t)config->memory_bytes,
				       "cache_bytes", (json_int_t)cache_bytes),
			     error);
	/* It takes a new service, and then room is checked. */
	return status == -ERANGE ? 0 : status ?: room_await(resize, error);
}

/* Has the service take up the stored settings; or replaces it, if its cache is cut in segments that
 * cannot make up the size. */
static int service_commit(struct resize *resize, struct dn_error *error)
{
	int status = service_ask(resize, "resize", json_object(), error);

	if (status != -ERANGE)
		return status;
	status = dn_pool_restart(resize->pool, false, error);
	dn_channel_close(&resize->service.channel);
	return status ?: service_ask(resize, "resize", json_object(), error);
}

static int cores_apply(const struct dn_pool *pool, struct dn_error *error)
{
	pid_t supervisor = dn_pool_supervisor(pool);
	int status = dn_pool_settle_cores(pool, NULL, error);
	cpu_set_t cpus;

	if (status < 0 || supervisor <= 0 || !pool->config.cpus)
		return status < 0 ? status : 0;
	if (!dn_cpus_parse(pool->config.cpus, &cpus) &&
	    sched_setaffinity(supervisor, sizeof(cpus), &cpus) < 0 && errno != ESRCH)
		return dn_fail(error, -errno,
			       "cannot move the supervisor to cores %s: %m; choose cores of the "
			       "cpuset in which the pool was started",
			       pool->config.cpus);
	dn_pool_announce_cores(pool);
	return 0;
}

static int settings_save(struct resize *resize, struct dn_error *error)
{
	int status = dn_pool_save_cores(resize->pool, resize->old.cpus, resize->share_cpus, error);

	resize->saved = !status;
	return status;
}

/* Memory that the service has is charged where it was taken, so a new limit takes a new service. */
static int limits_enter(struct resize *resize, struct dn_error *warning, struct dn_error *error)
{
	int status = dn_pool_restart(resize->pool, false, error);

	dn_channel_close(&resize->service.channel);
	if (!status && !dn_pool_gather_programs(resize->pool, &resize->old))
		dn_error_set(warning, "programs that were running already stay outside the new "
				      "limit, as nothing marks them as the pool's");
	return status;
}

static int running_resize(struct resize *resize, struct dn_error *warning, struct dn_error *error)
{
	struct dn_pool *pool = resize->pool;
	bool rises =
		resize->old.memory_bytes && pool->config.memory_bytes > resize->old.memory_bytes;
	int status = service_try(resize, error);

	if (!status && rises)
		status = memory_apply(&pool->config, error);
	if (!status)
		status = dn_pool_reserve_more(pool, &resize->old, error);
	if (!status)
		status = settings_save(resize, error);
	if (!status && gains_any(resize))
		status = limits_enter(resize, warning, error);
	if (!status)
		status = cores_apply(pool, error);
	if (!status)
		status = service_commit(resize, error);
	if (!status && !rises && pool->config.memory_bytes != resize->old.memory_bytes)
		status = room_await(resize, error);
	return status ?: memory_apply(&pool->config, error);
}

/* Its daemons may have died, and left programs in its cgroups. */
static int stopped_resize(struct resize *resize, struct dn_error *error)
{
	int status = room_check(resize, true, error) ?: settings_save(resize, error);

	if (!status)
		status = cores_apply(resize->pool, error);
	return status ?: memory_apply(&resize->pool->config, error);
}

static void resize_undo(struct resize *resize, bool running)
{
	struct dn_pool *pool = resize->pool;
	const struct dn_pool_config tried = pool->config;

	pool->config = resize->old;
	if (pool->config.memory_bytes > tried.memory_bytes)
		memory_apply(&pool->config, NULL);
	if (resize->saved && !dn_pool_save(pool, NULL))
		cores_apply(pool, NULL);
	/* The end of the connection says the same to a service that is stuck. */
	resize->service.channel.patient = NULL;
	resize->service.channel.timeout_ms = 1000;
	if (running)
		service_commit(resize, NULL);
	if (pool->config.memory_bytes < tried.memory_bytes)
		memory_apply(&pool->config, NULL);
	dn_pool_release_more(&tried, &pool->config);
}

static int wishes_check(struct resize *resize, bool running, struct dn_error *error)
{
	struct dn_pool *pool = resize->pool;
	int status = dn_pool_check_cores(pool, resize->old.cpus, resize->share_cpus, error);

	if (!status)
		status = dn_services_size_check(pool, error);
	if (!status && running && gains_any(resize) && dn_containers_any_running(pool))
		return dn_fail(
			error, -EBUSY,
			"pool '%s' has no --%s yet, and its running containers cannot be put "
			"under one; stop them, or the pool, first",
			pool->name, gains(resize, DN_LIMIT_CPUS) ? "cpus" : "memory");
	return status;
}

static struct dn_size_text size_or_none(uint64_t bytes)
{
	return bytes ? dn_size_format(bytes) : (struct dn_size_text){"none"};
}

static void change_note(struct dn_error *list, const char *what, const char *from, const char *to)
{
	struct dn_error before = *list;

	if (strcmp(from ?: "none", to ?: "none"))
		dn_error_set(list, "%s%s%s from %s to %s", before.text, *before.text ? ", " : "",
			     what, from ?: "none", to ?: "none");
}

static void event_record(const struct resize *resize)
{
	const struct dn_pool_config *old = &resize->old, *now = &resize->pool->config;
	struct dn_error list = {""};

	change_note(&list, "cores", old->cpus, now->cpus);
	change_note(&list, "memory", size_or_none(old->memory_bytes).text,
		    size_or_none(now->memory_bytes).text);
	change_note(&list, "cache", size_or_none(old->cache_bytes).text,
		    size_or_none(now->cache_bytes).text);
	change_note(&list, "most cores", old->max_cpus, now->max_cpus);
	change_note(&list, "most cache", size_or_none(old->max_cache_bytes).text,
		    size_or_none(now->max_cache_bytes).text);
	dn_event(resize->pool, "pool-resize", "resized %s", *list.text ? list.text : "to the same");
}

int dn_pool_resize(struct dn_pool *pool, const struct dn_resize *wanted, struct dn_error *warning,
		   struct dn_error *error)
{
	struct resize resize = {
		.pool = pool, .old = pool->config, .share_cpus = wanted->share_cpus};
	bool running = dn_pool_supervisor(pool);

	*warning->text = '\0';
	pool->config = wanted->config;

	int status = dn_pool_choose_more_cgroups(pool, wanted->cgroup_parent, error)
			     ?: wishes_check(&resize, running, error);

	if (status < 0) {
		pool->config = resize.old;
		return status;
	}
	resize.service = dn_patient_channel(pool, STALL_MS);
	status = running ? running_resize(&resize, warning, error) : stopped_resize(&resize, error);
	if (status < 0)
		resize_undo(&resize, running);
	else
		event_record(&resize);
	dn_channel_close(&resize.service.channel);
	if (!status && !*warning->text && resize.gauge.lingering_bytes &&
	    pool->config.cache_bytes < resize.old.cache_bytes)
		dn_error_set(warning,
			     "idle programs still map %s of the freed cache; it returns at their "
			     "next file call, or when they end",
			     dn_size_format((uint64_t)resize.gauge.lingering_bytes).text);
	return status;
}
