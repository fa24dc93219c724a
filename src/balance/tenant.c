#include "balance/tenant.h"

#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "common/log.h"
#include "common/util.h"
#include "engine/cgroup_live.h"
#include "engine/events.h"

enum {
	ASK_INTERVAL_MS = 300,
	/* Answering us is a load too, so for this long it takes more to count as stirring. */
	ECHO_MS = 150,
	/* For the rest of a reply that has begun to arrive. */
	REPLY_PATIENCE_US = 50000,
	/* Of a pool's memory, a loan leaves this part free. */
	FREE_MEMORY_PART = 8,
};

/* Between two gauges; less may be a few files that it had never read. */
#define STARVED_FETCH_BYTES ((json_int_t)1 << 18)

struct dn_tenant *dn_tenant_create(const struct dn_places *places, const char *name)
{
	struct dn_tenant *tenant = calloc(1, sizeof(*tenant));

	if (!tenant)
		return NULL;
	snprintf(tenant->name, sizeof(tenant->name), "%.*s", DN_NAME_MAX, name);
	tenant->pool = (struct dn_pool){.name = tenant->name, .places = *places, .lock = -1};
	tenant->channel = (struct dn_channel)DN_CHANNEL_INIT(&tenant->pool);
	/* An earlier balancer may have lent it some. */
	tenant->cores_unsettled = true;
	return tenant;
}

void dn_tenant_destroy(struct dn_tenant *tenant)
{
	dn_channel_close(&tenant->channel);
	dn_meter_close(&tenant->meter);
	dn_pool_close(&tenant->pool);
	free(tenant);
}

/* The service gives back what it borrowed over this connection. */
static void service_leave(struct dn_tenant *tenant)
{
	dn_channel_close(&tenant->channel);
	tenant->awaits_reply = false;
	tenant->asked_borrow_bytes = 0;
}

static void service_forget(struct dn_tenant *tenant)
{
	service_leave(tenant);
	tenant->has_gauge = tenant->trim_failed = false;
}

bool dn_tenant_refresh(struct dn_tenant *tenant)
{
	struct dn_pool *pool = &tenant->pool;
	pid_t supervisor = dn_pool_supervisor(pool);
	struct stat stored;

	if (supervisor != tenant->supervisor) {
		service_forget(tenant);
		tenant->has_stirred = true;
		dn_meter_close(&tenant->meter);
	}
	tenant->supervisor = supervisor;
	if (stat(dn_pool_state_file(pool, DN_POOL_CONFIG).text, &stored) < 0)
		return false;
	if (stored.st_ino == tenant->stored.st_ino &&
	    !memcmp(&stored.st_ctim, &tenant->stored.st_ctim, sizeof(stored.st_ctim)))
		return true;
	tenant->stored = stored;
	tenant->has_stirred = true;
	dn_pool_close(pool);
	return !dn_pool_load(pool, NULL);
}

/* Returns whether the gauge shows a starved cache. */
static bool reply_collect(struct dn_tenant *tenant, uint64_t now_ms)
{
	struct pollfd reply = {.fd = tenant->channel.socket, .events = POLLIN};
	const struct dn_gauge before = tenant->gauge;
	json_auto_t *message = NULL;
	bool had_gauge = tenant->has_gauge;

	if (!tenant->awaits_reply || poll(&reply, 1, 0) <= 0)
		return false;
	tenant->awaits_reply = false;
	tenant->replied_ms = now_ms;
	if (dn_socket_receive(reply.fd, &message, NULL) < 0 ||
	    dn_gauge_parse(json_object_get(message, "result"), &tenant->gauge) < 0) {
		service_forget(tenant);
		return false;
	}
	tenant->has_gauge = true;
	tenant->trim_failed |= dn_gauge_cache_bytes(&tenant->gauge) > tenant->asked_keep_bytes;
	if (!tenant->asked_borrow_bytes)
		service_leave(tenant);
	return had_gauge && tenant->gauge.is_full &&
	       tenant->gauge.fetched_bytes >= before.fetched_bytes + STARVED_FETCH_BYTES;
}

/* As its programs take more memory, the loan shrinks. */
static uint64_t borrow_bytes_max(const struct dn_tenant *tenant)
{
	const struct dn_pool_config *config = &tenant->pool.config;
	const char *dir = config->cgroups[DN_LIMIT_MEMORY];
	uint64_t most = dn_loan_bytes_max(config), used;

	if (!most || !dir)
		return most;
	if (dn_cgroup_firm_memory(dir, &used) < 0)
		return 0;
	used -= dn_min(used, dn_gauge_cache_bytes(&tenant->gauge));
	used += config->cache_bytes + config->memory_bytes / FREE_MEMORY_PART;
	return dn_min(most, config->memory_bytes - dn_min(config->memory_bytes, used));
}

static void cache_observe(struct dn_tenant *tenant, const struct dn_load *load,
			  struct dn_sighting *seen, uint64_t now_ms)
{
	seen->starved = reply_collect(tenant, now_ms);

	bool echoes = tenant->awaits_reply || now_ms - tenant->replied_ms < ECHO_MS;

	if (load->need >= DN_LOAD_AWAKE || (load->service && !echoes)) {
		tenant->has_stirred = true;
		tenant->trim_failed = false;
	}
	if (tenant->has_gauge)
		seen->held_bytes = dn_gauge_cache_bytes(&tenant->gauge);
	seen->can_trim = tenant->has_gauge && !tenant->trim_failed;
	seen->borrow_bytes_max = borrow_bytes_max(tenant);
}

