/* danaus status: the pool's settings, joined to what its service says of itself. */
#include <stdlib.h>

#include "cli/command.h"
#include "cli/report.h"
#include "cli/watch/survey.h"
#include "common/text.h"
#include "engine/channel.h"
#include "engine/units.h"

enum {
	STATUS_JSON
};

static long long figure(const json_t *report, const char *group, const char *name)
{
	return json_integer_value(json_object_get(json_object_get(report, group), name));
}

static struct dn_size_text cache_size(const json_t *report, const char *name)
{
	return dn_size_format((uint64_t)figure(report, "cache", name));
}

static void row_add(json_t *rows, const char *heading, json_t *cell)
{
	json_array_append_new(rows, json_pack("[so]", heading, cell));
}

static json_t *hand_overs_text(const json_t *report)
{
	char text[512] = "none";
	const char *reason;
	json_t *count;
	size_t used = 0;

	json_object_foreach(json_object_get(report, "hand_overs"), reason, count) {
		if (json_integer_value(count) && used < sizeof(text))
			used += snprintf(text + used, sizeof(text) - used, "%s%lld %s",
					 used ? ", " : "", json_integer_value(count), reason);
	}
	return json_string(text);
}

static json_t *fuse_text(const json_t *report)
{
	const json_t *fuse = json_object_get(report, "fuse");

	return json_sprintf("%lld READs; %lld files of %s passed through",
			    figure(report, "fuse", "reads"), figure(fuse, "passthrough", "files"),
			    dn_size_format((uint64_t)figure(fuse, "passthrough", "bytes")).text);
}

static void figures_add(json_t *rows, const json_t *report)
{
	row_add(rows, "Calls:",
		json_sprintf("%lld by cache, %lld by ring, %lld by FUSE",
			     figure(report, "calls", "cache"), figure(report, "calls", "ring"),
			     figure(report, "calls", "fuse")));
	row_add(rows, "FUSE:", fuse_text(report));
	row_add(rows, "Hand-overs:", hand_overs_text(report));
	row_add(rows, "Cache:",
		json_sprintf("%s of %s used, %s dirty; %s fetched, %s written back",
			     cache_size(report, "used_bytes").text,
			     cache_size(report, "budget_bytes").text,
			     cache_size(report, "dirty_bytes").text,
			     cache_size(report, "fetched_bytes").text,
			     cache_size(report, "flushed_bytes").text));
	row_add(rows, "Files:",
		json_sprintf("%lld known, %lld open; %lld processes attached",
			     figure(report, "files", "nodes"), figure(report, "files", "handles"),
			     figure(report, "service", "clients")));
}

static json_t *confinement_text(const json_t *confinement)
{
	const char *lacks = json_string_value(json_object_get(confinement, "lacks"));
	size_t count = json_array_size(json_object_get(confinement, "capabilities"));

	return json_sprintf("%s; %zu capabilities kept", lacks ? lacks : "seccomp and Landlock",
			    count);
}

static json_t *stuck_text(const json_t *report)
{
	const json_t *stuck = json_object_get(report, "stuck");
	const char *path = json_string_value(json_object_get(stuck, "path"));

	return json_sprintf("%s%s%s has waited %lld s for the backend; calls stuck: %lld",
			    json_string_value(json_object_get(stuck, "operation")),
			    path ? " of " : "", path ? path : "",
			    figure(report, "stuck", "age_ms") / 1000,
			    figure(report, "stuck", "calls"));
}

static void loan_add(json_t *rows, const char *heading, const json_t *loan, const char *cpus_key,
		     const char *bytes_key)
{
	const char *cpus = json_string_value(json_object_get(loan, cpus_key));
	uint64_t bytes = (uint64_t)json_integer_value(json_object_get(loan, bytes_key));

	if (cpus || bytes)
		row_add(rows, heading,
			json_sprintf("cores %s; cache %s", cpus ? cpus : "none",
				     bytes ? dn_size_format(bytes).text : "none"));
}

