#include "core/transfer.h"

#include <string.h>

#include "core/cache.h"
#include "core/explain.h"
#include "core/host.h"
#include "core/kernel.h"
#include "core/places.h"
#include "core/real.h"
#include "core/session.h"
#include "core/shared.h"

enum {
	SERVED_RWF = RWF_HIPRI | RWF_DSYNC | RWF_SYNC | RWF_APPEND | DN_RWF_NOAPPEND,
	/* Copying this much costs several times what a request does. */
	STREAM_READ_BYTES = 128 << 10,
};

long dn_transfer_measure(struct dn_transfer *transfer)
{
	if (transfer->count > IOV_MAX)
		return -EINVAL;
	if (transfer->count && !transfer->parts)
		return -EFAULT;
	if (transfer->flags & ~SERVED_RWF)
		return DN_HAND_OVER;
	if (transfer->flags & RWF_APPEND && transfer->flags & DN_RWF_NOAPPEND)
		return -EINVAL;
	for (size_t i = 0; i < transfer->count; i++) {
		const struct iovec *part = &transfer->parts[i];

		if (part->iov_len > SSIZE_MAX || (part->iov_len && !part->iov_base))
			return DN_HAND_OVER;
		transfer->size = dn_min(transfer->size + part->iov_len, DN_TRANSFER_MAX);
	}
	return transfer->offset > INT64_MAX - (int64_t)transfer->size ? -EINVAL : 0;
}

/* The bytes from number at onwards that lie together in one part, but no more than limit. */
static struct iovec piece_at(const struct dn_transfer *transfer, size_t at, size_t limit)
{
	const struct iovec *part = transfer->parts;

	for (; at >= part->iov_len; part++)
		at -= part->iov_len;
	return (struct iovec){(char *)part->iov_base + at, dn_min(part->iov_len - at, limit)};
}

static void copy_parts(const struct dn_transfer *transfer, size_t at, char *flat, size_t size,
		       bool outward)
{
	for (const struct iovec *part = transfer->parts; size; part++) {
		if (at >= part->iov_len) {
			at -= part->iov_len;
			continue;
		}

		size_t length = dn_min(part->iov_len - at, size);
		char *place = (char *)part->iov_base + at;

		memcpy(outward ? flat : place, outward ? place : flat, length);
		flat += length;
		size -= length;
		at = 0;
	}
}

/* The descriptor has become real meanwhile, or is about to. */
static long unless_left_behind(long result)
{
	return result == -ENOTCONN && (dn_host.mode == DN_MODE_OFF || dn_session_is_refused())
		       ? DN_HAND_OVER
		       : result;
}

static void account(long result)
{
	if (result == DN_HAND_OVER)
		dn_explain(DN_REASON_KERNEL_COPY, NULL, -1);
	else
		dn_session_count(DN_COUNT_BY_RING);
}

/* Reads on from byte number done, and returns the new total. */
static __attribute__((noinline)) long read_by_ring(const struct dn_file *file,
						   const struct dn_transfer *transfer,
						   uint64_t offset, size_t done)
{
	struct dn_ring_call call;
	long result = dn_call_begin(&call);
	size_t size;

	if (result < 0)
		return unless_left_behind(result);
	do {
		size = dn_min(transfer->size - done, DN_PAYLOAD_BYTES);
		call.request = dn_request_for(file, DN_OP_READ, offset + done);
		call.request.shared = dn_shared_step(transfer->parts, done, &size, true);
		call.request.size = size;
		result = unless_left_behind(dn_call_send(&call));
		if (result < 0 || (size_t)result > size)
			break;
		if (!call.request.shared)
			copy_parts(transfer, done, call.payload, result, false);
		done += result;
	} while ((size_t)result == size && done < transfer->size);
	dn_call_end(&call);
	account(result);
	/* What has been read can simply be read again. */
	return result == DN_HAND_OVER || (result < 0 && !done) ? result : (long)done;
}

/* Whether a miss is that of a stream which has caught up with the service's reading ahead. */
static bool is_stream(const struct dn_file *file, uint64_t offset, size_t size)
{
	bool is_cached = false;
	char byte;

	if (offset && size >= STREAM_READ_BYTES)
		dn_cache_read(file->node, offset - 1, &byte, 1, &is_cached);
	return is_cached;
}

/* Asks for one byte, which waits for the fetch that it is part of. What came with it can then be
 * copied from the cache, rather than twice by way of the ring. */
static __attribute__((noinline)) size_t read_stream(const struct dn_file *file, uint64_t offset,
						    char *buffer, size_t size, bool *complete)
{
	size_t done = 0, got = STREAM_READ_BYTES;

	while (!*complete && got >= STREAM_READ_BYTES &&
	       is_stream(file, offset + done, size - done)) {
		struct dn_question question = {
			.request = dn_request_for(file, DN_OP_READ, offset + done)};

		question.request.size = 1;
		if (dn_ask(&question) != 1)
			break;
		got = dn_cache_read(file->node, offset + done, buffer + done, size - done,
				    complete);
		done += got;
	}
	return done;
}

