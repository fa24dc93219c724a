/* Reading a container's root from outside. Its files are not trusted: no link leads out of it, and
 * nothing is opened but a regular file. */
#pragma once

#include <jansson.h>
#include <sys/stat.h>

#include "common/error.h"

/* Returns an O_PATH descriptor, which the caller owns, or -errno. */
int dn_root_find_file(int root, const char *path, struct stat *info);

/* Resolves USER[:GROUP] by the root's /etc/passwd and /etc/group, into the "user" of an OCI
 * process, which the caller owns. A number need not be listed there. */
int dn_user_resolve(int root, const char *spec, json_t **user, struct dn_error *error);
