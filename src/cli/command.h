/* A subcommand: its grammar, its help and its action.
 *
 * To add one, define a struct dn_command, declare it below and list it in main.c. Work that must
 * happen in a pool's service is a request: see service/control.h.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stddef.h>

#include "common/error.h"

enum {
	DN_OPTIONS_MAX = 32,
	DN_EXIT_USAGE = 2,
};

struct dn_option {
	const char *name;  /* without the dashes */
	const char *value; /* what the help calls its value; NULL if it takes none */
	const char *help;
};

#define DN_OPTION_JSON                                                                             \
	{                                                                                          \
		"json", NULL, "print JSON"                                                         \
	}

/* Where arguments stand in a configuration file. */
struct dn_origin {
	const char *file;
	int line;		   /* of their section */
	int lines[DN_OPTIONS_MAX]; /* by the option's index; 0 if it is not from the file */
};

struct dn_arguments {
	const struct dn_command *command;
	const struct dn_origin *origin; /* NULL for a command line */
	/* By the option's index: NULL if it was not given, "" if it takes no value. */
	const char *options[DN_OPTIONS_MAX];
	json_t *repeated[DN_OPTIONS_MAX]; /* every value of an option that repeats; or NULL */
	char **operands;		  /* ends with NULL */
	size_t operand_count;
};

struct dn_command {
	const char *name;     /* one word or two */
	const char *operands; /* for the help */
	const char *summary;
	const char *details; /* or NULL */
	size_t operands_min, operands_max;
	bool runs_program; /* the operands from operands_min on are a command line, options and all
			    */
	bool program_optional; /* then that line begins one operand later */
	struct dn_option options[DN_OPTIONS_MAX];
	char letters[DN_OPTIONS_MAX]; /* by the option's index: its short form, or 0 */
	bool repeats[DN_OPTIONS_MAX]; /* likewise: it may be given more than once */
	/* Returns the exit status. */
	int (*run)(const struct dn_arguments *arguments);
};

extern const struct dn_command dn_command_pool_create, dn_command_pool_list, dn_command_pool_stop,
	dn_command_pool_start, dn_command_pool_restart, dn_command_pool_destroy,
	dn_command_pool_resize, dn_command_balance, dn_command_service_add, dn_command_service_list,
	dn_command_service_remove, dn_command_mount, dn_command_umount, dn_command_run_container,
	dn_command_ps, dn_command_logs, dn_command_stop, dn_command_start, dn_command_rm,
	dn_command_exec, dn_command_env, dn_command_status, dn_command_events, dn_command_check,
	dn_command_flatten, dn_command_warm;
extern const struct dn_command dn_command_image_import, dn_command_image_list,
	dn_command_image_commit, dn_command_image_remove, dn_command_image_prune;
extern const struct dn_command dn_command_pool_serve, dn_command_config_check, dn_command_doctor,
	dn_command_top, dn_command_trace, dn_command_metrics;

/* The index of the option of that name, or -1. */
int dn_command_option_index(const struct dn_command *command, const char *name);

/* Prints the complaint as that line's, and returns DN_EXIT_USAGE. */
int dn_origin_complain(const struct dn_origin *origin, int line, const char *complaint);

/* Parses words, which end with NULL and are reordered, and runs the command or prints its help. */
int dn_command_run(const struct dn_command *command, char **words);

/* Prints the complaint, and returns DN_EXIT_USAGE. It should name the option at fault first, with
 * its dashes, or else quote its value: in a file, that finds the line. */
int dn_command_misused(const struct dn_arguments *arguments, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* Prints error if status is negative. Returns the exit status. */
int dn_command_finish(int status, const struct dn_error *error);
