/* Reading directories. */
#include <string.h>

#include "core/cache.h"
#include "core/position.h"
#include "core/serve.h"
#include "core/transfer.h"

/* *offset becomes that of the last entry. */
static long list_by_ring(struct dn_target *target, char *entries, size_t size, uint64_t *offset)
{
	struct dn_question question = {.request =
					       dn_request_for(target->file, DN_OP_READDIR, *offset),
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
	for (uint64_t position = dn_position_load(file); !(position & DN_POSITION_FROZEN);) {
		uint64_t next = position;
		long result = list_at(target, dn_pointer(args[0]), (unsigned)args[1], &next);

		if (result <= 0 || dn_position_swap(file, &position, next))
			return result;
	}
	return DN_HAND_OVER;
}

long dn_serve_getdents(const struct dn_syscall *call)
{
	return dn_serve_fd((int)call->args[0], &call->args[1], 0, list);
}
