/* The requests that work on an upper layer that is not mounted. cli/layer_tools.c sends them. */
#include <stdlib.h>
#include <string.h>

#include "engine/store.h"
#include "libservices/union/check.h"
#include "libservices/union/flatten.h"
#include "service/control.h"
#include "service/stack.h"

/* The reply lists so many findings, and counts them all. */
#define LISTED_MAX 10000

struct job {
	struct dn_control_call *call;
	struct dn_tree tree;
	struct dn_stack stack;
	struct dn_union_config config;
	json_t *listed;
	json_int_t found, unmended;
};

static int job_begin(struct job *job, const char *user)
{
	struct dn_control_call *call = job->call;
	int status;

	if (dn_tree_parse(call->request, &job->tree) < 0 || !job->tree.upper)
		return dn_control_malformed(call);
	status = dn_stack_open(call->service, &job->stack, &job->tree, user, false, &call->error);
	job->config = (struct dn_union_config){.upper = job->stack.upper,
					       .lowers = job->stack.lowers,
					       .lower_names = job->tree.lowers,
					       .lower_count = job->tree.lower_count};
	job->listed = status < 0 ? NULL : json_array();
	return status;
}

static bool job_cancelled(void *job)
{
	return dn_control_abandoned(((struct job *)job)->call);
}

/* A file's name need not be UTF-8. */
static json_t *path_to_json(const char *path)
{
	char *ascii = dn_store_accepts(path) ? NULL : strdup(path);
	json_t *string;

	for (char *at = ascii; at && *at; at++)
		*at = *at & 0x80 ? '?' : *at;
	string = json_string(ascii ? ascii : path);
	free(ascii);
	return string;
}

static void finding_note(void *context, const struct dn_union_finding *finding)
{
	struct job *job = context;

	job->unmended += !finding->harmless && !finding->mended;
	if (job->found++ < LISTED_MAX)
		json_array_append_new(job->listed,
				      json_pack("{ss, so, ss, sb, sb}", "kind", finding->kind,
						"path", path_to_json(finding->path), "text",
						finding->text, "harmless", finding->harmless,
						"mended", finding->mended));
}

int dn_request_check(struct dn_control_call *call)
{
	struct job job = {.call = call};
	struct dn_union_check_options options = {
		.repair = json_is_true(json_object_get(call->request, "repair")),
		.accept_lowers = json_is_true(json_object_get(call->request, "accept_lowers")),
		.salvage = json_is_true(json_object_get(call->request, "salvage")),
		.report = finding_note,
		.cancelled = job_cancelled,
		.context = &job,
	};
	int status = job_begin(&job, "`danaus check`");

	if (status < 0)
		return status;
	status = dn_union_check(&job.config, &options, &call->error);
	dn_stack_close(call->service, &job.stack);
	call->result = json_pack("{sI, sI, so}", "found", job.found, "damage_left", job.unmended,
				 "findings", job.listed);
	return status;
}

static void skipped_note(void *context, const char *path)
{
	struct job *job = context;

	if (job->found++ < LISTED_MAX)
		json_array_append_new(job->listed, path_to_json(path));
}

int dn_request_flatten(struct dn_control_call *call)
{
	struct job job = {.call = call};
	struct dn_union_flatten_options options = {call->fd, skipped_note, job_cancelled, &job};
	int status =
		call->fd < 0 ? dn_control_malformed(call) : job_begin(&job, "`danaus flatten`");

	if (status < 0)
		return status;
	status = dn_union_flatten(&job.config, &options, &call->error);
	dn_stack_close(call->service, &job.stack);
	call->result = json_pack("{so}", "skipped_sockets", job.listed);
	return status;
}
