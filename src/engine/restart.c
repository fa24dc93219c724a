/* Replacing a running pool's daemons. service/drain.c and estate.c have their halves.
 *
 * To programs it is a crash of the service, and it relies on the same recovery. Draining first only
 * leaves less to recover, and does away with the parts that the new build could not read.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <sys/wait.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/util.h"
#include "engine/child.h"
#include "engine/engine.h"
#include "engine/events.h"
#include "engine/formats.h"
#include "engine/handover.h"
#include "engine/patience.h"
#include "engine/wait.h"

/* Without a byte written back. More than the service takes to say that it is not ready. */
#define STALL_MS 11000

#define STOP_REMEDY "run `danaus pool stop %s`, and then `danaus pool start %s`"

/* Returns the formats that draining must do away with, or -errno. */
static int formats_check(const struct dn_pool *pool, bool force, struct dn_error *error)
{
	const char *name = pool->name;
	int differing = dn_formats_compare(pool, error);

	if (differing == -ENOENT)
		return dn_fail(
			error, -EPROTO,
			"pool '%s' runs a version of Danaus that cannot be restarted; " STOP_REMEDY,
			name, name, name);
	if (differing < 0)
		return differing;

	unsigned blocking = force ? differing : differing & ~(DN_FORMAT_CACHE | DN_FORMAT_RINGS);

	if (blocking)
		return dn_fail(error, -EPROTO,
			       "this build has another %s than the one that pool '%s' runs, and "
			       "cannot take over from it%s; " STOP_REMEDY,
			       dn_formats_name(blocking), name, force ? " by force" : "", name,
			       name);
	return differing;
}

/* Once the old service has gone, it would be too late to find that the new one cannot be run. */
static int installation_check(struct dn_error *error)
{
	struct dn_pathname program;
	int wait_status = -1, status = dn_places_own_file(DN_SUPERVISOR_FILE, &program, error);

	if (!status)
		status = dn_places_own_file(DN_SERVICE_FILE, &program, error);
	if (status < 0)
		return status;

	pid_t pid = fork();

	if (!pid) {
		const int fds[] = {-1, -1, -1};

		if (!dn_child_prepare(fds, DN_COUNT(fds)))
			execl(program.text, "danaus-service", DN_CHECK_ARGUMENT, NULL);
		_exit(EXIT_FAILURE);
	}
	if (pid < 0 || waitpid(pid, &wait_status, 0) < 0 || wait_status)
		return dn_fail(error, -ENOEXEC,
			       "%s does not run, so the pool was left as it is; build or install "
			       "Danaus again",
			       program.text);
	return 0;
}

/* After a success the service waits to be killed, for as long as the channel is open. */
static int service_drain(struct dn_channel *channel, int formats, struct dn_error *error)
{
	struct dn_error reason;
	int status, tries = 0;

	do {
		status = dn_channel_call(channel, "write-back", json_object(), -1, NULL, &reason);
		if (!status)
			status = dn_channel_call(channel, "drain",
						 json_pack("{si}", "formats", formats), -1, NULL,
						 &reason);
	} while (dn_channel_retry(status, &tries));
	if (!status)
		return 0;
	return dn_fail(error, status, "%s%s", reason.text,
		       formats || status == -EINTR ? ""
						   : ". To restart without draining, use --force");
}

static int supervisor_replace(const struct dn_pool *pool, int supervisor, struct dn_error *error)
{
	if (pidfd_send_signal(supervisor, DN_SIGNAL_GIVE_WAY, NULL, 0) < 0)
		return dn_fail(
			error, -errno,
			"cannot signal the supervisor of pool '%s': %m; run this as its owner",
			pool->name);

	int status = dn_wait_readable(supervisor, DN_ANSWER_TIMEOUT_MS);

	if (status == -EINTR)
		return dn_fail(error, status, "interrupted; the restart goes on");
	if (status < 0)
		return dn_fail(error, status,
			       "the new supervisor has not taken over, and pool '%s' goes on under "
			       "the old; see %s",
			       pool->name, dn_pool_state_file(pool, DN_POOL_LOG).text);
	return 0;
}

/* A service that is starting holds `status` back for a moment, so this does not spin. */
static int service_await(const struct dn_pool *pool, struct dn_error *error)
{
	uint64_t deadline_ns = dn_monotonic_ns() + DN_ANSWER_TIMEOUT_MS * DN_NS_PER_MS;

	for (;;) {
		json_auto_t *report = NULL;
		const char *waiting_for;
		int status = dn_channel_status(pool, DN_ANSWER_TIMEOUT_MS, &report, error);

		if (status < 0 ||
		    json_unpack(report, "{s{ss}}", "service", "waiting_for", &waiting_for) < 0)
			return status;
		if (dn_monotonic_ns() > deadline_ns)
			return dn_fail(error, -EAGAIN,
				       "pool '%s' has new daemons, which are waiting for %s; see "
				       "`danaus status`",
				       pool->name, waiting_for);
	}
}

int dn_pool_restart(const struct dn_pool *pool, bool force, struct dn_error *error)
{
	dn_autoclose int supervisor = dn_pool_supervisor_open(pool, error);
	int formats = supervisor < 0 ? supervisor : formats_check(pool, force, error);
	int status = formats < 0 ? formats : installation_check(error);

	if (status < 0)
		return status;

	struct dn_patient_channel drain = dn_patient_channel(pool, STALL_MS);

	if (!force)
		status = service_drain(&drain.channel, formats, error);
	if (!status)
		status = supervisor_replace(pool, supervisor, error);
	dn_channel_close(&drain.channel);
	if (status < 0)
		return status;
	dn_event(pool, "pool-restart", force ? "restarted by force" : "drained and restarted");
	return service_await(pool, error);
}
