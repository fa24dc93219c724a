/* The ring's clients, as the file table knows them: identities, and their sessions.
 *
 * One thread at a time calls these.
 */
#pragma once

#include "ring/server.h"
#include "service/files/calls.h"
#include "service/insight/tally.h"

enum {
	DN_GIDS_MAX = 256
};

/* Compared as bytes: the groups are sorted, and the rest of their array is zero. */
struct dn_credentials {
	uint32_t uid, gid;
	uint64_t capabilities; /* effective, in the service's user namespace */
	uint64_t contained;    /* neither its PID namespace nor its root is ours; see scope.h */
	uint64_t group_count;
	uint32_t groups[DN_GIDS_MAX];
};

/* A process, told from a later one with its pid. */
struct dn_process {
	int32_t pid;
	uint64_t started; /* in ticks since boot */
};

/* Whether it may read every file. */
bool dn_credentials_read_all(const struct dn_credentials *credentials);

/* What a dead service had in slot, if anything. Open or close every such identity, and then call
 * dn_files_recover(). */
bool dn_identity_kept(struct dn_files *files, uint32_t slot, struct dn_credentials *credentials,
		      struct dn_ring_address *address);

/* The ring is borrowed until the identity is detached. */
int dn_identity_open(struct dn_files *files, uint32_t slot,
		     const struct dn_credentials *credentials, struct dn_ring_server *ring,
		     struct dn_identity **identity);

/* Stops using the ring, so that it can be destroyed. */
void dn_identity_detach(struct dn_identity *identity);

/* It must have no call in progress. */
void dn_identity_close(struct dn_files *files, uint32_t slot);

int dn_identity_view_fd(const struct dn_identity *identity);

/* Settles the requests that a dead service had begun, and drops what nobody came back for. */
void dn_files_recover(struct dn_files *files);

/* Returns 0, or -EUSERS. */
int dn_session_start(struct dn_identity *identity, const struct dn_process *process,
		     uint32_t *session);

/* The session in that slot and its process, or 0. */
uint32_t dn_session_at(struct dn_identity *identity, uint32_t slot, struct dn_process *process);

/* For people: all but the ids are the client's word. */
struct dn_session_report {
	uint32_t session;
	int32_t pid;
	dn_account account; /* its container's, or DN_ACCOUNT_POOL */
	struct dn_hits hits;
	uint64_t by_ring;
	uint32_t hand_overs[DN_REASON_COUNT];
};

/* Returns false if the slot has no session. Any thread may call these two. */
bool dn_session_report(struct dn_identity *identity, uint32_t slot,
		       struct dn_session_report *report);
void dn_sessions_visit(struct dn_files *files,
		       void (*visit)(void *context, const struct dn_session_report *report),
		       void *context);

/* From now on the session pins nothing and can open nothing. Does not block. */
void dn_session_end(struct dn_identity *identity, uint32_t session);

/* Closes the files of ended sessions. This may wait for the backend, and any thread may call it. */
void dn_sessions_sweep(struct dn_files *files);

/* Called before an execution is refused because a session has the file open for writing, so that
 * those of processes that have just exited can be ended first. Set it before FUSE starts. */
void dn_sessions_set_settler(struct dn_files *files, void (*settle)(void *context), void *context);

/* Gives the device numbers of up to max FUSE mounts in a process's tree, and returns how many. Set
 * it before the rings are served. */
typedef size_t dn_mount_lister(const struct dn_process *process, dev_t *devices, size_t max);
void dn_sessions_set_mount_lister(struct dn_files *files, dn_mount_lister *list);
