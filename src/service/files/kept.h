/* The part of the file table that outlives the service, in memory that only the daemons map.
 *
 * It holds indexes and names, never pointers. The service may die between any two stores, so each
 * record has one field that says whether it is in use, written last; a change to several records
 * is covered by an intent, from which the next service finishes it.
 */
#pragma once

#include <limits.h>
#include <stdatomic.h>

#include "service/files/claims.h"
#include "service/files/clients.h"

enum {
	DN_KEPT_VERSION = 2,
	DN_NODES_MAX = 1 << 22,
	DN_HANDLES_MAX = 1 << 20,
	DN_GRANTS_MAX = 1 << 17,
	DN_INTENTS_MAX = 4096,
	DN_TICKETS_MAX = 1024,
	DN_TICKET_BYTES = 33,
	DN_SCOPE_MOUNTS = 128, /* of a container; more stay on FUSE */
};

enum dn_node_fate {
	DN_NODE_LINKED,
	DN_NODE_HIDDEN, /* unlinked while open, and now in the mount's hidden directory */
	DN_NODE_GONE,
};

struct dn_kept_node {
	_Atomic dn_node_id id; /* 0 if free */
	uint64_t ino;
	uint32_t type;
	uint32_t mount;
	_Atomic uint32_t fate;
	/* One of its names, by which the next service finds it. parent is an index, or 0. */
	_Atomic uint32_t parent;
	char name[NAME_MAX + 1];
	bool has_token; /* in dn_kept.tokens, as other clients may take that name away */

	_Atomic uint64_t lookups; /* the kernel's count */
	_Atomic bool kernel_has_pages;
	_Atomic bool ring_wrote;  /* since the kernel's first lookup */
	_Atomic bool renewed;	  /* the kernel has been given a second inode for it */
	_Atomic uint32_t watched; /* DN_WATCH_ bits */
	/* Sets of identities. None gains by them more than it would by keeping a descriptor. */
	_Atomic uint64_t reached; /* have been given the id */
	_Atomic uint64_t readers; /* may have pinned it */
};

/* The owner of the kernel's handles. Other owners are identities. */
#define DN_OWNER_KERNEL DN_IDENTITIES_MAX
#define DN_OWNER_GONE (DN_IDENTITIES_MAX + 1)

/* A handle's flags are these, its O_ACCMODE, and O_APPEND if it bypasses the kernel's cache. */
enum {
	DN_HANDLE_KERNEL = 1 << 24,
	DN_HANDLE_EXECUTES = 1 << 25,
	DN_HANDLE_QUIET = 1 << 26,
	DN_HANDLE_ANNOUNCED = 1 << 27,
	DN_HANDLE_PASSES = 1 << 28, /* through, to the backing file of its grant */
	DN_HANDLE_UNCACHED = 1 << 29,
};

struct dn_kept_handle {
	_Atomic dn_handle_id id; /* 0 if free */
	_Atomic dn_node_id node;
	_Atomic uint32_t flags;
	_Atomic uint32_t owner;
	_Atomic uint32_t session;
	_Atomic uint32_t grant;		  /* an index, or 0 */
	_Atomic uint32_t loss;		  /* see losses.h */
	_Atomic uint64_t borrowers;	  /* the identities that may use a handle of the kernel's */
	_Atomic dn_handle_id description; /* the open file: the id of its first handle */
};

/* See backings.h. */
struct dn_kept_grant {
	_Atomic int32_t id; /* the kernel's; 0 if free */
	uint32_t mount;
};

struct dn_kept_grants {
	_Atomic uint32_t limit; /* no index from here on was ever used */
	struct dn_kept_grant all[DN_GRANTS_MAX];
};

enum dn_intent_state {
	DN_INTENT_FREE,
	DN_INTENT_BEGUN, /* every check has passed, and the nodes are locked */
	DN_INTENT_DONE,
};

enum dn_intent_kind {
	DN_INTENT_ADD_NAME,
	DN_INTENT_REMOVE,
	DN_INTENT_RENAME,
	DN_INTENT_OPEN,
	DN_INTENT_APPEND,
	DN_INTENT_XATTR,
};

/* A request that must not take effect twice. */
struct dn_intent {
	_Atomic uint32_t state;
	uint32_t kind;
	uint64_t origin, request;
	struct dn_request asked;
	dn_node_id dir, to_dir;
	dn_node_id node;   /* which is renamed, appended to, or was made */
	dn_node_id victim; /* which loses its name, or is exchanged */
	bool exchange, last_link;
	uint32_t age; /* how many services have found it done */
	uint64_t offset, size;
	dn_handle_id handle;
	char name[NAME_MAX + 1], to_name[NAME_MAX + 1];
};

struct dn_kept_ticket {
	dn_node_id node; /* 0 if free */
	uint32_t flags;
	char name[DN_TICKET_BYTES];
};

struct dn_kept_session {
	_Atomic uint32_t id; /* 0 if free */
	struct dn_process process;
};

/* See scope.h. */
struct dn_kept_scope {
	/* A session above a minor device number; 0 ends the list. Each names its session, so a
	 * reader that races with the slot's reuse finds nothing. */
	_Atomic uint64_t grants[DN_SCOPE_MOUNTS];
};

struct dn_kept_identity {
	_Atomic bool used;
	struct dn_credentials credentials;
	struct dn_ring_address address;
	struct dn_client_counts counts; /* of every session that has ended in this slot */
	uint32_t session_generation;
	_Atomic uint32_t session_limit; /* no slot from here on is in use */
	struct dn_kept_session sessions[DN_SESSIONS_MAX];
};

struct dn_kept {
	uint32_t version;
	uint64_t seed; /* of directory offsets */
	uint64_t tag;  /* names the hidden directories of mounts that have no tag */
	_Atomic uint32_t generation;
	_Atomic uint32_t node_limit, handle_limit,
		intent_limit; /* no index from here on was ever used */
	_Atomic uint64_t calls_fuse, fuse_reads;

	struct dn_kept_identity identities[DN_IDENTITIES_MAX];
	struct dn_intent intents[DN_INTENTS_MAX];
	uint32_t next_ticket;
	struct dn_kept_ticket tickets[DN_TICKETS_MAX];
	struct dn_kept_claims claims;
	struct dn_kept_grants grants;
	struct dn_kept_scope scopes[DN_IDENTITIES_MAX][DN_SESSIONS_MAX];
	struct dn_kept_handle handles[DN_HANDLES_MAX];
	alignas(4096) struct dn_kept_node nodes[DN_NODES_MAX];
	struct dn_token tokens[DN_NODES_MAX];
};
