/* Where a container's things are.
 *
 * In the backend, for every pool that has it:
 *   /.danaus/containers/NAME/       carries the record; see catalog.h
 *   /.danaus/containers/NAME/upper  the root's upper layer
 *
 * On the host, for the pool that runs it or last did:
 *   STATE/pools/POOL/containers/NAME/  lock, state.json, cgroups and the log
 *   RUNTIME/POOL/containers/NAME/      while it runs: the runtime's bundle, and the mount points
 */
#pragma once

#include "engine/containers_hooks.h"

#define DN_CONTAINERS_PATH "/.danaus/containers"

/* In the container. /dev is a tmpfs, so these leave no trace in its root. */
#define DN_CONTAINER_SOCKET "/dev/danaus/attach"
#define DN_CONTAINER_LIBRARY "/dev/danaus/libdanaus-preload.so"

/* For a program with a terminal, unless it is told otherwise. */
#define DN_CONTAINER_TERM "TERM=xterm"

static inline struct dn_pathname dn_container_upper(const char *name)
{
	return dn_pathname(DN_CONTAINERS_PATH "/%s/upper", name);
}
