/* Calls about space and durability. */
#include <linux/magic.h>
#include <sys/vfs.h>

#include "core/host.h"
#include "core/serve.h"

static bool is_writable(const struct dn_file *file)
{
	return (file->flags & O_ACCMODE) != O_RDONLY;
}

static long resize(struct dn_target *target, const long *args)
{
	const struct dn_file *file = target->file;
	struct dn_attr attr = {.size = args[0]};
	struct dn_question question = {.request = {.op = DN_OP_SETATTR,
						   .handle = file ? file->handle : 0,
						   .flags = DN_SET_SIZE},
				       .data = {&attr, sizeof(attr)}};

	if (!file && target->found.type == S_IFDIR)
		return -EISDIR;
	if (target->found.type != S_IFREG || (file && !is_writable(file)))
		return -EINVAL;
	if (attr.size > dn_host.file_size_limit)
		return dn_mount_defer(&target->mount, EFBIG);
	return dn_node_ask(&target->found, &question);
}

long dn_serve_truncate(const struct dn_syscall *call)
{
	if (call->args[1] < 0)
		return -EINVAL;
	return dn_serve_path(call, AT_FDCWD, 0, DN_WALK_FOLLOW | DN_WALK_MODIFIES, resize);
}

long dn_serve_ftruncate(const struct dn_syscall *call)
{
	if (call->args[1] < 0)
		return -EINVAL;
	return dn_serve_fd((int)call->args[0], &call->args[1], DN_WALK_MODIFIES, resize);
}

static long allocate(struct dn_target *target, const long *args)
{
	int mode = (int)args[0];
	int64_t offset = args[1], size = args[2];
	struct dn_question question = {.request = {.op = DN_OP_FALLOCATE,
						   .handle = target->file->handle,
						   .mode = mode,
						   .offset = offset,
						   .size = size}};

	if (offset < 0 || size <= 0)
		return -EINVAL;
	if (mode & ~FALLOC_FL_KEEP_SIZE && mode != (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE) &&
	    (mode & ~FALLOC_FL_KEEP_SIZE) != FALLOC_FL_ZERO_RANGE)
		return DN_HAND_OVER;
	if (!is_writable(target->file))
		return -EBADF;
	if (offset > INT64_MAX - size || (uint64_t)(offset + size) > dn_host.file_size_limit)
		return dn_mount_defer(&target->mount, EFBIG);
	return dn_node_ask(&target->found, &question);
}

long dn_serve_fallocate(const struct dn_syscall *call)
{
	return dn_serve_fd((int)call->args[0], &call->args[1], DN_WALK_MODIFIES, allocate);
}

static long flush(struct dn_target *target, const long *args)
{
	struct dn_question question = {
		.request = {.op = DN_OP_FSYNC, .handle = target->file->handle}};

	(void)args;
	return dn_node_ask(&target->found, &question);
}

long dn_serve_fsync(const struct dn_syscall *call)
{
	return dn_serve_fd((int)call->args[0], NULL, 0, flush);
}

/* It promises no durability, and write-back starts by itself. */
long dn_serve_sync_file_range(const struct dn_syscall *call)
{
	int64_t offset = call->args[1], size = call->args[2];
	unsigned flags = call->args[3];

	if (!dn_table_is_light((int)call->args[0]))
		return DN_HAND_OVER;
	if (offset < 0 || size < 0 || offset > INT64_MAX - size ||
	    flags & ~(SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE |
		      SYNC_FILE_RANGE_WAIT_AFTER))
		return -EINVAL;
	return flags & SYNC_FILE_RANGE_WAIT_AFTER ? dn_serve_fsync(call) : 0;
}

static long flush_mount(struct dn_target *target, const long *args)
{
	struct dn_question question = {.request.op = DN_OP_SYNCFS};

	(void)args;
	return dn_node_ask(&target->found, &question);
}

/* The kernel passes neither sync nor syncfs on to FUSE, so we do. Its own dirty pages go first. */
static long flush_places(const struct dn_syscall *call, const struct statx *only)
{
	long result = dn_kernel_run(call);
	uint32_t generation;
	const struct dn_places *map = dn_places_get(&generation);

	if (only ? !dn_places_find(map, (uint32_t)only->stx_mnt_id) : !map->count)
		return result;
	dn_places_resolve();
	map = dn_places_get(&generation);
	for (uint32_t i = 0; i < map->count; i++) {
		struct dn_target target = {.found.node = map->places[i].root};

		if (only && map->places[i].mount.id != only->stx_mnt_id)
			continue;

		long flushed = flush_mount(&target, NULL);

		if (only && !result)
			result = flushed;
	}
	return result;
}

long dn_serve_syncfs(const struct dn_syscall *call)
{
	int fd = (int)call->args[0];
	struct statx found;

	if (dn_table_is_light(fd))
		return dn_serve_fd(fd, NULL, 0, flush_mount);
	return dn_kernel_identify(fd, "", &found) < 0 ? DN_HAND_OVER : flush_places(call, &found);
}

long dn_serve_sync(const struct dn_syscall *call)
{
	return flush_places(call, NULL);
}

/* fadvise and readahead. The cache reads ahead by itself. */
long dn_serve_advice(const struct dn_syscall *call)
{
	int fd = (int)call->args[0];

	if (!dn_table_is_light(fd))
		return DN_HAND_OVER;
	if (call->number == SYS_readahead)
		return dn_table_peek_readable(fd) ? 0 : DN_HAND_OVER;
	return call->args[2] < 0 || (unsigned)call->args[3] > POSIX_FADV_NOREUSE ? -EINVAL : 0;
}

static long report_usage(struct dn_target *target, const long *args)
{
	struct statfs *report = dn_pointer(args[0]);
	struct dn_usage usage = {0};
	struct dn_question question = {
		.request.op = DN_OP_STATFS, .answer = &usage, .answer_size = sizeof(usage)};
	long result = report ? dn_node_ask(&target->found, &question) : -EFAULT;

	if (result < 0)
		return result;
	*report = (struct statfs){
		.f_type = FUSE_SUPER_MAGIC,
		.f_bsize = (long)usage.block_bytes,
		.f_frsize = (long)usage.block_bytes,
		.f_blocks = usage.blocks,
		.f_bfree = usage.blocks_free,
		.f_bavail = usage.blocks_available,
		.f_files = usage.files,
		.f_ffree = usage.files_free,
		.f_namelen = 255,
		.f_flags = target->mount.options | DN_ST_VALID,
	};
	return 0;
}

long dn_serve_statfs(const struct dn_syscall *call)
{
	return dn_serve_path(call, AT_FDCWD, 0, DN_WALK_FOLLOW, report_usage);
}

long dn_serve_fstatfs(const struct dn_syscall *call)
{
	return dn_serve_fd((int)call->args[0], &call->args[1], 0, report_usage);
}
