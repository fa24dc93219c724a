/* The locks that are held, in kept memory, and an index of them by file. The caller locks.
 *
 * A change may remove many records and add three. It stamps each with its number, and takes effect
 * by the one store that counts it as committed; so a death leaves all of it or none.
 */
#pragma once

#include <stdatomic.h>

#include "common/table.h"
#include "ring/request.h"
#include "service/files/ranges.h"
#include "service/files/slots.h"

enum {
	DN_CLAIM_RECORDS = 1 << 16,
	/* Record 0 is not used, and a change adds before it removes. */
	DN_CLAIMS_MAX = DN_CLAIM_RECORDS - 4,
};

struct dn_lock_file {
	uint64_t scope; /* in which ino is unique */
	uint64_t ino;
};

struct dn_lock_owner {
	uint64_t id;
	uint32_t origin; /* in which id is unique */
	uint32_t kind;	 /* enum dn_lock_kind */
};

/* A lock that is held, or wanted. */
struct dn_claim {
	struct dn_lock_file file;
	struct dn_lock_owner owner;
	struct dn_range range;
	dn_handle_id handle; /* with which it ends, at the latest */
	int32_t pid;
};

struct dn_kept_claim {
	_Atomic uint64_t added; /* by this change; 0 if free */
	_Atomic uint64_t removed;
	struct dn_claim claim;
};

struct dn_kept_claims {
	_Atomic uint64_t committed;
	_Atomic uint32_t limit; /* no index from here on was ever used */
	struct dn_kept_claim records[DN_CLAIM_RECORDS];
};

struct dn_held {
	struct dn_held *prev, *next; /* of the same file */
	struct dn_claim *claim;	     /* NULL if free */
	bool closing;		     /* a descriptor of its handle may have been closed */
};

struct dn_claims {
	struct dn_kept_claims *kept;
	struct dn_held *held; /* parallel to kept->records */
	struct dn_slots slots;
	struct dn_table files;
	uint32_t count;
};

/* kept is zeroed, or as a dead service left it. Returns 0 or -ENOMEM; close it either way. */
int dn_claims_open(struct dn_claims *claims, struct dn_kept_claims *kept);
void dn_claims_close(struct dn_claims *claims);

/* The first of a file's, or NULL. */
struct dn_held *dn_claims_of(const struct dn_claims *claims, const struct dn_lock_file *file);

/* The lowest of other owners' that conflict with wanted, or NULL. */
struct dn_held *dn_claims_obstacle(const struct dn_claims *claims, const struct dn_claim *wanted);

/* The lowest of the owner's that overlap wanted, or NULL. */
struct dn_held *dn_claims_own(const struct dn_claims *claims, const struct dn_claim *wanted);

/* Locks or unlocks, whatever other owners have. Returns 0, or -ENOLCK having changed nothing. */
int dn_claims_set(struct dn_claims *claims, const struct dn_claim *wanted);

/* Removes one, and no other. */
void dn_claims_remove(struct dn_claims *claims, struct dn_held *held);

/* Whether locks of these kinds can be in each other's way. */
bool dn_claims_meet(const struct dn_claim *a, const struct dn_claim *b);

bool dn_lock_files_equal(const struct dn_lock_file *a, const struct dn_lock_file *b);
bool dn_lock_owners_equal(const struct dn_lock_owner *a, const struct dn_lock_owner *b);
