/* danaus warm. The pool's service does the reading: see service/warm.c. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "cli/command.h"
#include "cli/report.h"
#include "cli/tree.h"
#include "engine/channel.h"
#include "engine/units.h"
#include "engine/wait.h"
#include "image/client.h"

enum {
	WARM_SERVICE,
	WARM_JSON,
};

/* Takes the reference of request. A new service has an empty cache, so it is asked again. */
static int request_send(const struct dn_pool *pool, json_t *request, json_t **report,
			struct dn_error *error)
{
	dn_channel_auto channel = DN_CHANNEL_INIT(pool);
	int status, tries = 0;

	channel.timeout_ms = DN_FOR_EVER;
	do
		status = dn_channel_call(&channel, "warm", json_incref(request), -1, report, error);
	while (dn_channel_retry(status, &tries));
	json_decref(request);
	return status;
}

static int image_warm(const struct dn_pool *pool, const char *name, json_t **report,
		      struct dn_error *error)
{
	dn_image_auto image = {0};
	int status = dn_image_find(pool, name, &image, error);

	return status < 0 ? status
			  : request_send(pool, dn_tree_to_json(&image.tree), report, error);
}

/* Gives -ENXIO if the path lies in none of the pool's mounts. */
static int mounted_warm(const struct dn_pool *pool, const char *path, json_t **report,
			struct dn_error *error)
{
	struct dn_pathname resolved;

	if (dn_pathname_resolve(path, &resolved) < 0 || !dn_store_accepts(resolved.text))
		return -ENXIO;
	return request_send(pool, json_pack("{ss}", "host_path", resolved.text), report, error);
}

static int report_print(const struct dn_arguments *arguments, const json_t *report)
{
	json_int_t bytes = json_integer_value(json_object_get(report, "bytes"));
	json_int_t left = json_integer_value(json_object_get(report, "left_out_bytes"));

	if (left)
		fprintf(stderr,
			"danaus: left out %s, for which the cache has no room; warm a part of the "
			"tree, or give the pool a larger --cache\n",
			dn_size_format((uint64_t)left).text);
	if (arguments->options[WARM_JSON])
		return dn_report_json(report);
	printf("Cached %s; the tree has %lld files in %lld directories.\n",
	       dn_size_format((uint64_t)bytes).text,
	       json_integer_value(json_object_get(report, "files")),
	       json_integer_value(json_object_get(report, "directories")));
	return EXIT_SUCCESS;
}

static int warm_run(const struct dn_arguments *arguments)
{
	const char *target = arguments->operands[1], *service = arguments->options[WARM_SERVICE];
	bool is_path = *target == '/' || *target == '.';
	json_auto_t *strings = json_array(), *report = NULL;
	dn_pool_auto pool = DN_POOL_INIT;
	struct dn_tree tree = {.service = service};
	struct dn_error error;

	if (service && *target != '/')
		return dn_command_misused(
			arguments, "--service is for a path in the backend, which begins with /");
	if (service && !dn_name_valid(service))
		return dn_command_misused(arguments, DN_BAD_NAME("service"), service, DN_NAME_MAX);

	int status = dn_pool_open(&pool, arguments->operands[0], &error);

	if (!status && !is_path)
		status = image_warm(&pool, target, &report, &error);
	else if (!status)
		status = service ? -ENXIO : mounted_warm(&pool, target, &report, &error);
	if (status == -ENXIO && *target == '.')
		dn_error_set(&error,
			     "%s is not in a mount of pool '%s'; `danaus mount %s` lists them",
			     target, pool.name, pool.name);
	if (status == -ENXIO && *target == '/') {
		if (dn_tree_take_union(arguments, target, NULL, &tree, strings))
			return DN_EXIT_USAGE;
		status = request_send(&pool, dn_tree_to_json(&tree), &report, &error);
	}
	return status < 0 ? dn_command_finish(status, &error) : report_print(arguments, report);
}

const struct dn_command dn_command_warm = {
	.name = "warm",
	.operands = "POOL IMAGE|PATH",
	.summary = "Fetch an image or a tree into a pool's cache",
	.details = "A PATH begins with / or a dot. It is a file or directory in one of the pool's\n"
		   "mounts, or else P[:P...] in the backend, as for `danaus mount --lower`.",
	.operands_min = 2,
	.operands_max = 2,
	.options =
		{
			[WARM_SERVICE] = {"service", "NAME", "the filesystem service that has P"},
			[WARM_JSON] = DN_OPTION_JSON,
		},
	.run = warm_run,
};
