/* Running another program in a container that runs. */
#pragma once

#include "container/container.h"

/* What is NULL is as for the container's own program. */
struct dn_joining {
	json_t *command;
	json_t *env; /* to add */
	const char *user, *workdir;
	bool terminal, interactive, no_preload;
};

/* Puts the calling process in the pool, and passes on its streams and signals. Returns the
 * program's exit status, or -errno as dn_runtime_exec() does. */
int dn_container_join(struct dn_container *container, const struct dn_joining *joining,
		      struct dn_error *error);
