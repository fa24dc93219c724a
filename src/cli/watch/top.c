/* danaus top. */
#include <errno.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/report.h"
#include "cli/settings.h"
#include "cli/terms.h"
#include "cli/watch/rates.h"
#include "cli/watch/survey.h"
#include "common/clock.h"
#include "common/text.h"
#include "common/util.h"
#include "engine/units.h"
#include "engine/wait.h"

#define SCREEN_CLEAR "\033[H\033[J"

enum {
	TOP_INTERVAL,
	TOP_COUNT,
	TOP_JSON,
};

enum {
	INTERVAL_MIN_MS = 100,
	INTERVAL_MAX_MS = 3600 * 1000,
	HEADING_LINES = 8,
};

static json_t *figure_cell(const json_t *row, const char *path, double scale, const char *unit)
{
	const json_t *figure = dn_json_at(row, path);

	return json_is_number(figure)
		       ? json_sprintf("%.0f%s", scale * json_number_value(figure), unit)
		       : json_string("-");
}

static json_t *time_cell(const json_t *row, const char *key)
{
	const json_t *time_us = json_object_get(row, key);

	return json_is_number(time_us) ? dn_report_time(json_number_value(time_us))
				       : json_string("-");
}

static json_t *flow_cell(const json_t *row, const char *key)
{
	return json_string(
		dn_size_format((uint64_t)json_number_value(json_object_get(row, key))).text);
}

static json_t *figures_row(const json_t *pool, const json_t *row, json_t *second)
{
	return json_pack(
		"[oooooooooo]", dn_report_text(pool, "name"), second,
		figure_cell(row, "calls_per_s", 1, ""), figure_cell(row, "share.cache", 100, "%"),
		figure_cell(row, "share.ring", 100, "%"), figure_cell(row, "share.fuse", 100, "%"),
		figure_cell(row, "hit_rate", 100, "%"), time_cell(row, "p50_us"),
		time_cell(row, "p99_us"), dn_report_size(row, "dirty_bytes"));
}

static json_t *figures_headings(const char *second)
{
	return json_pack("[[ssssssssss]]", "POOL", second, "CALLS/S", "CACHE", "RING", "FUSE",
			 "HITS", "P50", "P99", "DIRTY");
}

static json_t *pool_row(const json_t *pool)
{
	json_t *row = figures_row(pool, pool, dn_report_text(pool, "state"));

	json_array_append_new(row, flow_cell(pool, "fetched_bytes_per_s"));
	json_array_append_new(row, flow_cell(pool, "flushed_bytes_per_s"));
	return row;
}

static json_t *operation_row(const json_t *pool, const json_t *row)
{
	return json_pack("[ooooooo]", dn_report_text(pool, "name"),
			 dn_report_text(row, "operation"), dn_report_text(row, "path"),
			 figure_cell(row, "calls_per_s", 1, ""), time_cell(row, "p50_us"),
			 time_cell(row, "p99_us"), figure_cell(row, "errors_per_s", 1, ""));
}

static json_t *container_row(const json_t *pool, const json_t *row)
{
	return figures_row(pool, row, dn_report_text(row, "name"));
}

static json_t *cause_row(const json_t *pool, const json_t *cause)
{
	return json_pack("[oo]", dn_report_text(pool, "name"), dn_report_text(cause, "text"));
}

/* Prints the items that the pools have under key. If they do not all fit, each pool's first do. */
static void table_print(json_t *rows, const json_t *pools, const char *key,
			json_t *(*row_make)(const json_t *pool, const json_t *item), size_t most)
{
	const json_t *pool, *item;
	size_t i, j;

	json_array_foreach(pools, i, pool)
		json_array_foreach(json_object_get(pool, key), j, item)
			if (j < dn_max(most / json_array_size(pools), 1))
				json_array_append_new(rows, row_make(pool, item));
	if (json_array_size(rows) == 1) {
		json_decref(rows);
		return;
	}
	putchar('\n');
	dn_report_table(rows);
}

