/* danaus run and start. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "cli/program.h"
#include "cli/terms.h"
#include "common/cleanup.h"
#include "common/util.h"
#include "container/making.h"
#include "container/starting.h"
#include "engine/wait.h"
#include "libservices/path.h"

enum {
	RUN_NAME,
	RUN_RM,
	RUN_DETACH,
	RUN_INTERACTIVE,
	RUN_TTY,
	RUN_VOLUME,
	RUN_ENV,
	RUN_USER,
	RUN_WORKDIR,
	RUN_ENTRYPOINT,
	RUN_NETWORK,
	RUN_NO_PRELOAD,
	RUN_RUNTIME,
	RUN_TERMS,
};

enum {
	GENERATED_NAME_LENGTH = 12
};

static bool destination_reserved(const char *path)
{
	static const char *const kernels[] = {"/dev", "/proc", "/sys"};

	for (size_t i = 0; i < DN_COUNT(kernels); i++)
		if (dn_path_within(path, kernels[i]))
			return true;
	return !strcmp(path, "/");
}

/* Keeps the volumes in the order of their destinations, so that each follows those above it. */
static int volume_insert(const struct dn_arguments *arguments, json_t *volumes,
			 struct dn_volume volume)
{
	const json_t *other;
	size_t place;

	json_array_foreach(volumes, place, other) {
		int order = strcmp(json_string_value(json_object_get(other, "destination")),
				   volume.destination);

		if (!order)
			return dn_command_misused(arguments, "two volumes are to be at %.200s",
						  volume.destination);
		if (order > 0)
			break;
	}
	if (json_array_size(volumes) == DN_VOLUMES_MAX ||
	    json_array_insert_new(volumes, place,
				  json_pack("{ss, ss, ss}", "path", volume.path, "destination",
					    volume.destination, "mode", volume.mode)) < 0)
		return dn_command_misused(arguments, "too many volumes; give at most %d",
					  DN_VOLUMES_MAX);
	return 0;
}

static int volume_take(const struct dn_arguments *arguments, const char *text, json_t *volumes)
{
	struct dn_pathname copy = dn_pathname("%s", text), path, destination;
	char *rest = copy.text;
	const char *source = strsep(&rest, ":"), *target = strsep(&rest, ":");
	struct dn_volume volume = {path.text, destination.text, rest ? rest : "exclusive"};
	struct dn_tree tree;

	if (!*source || !target || *target != '/' ||
	    dn_path_normalize(source, path.text, sizeof(path.text)) < 0 ||
	    dn_path_normalize(target, destination.text, sizeof(destination.text)) < 0)
		return dn_command_misused(arguments,
					  "bad --volume '%.200s'; give P:DEST[:MODE], with an "
					  "absolute DEST and without '..'",
					  text);
	if (dn_volume_tree(volume, &tree) < 0)
		return dn_command_misused(
			arguments, "bad volume mode '%.80s'; give exclusive, shared or ro", rest);
	if (dn_path_within(path.text, "/.danaus"))
		return dn_command_misused(arguments,
					  "/.danaus holds the images and the containers; choose "
					  "another directory for the volume");
	if (destination_reserved(destination.text))
		return dn_command_misused(
			arguments,
			"a volume cannot be at %.200s; choose a directory outside "
			"/dev, /proc and /sys, other than /",
			destination.text);
	return volume_insert(arguments, volumes, volume);
}

/* The path is made absolute but not resolved, as the links in /proc lead to no name. */
static int network_take(const struct dn_arguments *arguments, struct dn_pathname *network)
{
	const char *text = arguments->options[RUN_NETWORK];
	size_t skip = strlen(DN_NETWORK_NAMESPACE);
	char here[PATH_MAX];

	*network = dn_pathname("%s", text ? text : DN_NETWORK_NONE);
	if (!strcmp(network->text, DN_NETWORK_NONE) || !strcmp(network->text, DN_NETWORK_HOST))
		return 0;
	if (strncmp(network->text, DN_NETWORK_NAMESPACE, skip) || !network->text[skip])
		return dn_command_misused(
			arguments, "bad --network '%.200s'; give none, host or ns:PATH", text);
	if (network->text[skip] != '/' && getcwd(here, sizeof(here)))
		*network = dn_pathname(DN_NETWORK_NAMESPACE "%s/%s", here, network->text + skip);
	return 0;
}

