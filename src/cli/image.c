/* danaus image. Importing and committing are done by a program of their own: see image/import. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/report.h"
#include "cli/tree.h"
#include "container/layout.h"
#include "engine/channel.h"
#include "engine/units.h"
#include "engine/wait.h"
#include "image/format.h"

#define SHORT_ID_DIGITS 12

static int name_check(const struct dn_arguments *arguments, const char *name)
{
	return dn_image_name_valid(name)
		       ? 0
		       : dn_command_misused(arguments, DN_BAD_IMAGE_NAME, name, DN_IMAGE_NAME_MAX);
}

static int importer_become(const char *const *words)
{
	struct dn_pathname program;
	struct dn_error error;
	int status = dn_places_own_file(DN_IMPORT_FILE, &program, &error);

	if (!status) {
		execv(program.text, (char *const *)words);
		status = dn_fail(&error, -errno, "cannot run %s: %m", program.text);
	}
	return dn_command_finish(status, &error);
}

enum {
	IMPORT_REF,
	IMPORT_INSECURE,
};

static int import_run(const struct dn_arguments *arguments)
{
	const char *source = arguments->operands[1], *name = arguments->operands[2];
	const char *ref = arguments->options[IMPORT_REF];
	bool pulls = !strncmp(source, DN_REGISTRY_PREFIX, strlen(DN_REGISTRY_PREFIX));
	bool insecure = arguments->options[IMPORT_INSECURE];

	if (name_check(arguments, name))
		return DN_EXIT_USAGE;
	if (pulls ? ref != NULL : insecure)
		return dn_command_misused(arguments, "--%s is not for this kind of source",
					  pulls ? "ref" : "insecure");
	if (!strcmp(source, "-") && isatty(STDIN_FILENO))
		return dn_command_misused(arguments,
					  "standard input is a terminal; give a file, or a pipe");
	return importer_become((const char *[]){"danaus-import", arguments->operands[0], name,
						source, ref ? ref : "",
						insecure ? "insecure" : "secure", NULL});
}

const struct dn_command dn_command_image_import = {
	.name = "image import",
	.operands = "POOL SOURCE NAME",
	.summary = "Unpack an image into the pool's store, for every host to use",
	.details = "SOURCE is an OCI layout, an OCI or `docker save` archive, a root tarball or a\n"
		   "directory; - for standard input; or docker://REFERENCE, which needs skopeo.\n"
		   "An image that had the NAME loses it. Prints the image's id.",
	.operands_min = 3,
	.operands_max = 3,
	.options =
		{
			[IMPORT_REF] = {"ref", "TAG", "which image, of a source that has several"},
			[IMPORT_INSECURE] = {"insecure", NULL,
					     "accept a registry without valid TLS"},
		},
	.run = import_run,
};

enum {
	COMMIT_CONTAINER,
	COMMIT_UPPER,
};

static int commit_run(const struct dn_arguments *arguments)
{
	const char *container = arguments->options[COMMIT_CONTAINER];
	const char *upper = arguments->options[COMMIT_UPPER], *name = arguments->operands[1];
	json_auto_t *strings = json_array();

	if (name_check(arguments, name))
		return DN_EXIT_USAGE;
	if (!container == !upper)
		return dn_command_misused(arguments, "give either --container or --upper");
	if (container && !dn_name_valid(container))
		return dn_command_misused(arguments, DN_BAD_NAME("container"), container,
					  DN_NAME_MAX);
	if (upper && !(upper = dn_tree_take_path(arguments, upper, strlen(upper), strings)))
		return DN_EXIT_USAGE;
	return importer_become((const char *[]){"danaus-import", arguments->operands[0], name,
						upper ? upper : dn_container_upper(container).text,
						NULL});
}

const struct dn_command dn_command_image_commit = {
	.name = "image commit",
	.operands = "POOL NAME",
	.summary = "Make an image of a stopped container's files",
	.details = "Its changes become one layer on top of its image. Prints the new image's id.",
	.operands_min = 2,
	.operands_max = 2,
	.options =
		{
			[COMMIT_CONTAINER] = {"container", "N", "the container"},
			[COMMIT_UPPER] = {"upper", "P",
					  "or an upper layer that was mounted over an --image"},
		},
	.run = commit_run,
};

/* Takes request's reference. Deleting a large layer takes as long as it takes. */
static int request_send(const struct dn_arguments *arguments, const char *name, json_t *request,
			int timeout_ms, json_t **result)
{
	dn_pool_auto pool = DN_POOL_INIT;
	dn_channel_auto channel = DN_CHANNEL_INIT(&pool);
	struct dn_error error;
	int status = dn_pool_open(&pool, arguments->operands[0], &error);

	channel.timeout_ms = timeout_ms;
	if (!status)
		status = dn_channel_call(&channel, name, json_incref(request), -1, result, &error);
	json_decref(request);
	return dn_command_finish(status, &error);
}

