#include "engine/nodes.h"

#include <errno.h>
#include <numa.h>
#include <numaif.h>

#include "engine/units.h"

static int nearest_with_memory(const struct dn_numa *numa, int from)
{
	int best = -1;

	for (int node = 0; node <= numa->last_node; node++)
		if (numa->has_memory(node) &&
		    (best < 0 || numa->distance(from, node) < numa->distance(from, best)))
			best = node;
	return best;
}

void dn_nodes_choose(const struct dn_numa *numa, const cpu_set_t *cpus, cpu_set_t *nodes)
{
	CPU_ZERO(nodes);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		int node = CPU_ISSET(cpu, cpus) ? numa->node_of_cpu(cpu) : -1;

		if (node >= 0 && !numa->has_memory(node))
			node = nearest_with_memory(numa, node);
		if (node >= 0)
			CPU_SET(node, nodes);
	}
}

/* A node that we may allocate from has some, which saves reading its size. */
static bool has_memory(int node)
{
	return numa_bitmask_isbitset(numa_nodes_ptr, (unsigned)node) &&
	       (numa_bitmask_isbitset(numa_all_nodes_ptr, (unsigned)node) ||
		numa_node_size64(node, NULL) > 0);
}

/* Returns false if the kernel does not tell. */
static bool nodes_find(const char *list, cpu_set_t *nodes)
{
	cpu_set_t cpus;

	if (numa_available() < 0 || dn_cpus_parse(list, &cpus) < 0)
		return false;
	dn_nodes_choose(
		&(struct dn_numa){numa_max_node(), numa_node_of_cpu, has_memory, numa_distance},
		&cpus, nodes);
	return CPU_COUNT(nodes) > 0;
}

int dn_nodes_list(const char *cpus, char **list, struct dn_error *error)
{
	cpu_set_t nodes;

	*list = NULL;
	if (nodes_find(cpus, &nodes) && !(*list = dn_cpus_format(&nodes)))
		return dn_fail(error, -ENOMEM, "out of memory");
	return 0;
}

int dn_nodes_bind(const char *cpus, struct dn_error *error)
{
	cpu_set_t nodes;

	/* A machine of one node binds by itself, and some sandboxes forbid the call. */
	if (!nodes_find(cpus, &nodes) ||
	    !set_mempolicy(MPOL_BIND, (const unsigned long *)&nodes, CPU_SETSIZE + 1) ||
	    !numa_max_node())
		return 0;
	return dn_fail(error, -errno,
		       "cannot bind memory to the NUMA nodes of cores %s: %m; choose --cpus on "
		       "nodes that this process's cpuset allows",
		       cpus);
}
