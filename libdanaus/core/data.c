/* Reading, writing and seeking.
 *
 * A file's position is shared without a lock. A read takes effect by moving it from where the read
 * began, and starts again if somebody else moved it first. A write claims its range beforehand.
 */
#include <limits.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "core/cache.h"
#include "core/host.h"
#include "core/real.h"
#include "core/serve.h"

enum {
	TRANSFER_MAX = INT_MAX & ~4095, /* as in the kernel */
	AT_POSITION = -1,
	SERVED_RWF = RWF_HIPRI | RWF_DSYNC | RWF_SYNC | RWF_APPEND,
};

struct transfer {
	const struct iovec *parts;
	size_t count;
	int64_t offset; /* or AT_POSITION */
	int flags;	/* RWF_ */
	size_t size;	/* of all parts, at most TRANSFER_MAX; set by measure() */
};

static long measure(struct transfer *transfer)
{
	if (transfer->count > IOV_MAX)
		return -EINVAL;
	if (transfer->count && !transfer->parts)
		return -EFAULT;
	if (transfer->flags & ~SERVED_RWF)
		return DN_HAND_OVER;
	for (size_t i = 0; i < transfer->count; i++) {
		const struct iovec *part = &transfer->parts[i];

		if (part->iov_len > SSIZE_MAX || (part->iov_len && !part->iov_base))
			return DN_HAND_OVER;
		transfer->size = dn_min(transfer->size + part->iov_len, TRANSFER_MAX);
	}
	return transfer->offset > INT64_MAX - (int64_t)transfer->size ? -EINVAL : 0;
}

/* The bytes from number at onwards that lie together in one part, but no more than limit. */
static struct iovec piece_at(const struct transfer *transfer, size_t at, size_t limit)
{
	const struct iovec *part = transfer->parts;

	for (; at >= part->iov_len; part++)
		at -= part->iov_len;
	return (struct iovec){(char *)part->iov_base + at, dn_min(part->iov_len - at, limit)};
}

