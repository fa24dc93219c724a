/* Paths on the host, held by value. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

struct dn_pathname {
	char text[PATH_MAX];
};

/* A path that does not fit comes out empty, which names no file, rather than cut short. */
struct dn_pathname dn_pathname(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Makes path absolute, and resolves the symbolic links in as much of it as exists. It asks nothing
 * of a filesystem that is mounted at path itself, which may be stuck. Returns 0 or -errno. */
int dn_pathname_resolve(const char *path, struct dn_pathname *resolved);

/* Makes a directory with exactly this mode, and its missing parents with 0755. One that exists is
 * left as it is. Returns 0 or -errno. */
int dn_pathname_make_dirs(const char *path, mode_t mode);

/* Removes a directory and the files in it, but nothing deeper. Returns 0 or -errno. */
int dn_pathname_remove_dir(const char *path);
