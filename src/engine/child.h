/* Starting other programs with nothing of ours but what they are given. */
#pragma once

#include <stddef.h>

enum {
	DN_CHILD_FDS_MAX = 8
};

/* Between fork and exec: fds[i] becomes descriptor i (/dev/null if it is -1), every other is
 * closed, and signals are as in a fresh process. Returns 0 or -errno. */
int dn_child_prepare(const int *fds, size_t count);
