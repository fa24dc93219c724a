/* Reading and writing.
 *
 * A light file's position is shared without a lock. A read takes effect by moving it from where the
 * read began, and starts again if somebody else moved it first. A write claims its range
 * beforehand.
 */
#include <unistd.h>

#include "core/cache.h"
#include "core/host.h"
#include "core/position.h"
#include "core/real.h"
#include "core/serve.h"
#include "core/transfer.h"

static long read_file(struct dn_file *file, const struct dn_transfer *transfer)
{
	if (transfer->offset != DN_AT_POSITION)
		return dn_transfer_read(file, transfer, transfer->offset);
	for (uint64_t position = dn_position_load(file); !(position & DN_POSITION_FROZEN);) {
		if (position > INT64_MAX - transfer->size)
			return -EINVAL;

		long got = dn_transfer_read(file, transfer, position);

		if (got <= 0 || dn_position_swap(file, &position, position + got))
			return got;
	}
	return DN_HAND_OVER;
}

/* Moves the position to `to`; if from is given, only from there. */
static bool move_position(struct dn_file *file, const uint64_t *from, uint64_t to)
{
	uint64_t position = dn_position_load(file);

	while (!(position & DN_POSITION_FROZEN) && (!from || position == *from))
		if (dn_position_swap(file, &position, to))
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

	*offset = dn_position_load(file);
	do
		result = *offset & DN_POSITION_FROZEN ? DN_HAND_OVER
						      : check_limit(file, *offset, size);
	while (!result && !dn_position_swap(file, offset, *offset + size));
	return result;
}

/* Needs the lock, without which another thread could put another file at the number. */
static bool make_real_if_still(int fd, const struct dn_file *file)
{
	return dn_make_real_quietly(fd) == 0 && dn_names_inode_of(fd, file);
}

static void seek_in_kernel(int fd, const struct dn_file *file, uint64_t position)
{
	dn_lock();
	if (make_real_if_still(fd, file))
		dn_sys(SYS_lseek, fd, position, SEEK_SET);
	dn_unlock();
}

static long finish_in_kernel(int fd, const struct dn_file *file, const struct dn_transfer *transfer,
			     struct dn_progress *progress)
{
	long result = DN_HAND_OVER;

	dn_lock();
	if (make_real_if_still(fd, file))
		result = dn_transfer_finish(SYS_pwritev2, fd, transfer, progress);
	dn_unlock();
	return result;
}

static long append(int fd, struct dn_file *file, const struct dn_transfer *transfer,
		   struct dn_progress *progress)
{
	/* Only the kernel can keep a larger one together, and stop one at the limit. */
	if (dn_mount_has_fuse(&file->mount) &&
	    (transfer->size > DN_PAYLOAD_BYTES || dn_host.file_size_limit != UINT64_MAX))
		return DN_HAND_OVER;

	long result = dn_transfer_write(file, transfer, progress);

	if (!progress->done)
		return result;
	if (transfer->offset == DN_AT_POSITION && !move_position(file, NULL, progress->end))
		seek_in_kernel(fd, file, progress->end);
	return (long)progress->done;
}

static long write_file(int fd, struct dn_file *file, const struct dn_transfer *transfer)
{
	struct dn_progress progress = dn_transfer_begin(transfer, file->flags);
	bool claims = transfer->offset == DN_AT_POSITION;

	if (progress.flags & O_APPEND)
		return append(fd, file, transfer, &progress);

	long result = claims ? claim_range(file, transfer->size, &progress.offset)
			     : check_limit(file, progress.offset, transfer->size);
	uint64_t claimed = progress.offset + transfer->size;

	if (result < 0)
		return result;
	result = dn_transfer_write(file, transfer, &progress);
	if (result == DN_HAND_OVER) {
		if (!progress.done && (!claims || move_position(file, &claimed, progress.offset)))
			return result;
		result = finish_in_kernel(fd, file, transfer, &progress);
	}
	if (claims && progress.done < transfer->size)
		move_position(file, &claimed, progress.offset + progress.done);
	return progress.done ? (long)progress.done : result;
}

static long serve_transfer(int fd, struct dn_transfer *transfer, bool writes)
{
	struct dn_file *file = dn_table_get(fd);

	if (!file)
		return dn_transfer_borrowed(fd, transfer, writes);

	long result = (file->flags & O_ACCMODE) == (writes ? O_RDONLY : O_WRONLY)
			      ? -EBADF
			      : dn_transfer_measure(transfer);

	if (!result && file->type == S_IFDIR)
		result = -EISDIR;
	else if (!result && transfer->size)
		result = writes ? write_file(fd, file, transfer) : read_file(file, transfer);
	/* The kernel appends at what it believes to be the size. */
	if (result == DN_HAND_OVER && writes && (file->flags & O_APPEND || transfer->flags))
		dn_make_real(fd);
	dn_file_put(file);
	return result;
}

static long serve_flat(const struct dn_syscall *call, bool has_offset, bool writes)
{
	struct iovec part = {dn_pointer(call->args[1]), call->args[2]};
	struct dn_transfer transfer = {&part, 1, has_offset ? call->args[3] : DN_AT_POSITION, 0, 0};

	if (has_offset && transfer.offset < 0)
		return -EINVAL;
	return serve_transfer((int)call->args[0], &transfer, writes);
}

static long write_in_place(int fd, struct dn_transfer *transfer)
{
	bool moves = transfer->offset == DN_AT_POSITION;

	transfer->size = 0;
	if (dn_transfer_measure(transfer) || !dn_transfer_would_be_misplaced(fd, transfer))
		return DN_HAND_OVER;

	long size = (long)transfer->size;
	long end = moves ? dn_sys(SYS_lseek, fd, size, SEEK_CUR) : transfer->offset + size;
	struct dn_progress progress = {.offset = end - size};
	long result = end < 0 ? end : dn_transfer_finish(SYS_pwritev2, fd, transfer, &progress);

	if (moves && end >= 0 && progress.done < transfer->size)
		dn_sys(SYS_lseek, fd, (long)progress.done - size, SEEK_CUR);
	return progress.done ? (long)progress.done : result;
}

static long serve_vector(const struct dn_syscall *call, bool writes)
{
	long number = call->number;
	bool has_flags = number == SYS_preadv2 || number == SYS_pwritev2;
	bool has_offset = has_flags || number == SYS_preadv || number == SYS_pwritev;
	struct dn_transfer transfer = {dn_pointer(call->args[1]), (unsigned)call->args[2],
				       has_offset ? call->args[3] : DN_AT_POSITION,
				       has_flags ? (int)call->args[5] : 0, 0};

	if (has_offset && transfer.offset < (has_flags ? DN_AT_POSITION : 0))
		return -EINVAL;

	long result = serve_transfer((int)call->args[0], &transfer, writes);

	if (result == DN_HAND_OVER && writes && transfer.flags & DN_RWF_NOAPPEND)
		result = write_in_place((int)call->args[0], &transfer);
	return result;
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
	if (node && buffer && size <= DN_TRANSFER_MAX && offset <= INT64_MAX - DN_TRANSFER_MAX)
		size = dn_cache_read(node, offset, buffer, size, &complete);
	if (!complete)
		return serve_flat(call, true, false);
	dn_session_count(DN_COUNT_READ_HIT);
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
