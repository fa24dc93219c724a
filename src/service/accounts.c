#include "service/accounts.h"

#include <string.h>

#include "common/clock.h"
#include "service/insight/tally.h"

static void tab_collect(void *sched, dn_account account, struct dn_work work)
{
	dn_sched_pay(sched, account, work);
}

int dn_accounts_start(struct dn_service *service, struct dn_error *error)
{
	service->sched = dn_sched_create(&service->pool.config.sched);
	if (!service->sched || dn_tally_start() < 0)
		return dn_fail(error, -ENOMEM, "out of memory");
	dn_account_set_collector(tab_collect, service->sched);
	return 0;
}

void dn_accounts_excuse_all(struct dn_service *service)
{
	for (unsigned account = 0; account < DN_ACCOUNTS; account++)
		dn_sched_excuse(service->sched, (dn_account)account);
}

/* Another listed mount of the same container, or NULL. */
static const struct dn_instance *partner_find(const struct dn_instance *instance)
{
	const char *container = instance->record.container;

	for (uint32_t slot = 0; container && slot < DN_MOUNTS_MAX; slot++) {
		const struct dn_instance *other = instance->service->instances[slot];

		if (other && other->record.container && !strcmp(other->record.container, container))
			return other;
	}
	return NULL;
}

/* There are more accounts than slots, so one is free. */
static dn_account free_find(const struct dn_service *service)
{
	bool taken[DN_ACCOUNTS] = {[DN_ACCOUNT_POOL] = true};
	dn_account account = 0;

	for (uint32_t slot = 0; slot < DN_MOUNTS_MAX; slot++)
		if (service->instances[slot])
			taken[service->instances[slot]->account] = true;
	while (taken[account])
		account++;
	return account;
}

void dn_accounts_join(struct dn_instance *instance)
{
	const struct dn_instance *partner = partner_find(instance);
	const struct dn_terms *terms = &instance->record.terms;

	instance->account = partner ? partner->account : free_find(instance->service);
	if (!partner)
		dn_sched_open(instance->service->sched, instance->account,
			      terms->weight ?: DN_WEIGHT_DEFAULT, terms->rates);
	dn_account_assign(instance->slot, instance->account);
}

void dn_accounts_leave(struct dn_instance *instance)
{
	if (!partner_find(instance)) {
		dn_sched_close(instance->service->sched, instance->account);
		dn_arena_dismiss(instance->service->arena, instance->account);
		dn_tally_close(instance->account);
	}
	dn_accounts_set_excused(instance, false);
}

void dn_accounts_set_excused(struct dn_instance *instance, bool excused)
{
	if (excused != instance->excused)
		(excused ? dn_sched_excuse : dn_sched_oblige)(instance->service->sched,
							      instance->account);
	instance->excused = excused;
}

static json_t *milliseconds(uint64_t time_ns)
{
	return json_integer((json_int_t)(time_ns / DN_NS_PER_MS));
}

json_t *dn_accounts_describe(const struct dn_instance *instance)
{
	static const char *const names[DN_THROTTLES] = {
		[DN_THROTTLE_IOPS] = "iops",
		[DN_THROTTLE_BANDWIDTH] = "bandwidth",
		[DN_THROTTLE_SHARE] = "share",
		[DN_THROTTLE_POOL_IOPS] = "pool_iops",
		[DN_THROTTLE_POOL_BANDWIDTH] = "pool_bandwidth",
	};
	json_t *by_cause = json_object();
	struct dn_sched_usage usage;
	uint64_t throttled_ns = 0;
	unsigned waiting = 0, main_cause = 0;

	dn_sched_get_usage(instance->service->sched, instance->account, &usage);
	for (unsigned cause = 0; cause < DN_THROTTLES; cause++) {
		json_object_set_new(by_cause, names[cause],
				    milliseconds(usage.throttled_ns[cause]));
		throttled_ns += usage.throttled_ns[cause];
		waiting += usage.waiting[cause];
		if (usage.waiting[cause] > usage.waiting[main_cause])
			main_cause = cause;
	}
	return json_pack("{si, sI, sI, sI, so, so, so, si, ss?}", "account", instance->account,
			 "calls", (json_int_t)usage.calls, "bytes", (json_int_t)usage.bytes, "cost",
			 (json_int_t)usage.cost, "queued_ms", milliseconds(usage.queued_ns),
			 "throttled_ms", milliseconds(throttled_ns), "throttled_ms_by", by_cause,
			 "throttled_calls", waiting, "throttled_by",
			 waiting ? names[main_cause] : NULL);
}
