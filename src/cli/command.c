/* The grammar that all subcommands share. An option is spelled in full, so that a new one never
 * changes what an old command line means, and is given at most once unless it says otherwise. */
#include "cli/command.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/escape.h"
#include "engine/store.h"
#include "engine/units.h"

int dn_command_option_index(const struct dn_command *command, const char *name)
{
	for (int index = 0; command->options[index].name; index++)
		if (!strcmp(command->options[index].name, name))
			return index;
	return -1;
}

int dn_origin_complain(const struct dn_origin *origin, int line, const char *complaint)
{
	struct dn_error shown;

	fprintf(stderr, "danaus: %s:%d: %s\n", origin->file, line,
		dn_escape(complaint, shown.text, sizeof(shown.text)));
	return DN_EXIT_USAGE;
}

/* Drops the dashes of the options that the file sets, and returns the line of the first. Without
 * one it is the line of a value that is quoted, or the section's; or 0 if a flag is at fault. */
static int line_blame(const struct dn_arguments *arguments, char *complaint)
{
	const int *lines = arguments->origin->lines;
	bool names_flag = false;
	int line = 0;

	for (char *at = complaint; (at = strstr(at, "--"));) {
		char name[DN_NAME_MAX + 1] = "";

		sscanf(at + 2, "%63[a-z-]", name);

		int index = dn_command_option_index(arguments->command, name);
		bool is_flag = index >= 0 && arguments->options[index] && !lines[index];

		names_flag |= is_flag;
		if (index < 0 || is_flag) {
			at += 2;
			continue;
		}
		line = line ?: lines[index];
		memmove(at, at + 2, strlen(at + 2) + 1);
	}
	for (int index = 0; !line && !names_flag && index < DN_OPTIONS_MAX; index++)
		if (arguments->options[index] && *arguments->options[index] &&
		    strstr(complaint, arguments->options[index]))
			line = lines[index];
	return line || names_flag ? line : arguments->origin->line;
}

int dn_command_misused(const struct dn_arguments *arguments, const char *format, ...)
{
	struct dn_error complaint;
	va_list args;

	va_start(args, format);
	vsnprintf(complaint.text, sizeof(complaint.text), format, args);
	va_end(args);

	int line = arguments->origin ? line_blame(arguments, complaint.text) : 0;

	if (line)
		return dn_origin_complain(arguments->origin, line, complaint.text);
	fprintf(stderr, "danaus: %s (see `danaus %s --help`)\n", complaint.text,
		arguments->command->name);
	return DN_EXIT_USAGE;
}

int dn_command_finish(int status, const struct dn_error *error)
{
	if (status >= 0)
		return EXIT_SUCCESS;
	fprintf(stderr, "danaus: %s\n", error->text);
	return EXIT_FAILURE;
}

static int help_print(const struct dn_command *command)
{
	printf("Usage: danaus %s [OPTION...]%s%s\n\n%s.\n", command->name,
	       *command->operands ? " " : "", command->operands, command->summary);
	if (command->details)
		printf("\n%s\n", command->details);
	printf("\nOptions:\n");
	for (const struct dn_option *option = command->options; option->name; option++) {
		char letter = command->letters[option - command->options];
		int width = printf("  --%s", option->name);

		if (letter)
			width += printf(", -%c", letter);
		printf(" %-*s %s\n", width < 23 ? 23 - width : 0,
		       option->value ? option->value : "", option->help);
	}
	printf("  %-22s %s\n", "--help", "print this help");
	return EXIT_SUCCESS;
}

static const struct dn_option *option_find(const struct dn_command *command, const char *word)
{
	size_t length = strcspn(word, "=");

	for (const struct dn_option *option = command->options; option->name; option++)
		if (word[1] == '-' && length == strlen(option->name) + 2 &&
		    !strncmp(word + 2, option->name, length - 2))
			return option;
	return NULL;
}

