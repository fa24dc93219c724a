/* danaus check and flatten. The pool's service does the work, as only it can reach the backend. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cli/command.h"
#include "cli/report.h"
#include "cli/tree.h"
#include "common/cleanup.h"
#include "engine/engine.h"
#include "engine/wait.h"
#include "image/client.h"

enum {
	TOOL_LOWER,
	TOOL_IMAGE,
	TOOL_UPPER,
	TOOL_SERVICE,
	TOOL_LOWER_SERVICE,
	CHECK_REPAIR,
	CHECK_ACCEPT_LOWERS,
	CHECK_SALVAGE,
	CHECK_JSON,
};

#define TOOL_OPTIONS                                                                               \
	[TOOL_LOWER] = {"lower", "P[:P...]", "the union's lower layers, top first"},               \
	[TOOL_IMAGE] = {"image", "NAME", "or the image that it was made over"},                    \
	[TOOL_UPPER] = {"upper", "P", "its upper layer, which must not be mounted"},               \
	DN_TREE_SERVICE_OPTIONS(TOOL_SERVICE)

/* Returns the request's arguments, or complains. */
static json_t *request_make(const struct dn_arguments *arguments)
{
	const char *lowers = arguments->options[TOOL_LOWER],
		   *upper = arguments->options[TOOL_UPPER];
	json_auto_t *strings = json_array();
	struct dn_tree tree = {0};

	if (!lowers == !arguments->options[TOOL_IMAGE] || !upper) {
		dn_command_misused(
			arguments,
			"give --lower and --upper, or --image and --upper, as for `danaus mount`");
		return NULL;
	}
	if ((lowers ? dn_tree_take_union(arguments, lowers, upper, &tree, strings)
		    : !(tree.upper =
				dn_tree_take_path(arguments, upper, strlen(upper), strings))) ||
	    dn_tree_take_services(arguments, TOOL_SERVICE, &tree))
		return NULL;
	return dn_tree_to_json(&tree);
}

static int image_add(const struct dn_pool *pool, const char *name, json_t *request,
		     struct dn_error *error)
{
	struct dn_tree tree = {.service = json_string_value(json_object_get(request, "service")),
			       .upper = json_string_value(json_object_get(request, "upper")),
			       .consistency = DN_EXCLUSIVE};
	dn_image_auto image = {0};
	int status = dn_image_put_under(pool, name, &tree, &image, error);

	if (!status && json_object_update_new(request, dn_tree_to_json(&tree)) < 0)
		return dn_fail(error, -ENOMEM, "out of memory");
	return status;
}

static int request_send(const struct dn_arguments *arguments, json_t *request, int fd,
			json_t **result, struct dn_error *error)
{
	dn_pool_auto pool = DN_POOL_INIT;
	dn_channel_auto channel = DN_CHANNEL_INIT(&pool);
	int status = dn_pool_open(&pool, arguments->operands[0], error);

	if (!status && arguments->options[TOOL_IMAGE])
		status = image_add(&pool, arguments->options[TOOL_IMAGE], request, error);
	channel.timeout_ms = DN_FOR_EVER;
	return status < 0 ? status
			  : dn_channel_call(&channel, arguments->command->name,
					    json_incref(request), fd, result, error);
}

static void findings_print(const json_t *report)
{
	const json_t *findings = json_object_get(report, "findings"), *finding;
	long long found = json_integer_value(json_object_get(report, "found"));
	size_t index;

	json_array_foreach(findings, index, finding) {
		const char *path = json_string_value(json_object_get(finding, "path"));

		for (; path && *path; path++)
			putchar((unsigned char)*path < ' ' ? '?' : *path);
		printf(": %s%s\n", json_string_value(json_object_get(finding, "text")),
		       json_is_true(json_object_get(finding, "mended"))	    ? " (mended)"
		       : json_is_true(json_object_get(finding, "harmless")) ? " (harmless)"
									    : "");
	}
	if (found > (long long)json_array_size(findings))
		printf("and %lld more\n", found - (long long)json_array_size(findings));
	if (!json_integer_value(json_object_get(report, "damage_left")))
		puts("The upper layer is sound.");
}

