/* danaus pool create and list. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/configured.h"
#include "cli/report.h"
#include "cli/resize.h"
#include "cli/settings.h"
#include "cli/terms.h"
#include "common/util.h"
#include "engine/engine.h"
#include "engine/memory.h"
#include "engine/units.h"
#include "engine/wait.h"

#define HANG_TIMEOUT_MAX_MS (3600 * 1000)

enum {
	CREATE_CPUS = DN_SETTINGS,
	CREATE_SHARE_CPUS,
	CREATE_PIN_THREADS,
	CREATE_IPC,
	CREATE_CGROUP_PARENT,
	CREATE_IMAGES,
	CREATE_PASSTHROUGH,
	CREATE_HANG_TIMEOUT,
	CREATE_MAX_CPUS,
	CREATE_MAX_CACHE,
	CREATE_CONFIG,
	CREATE_SCHEDULER, /* a run of options, and so the last */
};

static int sizes_take(const struct dn_arguments *arguments, struct dn_pool_config *config)
{
	config->cache_bytes = DN_CACHE_DEFAULT_BYTES;
	config->passthrough_bytes = DN_PASSTHROUGH_DEFAULT_BYTES;
	if (dn_settings_take_sizes(arguments, DN_POOL_MEMORY_MIN_BYTES, &config->memory_bytes,
				   &config->cache_bytes) ||
	    dn_settings_take_size(arguments, CREATE_PASSTHROUGH, 0, &config->passthrough_bytes))
		return DN_EXIT_USAGE;
	return dn_settings_take_writeback(arguments, config->cache_bytes, &config->writeback);
}

static int hang_timeout_take(const struct dn_arguments *arguments, struct dn_pool_config *config)
{
	unsigned timeout_ms = DN_HANG_TIMEOUT_DEFAULT_S * 1000;
	int exit_status = dn_settings_take_time(arguments, CREATE_HANG_TIMEOUT, 0,
						HANG_TIMEOUT_MAX_MS, &timeout_ms);

	config->hang_timeout_s = (timeout_ms + 999) / 1000;
	return exit_status;
}

static int ipc_take(const struct dn_arguments *arguments, struct dn_pool_config *config)
{
	const char *text = arguments->options[CREATE_IPC];

	/* Only root can make a namespace. Another user's segments are closed to the rest anyway. */
	config->private_ipc = text ? !strcmp(text, "private") : !geteuid();
	if (text && !config->private_ipc && strcmp(text, "host"))
		return dn_command_misused(arguments, "bad --ipc '%s'; give private or host", text);
	return 0;
}

static int backend_take(const struct dn_arguments *arguments, struct dn_draft *draft)
{
	struct dn_backend_config backend = {0}, *images = &draft->config.images;

	if (dn_settings_take_place(arguments, DN_SETTING_BACKEND, &backend, &draft->backend.path) ||
	    dn_settings_take_place(arguments, CREATE_IMAGES, images, &draft->images) ||
	    dn_settings_take_ceph(arguments, backend.ceph || images->ceph, &backend,
				  &draft->backend))
		return DN_EXIT_USAGE;
	dn_pool_set_backend(&draft->config, &backend);
	return 0;
}

int dn_draft_fill(const struct dn_arguments *arguments, struct dn_draft *draft)
{
	const char *const *options = arguments->options;

	if (options[CREATE_CGROUP_PARENT] && !options[CREATE_CPUS] && !options[DN_SETTING_MEMORY])
		return dn_command_misused(arguments, "--cgroup-parent needs --cpus or --memory");
	if (options[CREATE_SHARE_CPUS] && !options[CREATE_CPUS])
		return dn_command_misused(arguments, "--share-cpus needs --cpus");
	draft->config.share_cpus = options[CREATE_SHARE_CPUS];
	draft->config.pin_threads = options[CREATE_PIN_THREADS];
	if (dn_settings_take_cpus(arguments, CREATE_CPUS, &draft->config, &draft->cpus) ||
	    sizes_take(arguments, &draft->config) ||
	    dn_settings_take_ceilings(arguments, CREATE_MAX_CPUS, CREATE_MAX_CACHE,
				      &draft->config) ||
	    ipc_take(arguments, &draft->config) || hang_timeout_take(arguments, &draft->config) ||
	    dn_scheduler_take(arguments, CREATE_SCHEDULER, &draft->config.sched))
		return DN_EXIT_USAGE;
	return backend_take(arguments, draft);
}

void dn_draft_free(struct dn_draft *draft)
{
	free(draft->cpus);
}