static int wishes_take(const struct dn_arguments *arguments, struct dn_container_wishes *wishes)
{
	const char *const *options = arguments->options;
	const json_t *volume;
	size_t i;

	wishes->image = arguments->operands[1];
	wishes->entrypoint = options[RUN_ENTRYPOINT];
	wishes->user = options[RUN_USER];
	wishes->workdir = options[RUN_WORKDIR];
	wishes->preload = !options[RUN_NO_PRELOAD];
	wishes->terminal = options[RUN_TTY];
	wishes->interactive = options[RUN_INTERACTIVE];
	wishes->remove_at_exit = options[RUN_RM];
	if (!dn_store_accepts(wishes->image))
		return dn_command_misused(arguments, "an image's name must be UTF-8");
	json_array_foreach(arguments->repeated[RUN_VOLUME], i, volume)
		if (volume_take(arguments, json_string_value(volume), wishes->volumes))
			return DN_EXIT_USAGE;
	if (dn_terms_take(arguments, RUN_TERMS, &wishes->terms) ||
	    dn_program_take_words(arguments, 2, wishes->command) ||
	    dn_program_take_env(arguments, RUN_ENV, wishes->env))
		return DN_EXIT_USAGE;
	return dn_program_check_workdir(arguments, wishes->workdir);
}

/* The lock keeps the pool from stopping while a container starts. */
static int pool_hold(const struct dn_arguments *arguments, struct dn_pool *pool,
		     struct dn_error *error)
{
	int status = dn_pool_locate(pool, arguments->operands[0], error);

	dn_wait_catch_interrupts();
	if (!status)
		status = dn_pool_lock(pool, LOCK_SH, DN_ANSWER_TIMEOUT_MS, error);
	if (!status)
		status = dn_pool_load(pool, error);
	if (!status && !pool->config.private_ipc && !geteuid())
		fprintf(stderr,
			"danaus: warning: pool '%s' has --ipc host, so its containers can reach "
			"the "
			"host's shared memory, and that of other such pools\n",
			pool->name);
	return status;
}

static int run_run(const struct dn_arguments *arguments)
{
	const char *name = arguments->options[RUN_NAME];
	json_auto_t *command = json_array();
	json_auto_t *env = json_array();
	json_auto_t *volumes = json_array();
	json_auto_t *record = NULL;
	struct dn_pathname network;
	struct dn_container_wishes wishes = {
		.command = command, .env = env, .volumes = volumes, .network = network.text};
	char generated[DN_TOKEN_BYTES];
	struct dn_error error;

	dn_store_make_token(generated);
	generated[GENERATED_NAME_LENGTH] = '\0';
	name = name ? name : generated;
	if (dn_container_check_name(arguments, name) || network_take(arguments, &network) ||
	    wishes_take(arguments, &wishes))
		return DN_EXIT_USAGE;

	dn_pool_auto pool = DN_POOL_INIT;
	dn_start_auto start = DN_START_INIT(&pool, name);
	int status = pool_hold(arguments, &pool, &error);

	start.runtime = arguments->options[RUN_RUNTIME];
	start.attach = !arguments->options[RUN_DETACH];
	if (!status)
		status = dn_container_record_make(&pool, name, &wishes, &record, &error);
	if (!status)
		status = dn_start_new(&start, record, &error);
	if (!status)
		status = dn_start_await(&start, &error);
	dn_close_at(&pool.lock);
	if (!status && start.attach)
		status = dn_start_follow(&start, &error);
	else if (!status)
		puts(name);
	return dn_program_finish(status, &error);
}

