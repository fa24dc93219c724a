/* Reading and writing through a real descriptor's borrowed handle.
 *
 * The position and the flags are the kernel's, and other processes may share them. One lseek claims
 * a range, as atomically as the kernel's own read or write would.
 */
#include <unistd.h>

#include "core/borrow.h"
#include "core/host.h"
#include "core/kernel.h"
#include "core/nodes.h"
#include "core/transfer.h"

enum {
	/* A file that the kernel has taken is seldom given back while it is open. */
	WRITES_TO_SKIP = 64,
};

/* Returns where the range begins, or -errno. */
static long claim(int fd, const struct dn_file *file, size_t size)
{
	long end = dn_borrowed_seek(fd, file, (int64_t)size, SEEK_CUR);

	return end < 0 ? end : end - (long)size;
}

static void give_back(int fd, const struct dn_file *file, size_t size)
{
	if (size)
		dn_borrowed_seek(fd, file, -(int64_t)size, SEEK_CUR);
}

static long finish(long number, int fd, const struct dn_file *file,
		   const struct dn_transfer *transfer, struct dn_progress *progress)
{
	uint64_t blocked;
	long result = dn_borrowed_hold(fd, file, &blocked)
			      ? dn_transfer_finish(number, fd, transfer, progress)
			      : DN_HAND_OVER;

	dn_signals_unblock(blocked);
	return result;
}

static long read_borrowed(int fd, const struct dn_file *file, struct dn_transfer *transfer)
{
	struct dn_found found = {.node = file->node};

	if (dn_node_describe(&found) < 0 || found.info.flags & DN_NODE_KERNEL_DATA)
		return DN_HAND_OVER;
	if (transfer->offset != DN_AT_POSITION)
		return dn_transfer_read(file, transfer, transfer->offset);

	/* It claims no more than there is, or a sharer could find the position past the end. */
	uint64_t size = found.info.attr.size;
	long position = dn_sys(SYS_lseek, fd, 0, SEEK_CUR);

	transfer->size = dn_min(transfer->size, size - dn_min(position, size));
	if (position < 0 || !dn_table_is_borrowed_as(fd, file) ||
	    (transfer->size && (position = claim(fd, file, transfer->size)) < 0))
		return DN_HAND_OVER;

	long got = dn_borrowed_result(dn_transfer_read(file, transfer, position));
	struct dn_progress progress = {.offset = position};

	/* Others may have claimed what follows, so the range cannot be given back. */
	if (got == DN_HAND_OVER &&
	    ((got = finish(SYS_preadv2, fd, file, transfer, &progress)) >= 0 || progress.done))
		got = (long)progress.done;
	give_back(fd, file, transfer->size - (got > 0 ? got : 0));
	return got;
}

static long write_range(int fd, struct dn_file *file, const struct dn_transfer *transfer,
			struct dn_progress *progress)
{
	bool claims = transfer->offset == DN_AT_POSITION;
	long offset = claims ? claim(fd, file, transfer->size) : transfer->offset;

	if (offset < 0)
		return DN_HAND_OVER;
	progress->offset = offset;

	long result = dn_borrowed_result(dn_transfer_write(file, transfer, progress));

	if (result == DN_HAND_OVER) {
		file->writes_to_skip = WRITES_TO_SKIP;
		if (!claims && !progress->done)
			return result;
		result = finish(SYS_pwritev2, fd, file, transfer, progress);
	}
	if (claims)
		give_back(fd, file, transfer->size - progress->done);
	return progress->done ? (long)progress->done : result;
}

static long append(int fd, const struct dn_file *file, const struct dn_transfer *transfer,
		   struct dn_progress *progress)
{
	if (transfer->size > DN_PAYLOAD_BYTES)
		return DN_HAND_OVER;

	long result = dn_transfer_write(file, transfer, progress);

	if (result > 0 && transfer->offset == DN_AT_POSITION)
		dn_borrowed_seek(fd, file, (int64_t)progress->end, SEEK_SET);
	return result;
}

static bool is_worth_trying(struct dn_file *file)
{
	if (file->writes_to_skip <= 0)
		return dn_host.file_size_limit == UINT64_MAX;
	file->writes_to_skip--;
	return false;
}

static long write_borrowed(int fd, struct dn_file *file, struct dn_transfer *transfer)
{
	int flags = (int)dn_sys(SYS_fcntl, fd, F_GETFL);
	struct dn_progress progress = dn_transfer_begin(transfer, flags);
	bool appends = progress.flags & O_APPEND;
	bool is_plain =
		flags >= 0 && dn_table_is_borrowed_as(fd, file) && !dn_transfer_measure(transfer);
	long result = DN_HAND_OVER;

	if (is_plain && !transfer->size)
		return 0;
	if (is_plain && is_worth_trying(file))
		result = dn_borrowed_result(appends ? append(fd, file, transfer, &progress)
						    : write_range(fd, file, transfer, &progress));
	/* The kernel appends at what it believes to be the size. */
	if (result == DN_HAND_OVER && appends)
		dn_announce(fd);
	return result;
}

long dn_transfer_borrowed(int fd, struct dn_transfer *transfer, bool writes)
{
	struct dn_file *file = dn_borrowed_get(fd);
	long result = DN_HAND_OVER;

	if (dn_likely(!file))
		return result;

	int access = file->flags & O_ACCMODE;

	/* Either dup2 sees this count and waits, or we see that it has taken the descriptor. */
	file->claimants++;
	if (!dn_table_is_borrowed_as(fd, file))
		result = DN_HAND_OVER;
	else if (writes && access != O_RDONLY && file->is_quiet)
		result = write_borrowed(fd, file, transfer);
	else if (!writes && access != O_WRONLY && !dn_transfer_measure(transfer))
		result = dn_borrowed_result(read_borrowed(fd, file, transfer));
	file->claimants--;
	dn_file_put(file);
	return result;
}
