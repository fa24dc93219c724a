#include "core/serve.h"

#include "core/borrow.h"
#include "core/explain.h"
#include "core/host.h"

long dn_serve_admit(const struct dn_mount *mount, unsigned how)
{
	if (how & DN_WALK_DECLINE)
		return dn_mount_defer(mount, EINVAL);
	if (how & DN_WALK_CHANGES && dn_host.mode != DN_MODE_FULL)
		return DN_HAND_OVER;
	/* Without FUSE, the service makes this check, and in its proper order. */
	if (how & DN_WALK_WRITABLE && mount->options & ST_RDONLY && dn_mount_has_fuse(mount))
		return DN_HAND_OVER;
	return 0;
}

static long settle(const struct dn_mount *mount, long result)
{
	switch (result) {
	case DN_ELSEWHERE:
		return DN_HAND_OVER;
	case DN_HAND_OVER:
		return dn_mount_defer(mount, EOPNOTSUPP);
	case -EACCES:
	case -EPERM:
	case -ESTALE:
	case -ENOTCONN:
		return dn_mount_defer(mount, (int)-result);
	default:
		return result;
	}
}

static enum dn_reason reason_for(const struct dn_target *target, long result)
{
	if (result == DN_ELSEWHERE)
		return DN_REASON_LEFT_MOUNT;
	if (result == -EACCES || result == -EPERM)
		return DN_REASON_DENIED;
	if (result != DN_HAND_OVER)
		return DN_REASON_NO_SERVICE;
	if (dn_host.mode != DN_MODE_FULL)
		return DN_REASON_RESTRICTED;
	return target->found.was_refused ? DN_REASON_KERNEL_COPY : DN_REASON_UNUSUAL;
}

long dn_serve_finish(const struct dn_target *target, long result, const char *path, int fd)
{
	long settled = result >= 0 ? result : settle(&target->mount, result);

	if (settled != DN_HAND_OVER)
		dn_session_count(target->found.was_asked ? DN_COUNT_BY_RING
							 : DN_COUNT_METADATA_HIT);
	else if (target->mount.id)
		dn_explain(reason_for(target, result), path, fd);
	return settled;
}

long dn_serve_fd(int fd, const long *args, unsigned how, dn_action *action)
{
	struct dn_file *file = dn_table_get(fd);
	struct dn_target target;

	if (!file && !(file = dn_borrowed_get(fd)))
		return DN_HAND_OVER;
	dn_target_init(&target, false);
	target.file = file;
	target.mount = file->mount;
	target.found.node = file->node;
	target.found.type = file->type;

	long result = dn_serve_admit(&target.mount, how);

	if (!result)
		result = action(&target, args);
	result = dn_serve_finish(&target, file->is_borrowed ? dn_borrowed_result(result) : result,
				 NULL, fd);
	dn_file_put(file);
	return result;
}

static __attribute__((noinline)) long take_detour(const struct dn_syscall *call, int index,
						  const char *path)
{
	struct dn_syscall detour = *call;

	detour.args[index] = (long)path;
	return dn_kernel_run(&detour);
}

long dn_serve_path(const struct dn_syscall *call, int dirfd, int index, unsigned how,
		   dn_action *action)
{
	const char *path = dn_pointer(call->args[index]);
	const long *args = &call->args[index + 1];

	if (!path)
		return DN_HAND_OVER;
	if (!*path && !(how & DN_WALK_EMPTY))
		return how & DN_WALK_DECLINE ? DN_HAND_OVER : -ENOENT;
	if (!*path)
		return dn_serve_fd(dirfd == AT_FDCWD ? dn_host.working_directory : dirfd, args, how,
				   action);
	if (how & DN_WALK_CHANGES)
		dn_host_check_identity();
	for (int tries = 0;; tries++) {
		struct dn_target target;
		long result = dn_walk(dirfd, path, how, tries > 0, &target);

		if (!result || (how & DN_WALK_DECLINE && result != DN_ELSEWHERE))
			result = dn_serve_admit(&target.mount, how);
		if (!result)
			result = action(&target, args);

		bool again = result == -ESTALE && tries < DN_WALK_RETRIES;

		if (target.detour)
			result = take_detour(call, index, target.detour);
		else if (!again)
			result = dn_serve_finish(&target, result, path, -1);
		dn_target_release(&target);
		if (!again)
			return result;
	}
}
