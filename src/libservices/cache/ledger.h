/* The ledger: a record for each file with changes that the backend has not committed. With the
 * dirty entries of the page index, it is all that the next service needs.
 *
 * We may die between any two stores. So a record's key is stored last and cleared first, a value
 * before the bit that says it counts, and each in one store. A file's size grows after its bytes
 * are in place and shrinks before they go: the next service ignores what lies beyond it.
 * A cut says that the backend is being truncated, and counts if the backend's file is no longer.
 */
#pragma once

#include <stdatomic.h>

#include "libservices/layer.h"

#define LEDGER_FORMAT 2
#define LEDGER_NAME "cache/ledger"
#define LEDGER_TAGGED ((uint64_t)1 << 63)
#define LEDGER_RECORDS 16384
#define LEDGER_NO_CUT UINT64_MAX

struct record_time {
	_Atomic int64_t seconds, nanoseconds;
};

struct record {
	_Atomic uint64_t key; /* 0 if the record is free */
	struct dn_token token;
	_Atomic uint64_t size;	 /* always counts, for a regular file */
	_Atomic uint64_t cut;	 /* a size, or LEDGER_NO_CUT */
	_Atomic uint32_t fields; /* the DN_SET_ bits of those below that count */
	_Atomic uint32_t mode, uid, gid;
	struct record_time atime, mtime, ctime;
	union {
		struct record *next_free; /* means nothing to another process */
		/* While it is in use: dn_cache_tree_tag() of its branch. Older services left the
		 * pointer, which lacks LEDGER_TAGGED. */
		uint64_t tree;
	};
};

struct ledger {
	uint32_t format;
	uint32_t record_count;
	uint64_t epoch; /* how many services came before */
	struct record records[];
};

/* Successive services keep their arenas under alternate names, with the ledgers of all caches but
 * the first. So storing that one, as LEDGER_NAME, switches everything over in a single step. */
static inline const char *ledger_prefix(uint64_t epoch)
{
	return epoch % 2 ? "cache/odd/" : "cache/even/";
}