const struct dn_command dn_command_run_container = {
	.name = "run",
	.operands = "POOL IMAGE [-- COMMAND...]",
	.summary = "Make a container of an image, and start it",
	.details =
		"Its root is a private union over the image's layers. COMMAND replaces the\n"
		"image's Cmd. P is a path inside the pool's backend, created if missing; MODE is\n"
		"exclusive (the default), shared or ro. Signals are passed on, and the exit "
		"status\n"
		"is the program's: 127 if it is not found, 126 if it cannot run.",
	.operands_min = 2,
	.operands_max = SIZE_MAX,
	.runs_program = true,
	.program_optional = true,
	.options =
		{
			[RUN_NAME] = {"name", "NAME", "its name and host name (default: random)"},
			[RUN_RM] = {"rm", NULL, "remove it once it has ended"},
			[RUN_DETACH] = {"detach", NULL, "print its name, and leave it running"},
			[RUN_INTERACTIVE] = {"interactive", NULL, "pass standard input on"},
			[RUN_TTY] = {"tty", NULL, "give it a terminal"},
			[RUN_VOLUME] = {"volume", "P:DEST[:MODE]",
					"mount a directory of the backend; may be repeated"},
			[RUN_ENV] = {"env", "NAME[=VALUE]", "set a variable; may be repeated"},
			[RUN_USER] = {"user", "USER[:GROUP]", "in place of the image's User"},
			[RUN_WORKDIR] = {"workdir", "DIR", "in place of the image's WorkingDir"},
			[RUN_ENTRYPOINT] = {"entrypoint", "PROGRAM",
					    "in place of the image's Entrypoint and Cmd"},
			[RUN_NETWORK] = {"network", "NETWORK",
					 "none (the default: loopback only), host or ns:PATH"},
			[RUN_NO_PRELOAD] = {"no-preload", NULL,
					    "leave its file calls to the kernel, and so to FUSE"},
			[RUN_RUNTIME] = {"runtime", "PROGRAM",
					 "the OCI runtime (default: runc, or else crun)"},
			DN_TERMS_OPTIONS(RUN_TERMS),
		},
	.letters = {[RUN_DETACH] = 'd',
		    [RUN_INTERACTIVE] = 'i',
		    [RUN_TTY] = 't',
		    [RUN_VOLUME] = 'v',
		    [RUN_ENV] = 'e',
		    [RUN_USER] = 'u',
		    [RUN_WORKDIR] = 'w'},
	.repeats = {[RUN_VOLUME] = true, [RUN_ENV] = true},
	.run = run_run,
};

enum {
	START_ATTACH,
	START_TAKE_OVER,
	START_RUNTIME,
};

/* Returns the exit status, or -errno. */
static int one_start(const struct dn_arguments *arguments, struct dn_pool *pool, const char *name,
		     struct dn_error *error)
{
	dn_start_auto start = DN_START_INIT(pool, name);

	start.runtime = arguments->options[START_RUNTIME];
	start.attach = arguments->options[START_ATTACH];
	start.take_over = arguments->options[START_TAKE_OVER];

	int status = dn_start_again(&start, error);

	if (status == -EALREADY && !start.attach)
		return 0;
	if (!status)
		status = dn_start_await(&start, error);
	if (status < 0 || !start.attach)
		return status;
	dn_close_at(&pool->lock);
	return dn_start_follow(&start, error);
}

static int start_run(const struct dn_arguments *arguments)
{
	dn_pool_auto pool = DN_POOL_INIT;
	struct dn_error error;
	int result = EXIT_SUCCESS;

	for (char **name = arguments->operands + 1; *name; name++)
		if (dn_container_check_name(arguments, *name))
			return DN_EXIT_USAGE;
	if (arguments->options[START_ATTACH] && arguments->operand_count > 2)
		return dn_command_misused(arguments, "--attach is for one container");

	int status = pool_hold(arguments, &pool, &error);

	if (status < 0)
		return dn_command_finish(status, &error);
	for (char **name = arguments->operands + 1; *name && status != -EINTR; name++)
		if ((status = one_start(arguments, &pool, *name, &error)))
			result = dn_program_finish(status, &error);
	return result;
}

const struct dn_command dn_command_start = {
	.name = "start",
	.operands = "POOL NAME...",
	.summary = "Start stopped containers again, with their files",
	.details = "Any pool with the same backend can start a container, one pool at a time.",
	.operands_min = 2,
	.operands_max = SIZE_MAX,
	.options =
		{
			[START_ATTACH] = {"attach", NULL, "stay in the foreground, as `run` does"},
			[START_TAKE_OVER] =
				{"take-over", NULL,
				 "even those that another pool holds, which is cut off"},
			[START_RUNTIME] = {"runtime", "PROGRAM",
					   "the OCI runtime (default: the last one used here)"},
		},
	.letters = {[START_ATTACH] = 'a'},
	.run = start_run,
};
