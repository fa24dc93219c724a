/* The grammar that all subcommands share. An option is spelled in full, so that a new one never
 * changes what an old command line means, and is given at most once. */
#include "cli/command.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/store.h"
#include "engine/units.h"

int dn_command_misused(const struct dn_arguments *arguments, const char *format, ...)
{
	struct dn_error complaint;
	va_list args;

	va_start(args, format);
	vsnprintf(complaint.text, sizeof(complaint.text), format, args);
	va_end(args);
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
	for (const struct dn_option *option = command->options; option->name; option++)
		printf("  --%s %-*s %s\n", option->name, 19 - (int)strlen(option->name),
		       option->value ? option->value : "", option->help);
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

/* Takes the option at **next, and leaves *next at the last word that it used. */
static int option_take(struct dn_arguments *arguments, char ***next)
{
	const char *word = **next, *equals = strchr(word, '=');
	const struct dn_option *option = option_find(arguments->command, word);

	if (!option)
		return dn_command_misused(arguments, "unknown option '%s'", word);

	const char **value = &arguments->options[option - arguments->command->options];

	if (*value)
		return dn_command_misused(arguments, "--%s is given twice", option->name);
	if (!option->value) {
		*value = "";
		return equals ? dn_command_misused(arguments, "--%s takes no value", option->name)
			      : 0;
	}
	*value = equals ? equals + 1 : *++*next;
	if (!*value || !**value || (!equals && !strncmp(*value, "--", 2)))
		return dn_command_misused(arguments, "--%s needs a value, %s", option->name,
					  option->value);
	if (!dn_store_accepts(*value))
		return dn_command_misused(arguments, "the value of --%s must be UTF-8",
					  option->name);
	return 0;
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
	if (!strncmp(command->operands, "POOL", 4) && !dn_name_valid(arguments->operands[0]))
		return dn_command_misused(arguments, DN_BAD_POOL_NAME, arguments->operands[0],
					  DN_NAME_MAX);
	return 0;
}

int dn_command_run(const struct dn_command *command, char **words)
{
	struct dn_arguments arguments = {.command = command, .operands = words};
	bool options_ended = false;
	int misuse = 0;

	for (char **next = words; !misuse && *next; next++) {
		if (options_ended || **next != '-' || !(*next)[1]) {
			words[arguments.operand_count++] = *next;
			options_ended |= command->runs_program &&
					 arguments.operand_count >= command->operands_min;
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
