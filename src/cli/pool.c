/* danaus pool create, list and destroy. */
#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/command.h"
#include "cli/report.h"
#include "common/util.h"
#include "engine/engine.h"
#include "engine/units.h"
#include "engine/wait.h"
#include "libservices/path.h"

#define CACHE_DEFAULT_BYTES (256 * DN_MIB)

enum {
	CREATE_CPUS,
	CREATE_MEMORY,
	CREATE_CACHE,
	CREATE_IPC,
	CREATE_CGROUP_PARENT,
	CREATE_BACKEND,
	CREATE_CEPH_CONF,
	CREATE_CEPH_ID,
	CREATE_CEPH_KEYRING,
	CREATE_CEPH_FS,
};

/* A config, with the strings that are not on the command line. */
struct draft {
	struct dn_pool_config config;
	char *cpus;
	struct dn_pathname backend, conf, keyring;
};

static const char *option_name(const struct dn_arguments *arguments, int option)
{
	return arguments->command->options[option].name;
}

static int cpus_take(const struct dn_arguments *arguments, struct draft *draft)
{
	const char *text = arguments->options[CREATE_CPUS];
	cpu_set_t cpus;

	if (!text)
		return 0;
	if (dn_cpus_parse(text, &cpus) < 0)
		return dn_command_misused(
			arguments,
			"bad list of cores '%s' for --cpus; write numbers below %d "
			"and ranges, such as 0-3,8",
			text, CPU_SETSIZE);
	draft->cpus = dn_cpus_format(&cpus);
	draft->config.cpus = draft->cpus ? draft->cpus : text;
	return 0;
}

static int size_take(const struct dn_arguments *arguments, int option, uint64_t least_bytes,
		     uint64_t *bytes)
{
	const char *text = arguments->options[option], *name = option_name(arguments, option);
	uint64_t most_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)getpagesize();
	int status = text ? dn_size_parse(text, bytes) : 0;

	if (status == -EINVAL)
		return dn_command_misused(
			arguments,
			"bad size '%s' for --%s; write a number with K, M, G or T, "
			"such as 512M",
			text, name);
	if (status == -ERANGE || (text && *bytes > most_bytes))
		return dn_command_misused(
			arguments, "--%s %s is more than this machine's memory; give at most %s",
			name, text, dn_size_format(most_bytes).text);
	if (text && *bytes < least_bytes)
		return dn_command_misused(arguments, "--%s %s is too small; give at least %s", name,
					  text, dn_size_format(least_bytes).text);
	return 0;
}

