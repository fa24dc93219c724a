/* The dir libservice: a local directory, the backend where there is no cluster. */
#pragma once

#include "common/error.h"
#include "libservices/layer.h"

struct dn_dir_config {
	const char *path;
	bool no_uring;	 /* use plain system calls, as it does anyway where io_uring is forbidden */
	bool no_handles; /* find files by name, as it does anyway without CAP_DAC_READ_SEARCH */
	unsigned idle_fds_max; /* 0: a quarter of RLIMIT_NOFILE, and at most 4096 */
};

int dn_dir_create(const struct dn_dir_config *config, struct dn_layer **layer,
		  struct dn_error *error);

/* Opens a directory or a regular file of this layer for reading. Returns a descriptor that the
 * caller owns, or -errno. */
int dn_dir_node_open(struct dn_layer *layer, struct dn_node *node);
