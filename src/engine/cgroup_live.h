/* Changing and reading a pool's cgroups while its programs run in them. dir is the pool's own. */
#pragma once

#include <sched.h>
#include <stdbool.h>

#include "engine/cgroup.h"

/* The cores that its parent lets it have. Returns 0 or -errno. */
int dn_cgroup_cpus_available(const char *dir, cpu_set_t *cpus);

/* Gives it, and its containers' cgroups, exactly these cores and NUMA nodes (NULL: as they are).
 * Returns whether anything changed, or -errno. */
int dn_cgroup_change_cpus(const char *dir, const cpu_set_t *cpus, const char *nodes,
			  struct dn_error *error);

/* How much of its memory the kernel could not reclaim. Returns 0 or -errno. */
int dn_cgroup_firm_memory(const char *dir, uint64_t *bytes);

/* Never has a process killed: gives -EBUSY if more than bytes stays in use. */
int dn_cgroup_change_memory(const char *dir, uint64_t bytes, struct dn_error *error);

/* Names every thread in it and beneath it. */
void dn_cgroup_threads_visit(const char *dir, void (*visit)(void *context, pid_t thread),
			     void *context);
