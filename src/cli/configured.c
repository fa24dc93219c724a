/* danaus config check, and pool create --config. */
#include "cli/configured.h"

#include <string.h>

#include "cli/nearest.h"
#include "cli/report.h"
#include "engine/engine.h"
#include "engine/fs_record.h"
#include "engine/units.h"
#include "libservices/cache/cache.h"

static bool is_service(const struct dn_section *section)
{
	return section->arguments.command == &dn_command_service_add;
}

/* The service that a mount's key names must be in the file. */
static int reference_check(const struct dn_config *config, const struct dn_draft *draft,
			   const struct dn_section *mount, const char *key)
{
	int index = dn_command_option_index(mount->arguments.command, key);
	struct dn_nearest nearest = {.typed = mount->arguments.options[index]};

	if (!nearest.typed)
		return 0;
	dn_nearest_offer(&nearest, DN_FS_DEFAULT);
	if (draft->config.images.path)
		dn_nearest_offer(&nearest, DN_FS_IMAGES);
	for (size_t i = 1; i < config->count; i++) {
		if (!is_service(&config->sections[i]))
			continue;
		if (!strcmp(config->sections[i].operands[1], nearest.typed))
			return 0;
		dn_nearest_offer(&nearest, config->sections[i].operands[1]);
	}
	if (!strcmp(nearest.best, nearest.typed))
		return 0;
	return dn_config_refuse(&mount->origin, mount->origin.lines[index],
				"there is no [service %s]; did you mean '%s'?", nearest.typed,
				nearest.best);
}

static int config_check(const struct dn_config *config)
{
	dn_draft_auto draft = {0};
	int misuse = dn_draft_fill(&config->sections->arguments, &draft);
	uint64_t taken_bytes = 0, bytes = 0;

	for (size_t i = 1; !misuse && i < config->count; i++) {
		const struct dn_section *section = &config->sections[i];

		if (!is_service(section)) {
			misuse = dn_mount_check(&section->arguments)
					 ?: reference_check(config, &draft, section, "service")
					 ?: reference_check(config, &draft, section, "lower-service");
			continue;
		}
		misuse = dn_service_check(&section->arguments, &draft.config, &bytes);
		if (!misuse &&
		    (taken_bytes += bytes) + DN_CACHE_MIN_BYTES > draft.config.cache_bytes)
			misuse = dn_config_refuse(
				&section->origin, section->origin.line,
				"the services take %s of the pool's cache; give that at least %s",
				dn_size_format(taken_bytes).text,
				dn_size_format(taken_bytes + DN_CACHE_MIN_BYTES).text);
	}
	return misuse;
}

/* A missing mount point is made. If that fails, mounting says why. */
static int section_apply(const struct dn_section *section)
{
	int no_fuse = dn_command_option_index(&dn_command_mount, "no-fuse");

	if (!is_service(section) && !section->arguments.options[no_fuse])
		dn_pathname_make_dirs(section->operands[1], 0755);
	return section->arguments.command->run(&section->arguments);
}

static int contents_apply(const struct dn_config *config)
{
	int exit_status = 0;

	for (int services = 1; services >= 0; services--)
		for (size_t i = 1; !exit_status && i < config->count; i++)
			if (is_service(&config->sections[i]) == services)
				exit_status = section_apply(&config->sections[i]);
	return exit_status;
}

static void pool_undo(const char *name)
{
	dn_pool_auto pool = DN_POOL_INIT;
	struct dn_error warning = {""}, error;

	dn_command_finish(dn_pool_locate(&pool, name, &error)
				  ?: dn_pool_destroy(&pool, true, &warning, &error),
			  &error);
}

int dn_configured_read(const char *file, const char *pool, const struct dn_arguments *flags,
		       struct dn_config *config)
{
	if (dn_config_read(file, pool, config))
		return DN_EXIT_USAGE;

	struct dn_section *own = config->sections;

	for (int i = 0; flags && i < DN_OPTIONS_MAX; i++) {
		if (flags->options[i] && i != dn_command_option_index(flags->command, "config")) {
			own->arguments.options[i] = flags->options[i];
			own->origin.lines[i] = 0;
		}
	}
	return config_check(config);
}

int dn_configured_create(const char *file, const char *pool, const struct dn_arguments *flags)
{
	dn_config_auto config = {0};
	int exit_status = dn_configured_read(file, pool, flags, &config)
				  ?: dn_command_pool_create.run(&config.sections->arguments);

	if (!exit_status && (exit_status = contents_apply(&config)))
		pool_undo(pool);
	return exit_status;
}

enum {
	CHECK_JSON
};

static json_t *section_describe(const struct dn_section *section)
{
	const struct dn_option *options = section->arguments.command->options;
	json_t *keys = json_object();
	uint64_t bytes;

	for (size_t i = 0; i < DN_OPTIONS_MAX; i++) {
		const char *value = section->arguments.options[i];

		if (value && !options[i].value)
			json_object_set_new(keys, options[i].name, json_true());
		else if (value && !strcmp(options[i].value, "SIZE") &&
			 !dn_size_parse(value, &bytes))
			json_object_set_new(keys, options[i].name, json_integer((json_int_t)bytes));
		else if (value)
			json_object_set_new(keys, options[i].name, json_string(value));
	}
	return keys;
}

static int check_run(const struct dn_arguments *arguments)
{
	dn_config_auto config = {0};

	if (dn_configured_read(arguments->operands[0], "pool", NULL, &config))
		return DN_EXIT_USAGE;

	json_t *services = json_object(), *mounts = json_object();
	json_auto_t *report = json_pack("{so, so, so}", "pool", section_describe(config.sections),
					"services", services, "mounts", mounts);

	for (size_t i = 1; report && i < config.count; i++)
		json_object_set_new(is_service(&config.sections[i]) ? services : mounts,
				    config.sections[i].operands[1],
				    section_describe(&config.sections[i]));
	if (arguments->options[CHECK_JSON] || !report)
		return dn_report_json(report);
	printf("The file is valid. Added services: %zu. Mounts: %zu.\n", json_object_size(services),
	       json_object_size(mounts));
	return 0;
}

const struct dn_command dn_command_config_check = {
	.name = "config check",
	.operands = "FILE",
	.summary = "Check a configuration file, and change nothing",
	.details = "It asks no backend; `danaus doctor --config FILE` does.",
	.operands_min = 1,
	.operands_max = 1,
	.options = {[CHECK_JSON] = {"json", NULL, "print the settings as they were understood"}},
	.run = check_run,
};
