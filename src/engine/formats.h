/* The formats of what one service leaves to the next, which may be of another build.
 *
 * The pool's formats file lists those in use, by name. A build may take over if it has the same
 * value for each. A service that has done away with a part takes its name off the list.
 */
#pragma once

#include "engine/pool.h"

enum dn_format {
	DN_FORMAT_DAEMONS = 1 << 0, /* what handover.h describes */
	DN_FORMAT_FILES = 1 << 1,   /* open files, locks and intents */
	DN_FORMAT_CACHE = 1 << 2,   /* unwritten changes */
	DN_FORMAT_RINGS = 1 << 3,
	DN_FORMAT_UNKNOWN = 1 << 4, /* any that this build has no name for */
};

/* Returns the set of those in use that this build cannot read, or -errno. -ENOENT means that the
 * daemons are older than the list. */
int dn_formats_compare(const struct dn_pool *pool, struct dn_error *error);

/* Lists this build's, except for a set of them. */
int dn_formats_record(const struct dn_pool *pool, unsigned except, struct dn_error *error);

/* What a set that is not empty stands for, in a message. */
const char *dn_formats_name(unsigned set);
