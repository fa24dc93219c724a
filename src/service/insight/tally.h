/* What the service has been asked, by account, operation and path, and how soon it answered.
 *
 * Counting takes no lock, and writes only to memory of the caller's core. The counts are private
 * and begin at zero in each service. Until dn_tally_start(), as in tests of a single part, nothing
 * is counted.
 */
#pragma once

#include <jansson.h>

#include "common/account.h"

enum dn_via {
	DN_VIA_RING,
	DN_VIA_FUSE,
	DN_VIA_CACHE, /* never a request */
};

/* The ring's and FUSE's requests, in common terms. */
enum dn_act {
	DN_ACT_OTHER,
	DN_ACT_LOOKUP,
	DN_ACT_GETATTR,
	DN_ACT_SETATTR,
	DN_ACT_READLINK,
	DN_ACT_READDIR,
	DN_ACT_OPEN,
	DN_ACT_CREATE,
	DN_ACT_CLOSE,
	DN_ACT_READ,
	DN_ACT_WRITE,
	DN_ACT_FALLOCATE,
	DN_ACT_FSYNC,
	DN_ACT_STATFS,
	DN_ACT_MAKE,
	DN_ACT_LINK,
	DN_ACT_UNLINK,
	DN_ACT_RMDIR,
	DN_ACT_RENAME,
	DN_ACT_GETXATTR,
	DN_ACT_SETXATTR,
	DN_ACT_LOCK,
	DN_ACTS
};

/* Calls that never left their programs, which count them themselves. */
struct dn_hits {
	uint64_t reads, metadata;
};

const char *dn_via_name(enum dn_via via);

/* Before any other thread starts. Returns 0 or -errno. */
int dn_tally_start(void);

/* result is -errno, or for a read or a write its bytes. */
void dn_tally_request(dn_account account, enum dn_via via, enum dn_act act, int64_t result,
		      uint64_t took_ns);

/* Those of a process that has ended. */
void dn_tally_hits(dn_account account, struct dn_hits hits);

/* Moves the account's counts to DN_ACCOUNT_POOL, so that the pool's never fall. */
void dn_tally_close(dn_account account);

/* An object with hits, and requests by path and then by operation. live has the hits of the
 * account's processes that still run. */
json_t *dn_tally_describe(dn_account account, struct dn_hits live);