static int sizes_take(const struct dn_arguments *arguments, struct dn_pool_config *config)
{
	if (size_take(arguments, CREATE_MEMORY, 2 * DN_CACHE_MIN_BYTES, &config->memory_bytes))
		return DN_EXIT_USAGE;
	config->cache_bytes = config->memory_bytes ? config->memory_bytes / 2 : CACHE_DEFAULT_BYTES;
	if (size_take(arguments, CREATE_CACHE, DN_CACHE_MIN_BYTES, &config->cache_bytes))
		return DN_EXIT_USAGE;
	if (config->memory_bytes && config->cache_bytes > config->memory_bytes / 2)
		return dn_command_misused(
			arguments,
			"--cache %s is more than half of --memory; give at most %s, "
			"or more memory",
			arguments->options[CREATE_CACHE],
			dn_size_format(config->memory_bytes / 2).text);
	return 0;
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

/* The daemons run in another directory, so they need the path in full. */
static int path_take(const struct dn_arguments *arguments, const char *path,
		     struct dn_pathname *resolved, const char **field)
{
	int status = path ? dn_pathname_resolve(path, resolved) : 0;

	if (!status && path && !dn_store_accepts(resolved->text))
		status = -EILSEQ;
	if (status < 0)
		return dn_command_misused(arguments,
					  "cannot use the path '%.200s': %s; give another", path,
					  strerror(-status));
	*field = path ? resolved->text : NULL;
	return 0;
}

static int ceph_take(const struct dn_arguments *arguments, const char *path, struct draft *draft)
{
	struct dn_pool_config *config = &draft->config;

	config->ceph = true;
	config->backend_path = draft->backend.text;
	config->ceph_id = arguments->options[CREATE_CEPH_ID];
	config->ceph_fs = arguments->options[CREATE_CEPH_FS];
	if (dn_path_normalize(path, draft->backend.text, PATH_MAX) < 0)
		return dn_command_misused(arguments,
					  "bad path '%.200s' in CephFS; write it from the root, "
					  "without '..'",
					  path);
	if (path_take(arguments, arguments->options[CREATE_CEPH_CONF], &draft->conf,
		      &config->ceph_conf))
		return DN_EXIT_USAGE;
	return path_take(arguments, arguments->options[CREATE_CEPH_KEYRING], &draft->keyring,
			 &config->ceph_keyring);
}

static int backend_take(const struct dn_arguments *arguments, struct draft *draft)
{
	const char *text = arguments->options[CREATE_BACKEND];

	if (text && !strncmp(text, "ceph:", 5) && text[5])
		return ceph_take(arguments, text + 5, draft);
	if (text && (strncmp(text, "dir:", 4) || !text[4]))
		return dn_command_misused(arguments,
					  "bad --backend '%s'; give dir:PATH or ceph:PATH", text);
	for (int option = CREATE_CEPH_CONF; option <= CREATE_CEPH_FS; option++)
		if (arguments->options[option])
			return dn_command_misused(arguments, "--%s needs --backend ceph:PATH",
						  option_name(arguments, option));
	return path_take(arguments, text ? text + 4 : NULL, &draft->backend,
			 &draft->config.backend_path);
}

static int draft_fill(const struct dn_arguments *arguments, struct draft *draft)
{
	const char *const *options = arguments->options;

	if (options[CREATE_CGROUP_PARENT] && !options[CREATE_CPUS] && !options[CREATE_MEMORY])
		return dn_command_misused(arguments, "--cgroup-parent needs --cpus or --memory");
	if (cpus_take(arguments, draft) || sizes_take(arguments, &draft->config) ||
	    ipc_take(arguments, &draft->config))
		return DN_EXIT_USAGE;
	return backend_take(arguments, draft);
}

static int draft_create(const struct dn_arguments *arguments, const struct draft *draft)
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
	struct draft draft = {0};
	int exit_status = draft_fill(arguments, &draft);

	if (!exit_status)
		exit_status = draft_create(arguments, &draft);
	free(draft.cpus);
	return exit_status;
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
			[CREATE_MEMORY] = {"memory", "SIZE",
					   "memory for the service and the programs"},
			[CREATE_CACHE] = {"cache", "SIZE",
					  "at most half of --memory (default: half, or 256M)"},
			[CREATE_IPC] = {"ipc", "private|host",
					"IPC namespace of the rings (default for root: private)"},
			[CREATE_CGROUP_PARENT] =
				{"cgroup-parent", "NAME",
				 "where to make the cgroups (default: beneath ours)"},
			[CREATE_BACKEND] =
				{"backend", "TYPE:PATH",
				 "dir:PATH or ceph:PATH (default: in the state directory)"},
			[CREATE_CEPH_CONF] = {"ceph-conf", "FILE", "the cluster's ceph.conf"},
			[CREATE_CEPH_ID] = {"ceph-id", "ID", "the cephx user, without \"client.\""},
			[CREATE_CEPH_KEYRING] = {"ceph-keyring", "FILE", "that user's keyring"},
			[CREATE_CEPH_FS] = {"ceph-fs", "NAME",
					    "which of the cluster's filesystems"},
		},
	.run = create_run,
};

enum {
	LIST_JSON
};

static int entry_wanted(const struct dirent *entry)
{
	return dn_name_valid(entry->d_name);
}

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

static int pools_collect(const struct dn_places *places, json_t *pools)
{
	struct dn_pathname dir = dn_pathname("%s/pools", places->state.text);
	struct dirent **entries = NULL;
	struct dn_error error;
	int exit_status = 0, count = scandir(dir.text, &entries, entry_wanted, alphasort);

	if (count < 0 && errno != ENOENT)
		return dn_command_finish(dn_fail(&error, -errno, "cannot read %s: %m; check $%s",
						 dir.text, DN_STATE_VARIABLE),
					 &error);
	for (int i = 0; i < count; i++) {
		exit_status |= pool_append(pools, entries[i]->d_name);
		free(entries[i]);
	}
	free(entries);
	return exit_status;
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
	json_auto_t *pools = json_array();
	struct dn_places places;
	struct dn_error error;
	int status = dn_places_find(&places, &error);

	if (status < 0)
		return dn_command_finish(status, &error);

	int exit_status = pools_collect(&places, pools);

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

enum {
	DESTROY_FORCE
};

static int destroy_run(const struct dn_arguments *arguments)
{
	dn_pool_auto pool = DN_POOL_INIT;
	struct dn_error warning = {""}, error;
	int status = dn_pool_locate(&pool, arguments->operands[0], &error);

	dn_wait_catch_interrupts();
	if (!status)
		status =
			dn_pool_destroy(&pool, arguments->options[DESTROY_FORCE], &warning, &error);
	if (*warning.text)
		fprintf(stderr, "danaus: warning: %s\n", warning.text);
	return dn_command_finish(status, &error);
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
			[DESTROY_FORCE] = {"force", NULL,
					   "even if it is in use, or its backend is stuck"},
		},
	.run = destroy_run,
};
