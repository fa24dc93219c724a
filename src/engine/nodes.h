/* The NUMA nodes whose memory goes with a pool's cores. */
#pragma once

#include <sched.h>
#include <stdbool.h>

#include "common/error.h"

/* A machine's layout. */
struct dn_numa {
	int last_node;
	int (*node_of_cpu)(int cpu); /* negative if it is unknown */
	bool (*has_memory)(int node);
	int (*distance)(int from, int to);
};

/* Each core's own node, or the nearest with memory if that has none. */
void dn_nodes_choose(const struct dn_numa *numa, const cpu_set_t *cpus, cpu_set_t *nodes);

/* These take a list of cores, and do nothing on a kernel without NUMA. */

/* Writes their nodes as a list, which the caller frees; or NULL. */
int dn_nodes_list(const char *cpus, char **list, struct dn_error *error);

/* Binds the calling thread's memory to them. Its new threads and its children inherit that. */
int dn_nodes_bind(const char *cpus, struct dn_error *error);
