/* Least privilege: what the service gives up before it serves. docs/security.md has the lists.
 *
 * Capabilities and Landlock belong to a thread, and pass to those that it starts. So the process
 * must have one thread when it enters, and whatever a library or io_uring starts later is confined
 * too. Nothing can be regained: for a backend that needs more, another service must be started.
 */
#pragma once

#include <jansson.h>

#include "libservices/ceph/ceph.h"

enum dn_reach {
	DN_REACH_READ,
	DN_REACH_WRITE,	  /* and read, and make and remove regular files */
	DN_REACH_SOCKETS, /* make and remove them */
	DN_REACH_BACKEND, /* everything but executing */
};

struct dn_confinement {
	bool dir, ceph; /* the kinds of backend allowed for */
	int ruleset;	/* Landlock's, until it is entered; or -1 */
	int landlock;	/* the version in force, or 0 */
	bool seccomp;
	uint64_t capabilities; /* that remain effective */
	struct dn_error lacks; /* what this kernel could not give, and why; or "" */
};

/* What a kernel cannot enforce is noted in lacks, and is no failure. */
void dn_confinement_begin(struct dn_confinement *confinement, bool dir, bool ceph);

/* A path that does not exist is passed over. A directory is allowed with all beneath it. */
void dn_confinement_allow(struct dn_confinement *confinement, const char *path,
			  enum dn_reach reach);

/* The files that a client so configured will use. */
void dn_confinement_allow_ceph(struct dn_confinement *confinement,
			       const struct dn_ceph_config *config);

int dn_confinement_enter(struct dn_confinement *confinement, struct dn_error *error);

/* For `danaus status`. */
json_t *dn_confinement_describe(const struct dn_confinement *confinement);
