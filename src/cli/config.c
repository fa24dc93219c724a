#include "cli/config.h"

#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "cli/ini.h"
#include "cli/nearest.h"
#include "common/text.h"
#include "common/util.h"
#include "engine/fs_record.h"
#include "ring/sizes.h"

static const struct kind {
	const char *name;
	const struct dn_command *command;
	const char *example; /* of its name, if it takes one */
	size_t most;
} kinds[] = {
	{"pool", &dn_command_pool_create, NULL, 1},
	{"service", &dn_command_service_add, "db", DN_FS_MAX - 2},
	{"mount", &dn_command_mount, "/mnt/data", DN_MOUNTS_MAX},
};

int dn_config_refuse(const struct dn_origin *origin, int line, const char *format, ...)
{
	struct dn_error complaint;
	va_list args;

	va_start(args, format);
	vsnprintf(complaint.text, sizeof(complaint.text), format, args);
	va_end(args);
	return dn_origin_complain(origin, line, complaint.text);
}

const char *dn_section_kind(const struct dn_section *section)
{
	const struct kind *kind = kinds;

	while (kind->command != section->arguments.command)
		kind++;
	return kind->name;
}

static const char *string_keep(struct dn_config *config, json_t *string)
{
	return json_array_append_new(config->strings, string) < 0 ? NULL
								  : json_string_value(string);
}

/* The others choose what the command does, rather than how a pool is. */
static bool is_key(const struct dn_option *option)
{
	return strcmp(option->name, "config") && strcmp(option->name, "json");
}

static const struct dn_option *key_find(const struct dn_command *command, const char *key)
{
	for (const struct dn_option *option = command->options; option->name; option++)
		if (is_key(option) && !strcmp(option->name, key))
			return option;
	return NULL;
}

static int key_unknown(const struct dn_section *section, int line, const char *key)
{
	struct dn_nearest nearest = {.typed = key};

	for (const struct kind *kind = kinds; kind < kinds + DN_COUNT(kinds); kind++)
		if (key_find(kind->command, key))
			return dn_config_refuse(
				&section->origin, line,
				"'%s' is not a key of [%s]; move it to a [%s] section", key,
				dn_section_kind(section), kind->name);
	for (const struct dn_option *option = section->arguments.command->options; option->name;
	     option++)
		if (is_key(option))
			dn_nearest_offer(&nearest, option->name);
	if (strchr(key, ':'))
		return dn_config_refuse(&section->origin, line,
					"cannot read '%.80s'; write KEY = VALUE", key);
	return dn_config_refuse(&section->origin, line,
				"unknown key '%.80s' in [%s]; did you mean '%s'?", key,
				dn_section_kind(section), nearest.best);
}

static int key_take(struct dn_config *config, struct dn_section *section, int line,
		    const json_t *entry)
{
	const struct dn_command *command = section->arguments.command;
	const char *key = dn_json_text(entry, "key");
	const struct dn_option *option = key_find(command, key);

	if (!option)
		return key_unknown(section, line, key);

	size_t index = option - command->options;

	if (section->origin.lines[index])
		return dn_config_refuse(&section->origin, line,
					"'%s' is set on line %d too; keep one of them", key,
					section->origin.lines[index]);

	json_t *value =
		dn_config_spell(&section->origin, line, option, dn_json_text(entry, "value"));

	if (!value)
		return DN_EXIT_USAGE;
	section->origin.lines[index] = line;
	section->arguments.options[index] = string_keep(config, value);
	return 0;
}

static struct dn_section *section_add(struct dn_config *config, const struct kind *kind,
				      const char *file, const char *pool, const char *name)
{
	struct dn_section *section = &config->sections[config->count++];

	*section = (struct dn_section){
		.arguments = {.command = kind->command,
			      .operands = section->operands,
			      .operand_count = name ? 2 : 1,
			      .origin = &section->origin},
		.origin = {.file = file},
		.operands = {(char *)pool, (char *)name},
	};
	return section;
}

static const struct kind *kind_find(const struct dn_origin *origin, int line, const char *name)
{
	struct dn_nearest nearest = {.typed = name};

	for (const struct kind *kind = kinds; kind < kinds + DN_COUNT(kinds); kind++) {
		if (!strcmp(kind->name, strcmp(name, "global") ? name : "pool"))
			return kind;
		dn_nearest_offer(&nearest, kind->name);
	}
	dn_config_refuse(origin, line, "unknown section [%.80s]; did you mean [%s]?", name,
			 nearest.best);
	return NULL;
}

static int room_check(const struct dn_config *config, const struct kind *kind, int line,
		      const char *name)
{
	const struct dn_origin *origin = &config->sections->origin;
	size_t count = 0;

	for (size_t i = 1; i < config->count; i++) {
		const struct dn_section *other = &config->sections[i];

		if (other->arguments.command != kind->command)
			continue;
		if (!strcmp(other->operands[1], name))
			return dn_config_refuse(origin, line,
						"[%s %.200s] is on line %d too; keep one of them",
						kind->name, name, other->origin.line);
		count++;
	}
	return count < kind->most ? 0
				  : dn_config_refuse(origin, line, "too many %ss; a pool takes %zu",
						     kind->name, kind->most);
}

/* Returns NULL once it has complained. */
static struct dn_section *section_open(struct dn_config *config, int line, const json_t *entry)
{
	struct dn_section *section = config->sections;
	const struct dn_origin *origin = &section->origin;
	const struct kind *kind = kind_find(origin, line, dn_json_text(entry, "section"));
	const char *name = dn_json_text(entry, "name");

	if (!kind)
		return NULL;
	if (name && !kind->example) {
		dn_config_refuse(origin, line, "the command names the pool; write just [pool]");
		return NULL;
	}
	if (!name && kind->example) {
		dn_config_refuse(origin, line, "[%s] needs a name, as in [%s %s]", kind->name,
				 kind->name, kind->example);
		return NULL;
	}
	if (kind->command == &dn_command_mount && name)
		name = string_keep(config, dn_config_path(origin, "", name));
	if (name && room_check(config, kind, line, name))
		return NULL;
	if (name)
		section = section_add(config, kind, origin->file, section->operands[0], name);
	section->origin.line = line;
	return section;
}

int dn_config_read(const char *file, const char *pool, struct dn_config *config)
{
	const json_t *entry;
	struct dn_error error;
	json_t *entries = NULL;
	size_t i, most = 0;
	int status = dn_ini_read(file, &entries, &error);

	for (i = 0; i < DN_COUNT(kinds); i++)
		most += kinds[i].most;
	*config = (struct dn_config){json_pack("[o*]", entries),
				     calloc(most, sizeof(*config->sections)), 0};
	if (!config->strings || !config->sections)
		status = dn_fail(&error, -ENOMEM, "out of memory");
	if (status < 0) {
		dn_command_finish(status, &error);
		return DN_EXIT_USAGE;
	}

	struct dn_section *section = section_add(config, kinds, file, pool, NULL);

	section->origin.line = 1;
	json_array_foreach(entries, i, entry) {
		int line = (int)dn_json_number(entry, "line");

		if (dn_json_text(entry, "key") ? key_take(config, section, line, entry)
					       : !(section = section_open(config, line, entry)))
			return DN_EXIT_USAGE;
	}
	return 0;
}

void dn_config_free(struct dn_config *config)
{
	json_decref(config->strings);
	free(config->sections);
}