struct dn_sighting dn_tenant_observe(struct dn_tenant *tenant, bool with_cache, uint64_t now_ms)
{
	const struct dn_pool_config *config = &tenant->pool.config;
	struct dn_load load = dn_meter_read(&tenant->meter, config, tenant->supervisor);
	struct dn_sighting seen = {
		.running = tenant->supervisor > 0,
		.demand = load.demand,
		/* In another PID namespace, it cannot be seen to be idle. */
		.need = tenant->supervisor < 0 ? DN_LOAD_FULL : load.need,
		.cache_bytes = config->cache_bytes,
		.held_bytes = tenant->supervisor ? config->cache_bytes : 0,
	};

	if (!config->cpus || dn_cpus_parse(config->cpus, &seen.cpus) < 0)
		CPU_ZERO(&seen.cpus);
	dn_loan_ceiling(config, &seen.may_have, &seen.cpus_max);
	if (with_cache && seen.running)
		cache_observe(tenant, &load, &seen, now_ms);
	return seen;
}

static void cores_apply(struct dn_tenant *tenant, bool differ)
{
	struct dn_error error;

	if (!differ && !tenant->cores_unsettled)
		return;
	/* First: should we die after widening the cpuset, the supervisor is timing the lease. */
	if (differ || CPU_COUNT(&tenant->loan.borrowed_cpus))
		dn_pool_announce_cores(&tenant->pool);

	int status = dn_pool_settle_cores(&tenant->pool, NULL, &error);

	if (status < 0 && differ)
		dn_log("pool '%s': %s", tenant->name, error.text);
	if (status > 0)
		dn_pool_announce_cores(&tenant->pool);
	tenant->cores_unsettled = status < 0;
}

static bool request_is_due(const struct dn_tenant *tenant, const struct dn_verdict *verdict,
			   uint64_t now_ms)
{
	uint64_t borrowed = verdict->loan.borrowed_bytes;

	if (tenant->awaits_reply)
		return false;
	if (tenant->has_gauge &&
	    (borrowed != tenant->asked_borrow_bytes || verdict->keep_bytes != DN_KEEP_ALL))
		return true;
	return (borrowed || tenant->has_stirred) && now_ms - tenant->asked_ms >= ASK_INTERVAL_MS;
}

static void cache_apply(struct dn_tenant *tenant, const struct dn_verdict *verdict, uint64_t now_ms)
{
	const struct timeval patience = {.tv_usec = REPLY_PATIENCE_US};

	if (!request_is_due(tenant, verdict, now_ms))
		return;

	json_t *request =
		json_pack("{sI}", "borrow_bytes", (json_int_t)verdict->loan.borrowed_bytes);

	if (verdict->keep_bytes != DN_KEEP_ALL)
		json_object_set_new(request, "keep_bytes",
				    json_integer((json_int_t)verdict->keep_bytes));
	tenant->asked_ms = now_ms;
	if (dn_channel_post(&tenant->channel, "loan", request, -1, NULL) < 0) {
		service_forget(tenant);
		return;
	}
	setsockopt(tenant->channel.socket, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	tenant->awaits_reply = true;
	tenant->has_stirred = false;
	tenant->asked_borrow_bytes = verdict->loan.borrowed_bytes;
	tenant->asked_keep_bytes = verdict->keep_bytes;
}

static struct dn_error goods_name(const cpu_set_t *cpus, uint64_t bytes)
{
	char *list = CPU_COUNT(cpus) ? dn_cpus_format(cpus) : NULL;
	struct dn_error cores = {""}, name = {"nothing"};

	if (list)
		dn_error_set(&cores, "core%s %s", CPU_COUNT(cpus) > 1 ? "s" : "", list);
	if (bytes)
		dn_error_set(&name, "%s%s%s of cache", cores.text, list ? " and " : "",
			     dn_size_format(bytes).text);
	else if (list)
		name = cores;
	free(list);
	return name;
}

static void change_record(const struct dn_tenant *tenant, const char *verb, struct dn_error before,
			  struct dn_error now)
{
	if (!strcmp(before.text, now.text))
		return;
	dn_log("pool '%s' %s %s", tenant->name, verb, now.text);
	/* One that has stopped may be being destroyed. */
	if (tenant->supervisor > 0)
		dn_event(&tenant->pool, "loan", "%s %s", verb, now.text);
}

void dn_tenant_apply(struct dn_tenant *tenant, const struct dn_verdict *verdict, bool with_cache,
		     uint64_t now_ms)
{
	const struct dn_loan before = tenant->loan, *now = &verdict->loan;

	tenant->loan = *now;
	cores_apply(tenant, !CPU_EQUAL(&before.borrowed_cpus, &now->borrowed_cpus));
	if (with_cache && tenant->supervisor > 0) {
		cache_apply(tenant, verdict, now_ms);
	} else {
		service_forget(tenant);
		tenant->has_stirred = true;
	}
	change_record(tenant, "borrows", goods_name(&before.borrowed_cpus, before.borrowed_bytes),
		      goods_name(&now->borrowed_cpus, now->borrowed_bytes));
	change_record(tenant, "lends", goods_name(&before.lent_cpus, before.lent_bytes),
		      goods_name(&now->lent_cpus, now->lent_bytes));
}
