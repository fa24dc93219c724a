/* File locks, as the service and its clients describe them.
 *
 * A client waits for one outside the ring, where a signal can reach it and it occupies nothing. It
 * chooses an id, reads that wait's bell in lock_bells, sends DN_OP_LOCK with DN_LOCK_WAIT,
 * and on DN_LOCK_QUEUED sleeps while the bell reads the same. Then it asks again with that id,
 * which first ends the earlier wait; to give up, it leaves out DN_LOCK_WAIT. If the lock became its
 * own meanwhile, either request succeeds.
 */
#pragma once

#include <fcntl.h>
#include <stdint.h>
#include <sys/file.h>

#include "common/util.h"
#include "ring/sizes.h"

#define DN_RANGE_END ((uint64_t)INT64_MAX)

struct dn_range {
	uint64_t first, last;
	uint32_t type; /* F_RDLCK, F_WRLCK or F_UNLCK */
};

enum dn_lock_kind {
	DN_LOCK_POSIX, /* the process's */
	DN_LOCK_OFD,   /* the open file's, as is the next */
	DN_LOCK_FLOCK, /* of the whole file; it meets neither of the others */
};

enum {
	DN_LOCK_WAIT = 1 << 0, /* a flag */
	DN_LOCK_QUEUED = 1,    /* a result */
};

struct dn_file_lock {
	struct dn_range range;
	uint32_t kind;
	int32_t pid; /* of the holder; a client's is ignored */
};

static inline uint32_t dn_lock_bell(uint32_t session, uint64_t wait_id)
{
	return dn_mix(dn_mix(wait_id) + session) % DN_LOCK_BELLS;
}

static inline struct dn_file_lock dn_file_lock_of_flock(int operation)
{
	uint32_t type = operation & LOCK_SH ? F_RDLCK : F_WRLCK;

	return (struct dn_file_lock){{0, DN_RANGE_END, operation & LOCK_UN ? F_UNLCK : type},
				     .kind = DN_LOCK_FLOCK};
}

/* Fills in the answer to F_GETLK. */
static inline void dn_file_lock_report(const struct dn_file_lock *found, struct flock *answer)
{
	const struct dn_range *range = &found->range;

	answer->l_type = (short)range->type;
	if (range->type == F_UNLCK)
		return;
	answer->l_whence = SEEK_SET;
	answer->l_start = (off_t)range->first;
	answer->l_len = range->last == DN_RANGE_END ? 0 : (off_t)(range->last - range->first + 1);
	answer->l_pid = found->pid;
}
