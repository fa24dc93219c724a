/* Where Danaus keeps things, and where its own files are.
 *
 *   STATE/pools/POOL/   pool.json, mounts/SLOT.json, parked/ID.json and the rest; the owner's alone
 *   STATE/data/POOL/    the default backend, which outlives the pool
 *   STATE/sessions/     see ceph_session.h
 *   RUNTIME/POOL/       the attach and control sockets, and the supervisor's lock
 *   RUNTIME/.loans      see loans.h; and .balance, the lock of the daemon that writes it
 */
#pragma once

#include "common/error.h"
#include "engine/pathname.h"

#define DN_STATE_VARIABLE "DANAUS_STATE_DIR"
#define DN_RUNTIME_VARIABLE "DANAUS_RUNTIME_DIR"

/* Relative to the directory above the one that holds the running program. */
#define DN_SUPERVISOR_FILE "libexec/danaus-supervisor"
#define DN_SERVICE_FILE "libexec/danaus-service"
#define DN_IMPORT_FILE "libexec/danaus-import"
#define DN_PROBE_FILE "libexec/danaus-probe"
#define DN_PRELOAD_FILE "lib/libdanaus-preload.so"

/* Both are resolved, and short enough for any of the names above. */
struct dn_places {
	struct dn_pathname state;
	struct dn_pathname runtime;
};

/* Creates nothing. */
int dn_places_find(struct dn_places *places, struct dn_error *error);

/* Finds one of the DN_..._FILEs, and checks that it is there. */
int dn_places_own_file(const char *file, struct dn_pathname *path, struct dn_error *error);

/* The same, for the installation that another process's program belongs to. */
int dn_places_file_beside(pid_t process, const char *file, struct dn_pathname *path,
			  struct dn_error *error);
