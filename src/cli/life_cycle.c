/* danaus pool stop, start, restart and destroy. */
#include <stdio.h>

#include "cli/command.h"
#include "engine/engine.h"
#include "engine/wait.h"

enum {
	OPTION_FORCE
};

static int end_run(const struct dn_arguments *arguments, typeof(dn_pool_stop) *end)
{
	dn_pool_auto pool = DN_POOL_INIT;
	struct dn_error warning = {""}, error;
	int status = dn_pool_locate(&pool, arguments->operands[0], &error);

	dn_wait_catch_interrupts();
	if (!status)
		status = end(&pool, arguments->options[OPTION_FORCE], &warning, &error);
	if (*warning.text)
		fprintf(stderr, "danaus: warning: %s\n", warning.text);
	return dn_command_finish(status, &error);
}

static int stop_run(const struct dn_arguments *arguments)
{
	return end_run(arguments, dn_pool_stop);
}

const struct dn_command dn_command_pool_stop = {
	.name = "pool stop",
	.operands = "POOL",
	.summary = "Write back and end a pool's daemons, remembering its mounts and containers",
	.operands_min = 1,
	.operands_max = 1,
	.options = {[OPTION_FORCE] = {"force", NULL,
				      "even if it is in use, or its backend is stuck"}},
	.run = stop_run,
};

static int start_run(const struct dn_arguments *arguments)
{
	dn_pool_auto pool = DN_POOL_INIT;
	struct dn_error error;
	int status = dn_pool_locate(&pool, arguments->operands[0], &error);

	dn_wait_catch_interrupts();
	if (!status)
		status = dn_pool_start(&pool, &error);
	return dn_command_finish(status, &error);
}

const struct dn_command dn_command_pool_start = {
	.name = "pool start",
	.operands = "POOL",
	.summary = "Bring a pool back, with its mounts and containers",
	.details = "It does so after `pool stop`, a crash or a reboot.",
	.operands_min = 1,
	.operands_max = 1,
	.run = start_run,
};

static int restart_run(const struct dn_arguments *arguments)
{
	bool force = arguments->options[OPTION_FORCE];
	dn_pool_auto pool = DN_POOL_INIT;
	struct dn_error error;
	int status = dn_pool_locate(&pool, arguments->operands[0], &error);

	dn_wait_catch_interrupts();
	if (!status)
		status = dn_pool_seize(&pool, force, &error);
	if (!status)
		status = dn_pool_restart(&pool, force, &error);
	return dn_command_finish(status, &error);
}

const struct dn_command dn_command_pool_restart = {
	.name = "pool restart",
	.operands = "POOL",
	.summary = "Replace a pool's daemons by those now installed, while its programs run",
	.details = "It writes back and lets the calls in progress end. Programs notice a pause.",
	.operands_min = 1,
	.operands_max = 1,
	.options = {[OPTION_FORCE] = {"force", NULL,
				      "do not wait for either; what is unwritten passes on"}},
	.run = restart_run,
};

static int destroy_run(const struct dn_arguments *arguments)
{
	return end_run(arguments, dn_pool_destroy);
}

const struct dn_command dn_command_pool_destroy = {
	.name = "pool destroy",
	.operands = "POOL",
	.summary = "Unmount, write back and end a pool",
	.details = "The backend's data is never deleted. It also clears a pool whose daemons died.",
	.operands_min = 1,
	.operands_max = 1,
	.options =
		{
			[OPTION_FORCE] = {"force", NULL,
					  "even if it is in use, or its backend is stuck"},
		},
	.run = destroy_run,
};