static int draft_create(const struct dn_arguments *arguments, const struct dn_draft *draft)
{
	dn_pool_auto pool = DN_POOL_INIT;
	struct dn_error error;
	int status = dn_pool_locate(&pool, arguments->operands[0], &error);

	pool.config = draft->config;
	dn_wait_catch_interrupts();
	if (!status)
		status = dn_pool_create(&pool, arguments->options[CREATE_CGROUP_PARENT], &error);
	return dn_command_finish(status, &error);
}

static int create_run(const struct dn_arguments *arguments)
{
	const char *file = arguments->options[CREATE_CONFIG];
	dn_draft_auto draft = {0};

	if (file)
		return dn_configured_create(file, arguments->operands[0], arguments);
	return dn_draft_fill(arguments, &draft) ?: draft_create(arguments, &draft);
}

const struct dn_command dn_command_pool_create = {
	.name = "pool create",
	.operands = "POOL",
	.summary = "Create a pool, and start its service",
	.details = "It returns once the pool is ready. A SIZE is a number with K, M, G or T.",
	.operands_min = 1,
	.operands_max = 1,
	.options =
		{
			[CREATE_CPUS] = {"cpus", "LIST",
					 "cores for the service and the programs, as 0-3,8"},
			[DN_SETTING_MEMORY] = {"memory", "SIZE",
					       "memory for the service and the programs"},
			[DN_SETTING_CACHE] = {"cache", "SIZE",
					      "at most half of --memory (default: half, or 256M)"},
			[CREATE_IPC] = {"ipc", "private|host",
					"IPC namespace of the rings (default for root: private)"},
			[CREATE_CGROUP_PARENT] =
				{"cgroup-parent", "NAME",
				 "where to make the cgroups (default: beneath ours)"},
			[DN_SETTING_BACKEND] =
				{"backend", "TYPE:PATH",
				 "dir:PATH or ceph:PATH (default: in the state directory)"},
			[CREATE_SHARE_CPUS] = {"share-cpus", NULL,
					       "even if another pool has some of those cores"},
			[CREATE_PIN_THREADS] = {"pin-threads", NULL,
						"keep each program thread on one group of cores"},
			[CREATE_IMAGES] = {"images", "TYPE:PATH",
					   "a store that pools share (default: in the backend)"},
			[CREATE_PASSTHROUGH] =
				{"passthrough", "SIZE",
				 "largest program that clones share (default: 128M)"},
			[CREATE_HANG_TIMEOUT] = {"hang-timeout", "SECONDS",
						 "restart a hung service; 0: never (default: 10)"},
			[CREATE_CONFIG] =
				{"config", "FILE",
				 "its settings, services and mounts; options override it"},
			DN_SCHEDULER_OPTIONS(CREATE_SCHEDULER),
			[CREATE_MAX_CPUS] = DN_OPTION_MAX_CPUS,
			[CREATE_MAX_CACHE] = DN_OPTION_MAX_CACHE,
			DN_SETTING_OPTIONS,
		},
	.run = create_run,
};

enum {
	LIST_JSON
};

/* One unreadable pool does not hide the others. Returns the exit status. */
static int pool_append(json_t *pools, const char *name)
{
	dn_pool_auto pool = DN_POOL_INIT;
	struct dn_error error;
	int status = dn_pool_open(&pool, name, &error);

	if (!status)
		json_array_append_new(pools, dn_pool_describe(&pool));
	return status == -ENOENT ? EXIT_SUCCESS : dn_command_finish(status, &error);
}

static int pools_print(const json_t *pools)
{
	json_t *rows = json_pack("[[sssssss]]", "NAME", "STATE", "CPUS", "MEMORY", "CACHE", "IPC",
				 "BACKEND");
	const json_t *pool;
	size_t i;

	json_array_foreach(pools, i, pool)
		json_array_append_new(
			rows, json_pack("[ooooooo]", dn_report_text(pool, "name"),
					dn_report_text(pool, "state"), dn_report_text(pool, "cpus"),
					dn_report_size(pool, "memory_bytes"),
					dn_report_size(pool, "cache_bytes"),
					dn_report_text(pool, "ipc"), dn_report_backend(pool)));
	return dn_report_table(rows);
}

static int list_run(const struct dn_arguments *arguments)
{
	json_auto_t *pools = json_array(), *names = NULL;
	struct dn_error error;
	int exit_status = 0, status = dn_pools_list(&names, &error);

	if (status < 0)
		return dn_command_finish(status, &error);
	for (size_t i = 0; i < json_array_size(names); i++)
		exit_status |= pool_append(pools, json_string_value(json_array_get(names, i)));
	return exit_status |
	       (arguments->options[LIST_JSON] ? dn_report_json(pools) : pools_print(pools));
}

const struct dn_command dn_command_pool_list = {
	.name = "pool list",
	.operands = "",
	.summary = "List the pools",
	.options = {[LIST_JSON] = DN_OPTION_JSON},
	.run = list_run,
};
