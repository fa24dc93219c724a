#include "engine/loans.h"

#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/util.h"
#include "engine/cgroup_live.h"
#include "engine/handover.h"
#include "engine/nodes.h"
#include "engine/units.h"

/* No pool has such a name. */
#define LOANS_FILE ".loans"

static struct dn_pathname loans_path(const struct dn_places *places, const char *suffix)
{
	return dn_pathname("%s/" LOANS_FILE "%s", places->runtime.text, suffix);
}

static json_t *cpus_to_json(const cpu_set_t *cpus)
{
	char *text = CPU_COUNT(cpus) ? dn_cpus_format(cpus) : NULL;
	json_t *json = text ? json_string(text) : json_null();

	free(text);
	return json;
}

json_t *dn_loan_to_json(const struct dn_loan *loan)
{
	return json_pack("{so, sI, so, sI}", "borrowed_cpus", cpus_to_json(&loan->borrowed_cpus),
			 "borrowed_cache_bytes", (json_int_t)loan->borrowed_bytes, "lent_cpus",
			 cpus_to_json(&loan->lent_cpus), "lent_cache_bytes",
			 (json_int_t)loan->lent_bytes);
}

static uint64_t now_ms(void)
{
	return dn_monotonic_ns() / DN_NS_PER_MS;
}

/* Without a sync: it need not outlast the host. */
int dn_loans_publish(const struct dn_places *places, json_t *pools)
{
	struct dn_pathname path = loans_path(places, ""), draft = loans_path(places, ".new");

	if (!json_object_size(pools))
		return unlink(path.text) < 0 && errno != ENOENT ? -errno : 0;

	json_auto_t *json = json_pack("{si, sI, sO}", "version", 1, "until_ms",
				      (json_int_t)now_ms() + DN_LEASE_MS, "pools", pools);

	errno = ENOSPC; /* a short write sets none */
	if (!json_dump_file(json, draft.text, 0) && !rename(draft.text, path.text))
		return 0;

	int status = -errno;

	unlink(draft.text);
	return status;
}

json_t *dn_loan_find(const struct dn_pool *pool, unsigned *left_ms)
{
	json_auto_t *json = NULL;
	json_t *loan;
	json_int_t until_ms;

	if (dn_store_read(loans_path(&pool->places, "").text, &json, NULL) < 0 ||
	    json_unpack(json, "{sI, s{so}}", "until_ms", &until_ms, "pools", pool->name, &loan) < 0)
		return NULL;

	/* A time in the past wraps round; one far ahead is from before a reboot. */
	uint64_t left = (uint64_t)until_ms - now_ms();

	if (!left || left > DN_LEASE_MS)
		return NULL;
	if (left_ms)
		*left_ms = (unsigned)left;
	return json_incref(loan);
}

void dn_loan_ceiling(const struct dn_pool_config *config, cpu_set_t *cpus, unsigned *count)
{
	const char *text = config->cpus ? config->max_cpus : NULL;

	memset(cpus, 0xff, sizeof(*cpus));
	if (text && !text[strspn(text, "0123456789")])
		*count = (unsigned)dn_min(strtoul(text, NULL, 10), CPU_SETSIZE);
	else
		*count = text && !dn_cpus_parse(text, cpus) ? CPU_COUNT(cpus) : 0;
}

uint64_t dn_loan_bytes_max(const struct dn_pool_config *config)
{
	uint64_t most = config->memory_bytes
				? dn_min(config->max_cache_bytes, config->memory_bytes / 2)
				: config->max_cache_bytes;

	return most - dn_min(most, config->cache_bytes);
}

/* What a cpuset is to be. */
struct wish {
	struct dn_pathname dir; /* "" if the pool has none */
	cpu_set_t own, all;
	unsigned left_ms;
};

static void borrowed_add(const struct dn_pool *pool, struct wish *wish)
{
	unsigned left_ms = 0, count;
	json_auto_t *loan = dn_loan_find(pool, &left_ms);
	const char *list = json_string_value(json_object_get(loan, "borrowed_cpus"));
	cpu_set_t borrowed, allowed;

	if (!list || dn_cpus_parse(list, &borrowed) < 0)
		return;
	dn_loan_ceiling(&pool->config, &allowed, &count);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &borrowed) && CPU_ISSET(cpu, &allowed) &&
		    (unsigned)CPU_COUNT(&wish->all) < count)
			CPU_SET(cpu, &wish->all);
	wish->left_ms = left_ms;
}

static int wish_read(const struct dn_pool *stale, struct wish *wish, struct dn_error *error)
{
	dn_pool_auto pool = {.name = stale->name, .places = stale->places, .lock = -1};
	int status = dn_pool_load(&pool, error);
	const char *dir = pool.config.cgroups[DN_LIMIT_CPUS];

	*wish = (struct wish){0};
	if (status < 0 || !dir || !pool.config.cpus || access(dir, F_OK) < 0 ||
	    dn_cpus_parse(pool.config.cpus, &wish->own) < 0)
		return status;
	wish->dir = dn_pathname("%s", dir);
	wish->all = wish->own;
	borrowed_add(&pool, wish);
	return 0;
}

/* Memory stays on the nodes of the pool's own cores. */
static int wish_grant(const struct wish *wish, struct dn_error *error)
{
	char *own = dn_cpus_format(&wish->own), *nodes = NULL;
	int status =
		own ? dn_nodes_list(own, &nodes, error) : dn_fail(error, -ENOMEM, "out of memory");

	if (!status)
		status = dn_cgroup_change_cpus(wish->dir.text, &wish->all, nodes, error);
	free(nodes);
	free(own);
	return status;
}

/* There is no lock, which a stopped process could keep. Instead, whoever has written looks again at
 * what is wanted: so the last to write has written that. */
int dn_pool_settle_cores(const struct dn_pool *pool, unsigned *left_ms, struct dn_error *error)
{
	struct wish wish, granted = {0};
	int status, outcome = 0;
	bool changed = false;

	while (!(status = wish_read(pool, &wish, error)) && *wish.dir.text &&
	       !(CPU_EQUAL(&wish.all, &granted.all) && CPU_EQUAL(&wish.own, &granted.own))) {
		outcome = wish_grant(&wish, error);
		changed |= outcome;
		granted = wish;
	}
	if (left_ms)
		*left_ms = wish.left_ms;
	return status ?: outcome < 0 ? outcome : changed;
}

void dn_pool_announce_cores(const struct dn_pool *pool)
{
	dn_autoclose int supervisor = dn_pool_supervisor_open(pool, NULL);

	if (supervisor >= 0)
		pidfd_send_signal(supervisor, DN_SIGNAL_CORES, NULL, 0);
}
