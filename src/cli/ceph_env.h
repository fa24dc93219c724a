/* What Ceph's own tools take from $CEPH_ARGS, $CEPH_CONF and $CEPH_KEYRING.
 *
 * It is read once, into the backend's settings, so that a pool starts again the same way whoever
 * starts it, and from whichever directory.
 */
#pragma once

#include "engine/backend.h"
#include "engine/pathname.h"

/* What is not set is empty. Paths may be relative. */
struct dn_ceph_env {
	struct dn_pathname conf, id, keyring, fs;
	struct dn_pathname args; /* the rest of $CEPH_ARGS, for libcephfs */
};

int dn_ceph_env_read(struct dn_ceph_env *env, struct dn_error *error);
