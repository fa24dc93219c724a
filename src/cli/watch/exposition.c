#include "cli/watch/exposition.h"

#include <string.h>

#include "cli/watch/survey.h"
#include "common/text.h"
#include "service/insight/latency.h"

enum {
	LABELS_MAX = 4,
	/* A bound for each factor of four: every one is a series of its own. */
	BUCKET_STRIDE = 4,
};

/* Its samples are the numbers at a path in a pool's survey. A step "*" takes every key there, as
 * the value of the next label. A name that ends in _total is a counter's. */
static const struct metric {
	const char *name, *path;
	const char *labels[LABELS_MAX - 1];
	double scale; /* or 0 */
	const char *help;
} metrics[] = {
	// clang-format off
	{"pool_up", "up", {0}, 0, "Whether the pool's service is serving"},
	{"service_restarts_total", "service.restarts", {0}, 0, "Services that have died"},
	{"processes_attached", "service.clients", {0}, 0, "Processes on the rings"},
	{"open_files", "files.handles", {0}, 0, "Handles that the service has open"},
	{"stuck_calls", "stuck.calls", {0}, 0, "Calls that have waited a second for a backend"},
	{"stuck_age_seconds", "stuck.age_ms", {0}, 1e-3, "How long the oldest of those has waited"},
	{"calls_total", "calls.*", {"path"}, 0, "Programs' calls, by the path that served them"},
	{"hand_overs_total", "hand_overs.*", {"reason"}, 0, "Calls that the library left to the kernel"},
	{"cache_budget_bytes", "cache.budget_bytes", {0}, 0, "The size of the cache"},
	{"cache_used_bytes", "cache.used_bytes", {0}, 0, "What the cache holds"},
	{"cache_dirty_bytes", "cache.dirty_bytes", {0}, 0, "What is not yet written back"},
	{"cache_dirty_limit_bytes", "cache.dirty_limit_bytes", {0}, 0, "How much may be dirty"},
	{"cache_waiting_writers", "cache.waiting_writers", {0}, 0, "Calls that wait for write-back to make room"},
	{"cache_room_waits_total", "cache.room_waits", {0}, 0, "Waits for write-back to make room"},
	{"cache_fetched_bytes_total", "cache.fetched_bytes", {0}, 0, "Data read from the backends"},
	{"cache_flushed_bytes_total", "cache.flushed_bytes", {0}, 0, "Data written back"},
	{"hits_total", "groups.*.counts.hits.*", {"container", "operation"}, 0, "Calls that never left their process"},
	{"requests_total", "groups.*.counts.requests.*.*.count", {"container", "path", "operation"}, 0, "Requests to the service"},
	{"request_errors_total", "groups.*.counts.requests.*.*.errors", {"container", "path", "operation"}, 0, "Requests that failed, other than for a missing name"},
	{"read_bytes_total", "groups.*.counts.requests.*.read.bytes", {"container", "path"}, 0, "Data read by requests"},
	{"written_bytes_total", "groups.*.counts.requests.*.write.bytes", {"container", "path"}, 0, "Data written by requests"},
	{"container_cached_bytes", "groups.*.mount.cache.cached_bytes", {"container"}, 0, "Its part of the cache"},
	{"container_dirty_bytes", "groups.*.mount.cache.dirty_bytes", {"container"}, 0, "Its part of what is not yet written back"},
	{"backend_calls_total", "groups.*.mount.usage.calls", {"container"}, 0, "Its calls to the backends"},
	{"backend_bytes_total", "groups.*.mount.usage.bytes", {"container"}, 0, "Its data, to and from the backends"},
	{"queued_seconds_total", "groups.*.mount.usage.queued_ms", {"container"}, 1e-3, "Its calls' waits for a busy backend"},
	{"throttled_seconds_total", "groups.*.mount.usage.throttled_ms_by.*", {"container", "limit"}, 1e-3, "Its calls' waits for a limit"},
	{"request_duration_seconds", "counts.requests.*.*", {"path", "operation"}, 0, "How long the service took to answer"},
	// clang-format on
};

