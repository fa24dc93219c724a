#include "cli/watch/survey.h"

#include <errno.h>
#include <string.h>

#include "cli/watch/processes.h"
#include "common/text.h"
#include "engine/channel.h"
#include "engine/loans.h"

/* So that one pool which is wedged does not hide the others for long. */
#define PATIENCE_MS 2000

json_t *dn_json_at(const json_t *object, const char *path)
{
	for (const char *dot; (dot = strchr(path, '.')); path = dot + 1)
		object = json_object_getn(object, path, dot - path);
	return json_object_get(object, path);
}

static json_t *nought_like(const json_t *other)
{
	if (json_is_object(other))
		return json_object();
	return json_is_array(other) ? json_array() : json_integer(0);
}

/* NOLINTNEXTLINE(misc-no-recursion): it is as deep as the counts are */
void dn_json_accumulate(json_t *sum, const json_t *other, int factor)
{
	const char *key;
	json_t *part;
	size_t i;

	json_integer_set(sum, json_integer_value(sum) + factor * json_integer_value(other));
	json_object_foreach((json_t *)other, key, part) {
		if (!json_object_get(sum, key))
			json_object_set_new(sum, key, nought_like(part));
		dn_json_accumulate(json_object_get(sum, key), part, factor);
	}
	json_array_foreach(other, i, part) {
		if (!json_array_get(sum, i))
			json_array_append_new(sum, nought_like(part));
		dn_json_accumulate(json_array_get(sum, i), part, factor);
	}
}

const json_t *dn_survey_mount_of(const json_t *report, json_int_t account)
{
	const json_t *mount;
	size_t i;

	json_array_foreach(json_object_get(report, "mounts"), i, mount)
		if (account && json_integer_value(dn_json_at(mount, "usage.account")) == account)
			return mount;
	return NULL;
}

const char *dn_survey_group_name(const json_t *mount)
{
	return dn_json_text(mount, "container_name") ?: dn_json_text(mount, "mount_point") ?: DN_GROUP_OTHER;
}

/* Returns NULL unless the service is serving, and is new enough to know the request. */
static json_t *ask(const struct dn_pool *pool, const json_t *report, const char *request)
{
	dn_channel_auto channel = DN_CHANNEL_INIT(pool);
	json_t *result = NULL;

	channel.timeout_ms = PATIENCE_MS;
	if (dn_texts_equal(dn_json_text(report, "state"), "running"))
		dn_channel_call(&channel, request, json_object(), -1, &result, NULL);
	return result;
}

int dn_survey_status(const struct dn_pool *pool, int timeout_ms, bool with_processes,
		     json_t **report, struct dn_error *error)
{
	json_auto_t *from_service = NULL;
	int status = dn_channel_status(pool, timeout_ms, &from_service, error);

	if (status < 0)
		return status;
	*report = dn_pool_describe(pool);
	json_object_update_new(*report, json_pack("{ss, ss, s{si}}", "socket",
						  dn_pool_runtime_file(pool, DN_POOL_ATTACH).text,
						  "log", dn_pool_state_file(pool, DN_POOL_LOG).text,
						  "supervisor", "pid", dn_pool_supervisor(pool)));
	json_object_update_missing_new(*report,
				       json_pack("{sn, sn, so?}", "max_cpus", "max_cache_bytes",
						 "loan", dn_loan_find(pool, NULL)));
	json_object_update(*report, from_service);

	json_auto_t *seen = with_processes ? ask(pool, *report, "processes") : NULL;

	json_object_set_new(*report, "processes",
			    seen ? dn_processes_explain(*report, seen) : json_null());
	return 0;
}

/* An account whose mount the report lacks has come since, and waits for the next. */
static void groups_add(json_t *report, const json_t *accounts)
{
	json_t *groups = json_object(), *total = json_object(), *account;
	size_t i;

	json_array_foreach(accounts, i, account) {
		json_int_t number = dn_json_number(account, "account");
		const json_t *mount = dn_survey_mount_of(report, number);
		json_t *counts = json_object_get(account, "counts");
		const char *kind = dn_json_text(mount, "container_name") ? "container" : "mount";

		dn_json_accumulate(total, counts, 1);
		if (mount || !number)
			json_object_set_new(groups, dn_survey_group_name(mount),
					    json_pack("{ss, sO?, sO}", "kind",
						      mount ? kind : "other", "mount", mount,
						      "counts", counts));
	}
	json_object_update_new(report, json_pack("{so, so}", "groups", groups, "counts", total));
}

static json_t *pool_survey(const struct dn_pool *pool, bool with_processes)
{
	struct dn_error error;
	json_t *report = NULL;
	int status = dn_survey_status(pool, PATIENCE_MS, with_processes, &report, &error);

	if (!status) {
		json_auto_t *accounts = ask(pool, report, "activity");

		if (accounts)
			groups_add(report, accounts);
		return report;
	}
	report = dn_pool_describe(pool);
	dn_store_make_acceptable(error.text);
	json_object_set_new(report, "trouble", json_string(error.text));
	if (status != -ESRCH)
		json_object_set_new(report, "state", json_string("silent"));
	return report;
}

int dn_survey(const char *name, bool with_processes, json_t **pools, struct dn_error *error)
{
	json_auto_t *names = name ? json_pack("[s]", name) : NULL;
	int status = name ? 0 : dn_pools_list(&names, error);

	*pools = json_array();
	for (size_t i = 0; i < json_array_size(names); i++) {
		dn_pool_auto pool = DN_POOL_INIT;

		status = dn_pool_open(&pool, json_string_value(json_array_get(names, i)), error);
		if (!status)
			json_array_append_new(*pools, pool_survey(&pool, with_processes));
		else if (!name)
			status = 0;
	}
	return status;
}