long dn_transfer_read(const struct dn_file *file, const struct dn_transfer *transfer,
		      uint64_t offset)
{
	bool was_asked = false;
	size_t done = 0;

	for (size_t i = 0; done < transfer->size; i++) {
		size_t size = dn_min(transfer->parts[i].iov_len, transfer->size - done);
		bool complete;
		char *buffer = transfer->parts[i].iov_base;
		size_t got = dn_cache_read(file->node, offset + done, buffer, size, &complete);

		if (dn_unlikely(!complete)) {
			got += read_stream(file, offset + done + got, buffer + got, size - got,
					   &complete);
			was_asked = true;
		}
		done += got;
		if (!complete)
			return read_by_ring(file, transfer, offset, done);
		if (got < size)
			break;
	}
	dn_session_count(was_asked ? DN_COUNT_BY_RING : DN_COUNT_READ_HIT);
	return (long)done;
}

struct dn_progress dn_transfer_begin(const struct dn_transfer *transfer, int flags)
{
	bool is_synchronous = flags & O_DSYNC || transfer->flags & (RWF_DSYNC | RWF_SYNC);
	bool appends = (flags & O_APPEND && !(transfer->flags & DN_RWF_NOAPPEND)) ||
		       transfer->flags & RWF_APPEND;

	return (struct dn_progress){
		.offset = transfer->offset == DN_AT_POSITION || appends ? 0 : transfer->offset,
		.flags = (is_synchronous ? O_DSYNC : 0) | (appends ? O_APPEND : 0),
	};
}

long dn_transfer_write(const struct dn_file *file, const struct dn_transfer *transfer,
		       struct dn_progress *progress)
{
	struct dn_ring_call call;
	long result = dn_call_begin(&call);
	size_t size;

	if (result < 0)
		return unless_left_behind(result);
	do {
		size = dn_min(transfer->size - progress->done, DN_PAYLOAD_BYTES);
		call.request = dn_request_for(file, DN_OP_WRITE, progress->offset + progress->done);
		call.request.flags = progress->flags;
		call.request.shared = dn_shared_step(transfer->parts, progress->done, &size,
						     transfer->size > DN_PAYLOAD_BYTES);
		call.request.payload_size = (uint32_t)size;
		if (!call.request.shared)
			copy_parts(transfer, progress->done, call.payload, size, true);
		result = unless_left_behind(dn_call_send(&call));
		if (result < 0)
			break;
		progress->done += result;
		progress->end = call.reply.offset + result;
	} while ((size_t)result == size && progress->done < transfer->size);
	dn_call_end(&call);
	account(result);
	return result;
}

static long run_in_kernel(long number, int fd, const struct dn_transfer *transfer,
			  struct dn_progress *progress)
{
	long result = 0;

	while (progress->done < transfer->size) {
		struct iovec piece =
			piece_at(transfer, progress->done, transfer->size - progress->done);

		result = dn_sys(number, fd, &piece, 1, progress->offset + progress->done, 0,
				transfer->flags);
		if (result <= 0)
			break;
		progress->done += result;
	}
	return result;
}

bool dn_transfer_would_be_misplaced(int fd, const struct dn_transfer *transfer)
{
	long flags = transfer->flags & DN_RWF_NOAPPEND ? dn_sys(SYS_fcntl, fd, F_GETFL) : -1;
	struct statx found;
	uint32_t generation;

	return flags >= 0 && flags & O_APPEND && flags & O_ACCMODE &&
	       dn_kernel_identify(fd, "", &found) == 0 && S_ISREG(found.stx_mode) &&
	       dn_places_find(dn_places_get(&generation), (uint32_t)found.stx_mnt_id);
}

/* Opens fd's file again, without O_APPEND. Closing that would drop the process's POSIX locks. */
static long reopen_in_place(int fd)
{
	char path[DN_FD_PATH_BYTES];
	struct statx found;

	dn_note_inherited_locks();
	if (dn_kernel_identify(fd, "", &found) < 0 || dn_may_be_locked(found.stx_ino))
		return -EBUSY;
	dn_kernel_fd_path(fd, path);
	return dn_sys(SYS_openat, AT_FDCWD, path,
		      O_WRONLY | O_CLOEXEC | (dn_sys(SYS_fcntl, fd, F_GETFL) & O_SYNC));
}

long dn_transfer_finish(long number, int fd, const struct dn_transfer *transfer,
			struct dn_progress *progress)
{
	if (number != SYS_pwritev2 || !dn_transfer_would_be_misplaced(fd, transfer))
		return run_in_kernel(number, fd, transfer, progress);
	dn_lock();

	long other = reopen_in_place(fd);
	/* As from a kernel that lacks the flag. */
	long result =
		other < 0 ? -EOPNOTSUPP : run_in_kernel(number, (int)other, transfer, progress);

	if (other >= 0)
		dn_sys(SYS_close, other);
	dn_unlock();
	return result;
}
