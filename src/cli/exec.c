/* danaus exec: a program in a pool, on the host or in one of its containers. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/program.h"
#include "container/joining.h"
#include "engine/engine.h"
#include "ring/attach.h"

enum {
	EXEC_NO_PRELOAD,
	EXEC_CONTAINER,
	/* The rest need --container. */
	EXEC_INTERACTIVE,
	EXEC_TTY,
	EXEC_ENV,
	EXEC_USER,
	EXEC_WORKDIR,
};

static int environment_set(const struct dn_pool *pool, bool preload, struct dn_error *error)
{
	char *list;
	int status = dn_pool_preload_list(pool, preload, &list, error);

	if (status < 0)
		return status;
	if ((*list ? setenv("LD_PRELOAD", list, 1) : unsetenv("LD_PRELOAD")) < 0 ||
	    setenv(DN_SOCKET_VARIABLE, dn_pool_runtime_file(pool, DN_POOL_ATTACH).text, 1) < 0)
		status = dn_fail(error, -errno, "cannot set the environment: %m");
	free(list);
	return status;
}

static int host_exec(const struct dn_arguments *arguments)
{
	char **program = arguments->operands + 1;
	dn_pool_auto pool = DN_POOL_INIT;
	struct dn_error error;
	int status = dn_pool_open(&pool, arguments->operands[0], &error);

	if (!status)
		status = dn_pool_enter(&pool, &error);
	if (!status)
		status = environment_set(&pool, !arguments->options[EXEC_NO_PRELOAD], &error);
	if (status < 0)
		return dn_command_finish(status, &error);
	execvp(*program, program);
	status = errno == ENOENT ? DN_EXIT_NOT_FOUND : DN_EXIT_CANNOT_RUN;
	fprintf(stderr, "danaus: cannot run %s: %m; check its %s\n", *program,
		status == DN_EXIT_NOT_FOUND ? "name, and $PATH" : "type and permissions");
	return status;
}

static int container_exec(const struct dn_arguments *arguments)
{
	const char *const *options = arguments->options;
	json_auto_t *command = json_array();
	json_auto_t *env = json_array();
	const struct dn_joining joining = {.command = command,
					   .env = env,
					   .user = options[EXEC_USER],
					   .workdir = options[EXEC_WORKDIR],
					   .terminal = options[EXEC_TTY],
					   .interactive = options[EXEC_INTERACTIVE],
					   .no_preload = options[EXEC_NO_PRELOAD]};
	dn_pool_auto pool = DN_POOL_INIT;
	struct dn_container container = DN_CONTAINER_INIT(&pool, options[EXEC_CONTAINER]);
	struct dn_error error;

	if (dn_container_check_name(arguments, container.name) ||
	    dn_program_take_words(arguments, 1, command) ||
	    dn_program_take_env(arguments, EXEC_ENV, env) ||
	    dn_program_check_workdir(arguments, joining.workdir))
		return DN_EXIT_USAGE;

	int status = dn_pool_open(&pool, arguments->operands[0], &error);

	if (!status)
		status = dn_container_join(&container, &joining, &error);
	return dn_program_finish(status, &error);
}

static int exec_run(const struct dn_arguments *arguments)
{
	if (arguments->options[EXEC_CONTAINER])
		return container_exec(arguments);
	for (int option = EXEC_INTERACTIVE; option <= EXEC_WORKDIR; option++)
		if (arguments->options[option])
			return dn_command_misused(arguments, "--%s needs --container",
						  arguments->command->options[option].name);
	return host_exec(arguments);
}

const struct dn_command dn_command_exec = {
	.name = "exec",
	.operands = "POOL -- COMMAND...",
	.summary = "Run a host program inside a pool, or a program inside a container",
	.details =
		"It gets the pool's cores, memory and IPC namespace, and the preload library.\n"
		"The exit status is the program's: 127 if it is not found, 126 if it cannot run.",
	.operands_min = 2,
	.operands_max = SIZE_MAX,
	.runs_program = true,
	.options =
		{
			[EXEC_NO_PRELOAD] = {"no-preload", NULL,
					     "leave its file calls to the kernel, and so to FUSE"},
			[EXEC_CONTAINER] =
				{"container", "NAME",
				 "run it in this running container, with the options below"},
			[EXEC_INTERACTIVE] = {"interactive", NULL, "pass standard input on"},
			[EXEC_TTY] = {"tty", NULL, "give it a terminal"},
			[EXEC_ENV] = {"env", "NAME[=VALUE]", "set a variable; may be repeated"},
			[EXEC_USER] = {"user", "USER[:GROUP]", "in place of the container's"},
			[EXEC_WORKDIR] = {"workdir", "DIR", "in place of the container's"},
		},
	.letters = {[EXEC_INTERACTIVE] = 'i',
		    [EXEC_TTY] = 't',
		    [EXEC_ENV] = 'e',
		    [EXEC_USER] = 'u',
		    [EXEC_WORKDIR] = 'w'},
	.repeats = {[EXEC_ENV] = true},
	.run = exec_run,
};
