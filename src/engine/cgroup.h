/* A pool's control groups: one for each limit that it has.
 *
 * A controller is used where it lives: in a version 1 hierarchy of its own, or in the unified one,
 * where both limits then share a directory. There the pool's processes are in a leaf beneath it, so
 * that its containers can have cgroups beside them.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "common/error.h"
#include "engine/pathname.h"

#define DN_CGROUP_PREFIX "danaus-"

enum {
	DN_CGROUP_VALUE_BYTES = 4096
};

/* One of a cgroup's files. These return 0 or -errno; a failed read leaves the value empty. */
int dn_cgroup_read(const char *dir, const char *file, char value[DN_CGROUP_VALUE_BYTES]);
int dn_cgroup_write(const char *dir, const char *file, const char *value);

struct dn_pathname dn_cgroup_parent(const char *dir);
/* Whether a cgroup that exists is of version 2. */
bool dn_cgroup_is_unified(const char *dir);

/* The files that describe the calling process. */
struct dn_cgroup_sources {
	const char *mountinfo;
	const char *membership;
};

#define DN_CGROUP_SOURCES_SELF                                                                     \
	(&(struct dn_cgroup_sources){"/proc/self/mountinfo", "/proc/self/cgroup"})

/* Finds the directory of the cgroup named parent, or of the caller's own if that is NULL, in the
 * hierarchy of controller ("cpuset" or "memory"). */
int dn_cgroup_find(const struct dn_cgroup_sources *sources, const char *controller,
		   const char *parent, struct dn_pathname *dir, struct dn_error *error);

/* These make the cgroup at dir, if it is not there, and set its limit. nodes is a list of NUMA
 * nodes, or NULL for all. With bytes 0 the limit is left as it is. */
int dn_cgroup_limit_cpus(const char *dir, const char *cpus, const char *nodes,
			 struct dn_error *error);
int dn_cgroup_limit_memory(const char *dir, uint64_t bytes, struct dn_error *error);

/* Moves the calling process in. */
int dn_cgroup_join(const char *dir, struct dn_error *error);

/* Moves another in. Returns 0 or -errno. */
int dn_cgroup_admit(const char *dir, pid_t pid);

/* A member that is neither the caller nor in the session of that leader, or 0. */
pid_t dn_cgroup_find_stranger(const char *dir, pid_t session);

/* Moves the remaining members out, and removes the cgroup if it is there. */
int dn_cgroup_remove(const char *dir, struct dn_error *error);