static void ceph_clients_add(json_t *rows, const json_t *services)
{
	const json_t *service;
	size_t i;

	json_array_foreach(services, i, service) {
		const json_t *client = json_object_get(service, "ceph_client");

		if (json_is_object(client))
			row_add(rows, "Ceph client:",
				json_sprintf(
					"client.%lld, with the key of client.%s, for service '%s'",
					dn_json_number(client, "id"), dn_json_text(client, "user"),
					dn_json_text(service, "name")));
	}
}

static int processes_print(const json_t *processes)
{
	json_t *rows = json_pack("[[ssssssss]]", "PID", "COMMAND", "CONTAINER", "CACHE", "RING",
				 "FUSE", "PATH", "REASON");
	const json_t *process;
	size_t i;

	json_array_foreach(processes, i, process)
		json_array_append_new(
			rows, json_pack("[oooooooo]",
					json_sprintf("%lld", dn_json_number(process, "pid")),
					dn_report_text(process, "command"),
					dn_report_text(process, "container"),
					json_sprintf("%lld", figure(process, "calls", "cache")),
					json_sprintf("%lld", figure(process, "calls", "ring")),
					json_sprintf("%lld", figure(process, "calls", "fuse")),
					dn_report_text(process, "path"),
					dn_report_text(process, "explanation")));
	return dn_report_table(rows);
}

/* Prints a list that has at least so many items. */
static int list_print(const json_t *list, size_t least, int (*print)(const json_t *list))
{
	if (json_array_size(list) < least)
		return EXIT_SUCCESS;
	putchar('\n');
	return print(list);
}

static int report_print(const json_t *report)
{
	const json_t *service = json_object_get(report, "service");
	const json_t *services = json_object_get(report, "services");
	json_t *rows = json_array();

	row_add(rows, "Pool:", dn_report_text(report, "name"));
	row_add(rows, "State:", dn_report_text(report, "state"));
	if (json_is_string(json_object_get(service, "waiting_for")))
		row_add(rows, "Waiting for:", dn_report_text(service, "waiting_for"));
	if (json_is_object(json_object_get(report, "stuck")))
		row_add(rows, "Stuck:", stuck_text(report));
	row_add(rows, "Backend:", dn_report_backend(report));
	ceph_clients_add(rows, services);
	row_add(rows, "Cores:", dn_report_text(report, "cpus"));
	row_add(rows, "Memory:", dn_report_size(report, "memory_bytes"));
	loan_add(rows, "Borrows:", json_object_get(report, "loan"), "borrowed_cpus",
		 "borrowed_cache_bytes");
	loan_add(rows, "Lends:", json_object_get(report, "loan"), "lent_cpus", "lent_cache_bytes");
	row_add(rows, "Scheduler:", dn_report_scheduler(report));
	row_add(rows, "IPC:", dn_report_text(report, "ipc"));
	row_add(rows, "Service:",
		json_sprintf("pid %lld, %lld restarts", figure(report, "service", "pid"),
			     figure(report, "service", "restarts")));
	if (json_is_object(json_object_get(report, "calls")))
		figures_add(rows, report);
	if (json_object_get(report, "confinement"))
		row_add(rows,
			"Confinement:", confinement_text(json_object_get(report, "confinement")));
	row_add(rows, "Log:", dn_report_text(report, "log"));
	return dn_report_table(rows) || list_print(services, 2, dn_report_services) ||
	       list_print(json_object_get(report, "mounts"), 1, dn_report_mounts) ||
	       list_print(json_object_get(report, "processes"), 1, processes_print);
}

static int status_run(const struct dn_arguments *arguments)
{
	dn_pool_auto pool = DN_POOL_INIT;
	json_auto_t *report = NULL;
	struct dn_error error;
	int status = dn_pool_open(&pool, arguments->operands[0], &error);

	if (!status)
		status = dn_survey_status(&pool, DN_ANSWER_TIMEOUT_MS, true, &report, &error);
	if (status < 0)
		return dn_command_finish(status, &error);
	return arguments->options[STATUS_JSON] ? dn_report_json(report) : report_print(report);
}

const struct dn_command dn_command_status = {
	.name = "status",
	.operands = "POOL",
	.summary = "Show a pool's service, cache, mounts and processes, and the path of each",
	.operands_min = 1,
	.operands_max = 1,
	.options = {[STATUS_JSON] = DN_OPTION_JSON},
	.run = status_run,
};
