/* danaus trace. service/insight/tracer.h has the records. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "cli/report.h"
#include "cli/terms.h"
#include "cli/watch/survey.h"
#include "common/cleanup.h"
#include "common/clock.h"
#include "common/escape.h"
#include "common/text.h"
#include "engine/channel.h"
#include "engine/wait.h"
#include "libservices/path.h"

enum {
	TRACE_CONTAINER,
	TRACE_PID,
	TRACE_COUNT,
	TRACE_JSON,
};

enum {
	PIPE_BYTES = 1 << 20,
	DONE = 1,
};

struct tracing {
	const struct dn_arguments *arguments;
	struct dn_pool pool;
	uint64_t pid, count, shown; /* the first two are 0 unless they were given */
	json_t *report;		    /* for the mounts */
	uint64_t report_ns;
	bool has_begun;
};

/* The fields of a record that come before its command. */
enum {
	LOST,
	TIME_NS,
	PID,
	ACCOUNT,
	VIA,
	OPERATION,
	RESULT,
	TOOK_NS,
	LENGTH,
	FIELDS,
};

static json_int_t number_of(const char *field)
{
	return strtoll(field, NULL, 10);
}

/* An account may pass from one mount to another, so what we know of them ages. */
static const json_t *mount_find(struct tracing *tracing, json_int_t account)
{
	uint64_t age_ns = dn_monotonic_ns() - tracing->report_ns;
	bool is_known = dn_survey_mount_of(tracing->report, account);
	json_t *report;

	if (account && age_ns > (is_known ? 200 : 2) * DN_NS_PER_MS &&
	    !dn_channel_status(&tracing->pool, DN_ANSWER_TIMEOUT_MS, &report, NULL)) {
		json_decref(tracing->report);
		tracing->report = report;
		tracing->report_ns = dn_monotonic_ns();
	}
	return dn_survey_mount_of(tracing->report, account);
}

/* The service names a descriptor's file as the host does. In a container's root it has another. */
static const char *path_as_seen(const json_t *mount, const char *path)
{
	const char *point = dn_json_text(mount, "mount_point");

	if (!dn_json_text(mount, "container_name") || !dn_json_text(mount, "upper") ||
	    !dn_path_within(path, point))
		return path;
	return path[strlen(point)] ? path + strlen(point) : "/";
}

static json_t *time_describe(json_int_t time_ns)
{
	time_t seconds = (time_t)(time_ns / DN_NS_PER_S);
	char text[32] = "";

	strftime(text, sizeof(text), "%FT%T", gmtime(&seconds));
	return json_sprintf("%s.%06lldZ", text, time_ns / 1000 % 1000000);
}

static json_t *call_describe(struct tracing *tracing, char *const *fields, const char *rest)
{
	const json_t *mount = mount_find(tracing, number_of(fields[ACCOUNT]));
	size_t length = strnlen(rest, number_of(fields[LENGTH]));
	json_int_t result = number_of(fields[RESULT]), took_ns = number_of(fields[TOOK_NS]);
	char command[256], path[4 * PIPE_BUF];

	dn_escape(dn_pathname("%.*s", (int)length, rest).text, command, sizeof(command));
	dn_escape(path_as_seen(mount, rest + length), path, sizeof(path));
	return json_pack("{so, sI, ss, ss?, ss, ss, ss, sI, ss?, so?}", "time",
			 time_describe(number_of(fields[TIME_NS])), "pid", number_of(fields[PID]),
			 "command", command, "container", dn_json_text(mount, "container_name"),
			 "served_by", fields[VIA], "operation", fields[OPERATION], "path", path,
			 "result", result < 0 ? -1 : result, "error",
			 result < 0 ? strerrorname_np((int)-result) ?: "EIO" : NULL, "took_us",
			 took_ns < 0 ? NULL : json_real((double)took_ns / 1000));
}

static void call_print(const json_t *call)
{
	const json_t *took_us = json_object_get(call, "took_us");
	json_auto_t *took = json_is_number(took_us) ? dn_report_time(json_number_value(took_us))
						    : json_string("-");
	json_auto_t *result = json_sprintf("%lld", dn_json_number(call, "result"));
	const char *container = dn_json_text(call, "container");

	printf("%.15s %7lld %-15s %-5s %8s  %s %s%s%s = %s\n",
	       strchr(dn_json_text(call, "time"), 'T') + 1, dn_json_number(call, "pid"),
	       dn_json_text(call, "command"), dn_json_text(call, "served_by"),
	       json_string_value(took), dn_json_text(call, "operation"), container ?: "",
	       container ? ":" : "", dn_json_text(call, "path"),
	       dn_json_text(call, "error") ?: json_string_value(result));
}