static int check_run(const struct dn_arguments *arguments)
{
	const char *const *options = arguments->options;
	json_auto_t *request = request_make(arguments), *report = NULL;
	struct dn_error error;
	int status;

	if (!request)
		return DN_EXIT_USAGE;
	json_object_set_new(request, "repair", json_boolean(options[CHECK_REPAIR]));
	json_object_set_new(request, "accept_lowers", json_boolean(options[CHECK_ACCEPT_LOWERS]));
	json_object_set_new(request, "salvage", json_boolean(options[CHECK_SALVAGE]));
	if ((status = request_send(arguments, request, -1, &report, &error)) < 0)
		return dn_command_finish(status, &error);
	if (!options[CHECK_JSON])
		findings_print(report);
	else if (dn_report_json(report))
		return EXIT_FAILURE;
	fflush(stdout);
	if (json_integer_value(json_object_get(report, "damage_left")))
		status = dn_fail(&error, -EUCLEAN, "the upper layer is damaged; %s",
				 options[CHECK_REPAIR] ? "the findings say what is left to do"
						       : "run this again with --repair");
	return dn_command_finish(status, &error);
}

const struct dn_command dn_command_check = {
	.name = "check",
	.operands = "POOL",
	.summary = "Verify a union's upper layer, and mend it",
	.details =
		"The exit status is 1 if damage remains. Mending deletes no file's data: what has\n"
		"lost its place goes to /lost+found.danaus in the union.",
	.operands_min = 1,
	.operands_max = 1,
	.options =
		{
			TOOL_OPTIONS,
			[CHECK_REPAIR] = {"repair", NULL,
					  "mend what is found; else nothing is written"},
			[CHECK_ACCEPT_LOWERS] =
				{"accept-lowers", NULL,
				 "take these lower layers for its own, though they have changed"},
			[CHECK_SALVAGE] =
				{"salvage", NULL,
				 "repair even if accepted lower layers lack some originals"},
			[CHECK_JSON] = DN_OPTION_JSON,
		},
	.run = check_run,
};

static int archive_write(const struct dn_arguments *arguments, json_t *request, int fd,
			 struct dn_error *error)
{
	json_auto_t *report = NULL;
	int status = request_send(arguments, request, fd, &report, error);
	const json_t *path;
	size_t index;

	json_array_foreach(json_object_get(report, "skipped_sockets"), index, path)
		fprintf(stderr, "danaus: left out the socket %s, which no archive can hold\n",
			json_string_value(path));
	return status;
}

/* The archive gets its name only when it is whole and durable. */
static int archive_save(const struct dn_arguments *arguments, json_t *request, const char *path,
			struct dn_error *error)
{
	struct dn_pathname partial = dn_pathname("%s.%d.partial", path, getpid());
	struct stat found;
	int status;

	if (!lstat(path, &found))
		return dn_fail(error, -EEXIST, "%s exists; remove it, or choose another file",
			       path);
	dn_wait_catch_interrupts();

	dn_autoclose int fd = open(partial.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd < 0)
		return dn_fail(error, -errno, "cannot create %s: %m; choose another file", path);
	status = archive_write(arguments, request, fd, error);
	if (!status && (fsync(fd) || rename(partial.text, path)))
		status = dn_fail(error, -errno, "cannot write %s: %m", path);
	if (status)
		unlink(partial.text);
	return status;
}

static int flatten_run(const struct dn_arguments *arguments)
{
	const char *path = arguments->operands[1];
	json_auto_t *request = request_make(arguments);
	struct dn_error error;

	if (!request)
		return DN_EXIT_USAGE;
	if (strcmp(path, "-"))
		return dn_command_finish(archive_save(arguments, request, path, &error), &error);
	if (isatty(STDOUT_FILENO))
		return dn_command_misused(arguments,
					  "standard output is a terminal; give a FILE, or a pipe");
	return dn_command_finish(archive_write(arguments, request, STDOUT_FILENO, &error), &error);
}

const struct dn_command dn_command_flatten = {
	.name = "flatten",
	.operands = "POOL FILE",
	.summary = "Write a union's upper layer as a plain OCI layer",
	.details =
		"FILE gets an uncompressed tar archive, and must not exist; - is standard output.\n"
		"Over the same lower layers, it shows the union's tree to any OCI tool.",
	.operands_min = 2,
	.operands_max = 2,
	.options = {TOOL_OPTIONS},
	.run = flatten_run,
};