static void copy_parts(const struct transfer *transfer, size_t at, char *flat, size_t size,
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

static uint64_t load_position(const struct dn_file *file)
{
	uint64_t position = *file->position;

	if (dn_likely(!(position & DN_POSITION_FROZEN)))
		return position;
	/* It is being moved: to the kernel, and then it stays frozen; or to shared memory. */
	dn_lock();
	dn_unlock();
	return *file->position;
}

/* If somebody else has moved it, *position becomes what it is now. */
static bool swap_position(struct dn_file *file, uint64_t *position, uint64_t to)
{
	if (atomic_compare_exchange_strong(file->position, position, to))
		return true;
	*position = load_position(file);
	return false;
}

static struct dn_request request_for(const struct dn_file *file, enum dn_op op, uint64_t offset)
{
	return (struct dn_request){
		.op = op, .node = file->node, .handle = file->handle, .offset = offset};
}

/* Reads on from byte number done, and returns the new total. */
static __attribute__((noinline)) long read_by_ring(const struct dn_file *file,
						   const struct transfer *transfer, uint64_t offset,
						   size_t done)
{
	struct dn_ring_call call;
	long result = dn_call_begin(&call);
	size_t size;

	if (result < 0)
		return result;
	do {
		size = dn_min(transfer->size - done, DN_PAYLOAD_BYTES);
		call.request = request_for(file, DN_OP_READ, offset + done);
		call.request.size = size;
		result = dn_call_send(&call);
		if (result < 0 || (size_t)result > size)
			break;
		copy_parts(transfer, done, call.payload, result, false);
		done += result;
	} while ((size_t)result == size && done < transfer->size);
	dn_call_end(&call);
	/* What has been read can simply be read again. */
	if (result == DN_HAND_OVER)
		return result;
	dn_session_count(true);
	return result < 0 && !done ? result : (long)done;
}

static long read_at(const struct dn_file *file, const struct transfer *transfer, uint64_t offset)
{
	size_t done = 0;

	for (size_t i = 0; done < transfer->size; i++) {
		size_t size = dn_min(transfer->parts[i].iov_len, transfer->size - done);
		bool complete;
		size_t got = dn_cache_read(file->node, offset + done, transfer->parts[i].iov_base,
					   size, &complete);

		done += got;
		if (!complete)
			return read_by_ring(file, transfer, offset, done);
		if (got < size)
			break;
	}
	dn_session_count(false);
	return (long)done;
}

static long read_file(struct dn_file *file, const struct transfer *transfer)
{
	if (transfer->offset != AT_POSITION)
		return read_at(file, transfer, transfer->offset);
	for (uint64_t position = load_position(file); !(position & DN_POSITION_FROZEN);) {
		if (position > INT64_MAX - transfer->size)
			return -EINVAL;

		long got = read_at(file, transfer, position);

		if (got <= 0 || swap_position(file, &position, position + got))
			return got;
	}
	return DN_HAND_OVER;
}

/* How far a write has got. */
struct progress {
	uint64_t offset; /* of its first byte, unless it appends */
	size_t done;
	uint64_t end; /* of the last byte written */
	int flags;    /* O_APPEND and O_DSYNC */
};

static long write_by_ring(const struct dn_file *file, const struct transfer *transfer,
			  struct progress *progress)
{
	struct dn_ring_call call;
	long result = dn_call_begin(&call);
	size_t size;

	if (result < 0)
		return result;
	do {
		size = dn_min(transfer->size - progress->done, DN_PAYLOAD_BYTES);
		call.request = request_for(file, DN_OP_WRITE, progress->offset + progress->done);
		call.request.flags = progress->flags;
		call.request.payload_size = (uint32_t)size;
		copy_parts(transfer, progress->done, call.payload, size, true);
		result = dn_call_send(&call);
		if (result < 0)
			break;
		progress->done += result;
		progress->end = call.reply.offset + result;
	} while ((size_t)result == size && progress->done < transfer->size);
	dn_call_end(&call);
	if (result != DN_HAND_OVER)
		dn_session_count(true);
	return result;
}

/* For a write that has begun, or has claimed its range, and so cannot be handed over whole. */
static long finish_in_kernel(int fd, const struct transfer *transfer, struct progress *progress)
{
	long result = dn_make_real(fd);

	while (result >= 0 && progress->done < transfer->size) {
		struct iovec piece =
			piece_at(transfer, progress->done, transfer->size - progress->done);

		result = dn_sys(SYS_pwritev2, fd, &piece, 1, progress->offset + progress->done, 0,
				transfer->flags);
		if (result <= 0)
			break;
		progress->done += result;
	}
	return result;
}

/* Moves the position to `to`; if from is given, only from there. */
static bool move_position(struct dn_file *file, const uint64_t *from, uint64_t to)
{
	uint64_t position = load_position(file);

	while (!(position & DN_POSITION_FROZEN) && (!from || position == *from))
		if (swap_position(file, &position, to))
			return true;
	return false;
}

/* The kernel shortens or refuses a write that passes the limit, and raises SIGXFSZ. */
static long check_limit(const struct dn_file *file, uint64_t offset, size_t size)
{
	if (offset > INT64_MAX - size)
		return -EINVAL;
	return offset + size > dn_host.file_size_limit ? dn_mount_defer(&file->mount, EFBIG) : 0;
}

static long claim_range(struct dn_file *file, size_t size, uint64_t *offset)
{
	long result;

	*offset = load_position(file);
	do
		result = *offset & DN_POSITION_FROZEN ? DN_HAND_OVER
						      : check_limit(file, *offset, size);
	while (!result && !swap_position(file, offset, *offset + size));
	return result;
}

static long append(int fd, struct dn_file *file, const struct transfer *transfer,
		   struct progress *progress)
{
	/* Only the kernel can keep a larger one together, and stop one at the limit. */
	if (dn_mount_has_fuse(&file->mount) &&
	    (transfer->size > DN_PAYLOAD_BYTES || dn_host.file_size_limit != UINT64_MAX))
		return DN_HAND_OVER;

	long result = write_by_ring(file, transfer, progress);

	if (!progress->done)
		return result;
	if (transfer->offset == AT_POSITION && !move_position(file, NULL, progress->end) &&
	    !dn_make_real(fd))
		dn_sys(SYS_lseek, fd, progress->end, SEEK_SET);
	return (long)progress->done;
}

static long write_file(int fd, struct dn_file *file, const struct transfer *transfer)
{
	int flags = file->flags;
	bool is_synchronous = flags & O_DSYNC || transfer->flags & (RWF_DSYNC | RWF_SYNC);
	bool claims = transfer->offset == AT_POSITION;
	struct progress progress = {.offset = claims ? 0 : transfer->offset,
				    .flags = is_synchronous ? O_DSYNC : 0};

	if (flags & O_APPEND || transfer->flags & RWF_APPEND) {
		progress.flags |= O_APPEND;
		return append(fd, file, transfer, &progress);
	}

	long result = claims ? claim_range(file, transfer->size, &progress.offset)
			     : check_limit(file, progress.offset, transfer->size);
	uint64_t claimed = progress.offset + transfer->size;

	if (result < 0)
		return result;
	result = write_by_ring(file, transfer, &progress);
	if (result == DN_HAND_OVER) {
		if (!progress.done && (!claims || move_position(file, &claimed, progress.offset)))
			return result;
		result = finish_in_kernel(fd, transfer, &progress);
	}
	if (claims && progress.done < transfer->size)
		move_position(file, &claimed, progress.offset + progress.done);
	return progress.done ? (long)progress.done : result;
}

static long serve_transfer(int fd, struct transfer *transfer, bool writes)
{
	struct dn_file *file = dn_table_get(fd);

	if (!file)
		return DN_HAND_OVER;

	long result = (file->flags & O_ACCMODE) == (writes ? O_RDONLY : O_WRONLY)
			      ? -EBADF
			      : measure(transfer);

	if (!result && file->type == S_IFDIR)
		result = -EISDIR;
	else if (!result && transfer->size)
		result = writes ? write_file(fd, file, transfer) : read_file(file, transfer);
	dn_file_put(file);
	return result;
}

static long serve_flat(const struct dn_syscall *call, bool has_offset, bool writes)
{
	struct iovec part = {dn_pointer(call->args[1]), call->args[2]};
	struct transfer transfer = {&part, 1, has_offset ? call->args[3] : AT_POSITION, 0, 0};

	if (has_offset && transfer.offset < 0)
		return -EINVAL;
	return serve_transfer((int)call->args[0], &transfer, writes);
}

static long serve_vector(const struct dn_syscall *call, bool writes)
{
	long number = call->number;
	bool has_flags = number == SYS_preadv2 || number == SYS_pwritev2;
	bool has_offset = has_flags || number == SYS_preadv || number == SYS_pwritev;
	struct transfer transfer = {dn_pointer(call->args[1]), (unsigned)call->args[2],
				    has_offset ? call->args[3] : AT_POSITION,
				    has_flags ? (int)call->args[5] : 0, 0};

	if (has_offset && transfer.offset < (has_flags ? AT_POSITION : 0))
		return -EINVAL;
	return serve_transfer((int)call->args[0], &transfer, writes);
}

long dn_serve_read(const struct dn_syscall *call)
{
	return serve_flat(call, false, false);
}

long dn_serve_pread(const struct dn_syscall *call)
{
	dn_node_id node = dn_table_peek_readable((int)call->args[0]);
	char *buffer = dn_pointer(call->args[1]);
	size_t size = call->args[2];
	uint64_t offset = call->args[3];
	bool complete = false;

	/* A hit needs no reference to the file. */
	if (node && buffer && size <= TRANSFER_MAX && offset <= INT64_MAX - TRANSFER_MAX)
		size = dn_cache_read(node, offset, buffer, size, &complete);
	if (!complete)
		return serve_flat(call, true, false);
	dn_session_count(false);
	return (long)size;
}

long dn_serve_readv(const struct dn_syscall *call)
{
	return serve_vector(call, false);
}

long dn_serve_write(const struct dn_syscall *call)
{
	return serve_flat(call, call->number == SYS_pwrite64, true);
}

long dn_serve_writev(const struct dn_syscall *call)
{
	return serve_vector(call, true);
}

/* Where a seek counts from, for the kinds that do not depend on the position. */
static long find_origin(const struct dn_file *file, int64_t *offset, unsigned whence)
{
	struct dn_found found = {.node = file->node};

	if (whence == SEEK_SET)
		return 0;
	if (whence > SEEK_HOLE)
		return -EINVAL;
	if (file->type == S_IFDIR)
		return dn_mount_defer(&file->mount, EINVAL);
	if (whence == SEEK_END) {
		long result = dn_node_describe(&found);

		return result < 0 ? result : (long)found.info.attr.size;
	}

	struct dn_question question = {.request = request_for(file, DN_OP_SEEK, *offset)};

	if (*offset < 0)
		return -ENXIO;
	question.request.mode = whence;
	*offset = 0;
	return dn_ask(&question);
}

static long seek(struct dn_file *file, int64_t offset, unsigned whence)
{
	long origin = whence == SEEK_CUR ? 0 : find_origin(file, &offset, whence);
	uint64_t position = load_position(file);
	int64_t to;

	if (origin < 0)
		return origin;
	do {
		if (position & DN_POSITION_FROZEN)
			return DN_HAND_OVER;
		if (__builtin_add_overflow(whence == SEEK_CUR ? (int64_t)position : origin, offset,
					   &to) ||
		    to < 0)
			return -EINVAL;
	} while (!swap_position(file, &position, to));
	return to;
}

long dn_serve_lseek(const struct dn_syscall *call)
{
	struct dn_file *file = dn_table_get((int)call->args[0]);

	if (!file)
		return DN_HAND_OVER;

	long result = seek(file, call->args[1], (unsigned)call->args[2]);

	dn_file_put(file);
	return result;
}

/* *offset becomes that of the last entry. */
static long list_by_ring(struct dn_target *target, char *entries, size_t size, uint64_t *offset)
{
	struct dn_question question = {.request = request_for(target->file, DN_OP_READDIR, *offset),
				       .answer = entries,
				       .answer_size = dn_min(size, DN_PAYLOAD_BYTES)};
	const size_t header = offsetof(struct dn_dirent, name);
	struct dn_dirent entry;

	question.request.size = question.answer_size;

	long result = dn_node_ask(&target->found, &question);

	for (long at = 0; at < result; at += entry.size) {
		if (at + header > question.answer_size)
			return -EIO;
		memcpy(&entry, entries + at, header);
		if (entry.size <= header)
			return -EIO;
		*offset = entry.offset;
	}
	return result;
}

static long list_at(struct dn_target *target, char *entries, size_t size, uint64_t *offset)
{
	const struct dn_cache_map *map = dn_cache_get();
	struct dn_view_file seen;
	uint64_t next;
	long result = -1;

	if (map && dn_view_file(map->view, target->found.node, &seen))
		result = dn_view_readdir(map->view, &seen, *offset, entries, size, &next);
	if (result < 0)
		return list_by_ring(target, entries, size, offset);
	*offset = next;
	return result;
}

static long list(struct dn_target *target, const long *args)
{
	struct dn_file *file = target->file;

	if (file->type != S_IFDIR)
		return -ENOTDIR;
	if (!args[0])
		return -EFAULT;
	for (uint64_t position = load_position(file); !(position & DN_POSITION_FROZEN);) {
		uint64_t next = position;
		long result = list_at(target, dn_pointer(args[0]), (unsigned)args[1], &next);

		if (result <= 0 || swap_position(file, &position, next))
			return result;
	}
	return DN_HAND_OVER;
}

long dn_serve_getdents(const struct dn_syscall *call)
{
	return dn_serve_fd((int)call->args[0], &call->args[1], 0, list);
}
