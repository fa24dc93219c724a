/* The requests behind `top`, `metrics`, `trace` and the processes in `status`. They wait for no
 * backend. */
#include <poll.h>
#include <stdlib.h>

#include "common/cleanup.h"
#include "service/control.h"
#include "service/files/clients.h"
#include "service/insight/callers.h"
#include "service/insight/tracer.h"
#include "service/instance.h"

static void session_count(void *live, const struct dn_session_report *report)
{
	struct dn_hits *hits = (struct dn_hits *)live + report->account;

	hits->reads += report->hits.reads;
	hits->metadata += report->hits.metadata;
}

/* The service's lock keeps an account from being closed, and so from being counted twice. */
int dn_request_activity(struct dn_control_call *call)
{
	struct dn_service *service = call->service;
	struct dn_hits live[DN_ACCOUNTS] = {0};
	bool open[DN_ACCOUNTS] = {[DN_ACCOUNT_POOL] = true};
	DN_GUARD(&service->lock);

	for (uint32_t slot = 0; slot < DN_MOUNTS_MAX; slot++)
		if (service->instances[slot])
			open[service->instances[slot]->account] = true;
	call->result = json_array();
	dn_back_freeze(service->back);
	dn_sessions_visit(service->files, session_count, live);
	for (unsigned account = 0; account < DN_ACCOUNTS; account++)
		if (open[account])
			json_array_append_new(call->result,
					      json_pack("{si, so}", "account", account, "counts",
							dn_tally_describe(account, live[account])));
	dn_back_thaw(service->back);
	return 0;
}

static void session_describe(void *list, const struct dn_session_report *report)
{
	json_t *reasons = json_object();

	for (int reason = 0; reason < DN_REASON_COUNT; reason++)
		if (report->hand_overs[reason])
			json_object_set_new(reasons, dn_reason_name(reason),
					    json_integer(report->hand_overs[reason]));
	json_array_append_new(
		list, json_pack("{si, si, sI, sI, so}", "pid", report->pid, "account",
				report->account, "cache",
				(json_int_t)report->hits.reads + (json_int_t)report->hits.metadata,
				"ring", (json_int_t)report->by_ring, "hand_overs", reasons));
}

int dn_request_processes(struct dn_control_call *call)
{
	json_t *sessions = json_array();

	dn_sessions_visit(call->service->files, session_describe, sessions);
	call->result =
		json_pack("{so, so}", "sessions", sessions, "callers", dn_callers_describe());
	return 0;
}

/* It lasts until the command hangs up. */
int dn_request_trace(struct dn_control_call *call)
{
	struct pollfd command = {.fd = call->connection->socket, .events = POLLRDHUP};
	int status = call->fd < 0 ? -EBADF : dn_tracer_add(call->fd);

	if (status == -EBUSY)
		return dn_fail(&call->error, status,
			       "%d commands are tracing this pool, which is the most; end one",
			       DN_TRACERS_MAX);
	if (status < 0)
		return dn_control_malformed(call);
	dn_back_follow_tracers(call->service->back);
	if (write(call->fd, "", 1) > 0 || errno == EAGAIN)
		while (poll(&command, 1, -1) <= 0)
			continue;
	dn_tracer_remove(call->fd);
	dn_back_follow_tracers(call->service->back);
	return 0;
}
