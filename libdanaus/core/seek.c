/* Seeking. */
#include <unistd.h>

#include "core/borrow.h"
#include "core/position.h"
#include "core/serve.h"
#include "core/transfer.h"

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

	struct dn_question question = {.request = dn_request_for(file, DN_OP_SEEK, *offset)};

	if (*offset < 0)
		return -ENXIO;
	question.request.mode = whence;
	*offset = 0;
	return dn_ask(&question);
}

static long seek(struct dn_file *file, int64_t offset, unsigned whence)
{
	long origin = whence == SEEK_CUR ? 0 : find_origin(file, &offset, whence);
	uint64_t position = dn_position_load(file);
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
	} while (!dn_position_swap(file, &position, to));
	return to;
}

/* After each write over the ring, the kernel would have to ask FUSE for the size. */
static long seek_borrowed_end(int fd, int64_t offset)
{
	struct dn_file *file = dn_borrowed_get(fd);

	if (!file)
		return DN_HAND_OVER;

	long size = find_origin(file, &offset, SEEK_END);
	long result = DN_HAND_OVER;

	file->claimants++;
	if (size >= 0 && !__builtin_add_overflow(size, offset, &offset))
		result = dn_borrowed_result(dn_borrowed_seek(fd, file, offset, SEEK_SET));
	file->claimants--;
	dn_file_put(file);
	return result;
}

long dn_serve_lseek(const struct dn_syscall *call)
{
	int fd = (int)call->args[0];
	struct dn_file *file = dn_table_get(fd);

	if (!file)
		return (unsigned)call->args[2] == SEEK_END ? seek_borrowed_end(fd, call->args[1])
							   : DN_HAND_OVER;

	long result = seek(file, call->args[1], (unsigned)call->args[2]);

	dn_file_put(file);
	return result;
}
