#include "cli/watch/rates.h"

#include <stdlib.h>

#include "cli/watch/causes.h"
#include "cli/watch/survey.h"
#include "common/text.h"
#include "service/insight/latency.h"

static const char *const paths[] = {"ring", "fuse"};

/* The caller owns it. */
static json_t *difference(const json_t *before, const json_t *now)
{
	json_t *counts = json_object();

	dn_json_accumulate(counts, json_object_get(now, "counts"), 1);
	dn_json_accumulate(counts, json_object_get(before, "counts"), -1);
	return counts;
}

/* A count falls only if its account has passed to another mount. */
static double count_at(const json_t *counts, const char *path)
{
	json_int_t count = json_integer_value(dn_json_at(counts, path));

	return count > 0 ? (double)count : 0;
}

static json_t *ratio(double part, double whole)
{
	return whole > 0 ? json_real(part / whole) : json_null();
}

/* The bound of the bucket in which that part of the requests had been answered. */
static json_t *percentile_us(const json_t *requests, double part)
{
	double wanted = part * count_at(requests, "count"), seen = 0;
	const json_t *bucket;
	size_t i;

	json_array_foreach(json_object_get(requests, "buckets"), i, bucket) {
		seen += (double)json_integer_value(bucket);
		if (wanted > 0 && seen >= wanted && i < DN_LATENCY_BUCKETS)
			return json_real((double)dn_latency_bound_ns(i) / 1000);
	}
	return json_null();
}

static json_t *requests_describe(const json_t *requests, double calls, double seconds)
{
	return json_pack("{sf, so, so, sf}", "calls_per_s", calls / seconds, "p50_us",
			 percentile_us(requests, 0.5), "p99_us", percentile_us(requests, 0.99),
			 "errors_per_s", count_at(requests, "errors") / seconds);
}

/* Programs outside containers do not say on which mount they hit. */
static json_t *counts_describe(const json_t *counts, double seconds, bool has_hits)
{
	json_auto_t *all = json_object();
	double read_hits = count_at(counts, "hits.read"), reads = read_hits, by_path[2] = {0};
	double hits = read_hits + count_at(counts, "hits.metadata");
	const char *operation;
	json_t *requests;

	for (size_t i = 0; i < DN_COUNT(paths); i++) {
		json_t *of_path = json_object_get(json_object_get(counts, "requests"), paths[i]);

		json_object_foreach(of_path, operation, requests) {
			dn_json_accumulate(all, requests, 1);
			by_path[i] += count_at(requests, "count");
		}
		reads += count_at(of_path, "read.count");
	}

	double calls = hits + by_path[0] + by_path[1];
	json_t *figures = requests_describe(all, calls, seconds);

	json_object_update_new(figures,
			       json_pack("{s{so, so, so}, so}", "share", "cache",
					 ratio(hits, has_hits ? calls : 0), "ring",
					 ratio(by_path[0], calls), "fuse", ratio(by_path[1], calls),
					 "hit_rate", ratio(read_hits, has_hits ? reads : 0)));
	return figures;
}

static double calls_of(const json_t *row)
{
	return json_number_value(json_object_get(row, "calls_per_s"));
}

/* Keeps the busiest first. Takes the row. */
static void row_insert(json_t *rows, json_t *row)
{
	size_t at = json_array_size(rows);

	while (at && calls_of(json_array_get(rows, at - 1)) < calls_of(row))
		at--;
	json_array_insert_new(rows, at, row);
}

static void operation_add(json_t *rows, const char *operation, const char *path, json_t *figures)
{
	json_t *row = json_pack("{ss, ss}", "operation", operation, "path", path);

	json_object_update_new(row, figures);
	if (calls_of(row) > 0)
		row_insert(rows, row);
	else
		json_decref(row);
}

static json_t *operations_describe(const json_t *counts, double seconds)
{
	json_t *rows = json_array(), *each;
	const char *operation;

	json_object_foreach(json_object_get(counts, "hits"), operation, each)
		operation_add(rows, operation, "cache",
			      requests_describe(NULL, (double)json_integer_value(each), seconds));
	for (size_t i = 0; i < DN_COUNT(paths); i++)
		json_object_foreach(json_object_get(json_object_get(counts, "requests"), paths[i]),
				    operation, each)
			operation_add(rows, operation, paths[i],
				      requests_describe(each, count_at(each, "count"), seconds));
	return rows;
}

static json_t *groups_describe(const json_t *before, const json_t *now, double seconds)
{
	json_t *rows = json_array(), *group;
	const char *name;

	json_object_foreach(json_object_get(now, "groups"), name, group) {
		json_auto_t *counts =
			difference(json_object_get(json_object_get(before, "groups"), name), group);
		const char *kind = dn_json_text(group, "kind");
		json_t *row = json_pack("{ss, ss, sO?}", "name", name, "kind", kind, "dirty_bytes",
					dn_json_at(group, "mount.cache.dirty_bytes"));

		json_object_update_new(
			row, counts_describe(counts, seconds, dn_texts_equal(kind, "container")));
		json_object_set_new(row, "operations", operations_describe(counts, seconds));
		row_insert(rows, row);
	}
	return rows;
}

static double rate_at(const json_t *before, const json_t *now, const char *path, double seconds)
{
	double growth = count_at(now, path) - count_at(before, path);

	return growth > 0 ? growth / seconds : 0;
}

json_t *dn_rates_compute(const json_t *before, const json_t *now, double seconds)
{
	if (!json_equal(dn_json_at(before, "service.pid"), dn_json_at(now, "service.pid")))
		before = NULL;

	json_auto_t *counts = difference(before, now);
	json_t *row = json_pack(
		"{sO, sO, sO?, sO?, sf, sf}", "name", json_object_get(now, "name"), "state",
		json_object_get(now, "state"), "dirty_bytes", dn_json_at(now, "cache.dirty_bytes"),
		"dirty_limit_bytes", dn_json_at(now, "cache.dirty_limit_bytes"),
		"fetched_bytes_per_s", rate_at(before, now, "cache.fetched_bytes", seconds),
		"flushed_bytes_per_s", rate_at(before, now, "cache.flushed_bytes", seconds));

	json_object_update_new(row, counts_describe(counts, seconds, true));
	json_object_update_new(row, json_pack("{so, so, so}", "containers",
					      groups_describe(before, now, seconds), "operations",
					      operations_describe(counts, seconds), "causes",
					      dn_causes_find(before, now, seconds)));
	return row;
}
