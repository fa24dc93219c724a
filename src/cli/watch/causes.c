#include "cli/watch/causes.h"

#include <stdarg.h>
#include <string.h>

#include "cli/watch/survey.h"
#include "common/escape.h"
#include "common/text.h"
#include "common/util.h"
#include "engine/units.h"

/* Of the interval: a shorter wait explains nothing. */
#define NOTABLE_PART 0.05

enum {
	PROCESSES_NAMED = 5
};

struct inquiry {
	const json_t *before, *now;
	double seconds;
	json_t *causes;
};

static __attribute__((format(printf, 3, 4))) void blame(const struct inquiry *inquiry,
							const char *kind, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	json_array_append_new(inquiry->causes, json_pack("{ss, so}", "kind", kind, "text",
							 json_vsprintf(format, args)));
	va_end(args);
}

static json_int_t number_at(const json_t *object, const char *path)
{
	return json_integer_value(dn_json_at(object, path));
}

static struct dn_size_text size_at(const json_t *object, const char *path)
{
	return dn_size_format((uint64_t)number_at(object, path));
}

static json_int_t growth(const json_t *before, const json_t *now, const char *path)
{
	return number_at(now, path) - number_at(before, path);
}

static void state_examine(const struct inquiry *inquiry)
{
	const json_t *now = inquiry->now;
	const char *waiting_for = json_string_value(dn_json_at(now, "service.waiting_for"));

	if (dn_json_text(now, "trouble"))
		blame(inquiry, "service", "%s", dn_json_text(now, "trouble"));
	else if (waiting_for)
		blame(inquiry, "service", "the service is starting, and waits: %s", waiting_for);
	else if (dn_texts_equal(dn_json_text(now, "state"), "running") &&
		 !json_object_get(now, "counts"))
		blame(inquiry, "service",
		      "its service gives no figures; if it is older than this "
		      "command, run `danaus pool restart`");
}

static bool uses_ceph(const json_t *report)
{
	const json_t *service;
	size_t i;

	json_array_foreach(json_object_get(report, "services"), i, service)
		if (dn_texts_equal(json_string_value(dn_json_at(service, "backend.type")), "ceph"))
			return true;
	return false;
}

static void stuck_examine(const struct inquiry *inquiry)
{
	const json_t *stuck = json_object_get(inquiry->now, "stuck");
	const char *operation = dn_json_text(stuck, "operation"),
		   *path = dn_json_text(stuck, "path");
	const char *culprit =
		"the metadata server does not answer, or itself waits for an OSD; see "
		"`ceph health detail`";
	char text[1024];

	if (!operation)
		return;
	if (!uses_ceph(inquiry->now))
		culprit = "the backend's disk does not answer";
	else if (!strcmp(operation, "read") || !strcmp(operation, "write"))
		culprit = "an OSD is down or overloaded; see `ceph health detail`";
	blame(inquiry, "backend", "%s%s%s has waited %lld s (stuck calls: %lld): %s", operation,
	      path ? " of " : "", dn_escape(path ?: "", text, sizeof(text)),
	      dn_json_number(stuck, "age_ms") / 1000, dn_json_number(stuck, "calls"), culprit);
}