/* Returns DONE once it has shown as many as were wanted. */
static int record_take(struct tracing *tracing, char *record)
{
	const char *const *options = tracing->arguments->options;
	char *fields[FIELDS];

	if (!*record)
		fprintf(stderr, "danaus: tracing pool '%s'%s\n", tracing->pool.name,
			tracing->has_begun ? " again, after a restart of its service" : "");
	tracing->has_begun |= !*record;
	for (int i = 0; i < FIELDS; i++)
		fields[i] = strsep(&record, " ");
	if (!record)
		return 0;
	if (number_of(fields[LOST]))
		fprintf(stderr, "danaus: %s calls came too fast to be shown\n", fields[LOST]);
	if (tracing->pid && (uint64_t)number_of(fields[PID]) != tracing->pid)
		return 0;

	json_auto_t *call = call_describe(tracing, fields, record);

	if (!call || (options[TRACE_CONTAINER] &&
		      !dn_texts_equal(dn_json_text(call, "container"), options[TRACE_CONTAINER])))
		return 0;
	if (options[TRACE_JSON])
		dn_report_line(call);
	else
		call_print(call);
	return ++tracing->shown == tracing->count ? DONE : 0;
}

/* Returns DONE, or 0 once the service has closed the pipe. */
static int records_follow(struct tracing *tracing, int pipe)
{
	char buffer[16 * PIPE_BUF];
	size_t size = 0;

	while (!fflush(stdout) && !dn_wait_readable(pipe, DN_FOR_EVER)) {
		ssize_t got = read(pipe, buffer + size, sizeof(buffer) - size);
		char *record = buffer;

		if (got <= 0)
			return 0;
		size += got;
		for (char *end; (end = memchr(record, '\0', buffer + size - record));
		     record = end + 1)
			if (record_take(tracing, record))
				return DONE;
		size -= record - buffer;
		memmove(buffer, record, size);
	}
	return DONE;
}

/* Gives DONE, or -ECONNRESET if the service dies. */
static int service_follow(struct tracing *tracing, struct dn_error *error)
{
	dn_channel_auto channel = DN_CHANNEL_INIT(&tracing->pool);
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return dn_fail(error, -errno, "cannot make a pipe: %m");

	dn_autoclose int records = ends[0];
	int status = dn_channel_post(&channel, "trace", json_object(), ends[1], error);

	close(ends[1]);
	fcntl(records, F_SETPIPE_SZ, PIPE_BYTES);
	return status ?: records_follow(tracing, records) ?: dn_channel_await(&channel, NULL, error);
}

static int trace_run(const struct dn_arguments *arguments)
{
	struct tracing tracing = {.arguments = arguments, .pool = DN_POOL_INIT};
	struct dn_error error;

	if (dn_terms_take_count(arguments, TRACE_PID, INT32_MAX, &tracing.pid) ||
	    dn_terms_take_count(arguments, TRACE_COUNT, INT64_MAX, &tracing.count))
		return DN_EXIT_USAGE;
	dn_wait_end_at_interrupt();
	setlinebuf(stdout);

	int status = dn_pool_open(&tracing.pool, arguments->operands[0], &error);

	for (bool again = !status; again; again = status == -ECONNRESET)
		status = service_follow(&tracing, &error);
	json_decref(tracing.report);
	dn_pool_close(&tracing.pool);
	return dn_command_finish(status, &error);
}

const struct dn_command dn_command_trace = {
	.name = "trace",
	.operands = "POOL",
	.summary = "Print each call as it happens, cache hits included",
	.details = "Meanwhile each call costs some microseconds more. It goes on until it is "
		   "interrupted.",
	.operands_min = 1,
	.operands_max = 1,
	.options =
		{
			[TRACE_CONTAINER] = {"container", "NAME", "only that container's"},
			[TRACE_PID] = {"pid", "PID", "only that process's"},
			[TRACE_COUNT] = {"count", "N", "end after so many"},
			[TRACE_JSON] = {"json", NULL, "print each as a line of JSON"},
		},
	.letters = {[TRACE_COUNT] = 'n'},
	.run = trace_run,
};
