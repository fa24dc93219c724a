/* danaus exec and env: the two ways to put a host program on the fast path. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/report.h"
#include "engine/engine.h"
#include "ring/attach.h"

/* As the shells. */
enum {
	EXIT_CANNOT_RUN = 126,
	EXIT_NOT_FOUND = 127,
};

enum {
	EXEC_NO_PRELOAD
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

static int exec_run(const struct dn_arguments *arguments)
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
	status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
	fprintf(stderr, "danaus: cannot run %s: %m; check its %s\n", *program,
		status == EXIT_NOT_FOUND ? "name, and $PATH" : "type and permissions");
	return status;
}

const struct dn_command dn_command_exec = {
	.name = "exec",
	.operands = "POOL -- COMMAND...",
	.summary = "Run a host program inside a pool",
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
		},
	.run = exec_run,
};

enum {
	ENV_JSON
};

static void export_print(const char *name, const char *value)
{
	printf("export %s='", name);
	for (; *value; value++) {
		if (*value == '\'')
			fputs("'\\''", stdout);
		else
			putchar(*value);
	}
	puts("'");
}

static int variables_print(const char *preload, const char *socket, bool as_json)
{
	if (as_json) {
		json_auto_t *report =
			json_pack("{ss, ss}", "LD_PRELOAD", preload, DN_SOCKET_VARIABLE, socket);

		return dn_report_json(report);
	}
	export_print("LD_PRELOAD", preload);
	export_print(DN_SOCKET_VARIABLE, socket);
	return EXIT_SUCCESS;
}

static int env_run(const struct dn_arguments *arguments)
{
	dn_pool_auto pool = DN_POOL_INIT;
	struct dn_error error;
	char *preload = NULL;
	int status = dn_pool_open(&pool, arguments->operands[0], &error);

	if (!status && !dn_pool_supervisor(&pool))
		status = dn_pool_stopped(&pool, &error);
	if (!status)
		status = dn_pool_preload_list(&pool, true, &preload, &error);
	if (status)
		return dn_command_finish(status, &error);
	if (pool.config.private_ipc)
		fprintf(stderr,
			"danaus: warning: pool '%s' has a private IPC namespace, so a program "
			"outside it stays on FUSE; use `danaus exec`, or a pool with --ipc host\n",
			pool.name);
	status = variables_print(preload, dn_pool_runtime_file(&pool, DN_POOL_ATTACH).text,
				 arguments->options[ENV_JSON]);
	free(preload);
	return status;
}

const struct dn_command dn_command_env = {
	.name = "env",
	.operands = "POOL",
	.summary = "Print the variables that preload a pool's library by hand",
	.details = "Use it as: eval \"$(danaus env POOL)\". The pool needs --ipc host.",
	.operands_min = 1,
	.operands_max = 1,
	.options = {[ENV_JSON] = DN_OPTION_JSON},
	.run = env_run,
};
