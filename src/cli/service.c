/* danaus service add, list and remove. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "cli/configured.h"
#include "cli/report.h"
#include "engine/channel.h"
#include "engine/memory.h"
#include "engine/services.h"
#include "engine/units.h"
#include "engine/wait.h"

static int name_check(const struct dn_arguments *arguments)
{
	const char *name = arguments->operands[1];

	return dn_name_valid(name)
		       ? 0
		       : dn_command_misused(arguments, DN_BAD_NAME("service"), name, DN_NAME_MAX);
}

static int pool_take(const struct dn_arguments *arguments, struct dn_pool *pool,
		     struct dn_error *error)
{
	int status = dn_pool_locate(pool, arguments->operands[0], error);

	dn_wait_catch_interrupts();
	if (!status)
		status = dn_pool_lock(pool, LOCK_EX, DN_ANSWER_TIMEOUT_MS, error);
	return status < 0 ? status : dn_pool_load(pool, error);
}

/* What is not given is as for the pool's default service. */
static int config_take(const struct dn_arguments *arguments, const struct dn_pool_config *pool,
		       struct dn_fs_config *config, struct dn_backend_strings *strings)
{
	struct dn_backend_config *backend = &config->backend;

	*backend = pool->backend;
	config->cache_bytes = dn_max(pool->cache_bytes / 4, DN_CACHE_MIN_BYTES);
	if (dn_settings_take_place(arguments, DN_SETTING_BACKEND, backend, &strings->path) ||
	    dn_settings_take_ceph(arguments, backend->ceph, backend, strings) ||
	    dn_settings_take_sizes(arguments, DN_FS_MEMORY_MIN_BYTES, &config->memory_bytes,
				   &config->cache_bytes))
		return DN_EXIT_USAGE;
	if (!backend->ceph)
		*backend = (struct dn_backend_config){.path = backend->path};
	return dn_settings_take_writeback(arguments, config->cache_bytes, &config->writeback);
}

static int new_name_check(const struct dn_arguments *arguments)
{
	const char *name = arguments->operands[1];

	if (!strcmp(name, DN_FS_DEFAULT) || !strcmp(name, DN_FS_IMAGES))
		return dn_command_misused(arguments, "the name '%s' is reserved; choose another",
					  name);
	return name_check(arguments);
}

int dn_service_check(const struct dn_arguments *arguments, const struct dn_pool_config *pool,
		     uint64_t *cache_bytes)
{
	struct dn_fs_config config = {0};
	struct dn_backend_strings strings;
	int misuse = new_name_check(arguments) ?: config_take(arguments, pool, &config, &strings);

	*cache_bytes = config.cache_bytes;
	return misuse;
}

static int add_run(const struct dn_arguments *arguments)
{
	struct dn_fs_config config = {.name = arguments->operands[1]};
	struct dn_backend_strings strings;
	dn_pool_auto pool = DN_POOL_INIT;
	struct dn_error error;

	if (new_name_check(arguments))
		return DN_EXIT_USAGE;

	int status = pool_take(arguments, &pool, &error);

	if (!status && config_take(arguments, &pool.config, &config, &strings))
		return DN_EXIT_USAGE;
	if (!status)
		status = dn_pool_add_service(&pool, &config, &error);
	return dn_command_finish(status, &error);
}

const struct dn_command dn_command_service_add = {
	.name = "service add",
	.operands = "POOL NAME",
	.summary = "Give a pool another filesystem service, with a client and a cache of its own",
	.details =
		"Its cache is taken from the pool's. Use it with `danaus mount --service NAME`.\n"
		"The backend and the --ceph- options default to the pool's.",
	.operands_min = 2,
	.operands_max = 2,
	.options =
		{
			[DN_SETTING_MEMORY] = {"memory", "SIZE", "for its cache and its buffers"},
			[DN_SETTING_CACHE] = {"cache", "SIZE",
					      "default: half of --memory, or 1/4 of the pool's"},
			[DN_SETTING_BACKEND] = {"backend", "TYPE:PATH", "dir:PATH or ceph:PATH"},
			DN_SETTING_OPTIONS,
		},
	.run = add_run,
};

enum {
	LIST_JSON
};

static int list_run(const struct dn_arguments *arguments)
{
	dn_pool_auto pool = DN_POOL_INIT;
	json_auto_t *report = NULL;
	struct dn_error error;
	int status = dn_pool_open(&pool, arguments->operands[0], &error);

	if (!status)
		status = dn_channel_status(&pool, DN_ANSWER_TIMEOUT_MS, &report, &error);
	if (status < 0)
		return dn_command_finish(status, &error);

	const json_t *services = json_object_get(report, "services");

	return arguments->options[LIST_JSON] ? dn_report_json(services)
					     : dn_report_services(services);
}

const struct dn_command dn_command_service_list = {
	.name = "service list",
	.operands = "POOL",
	.summary = "List a pool's filesystem services",
	.operands_min = 1,
	.operands_max = 1,
	.options = {[LIST_JSON] = DN_OPTION_JSON},
	.run = list_run,
};

enum {
	REMOVE_FORCE
};

static int remove_run(const struct dn_arguments *arguments)
{
	dn_pool_auto pool = DN_POOL_INIT;
	struct dn_error error;

	if (name_check(arguments))
		return DN_EXIT_USAGE;

	int status = pool_take(arguments, &pool, &error);

	if (!status)
		status = dn_pool_remove_service(&pool, arguments->operands[1],
						arguments->options[REMOVE_FORCE], &error);
	return dn_command_finish(status, &error);
}

const struct dn_command dn_command_service_remove = {
	.name = "service remove",
	.operands = "POOL NAME",
	.summary = "End a filesystem service that has no mounts",
	.details =
		"Its cache goes back to the default service. Its backend's data is never deleted.",
	.operands_min = 2,
	.operands_max = 2,
	.options = {[REMOVE_FORCE] = {"force", NULL, "even if changes cannot be written back"}},
	.run = remove_run,
};