static void frame_print(const json_t *pools)
{
	json_t *rows = figures_headings("STATE"), *pool;
	size_t i, lines = HEADING_LINES, most = SIZE_MAX;
	struct winsize screen;

	json_array_append_new(json_array_get(rows, 0), json_string("FETCH/S"));
	json_array_append_new(json_array_get(rows, 0), json_string("FLUSH/S"));
	json_array_foreach(pools, i, pool) {
		json_array_append_new(rows, pool_row(pool));
		lines += 1 + 2 * json_array_size(json_object_get(pool, "causes"));
	}
	if (!ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen)) {
		fputs(SCREEN_CLEAR, stdout);
		most = screen.ws_row ? (screen.ws_row - dn_min(lines, screen.ws_row)) / 2 : most;
	}
	dn_report_table(rows);
	table_print(json_pack("[[ss]]", "POOL", "WHY IT IS SLOW"), pools, "causes", cause_row,
		    SIZE_MAX);
	table_print(figures_headings("CONTAINER OR MOUNT"), pools, "containers", container_row,
		    most);
	table_print(json_pack("[[sssssss]]", "POOL", "OPERATION", "PATH", "CALLS/S", "P50", "P99",
			      "ERRORS/S"),
		    pools, "operations", operation_row, most);
	putchar('\n');
}

static const json_t *pool_find(const json_t *pools, const char *name)
{
	const json_t *pool;
	size_t i;

	json_array_foreach(pools, i, pool)
		if (dn_texts_equal(dn_json_text(pool, "name"), name))
			return pool;
	return NULL;
}

static void frame_show(const json_t *before, const json_t *now, double seconds, bool as_json)
{
	json_t *pools = json_array(), *pool;
	json_auto_t *frame = json_pack("{sf, so}", "seconds", seconds, "pools", pools);
	size_t i;

	json_array_foreach(now, i, pool)
		json_array_append_new(
			pools, dn_rates_compute(pool_find(before, dn_json_text(pool, "name")), pool,
						seconds));
	if (as_json)
		dn_report_line(frame);
	else
		frame_print(pools);
}

static int top_run(const struct dn_arguments *arguments)
{
	unsigned interval_ms = 1000;
	uint64_t count, then_ns = dn_monotonic_ns();
	json_auto_t *now = NULL;
	struct dn_error error;

	if (dn_settings_take_time(arguments, TOP_INTERVAL, INTERVAL_MIN_MS, INTERVAL_MAX_MS,
				  &interval_ms) ||
	    dn_terms_take_count(arguments, TOP_COUNT, UINT32_MAX, &count))
		return DN_EXIT_USAGE;
	dn_wait_end_at_interrupt();

	int status = dn_survey(arguments->operands[0], true, &now, &error);

	for (uint64_t shown = 0; !status && (!count || shown < count) && !fflush(stdout) &&
				 dn_wait_readable(-1, (int)interval_ms) == -ETIMEDOUT;
	     shown++) {
		json_auto_t *before = now;
		uint64_t now_ns = dn_monotonic_ns();

		status = dn_survey(arguments->operands[0], true, &now, &error);
		if (!status)
			frame_show(before, now, (double)(now_ns - then_ns) / DN_NS_PER_S,
				   arguments->options[TOP_JSON]);
		then_ns = now_ns;
	}
	return dn_command_finish(status, &error);
}

const struct dn_command dn_command_top = {
	.name = "top",
	.operands = "[POOL]",
	.summary = "Show what pools, containers and operations are doing, and why they are slow",
	.details = "Without POOL it covers them all. It goes on until it is interrupted.",
	.operands_max = 1,
	.options =
		{
			[TOP_INTERVAL] = {"interval", "SECONDS", "between two views (default: 1)"},
			[TOP_COUNT] = {"count", "N", "end after so many"},
			[TOP_JSON] = {"json", NULL, "print each as a line of JSON"},
		},
	.letters = {[TOP_COUNT] = 'n'},
	.run = top_run,
};