static json_t *image_row(const json_t *image)
{
	const char *id = json_string_value(json_object_get(image, "id"));
	time_t imported = json_integer_value(json_object_get(image, "imported"));
	const struct tm *local = localtime(&imported);
	struct dn_digest digest = {""};
	char when[32] = "-";

	dn_digest_parse(id, &digest);
	if (local)
		strftime(when, sizeof(when), "%F %R", local);
	return json_pack("[oooos]", dn_report_text(image, "name"),
			 json_sprintf("%.*s", SHORT_ID_DIGITS, digest.hex),
			 json_sprintf("%zu", json_array_size(json_object_get(image, "layers"))),
			 dn_report_size(image, "size_bytes"), when);
}

static int list_run(const struct dn_arguments *arguments)
{
	json_auto_t *images = NULL;
	const json_t *image;
	size_t index;

	if (request_send(arguments, "image-list", json_object(), DN_ANSWER_TIMEOUT_MS, &images))
		return EXIT_FAILURE;
	if (arguments->options[0])
		return dn_report_json(images);

	json_t *rows = json_pack("[[sssss]]", "IMAGE", "ID", "LAYERS", "SIZE", "IMPORTED");

	json_array_foreach(images, index, image)
		json_array_append_new(rows, image_row(image));
	return dn_report_table(rows);
}

const struct dn_command dn_command_image_list = {
	.name = "image list",
	.operands = "POOL",
	.summary = "List the images in the pool's store",
	.operands_min = 1,
	.operands_max = 1,
	.options = {DN_OPTION_JSON},
	.run = list_run,
};

enum {
	COLLECT_TENANTS,
	COLLECT_JSON,
	PRUNE_RELEASE,
};

#define COLLECT_OPTIONS                                                                            \
	[COLLECT_TENANTS] = {"tenants", "P[:P...]",                                                \
			     "the backends of all who use a shared store; P/* for each in P"},     \
	[COLLECT_JSON] = DN_OPTION_JSON

static int tenants_take(const struct dn_arguments *arguments, json_t *request)
{
	json_auto_t *paths = json_array();

	for (const char *next = arguments->options[COLLECT_TENANTS]; next;) {
		size_t length = strcspn(next, ":");

		if (!dn_tree_take_path(arguments, next, length, paths))
			return DN_EXIT_USAGE;
		next = next[length] ? next + length + 1 : NULL;
	}
	if (json_array_size(paths))
		json_object_set(request, "tenants", paths);
	return 0;
}

static int collection_print(const struct dn_arguments *arguments, const json_t *report)
{
	long long deleted = json_integer_value(json_object_get(report, "deleted_layers"));
	long long undecided = json_integer_value(json_object_get(report, "undecided_layers"));
	const json_t *holds = json_object_get(report, "holds"), *hold;
	size_t index;

	printf("Deleted %lld layer%s, %s.\n", deleted, deleted == 1 ? "" : "s",
	       dn_size_format(json_integer_value(json_object_get(report, "deleted_bytes"))).text);
	if (undecided)
		printf("Kept %lld that other tenants may be using; `danaus image prune %s "
		       "--tenants ...` finds out.\n",
		       undecided, arguments->operands[0]);
	if (!json_array_size(holds))
		return EXIT_SUCCESS;

	json_t *rows = json_pack("[[sss]]", "HOLD", "IMAGE", "USER");

	puts("These keep the layers of removed images:");
	json_array_foreach(holds, index, hold)
		json_array_append_new(rows, json_pack("[ooo]", dn_report_text(hold, "hold"),
						      dn_report_text(hold, "image"),
						      dn_report_text(hold, "user")));
	return dn_report_table(rows);
}

static int collect(const struct dn_arguments *arguments, const char *name, json_t *request)
{
	json_auto_t *report = NULL;

	if (tenants_take(arguments, request))
		return DN_EXIT_USAGE;
	if (request_send(arguments, name, json_incref(request), DN_FOR_EVER, &report))
		return EXIT_FAILURE;
	return arguments->options[COLLECT_JSON] ? dn_report_json(report)
						: collection_print(arguments, report);
}

static int remove_run(const struct dn_arguments *arguments)
{
	json_auto_t *request = json_pack("{ss}", "name", arguments->operands[1]);

	return name_check(arguments, arguments->operands[1])
		       ? DN_EXIT_USAGE
		       : collect(arguments, "image-remove", request);
}

const struct dn_command dn_command_image_remove = {
	.name = "image remove",
	.operands = "POOL NAME",
	.summary = "Remove an image, and those of its layers that nothing uses",
	.details =
		"Layers stay while another image, a mount or a container has them, on any host.\n"
		"A shared store cannot tell who reads it, and keeps them all without --tenants.",
	.operands_min = 2,
	.operands_max = 2,
	.options = {COLLECT_OPTIONS},
	.run = remove_run,
};

static int prune_run(const struct dn_arguments *arguments)
{
	json_auto_t *request = json_pack("{ss*}", "hold", arguments->options[PRUNE_RELEASE]);

	return collect(arguments, "image-prune", request);
}

const struct dn_command dn_command_image_prune = {
	.name = "image prune",
	.operands = "POOL",
	.summary = "Delete the layers that nothing uses any more",
	.operands_min = 1,
	.operands_max = 1,
	.options =
		{
			COLLECT_OPTIONS,
			[PRUNE_RELEASE] = {"release", "HOLD",
					   "first drop this hold, whose user is gone for good"},
		},
	.run = prune_run,
};
