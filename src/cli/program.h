/* What `run` and `exec` have in common: a program's command line, its variables, and its end. */
#pragma once

#include "cli/command.h"

/* These return 0, or complain and return DN_EXIT_USAGE. */

/* Appends the operands from first on to an array. */
int dn_program_take_words(const struct dn_arguments *arguments, size_t first, json_t *words);

/* Appends each value of the option, as NAME=VALUE, to an array. A bare NAME has our own value, and
 * is left out if we have none. */
int dn_program_take_env(const struct dn_arguments *arguments, int option, json_t *env);

/* path may be NULL. */
int dn_program_check_workdir(const struct dn_arguments *arguments, const char *path);

int dn_container_check_name(const struct dn_arguments *arguments, const char *name);

/* status is a program's exit status, or -errno with error. Returns the command's. */
int dn_program_finish(int status, const struct dn_error *error);

/* As the shells. */
enum {
	DN_EXIT_CANNOT_RUN = 126,
	DN_EXIT_NOT_FOUND = 127,
};