/* Takes an option whose value, if it is not attached, is the word after **next. */
static int value_take(struct dn_arguments *arguments, size_t index, const char *attached,
		      char ***next)
{
	const struct dn_option *option = &arguments->command->options[index];
	const char **value = &arguments->options[index];
	json_t **all = arguments->command->repeats[index] ? &arguments->repeated[index] : NULL;

	if (*value && !all)
		return dn_command_misused(arguments, "--%s is given twice", option->name);
	if (!option->value) {
		*value = "";
		return attached ? dn_command_misused(arguments, "--%s takes no value", option->name)
				: 0;
	}
	*value = attached ? attached : *++*next;
	if (!*value || !**value || (!attached && !strncmp(*value, "--", 2)))
		return dn_command_misused(arguments, "--%s needs a value, %s", option->name,
					  option->value);
	if (!dn_store_accepts(*value))
		return dn_command_misused(arguments, "the value of --%s must be UTF-8",
					  option->name);
	if (all && !*all)
		*all = json_array();
	if (all && json_array_append_new(*all, json_string(*value)) < 0)
		return dn_command_misused(arguments, "--%s is given too often", option->name);
	return 0;
}

/* Letters may share a word, as in -it. One that takes a value takes the rest of it, if any. */
static int letters_take(struct dn_arguments *arguments, char ***next)
{
	const struct dn_command *command = arguments->command;
	const char *word = **next;
	int misuse = 0;

	for (const char *letter = word + 1; !misuse && *letter; letter++) {
		const char *known = memchr(command->letters, *letter, sizeof(command->letters));

		if (!known)
			return dn_command_misused(arguments, "unknown option '%s'", word);

		size_t index = known - command->letters;

		if (command->options[index].value)
			return value_take(arguments, index, letter[1] ? letter + 1 : NULL, next);
		misuse = value_take(arguments, index, NULL, next);
	}
	return misuse;
}

/* Takes the option at **next, and leaves *next at the last word that it used. */
static int option_take(struct dn_arguments *arguments, char ***next)
{
	const char *word = **next, *equals = strchr(word, '=');
	const struct dn_option *option = option_find(arguments->command, word);

	if (!option)
		return letters_take(arguments, next);
	return value_take(arguments, option - arguments->command->options,
			  equals ? equals + 1 : NULL, next);
}

static int operands_check(const struct dn_arguments *arguments)
{
	const struct dn_command *command = arguments->command;

	if (arguments->operand_count < command->operands_min)
		return dn_command_misused(arguments, "too few arguments; expected %s",
					  command->operands);
	if (arguments->operand_count > command->operands_max)
		return dn_command_misused(arguments, "unexpected argument '%s'",
					  arguments->operands[command->operands_max]);
	if (arguments->operand_count &&
	    !strncmp(command->operands + (*command->operands == '['), "POOL", 4) &&
	    !dn_name_valid(arguments->operands[0]))
		return dn_command_misused(arguments, DN_BAD_POOL_NAME, arguments->operands[0],
					  DN_NAME_MAX);
	return 0;
}

static void arguments_free(struct dn_arguments *arguments)
{
	for (size_t i = 0; i < DN_OPTIONS_MAX; i++)
		json_decref(arguments->repeated[i]);
}

int dn_command_run(const struct dn_command *command, char **words)
{
	__attribute__((cleanup(arguments_free))) struct dn_arguments arguments = {
		.command = command, .operands = words};
	bool options_ended = false;
	int misuse = 0;

	for (char **next = words; !misuse && *next; next++) {
		if (options_ended || **next != '-' || !(*next)[1]) {
			words[arguments.operand_count++] = *next;
			options_ended |= command->runs_program &&
					 arguments.operand_count >=
						 command->operands_min + command->program_optional;
		} else if (!strcmp(*next, "--")) {
			options_ended = true;
		} else if (!strcmp(*next, "--help") || !strcmp(*next, "-h")) {
			return help_print(command);
		} else {
			misuse = option_take(&arguments, &next);
		}
	}
	words[arguments.operand_count] = NULL;
	if (!misuse)
		misuse = operands_check(&arguments);
	return misuse ? misuse : command->run(&arguments);
}
