/* Moving bytes between a caller's buffers and a file, at a known offset. */
#pragma once

#include <limits.h>
#include <sys/uio.h>

#include "core/table.h"

enum {
	DN_TRANSFER_MAX = INT_MAX & ~4095, /* as in the kernel */
	DN_AT_POSITION = -1,
};

struct dn_transfer {
	const struct iovec *parts;
	size_t count;
	int64_t offset; /* or DN_AT_POSITION */
	int flags;	/* RWF_ */
	size_t size;	/* of all parts, at most DN_TRANSFER_MAX; set by dn_transfer_measure() */
};

/* How far a write has got. */
struct dn_progress {
	uint64_t offset; /* of its first byte, unless it appends */
	size_t done;
	uint64_t end; /* of the last byte written */
	int flags;    /* O_APPEND and O_DSYNC */
};

static inline struct dn_request dn_request_for(const struct dn_file *file, enum dn_op op,
					       uint64_t offset)
{
	return (struct dn_request){
		.op = op, .node = file->node, .handle = file->handle, .offset = offset};
}

/* Checks it, and sets its size. Returns 0, -errno or DN_HAND_OVER. */
long dn_transfer_measure(struct dn_transfer *transfer);

/* From the cache, and then over the ring. Returns the bytes read, -errno or DN_HAND_OVER. */
long dn_transfer_read(const struct dn_file *file, const struct dn_transfer *transfer,
		      uint64_t offset);

/* The start of a write through a descriptor that has these O_ flags. */
struct dn_progress dn_transfer_begin(const struct dn_transfer *transfer, int flags);

/* Writes what is left, and returns the last step's result. */
long dn_transfer_write(const struct dn_file *file, const struct dn_transfer *transfer,
		       struct dn_progress *progress);

/* Likewise by SYS_preadv2 or SYS_pwritev2 on a real descriptor, for a transfer that has begun, or
 * has claimed its range, and so cannot be handed over whole. */
long dn_transfer_finish(long number, int fd, const struct dn_transfer *transfer,
			struct dn_progress *progress);

/* FUSE does not pass RWF_NOAPPEND on, so the service may take such a write for an append. It must
 * not be handed over, but go through dn_transfer_finish(). fd is real. */
bool dn_transfer_would_be_misplaced(int fd, const struct dn_transfer *transfer);

/* Serves a transfer on a real descriptor, if that is borrowed. */
long dn_transfer_borrowed(int fd, struct dn_transfer *transfer, bool writes);
