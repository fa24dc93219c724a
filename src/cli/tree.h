/* A union's layers, as the commands that take --lower and --upper spell them. */
#pragma once

#include "cli/command.h"
#include "engine/mount_record.h"

/* Returns the first length bytes of path, normalized and kept in strings; or complains. */
const char *dn_tree_take_path(const struct dn_arguments *arguments, const char *path, size_t length,
			      json_t *strings);

/* upper may be NULL. The paths are kept in strings, an array. Returns 0, or complains and returns
 * DN_EXIT_USAGE. Defined in mount.c. */
int dn_tree_take_union(const struct dn_arguments *arguments, const char *lowers, const char *upper,
		       struct dn_tree *tree, json_t *strings);

#define DN_TREE_SERVICE_OPTIONS(first)                                                             \
	[first] = {"service", "NAME", "the filesystem service that has the paths"},                \
	[(first) + 1] = {"lower-service", "NAME", "another, that has the lower layers"}

/* Takes those two options, after the layers. Returns as the function above does. */
int dn_tree_take_services(const struct dn_arguments *arguments, int option, struct dn_tree *tree);
