/* The ledger: a record for each file with changes that the backend has not committed. With the
 * dirty entries of the page index, it is all that the next service needs.
 *
 * We may die between any two stores. So a record's key is stored last and cleared first, a value
 * before the bit that says it counts, and each in one store. A file's size grows after its bytes
 * are in place and shrinks before they go: the next service ignores what lies beyond it.
 * A cut says that the backend is being truncated, and counts if the backend's file is no longer.
 *
 * After the records come as many name records, one for each that is pending. An undelivered file's
 * record has its inode number in place of a token, and counts only while a name leads to it.
 * Delivery stores the token and then clears the number, from when on the name does not count.
 */
#pragma once

#include <limits.h>
#include <stdatomic.h>

#include "libservices/layer.h"

#define LEDGER_FORMAT 3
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
	_Atomic uint64_t ino;	 /* of an undelivered file, or 0 */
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

struct name_record {
	_Atomic uint64_t dir;	       /* the key of its directory's record; 0 if it is free */
	_Atomic uint32_t file;	       /* 1 + the index of its file's record; 0 for a removal */
	uint32_t uid, gid;	       /* of the file's maker */
	struct name_record *next_free; /* means nothing to another process */
	char text[NAME_MAX + 1];       /* empty until it is first used; they are, in order */
};

struct ledger {
	uint32_t format;
	uint32_t record_count;
	uint64_t epoch; /* how many services came before */
	struct record records[];
};

/* For each of record_count. */
#define LEDGER_ENTRY_BYTES (sizeof(struct record) + sizeof(struct name_record))

static inline struct name_record *ledger_names(const struct ledger *ledger)
{
	return (struct name_record *)&ledger->records[ledger->record_count];
}

/* Successive services keep their arenas under alternate names, with the ledgers of all caches but
 * the first. So storing that one, as LEDGER_NAME, switches everything over in a single step. */
static inline const char *ledger_prefix(uint64_t epoch)
{
	return epoch % 2 ? "cache/odd/" : "cache/even/";
}