static void limits_examine(const struct inquiry *inquiry, const char *name, const json_t *before,
			   const json_t *mount)
{
	static const struct {
		const char *cause, *whose, *flag;
		const char *key; /* of the limit, in the mount or the pool */
	} limits[] = {
		{"bandwidth", "its", "--bandwidth", "bandwidth_bytes"},
		{"iops", "its", "--iops", "iops"},
		{"pool_bandwidth", "the pool's", "--bandwidth", "bandwidth_bytes"},
		{"pool_iops", "the pool's", "--iops", "iops"},
		{"share", "its", "share under --scheduler strict, with --weight", "weight"},
	};
	const double notable_ms = NOTABLE_PART * 1000 * inquiry->seconds;
	const char *waiting = json_string_value(dn_json_at(mount, "usage.throttled_by"));

	for (size_t i = 0; i < DN_COUNT(limits); i++) {
		const struct dn_pathname waited =
			dn_pathname("usage.throttled_ms_by.%s", limits[i].cause);
		const json_t *terms = strcmp(limits[i].whose, "its") ? inquiry->now : mount;
		struct dn_size_text value = size_at(terms, limits[i].key);

		if (!strstr(limits[i].key, "bytes"))
			snprintf(value.text, sizeof(value.text), "%lld",
				 number_at(terms, limits[i].key));
		if (dn_texts_equal(waiting, limits[i].cause) ||
		    (double)growth(before, mount, waited.text) > notable_ms)
			blame(inquiry, "limit", "%s is held back by %s %s %s", name,
			      limits[i].whose, limits[i].flag, value.text);
	}
	if ((double)growth(before, mount, "usage.queued_ms") > 10 * notable_ms)
		blame(inquiry, "queue",
		      "%s queues for the backend, which is busy; --weight sets its share", name);
}

static void groups_examine(const struct inquiry *inquiry)
{
	const json_t *earlier = json_object_get(inquiry->before, "groups");
	const char *name;
	json_t *group;

	json_object_foreach(json_object_get(inquiry->now, "groups"), name, group)
		limits_examine(inquiry, name,
			       json_object_get(json_object_get(earlier, name), "mount"),
			       json_object_get(group, "mount"));
}

static void cache_examine(const struct inquiry *inquiry)
{
	const json_t *before = inquiry->before, *now = inquiry->now;
	json_int_t budget = number_at(now, "cache.budget_bytes");
	double fetched = (double)growth(before, now, "cache.fetched_bytes") / inquiry->seconds;

	if (number_at(now, "cache.waiting_writers") || growth(before, now, "cache.room_waits"))
		blame(inquiry, "dirty",
		      "writers wait for write-back, as the dirty budget is full: %s of %s; the "
		      "backend "
		      "sets their pace, and --dirty their burst",
		      size_at(now, "cache.dirty_bytes").text,
		      size_at(now, "cache.dirty_limit_bytes").text);
	if (number_at(now, "cache.used_bytes") > budget / 8 * 7 && fetched > (double)budget / 60)
		blame(inquiry, "cache",
		      "the cache of %s is full, and fetches %s a second; if that is read again, "
		      "raise --cache",
		      size_at(now, "cache.budget_bytes").text,
		      dn_size_format((uint64_t)fetched).text);
}

static const json_t *process_find(const json_t *report, json_int_t pid)
{
	const json_t *process;
	size_t i;

	json_array_foreach(json_object_get(report, "processes"), i, process)
		if (dn_json_number(process, "pid") == pid)
			return process;
	return NULL;
}

static void processes_examine(const struct inquiry *inquiry)
{
	const json_t *process;
	size_t i, count = 0;

	json_array_foreach(json_object_get(inquiry->now, "processes"), i, process) {
		json_int_t pid = dn_json_number(process, "pid");
		json_int_t calls =
			growth(process_find(inquiry->before, pid), process, "calls.fuse");

		if (calls > 0 && dn_texts_equal(dn_json_text(process, "path"), "fuse") &&
		    count++ < PROCESSES_NAMED)
			blame(inquiry, "fuse",
			      "process %lld (%s) is on FUSE, at %.0f requests a second: %s", pid,
			      dn_json_text(process, "command"), (double)calls / inquiry->seconds,
			      dn_json_text(process, "explanation"));
	}
	if (count > PROCESSES_NAMED)
		blame(inquiry, "fuse", "%zu more are on FUSE; `danaus status` lists them",
		      count - PROCESSES_NAMED);
}

json_t *dn_causes_find(const json_t *before, const json_t *now, double seconds)
{
	const struct inquiry inquiry = {before, now, seconds, json_array()};

	state_examine(&inquiry);
	stuck_examine(&inquiry);
	groups_examine(&inquiry);
	cache_examine(&inquiry);
	processes_examine(&inquiry);
	return inquiry.causes;
}
