#include "cli/report.h"

#include <stdlib.h>
#include <string.h>

#include "common/account.h"
#include "common/escape.h"
#include "common/util.h"
#include "engine/fs_record.h"
#include "engine/units.h"

#define COLUMNS_MAX 16

static int memory_lacking(void)
{
	fprintf(stderr, "danaus: out of memory\n");
	return EXIT_FAILURE;
}

int dn_report_json(const json_t *report)
{
	if (!report)
		return memory_lacking();
	json_dumpf(report, stdout, JSON_INDENT(2));
	putchar('\n');
	return EXIT_SUCCESS;
}

void dn_report_line(const json_t *report)
{
	json_dumpf(report, stdout, JSON_COMPACT | JSON_REAL_PRECISION(7));
	putchar('\n');
}

/* A path may hold anything, and must not be able to drive the terminal. */
static void cell_print(const char *text)
{
	for (size_t length; text && *text; text += length ?: 1)
		if ((length = dn_printable_length(text)))
			fwrite(text, 1, length, stdout);
		else
			putchar('?');
}

static void row_print(const json_t *row, const size_t *widths)
{
	size_t count = dn_min(json_array_size(row), COLUMNS_MAX);

	for (size_t column = 0; column < count; column++) {
		const json_t *cell = json_array_get(row, column);

		cell_print(json_string_value(cell));
		if (column + 1 < count)
			printf("%*s", (int)(widths[column] - json_string_length(cell)) + 2, "");
	}
	putchar('\n');
}

int dn_report_table(json_t *rows)
{
	size_t widths[COLUMNS_MAX] = {0}, i;
	const json_t *row;

	if (!rows)
		return memory_lacking();
	json_array_foreach(rows, i, row)
		for (size_t column = 0; column < COLUMNS_MAX; column++)
			widths[column] = dn_max(widths[column],
						json_string_length(json_array_get(row, column)));
	json_array_foreach(rows, i, row)
		row_print(row, widths);
	json_decref(rows);
	return EXIT_SUCCESS;
}

static const char *text_of(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text ? text : "-";
}

json_t *dn_report_text(const json_t *object, const char *key)
{
	return json_string(text_of(object, key));
}

json_t *dn_report_size(const json_t *object, const char *key)
{
	const json_t *bytes = json_object_get(object, key);

	if (!json_is_integer(bytes))
		return json_string("-");
	return json_string(dn_size_format((uint64_t)json_integer_value(bytes)).text);
}

json_t *dn_report_time(double time_us)
{
	if (time_us < 999.5)
		return json_sprintf("%.3gus", time_us);
	return time_us < 999500 ? json_sprintf("%.3gms", time_us / 1e3)
				: json_sprintf("%.1fs", time_us / 1e6);
}

json_t *dn_report_backend(const json_t *pool)
{
	const json_t *backend = json_object_get(pool, "backend");

	return json_sprintf("%s:%s", text_of(backend, "type"), text_of(backend, "path"));
}

/* Those that are not the defaults, as options. */
static void terms_print(FILE *stream, const json_t *terms)
{
	json_int_t weight = json_integer_value(json_object_get(terms, "weight"));
	json_int_t iops = json_integer_value(json_object_get(terms, "iops"));
	json_int_t bandwidth = json_integer_value(json_object_get(terms, "bandwidth_bytes"));
	json_int_t quota = json_integer_value(json_object_get(terms, "quota_bytes"));

	if (weight > DN_WEIGHT_DEFAULT)
		fprintf(stream, " --weight %lld", weight);
	if (iops)
		fprintf(stream, " --iops %lld", iops);
	if (bandwidth)
		fprintf(stream, " --bandwidth %s", dn_size_format((uint64_t)bandwidth).text);
	if (quota)
		fprintf(stream, " --quota %s", dn_size_format((uint64_t)quota).text);
}

json_t *dn_report_scheduler(const json_t *pool)
{
	char text[128] = "";
	FILE *stream = fmemopen(text, sizeof(text) - 1, "w");

	if (!stream)
		return NULL;
	fputs(text_of(pool, "scheduler"), stream);
	terms_print(stream, pool);
	fclose(stream);
	return json_string(text);
}

/* In the words of the options that made it. */
static json_t *tree_cell(const json_t *mount)
{
	const char *service = json_string_value(json_object_get(mount, "service")) ?: DN_FS_DEFAULT;
	const char *lower_service = json_string_value(json_object_get(mount, "lower_service"));
	const char *image = json_string_value(json_object_get(mount, "image"));
	const json_t *lower;
	char *text = NULL;
	size_t size, i;
	FILE *stream = open_memstream(&text, &size);

	if (!stream)
		return NULL;
	if (json_is_string(json_object_get(mount, "path")))
		fprintf(stream, "--path %s", text_of(mount, "path"));
	if (image)
		fprintf(stream, "--image %s", image);
	json_array_foreach(image ? NULL : json_object_get(mount, "lower"), i, lower)
		fprintf(stream, "%s%s", i ? ":" : "--lower ", json_string_value(lower));
	if (json_is_string(json_object_get(mount, "upper")))
		fprintf(stream, " --upper %s", text_of(mount, "upper"));
	if (strcmp(service, DN_FS_DEFAULT))
		fprintf(stream, " --service %s", service);
	if (!image && lower_service && strcmp(lower_service, service))
		fprintf(stream, " --lower-service %s", lower_service);
	if (json_is_false(json_object_get(mount, "fuse")))
		fprintf(stream, " --no-fuse");
	terms_print(stream, mount);
	fclose(stream);

	json_t *cell = json_string(text);

	free(text);
	return cell;
}

int dn_report_mounts(const json_t *mounts)
{
	json_t *rows =
		json_pack("[[sssss]]", "MOUNTPOINT", "STATE", "ACCESS", "CONSISTENCY", "TREE");
	const json_t *mount;
	size_t i;

	json_array_foreach(mounts, i, mount) {
		bool read_only = json_is_true(json_object_get(mount, "read_only"));

		json_array_append_new(
			rows, json_pack("[oosoo]", dn_report_text(mount, "mount_point"),
					dn_report_text(mount, "state"), read_only ? "ro" : "rw",
					dn_report_text(mount, "consistency"), tree_cell(mount)));
	}
	return dn_report_table(rows);
}

int dn_report_services(const json_t *services)
{
	json_t *rows = json_pack("[[sssssss]]", "SERVICE", "STATE", "MEMORY", "CACHE", "USED",
				 "DIRTY", "BACKEND");
	const json_t *service;
	size_t i;

	json_array_foreach(services, i, service) {
		const json_t *cache = json_object_get(service, "cache");

		json_array_append_new(rows, json_pack("[ooooooo]", dn_report_text(service, "name"),
						      dn_report_text(service, "state"),
						      dn_report_size(service, "memory_bytes"),
						      dn_report_size(cache, "budget_bytes"),
						      dn_report_size(cache, "used_bytes"),
						      dn_report_size(cache, "dirty_bytes"),
						      dn_report_backend(service)));
	}
	return dn_report_table(rows);
}
