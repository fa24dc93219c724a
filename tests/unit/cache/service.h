/* A service to kill: a child process with a cache, whose keeper reports to ours. */
#pragma once

#include <sys/types.h>

#include "rig.h"

struct service {
	struct dn_keeper *keeper; /* the supervisor's, which outlives each child */
	pid_t pid;
	int socket;
};

/* Returns NULL in the parent; in the child, which must end with _exit(), its keeper. */
struct dn_keeper *service_fork(struct service *service);

/* Looks after the child until it sets *flag, or with NULL for this long. It must not end. */
void service_tend(struct service *service, const _Atomic bool *flag, unsigned duration_us);
void service_kill(struct service *service);
/* Waits for the child to succeed. */
void service_wait(struct service *service);

/* Zeroed memory that children share with us. */
void *service_share(size_t size);
