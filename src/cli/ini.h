/* The syntax of a configuration file, as editors on any system save it. It knows no key. */
#pragma once

#include <jansson.h>

#include "common/error.h"

enum {
	DN_INI_BYTES_MAX = 1 << 20
};

/* Gives an array with an object for each line that says something. Each has "line", and either
 * "section" and perhaps "name", or "key" and perhaps "value". Sections and keys are in lower case,
 * with a dash between words. The caller owns it. */
int dn_ini_read(const char *file, json_t **entries, struct dn_error *error);