struct walk {
	FILE *stream;
	const struct metric *metric;
	const char *values[LABELS_MAX]; /* the pool's name first */
	size_t depth;
};

/* Leaves the braces open. */
static void series_print(const struct walk *walk, const char *suffix)
{
	fprintf(walk->stream, "danaus_%s%s{", walk->metric->name, suffix);
	for (size_t i = 0; i < walk->depth; i++) {
		fprintf(walk->stream, "%s%s=\"", i ? "," : "",
			i ? walk->metric->labels[i - 1] : "pool");
		for (const char *at = walk->values[i]; *at; at++) {
			if (strchr("\\\"\n", *at))
				fputc('\\', walk->stream);
			fputc(*at == '\n' ? 'n' : *at, walk->stream);
		}
		fputc('"', walk->stream);
	}
}

static void histogram_print(const struct walk *walk, const json_t *requests)
{
	const json_t *buckets = json_object_get(requests, "buckets");
	json_int_t count = 0;

	for (unsigned i = 0; i < DN_LATENCY_BUCKETS; i++) {
		count += json_integer_value(json_array_get(buckets, i));
		if (i % BUCKET_STRIDE)
			continue;
		series_print(walk, "_bucket");
		fprintf(walk->stream, ",le=\"%.9g\"} %lld\n", (double)dn_latency_bound_ns(i) / 1e9,
			count);
	}
	series_print(walk, "_bucket");
	fprintf(walk->stream, ",le=\"+Inf\"} %lld\n", count);
	series_print(walk, "_sum");
	fprintf(walk->stream, "} %.9f\n", (double)dn_json_number(requests, "time_ns") / 1e9);
	series_print(walk, "_count");
	fprintf(walk->stream, "} %lld\n", count);
}

static void sample_print(const struct walk *walk, const json_t *value)
{
	if (json_is_object(value))
		histogram_print(walk, value);
	if (!json_is_integer(value))
		return;
	series_print(walk, "");
	if (walk->metric->scale)
		fprintf(walk->stream, "} %.3f\n", walk->metric->scale * json_number_value(value));
	else
		fprintf(walk->stream, "} %lld\n", json_integer_value(value));
}

/* NOLINTNEXTLINE(misc-no-recursion): it is as deep as the path is */
static void samples_print(struct walk walk, json_t *value, const char *path)
{
	size_t length = strcspn(path, ".");
	const char *rest = path + length + (path[length] == '.'), *key;
	json_t *part;

	if (!*path) {
		sample_print(&walk, value);
	} else if (*path != '*') {
		samples_print(walk, json_object_getn(value, path, length), rest);
	} else {
		walk.depth++;
		json_object_foreach(value, key, part) {
			walk.values[walk.depth - 1] = key;
			samples_print(walk, part, rest);
		}
	}
}

static const char *type_of(const struct metric *metric)
{
	if (strstr(metric->name, "_duration_"))
		return "histogram";
	return strstr(metric->name, "_total") ? "counter" : "gauge";
}

/* A figure that is absent while all is well would read as a gap. */
static json_t *pool_complete(const json_t *pool)
{
	json_t *copy = json_copy((json_t *)pool);
	bool is_up = dn_texts_equal(dn_json_text(pool, "state"), "running");

	json_object_set_new(copy, "up", json_integer(is_up));
	if (json_is_null(json_object_get(pool, "stuck")))
		json_object_set_new(copy, "stuck", json_pack("{si, si}", "calls", 0, "age_ms", 0));
	return copy;
}

void dn_exposition_print(FILE *stream, const json_t *pools)
{
	json_auto_t *completed = json_array();
	json_t *pool;
	size_t i;

	json_array_foreach(pools, i, pool)
		json_array_append_new(completed, pool_complete(pool));
	for (const struct metric *metric = metrics; metric < metrics + DN_COUNT(metrics);
	     metric++) {
		fprintf(stream, "# HELP danaus_%s %s.\n# TYPE danaus_%s %s\n", metric->name,
			metric->help, metric->name, type_of(metric));
		json_array_foreach(completed, i, pool)
			samples_print(
				(struct walk){stream, metric, {dn_json_text(pool, "name")}, 1},
				pool, metric->path);
	}
}
