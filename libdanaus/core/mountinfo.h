/* Reading /proc/self/mountinfo, without a C library. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "core/mount.h"

struct dn_mountinfo {
	struct dn_mount mount;
	uint32_t parent_id;
	const char *root; /* the part of the filesystem that is mounted */
	const char *path; /* where, with "" for the process's root */
	bool is_fuse;
	bool is_exotic; /* it has an option that changes what calls do, and that we do not mirror */
};

/* Parses the line at *text, which it cuts up and points into, and moves *text to the next. Lines
 * that make no sense are skipped. Returns false at the NUL that ends the text. */
bool dn_mountinfo_next(char **text, struct dn_mountinfo *entry);
