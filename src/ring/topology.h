/* Core groups: the cores of a pool that share a last-level cache. */
#pragma once

#include <sched.h>

#include "ring/segment.h"

#define DN_SYSFS_CPUS "/sys/devices/system/cpu"

struct dn_core_group {
	int node; /* NUMA, or -1 if unknown */
	unsigned count;
	uint16_t cpus[DN_GROUP_CORES_MAX];
};

struct dn_topology {
	unsigned count;
	struct dn_core_group groups[DN_GROUPS_MAX];
	/* For every core. One outside the pool goes to a core that shares its cache, if any does.
	 */
	struct dn_route routes[DN_CPUS_MAX];
};

/* Groups the allowed cores, of which there must be one, by what the folder sysfs says of them.
 * Cores of which it says nothing are taken to share a cache. */
void dn_topology_read(struct dn_topology *topology, const char *sysfs, const cpu_set_t *allowed);

/* The allowed cores have changed. A core keeps its place in its group for good, so that no station
 * ever moves; but while it is not allowed, no route leads there. */
void dn_topology_follow(struct dn_topology *topology, const char *sysfs, const cpu_set_t *allowed);
