/* A container's cgroups. The runtime makes one in every hierarchy, beneath the monitor's: so
 * beneath the pool's, where the pool has one. They hold all of its processes, even those of a
 * runtime that was killed halfway. */
#pragma once

#include "container/container.h"

/* Notes where the calling process is, and gives the path to ask the runtime for. */
int dn_container_cgroups_plan(const struct dn_container *container, struct dn_pathname *path,
			      struct dn_error *error);

/* Whether the runtime has put them beneath the pool's limits. */
bool dn_container_cgroups_limited(const struct dn_container *container);

bool dn_container_cgroups_hold(const struct dn_container *container, pid_t pid);

/* Kills whatever is in them, and removes them. */
int dn_container_cgroups_clear(const struct dn_container *container, struct dn_error *error);

/* Whether the host has version 2 alone. */
bool dn_cgroups_unified(void);
