#include "cli/program.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "container/runtime.h"
#include "engine/units.h"

int dn_program_take_words(const struct dn_arguments *arguments, size_t first, json_t *words)
{
	for (size_t i = first; i < arguments->operand_count; i++)
		if (json_array_append_new(words, json_string(arguments->operands[i])) < 0)
			return dn_command_misused(arguments,
						  "a container's command line must be UTF-8");
	return 0;
}

int dn_program_take_env(const struct dn_arguments *arguments, int option, json_t *env)
{
	json_t *given;
	size_t i;

	json_array_foreach(arguments->repeated[option], i, given) {
		const char *text = json_string_value(given);
		bool bare = !strchr(text, '=');

		if (*text == '=')
			return dn_command_misused(
				arguments, "bad --env '%.80s'; give NAME=VALUE, or NAME", text);
		if (bare && !getenv(text))
			continue;
		if (json_array_append_new(env, bare ? json_sprintf("%s=%s", text, getenv(text))
						    : json_incref(given)) < 0)
			return dn_command_misused(arguments, "the value of $%.80s must be UTF-8",
						  text);
	}
	return 0;
}

int dn_program_check_workdir(const struct dn_arguments *arguments, const char *path)
{
	if (path && (*path != '/' || strlen(path) >= PATH_MAX))
		return dn_command_misused(arguments,
					  "bad --workdir '%.200s'; give an absolute path", path);
	return 0;
}

int dn_container_check_name(const struct dn_arguments *arguments, const char *name)
{
	if (dn_name_valid(name))
		return 0;
	return dn_command_misused(arguments,
				  "bad container name '%.80s'; use up to %d letters, digits, '_', "
				  "'.' and '-', beginning with a letter or a digit",
				  name, DN_NAME_MAX);
}

int dn_program_finish(int status, const struct dn_error *error)
{
	if (status >= 0)
		return status;
	dn_command_finish(status, error);
	return status == DN_PROGRAM_MISSING ? DN_EXIT_NOT_FOUND
	       : status == DN_PROGRAM_UNFIT ? DN_EXIT_CANNOT_RUN
					    : EXIT_FAILURE;
}
