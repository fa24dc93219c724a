/* The requests of `pool restart`. engine/restart.c is their other half. */
#include "service/drain.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/pulse.h"
#include "engine/formats.h"
#include "engine/wait.h"
#include "libservices/cache/ledger.h"
#include "service/accounts.h"
#include "service/fs.h"
#include "service/instance.h"

enum {
	/* Programs wait meanwhile, and the next service could as well finish their calls. */
	CALLS_TIMEOUT_MS = 2000,
	KILL_TIMEOUT_MS = 5000,
};

static int write_back(struct dn_service *service, struct dn_error *error)
{
	int status = dn_instances_write_back(service, error);

	return status < 0 ? status : dn_fs_drain_all(service, error);
}

int dn_request_write_back(struct dn_control_call *call)
{
	return write_back(call->service, &call->error);
}

bool dn_calls_drain(void)
{
	uint64_t deadline_ns = dn_monotonic_ns() + CALLS_TIMEOUT_MS * DN_NS_PER_MS;

	return dn_pulse_drain(DN_PULSE_RING, deadline_ns) &&
	       dn_pulse_drain(DN_PULSE_KERNEL, deadline_ns);
}

/* Does away with the parts that the next build could not read. No call is in progress. */
static int formats_give_up(struct dn_service *service, unsigned formats, struct dn_error *error)
{
	if (formats & DN_FORMAT_CACHE) {
		int status = write_back(service, error);

		if (status < 0)
			return status;
		/* First, as the rest means nothing without it. */
		dn_keeper_drop(service->keeper, LEDGER_NAME);
		dn_keeper_sweep(service->keeper, "cache/", NULL);
	}
	return dn_formats_record(&service->pool, formats, error);
}

int dn_request_drain(struct dn_control_call *call)
{
	int formats;

	if (json_unpack(call->request, "{si}", "formats", &formats) < 0)
		return dn_control_malformed(call);
	dn_log("draining");
	call->connection->drained = true;
	dn_accounts_excuse_all(call->service);
	if (!dn_calls_drain() && formats)
		return dn_fail(
			&call->error, -EBUSY,
			"pool '%s' is busy: this build has another %s, so the calls in progress "
			"must end first, and they have not; check the backend, and try again",
			call->service->pool.name, dn_formats_name(formats));
	return formats ? formats_give_up(call->service, formats, &call->error) : 0;
}

void dn_request_drain_conclude(struct dn_connection *connection)
{
	if (!connection->drained)
		return;
	dn_wait_readable(connection->socket, KILL_TIMEOUT_MS);
	dn_log("drained, but not replaced by another build");
	_exit(EXIT_SUCCESS);
}
