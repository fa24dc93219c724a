/* The mounts of this process's namespace. Reading them asks nothing of any filesystem. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#define DN_MOUNTINFO_FILE "/proc/self/mountinfo"

/* The strings last until the visitor returns. */
struct dn_mountinfo {
	dev_t dev;
	const char *root; /* the directory of the filesystem that is mounted */
	const char *point;
	const char *type;
	const char *source;
	const char *options; /* the filesystem's own */
};

typedef void dn_mountinfo_visitor(void *context, const struct dn_mountinfo *mount);

/* Visits every mount, a covered one before the one that covers it. Returns 0 or -errno. */
int dn_mountinfo_scan(const char *file, dn_mountinfo_visitor *visit, void *context);
