/* Making, removing, linking and renaming names. The service decides whether a plain name may be
 * changed; what depends on how the path was spelt is decided here. */
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "core/host.h"
#include "core/serve.h"

enum {
	TO_PARENT = DN_WALK_PARENT | DN_WALK_MODIFIES,
};

static long look_up(struct dn_target *target)
{
	return dn_node_lookup(target->dir, target->name.start, target->name.size, &target->found);
}

/* Whether a name can be made where the path points: 0, or the call's result. */
static long check_new(struct dn_target *target, bool is_dir)
{
	if (target->last != DN_LAST_NAME)
		return dn_mount_defer(&target->mount, EEXIST);
	if (!target->has_slash || is_dir)
		return 0;

	long result = look_up(target);

	return result < 0 ? result : -EEXIST;
}

static long make(struct dn_target *target, uint32_t mode, uint64_t device, struct dn_bytes link)
{
	long result = check_new(target, S_ISDIR(mode));
	long mask = S_ISLNK(mode) ? 0 : dn_host_umask();
	struct dn_question question = {.request = {.op = DN_OP_MAKE,
						   .node = target->dir,
						   .mode = mode,
						   .umask = (uint16_t)mask,
						   .offset = device},
				       .names = {target->name, link}};

	if (result < 0 || mask < 0)
		return result < 0 ? result : DN_HAND_OVER;
	return dn_node_ask(&target->found, &question);
}

static long make_directory(struct dn_target *target, const long *args)
{
	return make(target, S_IFDIR | (args[0] & (ACCESSPERMS | S_ISVTX)), 0, (struct dn_bytes){0});
}

long dn_serve_mkdirat(const struct dn_syscall *call)
{
	return dn_serve_path(call, (int)call->args[0], 1, TO_PARENT, make_directory);
}

static long make_node(struct dn_target *target, const long *args)
{
	uint32_t type = args[0] & S_IFMT ? args[0] & S_IFMT : S_IFREG;
	bool is_device = type == S_IFCHR || type == S_IFBLK;

	/* The kernel has the device cgroup's say to add. */
	if (is_device && dn_mount_has_fuse(&target->mount))
		return DN_HAND_OVER;
	if (!is_device && type != S_IFREG && type != S_IFIFO && type != S_IFSOCK)
		return type == S_IFDIR ? -EPERM : -EINVAL;
	return make(target, type | (args[0] & ALLPERMS), is_device ? (unsigned)args[1] : 0,
		    (struct dn_bytes){0});
}

long dn_serve_mknodat(const struct dn_syscall *call)
{
	return dn_serve_path(call, (int)call->args[0], 1, TO_PARENT, make_node);
}

static long make_link(struct dn_target *target, const long *args)
{
	/* This call has its other argument before the descriptor and the path. */
	const char *text = dn_pointer(args[-3]);

	return make(target, S_IFLNK | ACCESSPERMS, 0, (struct dn_bytes){text, strlen(text)});
}

long dn_serve_symlinkat(const struct dn_syscall *call)
{
	const char *text = dn_pointer(call->args[0]);

	if (!text || !*text || strnlen(text, PATH_MAX) == PATH_MAX)
		return DN_HAND_OVER;
	return dn_serve_path(call, (int)call->args[1], 2, TO_PARENT, make_link);
}

static long remove_name(struct dn_target *target, const long *args)
{
	static const int rmdir_errors[] = {
		[DN_LAST_DOT] = EINVAL, [DN_LAST_DOT_DOT] = ENOTEMPTY, [DN_LAST_ROOT] = EBUSY};
	bool is_dir = args[0] & AT_REMOVEDIR;
	struct dn_question question = {
		.request = {.op = is_dir ? DN_OP_RMDIR : DN_OP_UNLINK, .node = target->dir},
		.names = {target->name}};

	if (target->last != DN_LAST_NAME)
		return dn_mount_defer(&target->mount, is_dir ? rmdir_errors[target->last] : EISDIR);
	if (is_dir || !target->has_slash)
		return dn_node_ask(&target->found, &question);

	long result = look_up(target);

	if (result < 0)
		return result;
	return target->found.type == S_IFDIR ? -EISDIR : -ENOTDIR;
}

long dn_serve_unlinkat(const struct dn_syscall *call)
{
	if ((int)call->args[2] & ~AT_REMOVEDIR)
		return -EINVAL;
	return dn_serve_path(call, (int)call->args[0], 1, TO_PARENT, remove_name);
}

typedef long pair_action(struct dn_target *from, struct dn_target *to, unsigned flags);

/* At least one of the paths is not ours. */
static long leave_pair(const struct dn_syscall *call, const struct dn_target *from,
		       const struct dn_target *to)
{
	struct dn_syscall detour = *call;

	if ((!dn_mount_has_fuse(&from->mount) && !from->detour) ||
	    (!dn_mount_has_fuse(&to->mount) && !to->detour))
		return -EXDEV;
	if (!from->detour && !to->detour)
		return DN_HAND_OVER;
	detour.args[1] = from->detour ? (long)from->detour : call->args[1];
	detour.args[3] = to->detour ? (long)to->detour : call->args[3];
	return dn_kernel_run(&detour);
}

/* The kernel checks that it may search the first path's directory before it looks at the second. */
static long check_search(struct dn_target *target)
{
	struct dn_found dir = {.node = target->dir};
	long result = target->last == DN_LAST_ROOT ? 0 : dn_node_describe(&dir);

	return result < 0 || !dir.info.id || dir.info.flags & DN_MAY_EXECUTE ? result : -EACCES;
}

static long try_pair(const struct dn_syscall *call, unsigned how, unsigned flags, bool fresh,
		     pair_action *action)
{
	struct dn_target from, to;
	long first = dn_walk((int)call->args[0], dn_pointer(call->args[1]), how, fresh, &from);
	long second = dn_walk((int)call->args[2], dn_pointer(call->args[3]), TO_PARENT, fresh, &to);

	if (!first && second && second != DN_ELSEWHERE)
		first = check_search(&from);

	struct dn_target *subject = first && first != DN_ELSEWHERE ? &from : &to;
	const struct dn_mount *mount = &subject->mount;
	long result = first == DN_ELSEWHERE || !first ? second : first;

	if (first == DN_ELSEWHERE && dn_mount_has_fuse(&to.mount))
		result = DN_ELSEWHERE; /* its error would come first */
	if (!result && first)
		result = first;
	if (!result && from.mount.id != to.mount.id)
		result = dn_mount_has_fuse(&from.mount) ? dn_mount_defer(mount, EXDEV) : -EXDEV;
	if (!result)
		result = dn_serve_admit(mount, how | TO_PARENT);
	if (!result)
		result = action(&from, &to, flags);
	if (result == DN_ELSEWHERE)
		result = leave_pair(call, &from, &to);
	else if (result != -ESTALE || fresh)
		result = dn_serve_finish(subject, result, dn_pointer(call->args[1]), -1);
	dn_target_release(&from);
	dn_target_release(&to);
	return result;
}

static long serve_pair(const struct dn_syscall *call, unsigned how, unsigned flags,
		       pair_action *action)
{
	const char *from = dn_pointer(call->args[1]), *to = dn_pointer(call->args[3]);

	if (!from || !to || !*from || !*to)
		return DN_HAND_OVER;
	dn_host_check_identity();

	long result = try_pair(call, how, flags, false, action);

	return result == -ESTALE ? try_pair(call, how, flags, true, action) : result;
}

static long link_file(struct dn_target *from, struct dn_target *to, unsigned flags)
{
	struct dn_question question = {
		.request = {.op = DN_OP_LINK, .node = to->dir, .other = from->found.node},
		.names = {to->name}};
	long result = check_new(to, false);

	(void)flags;
	if (!result)
		result = dn_node_describe(&from->found);
	if (result < 0)
		return result;
	/* fs.protected_hardlinks may forbid it. */
	if (dn_session.uid && from->found.info.attr.uid != dn_session.uid &&
	    dn_mount_has_fuse(&from->mount))
		return DN_HAND_OVER;
	return dn_node_ask(&to->found, &question);
}

long dn_serve_linkat(const struct dn_syscall *call)
{
	unsigned flags = call->args[4];

	if (flags & ~(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH))
		return -EINVAL;
	/* AT_EMPTY_PATH needs a capability, on some kernels even with a path. */
	return serve_pair(call,
			  (flags & AT_SYMLINK_FOLLOW ? DN_WALK_FOLLOW : 0) |
				  (flags & AT_EMPTY_PATH ? DN_WALK_DECLINE : 0),
			  flags, link_file);
}

static long check_is_dir(struct dn_target *target)
{
	long result = look_up(target);

	return result < 0 || target->found.type == S_IFDIR ? result : -ENOTDIR;
}

static long rename_file(struct dn_target *from, struct dn_target *to, unsigned flags)
{
	struct dn_question question = {.request = {.op = DN_OP_RENAME,
						   .node = from->dir,
						   .other = to->dir,
						   .flags = flags},
				       .names = {from->name, to->name}};
	long result = 0;

	if (from->last != DN_LAST_NAME)
		return dn_mount_defer(&from->mount, EBUSY);
	if (to->last != DN_LAST_NAME)
		return dn_mount_defer(&to->mount, flags & RENAME_NOREPLACE ? EEXIST : EBUSY);
	if (from->has_slash || (to->has_slash && !(flags & RENAME_EXCHANGE)))
		result = check_is_dir(from);
	if (!result && to->has_slash && flags & RENAME_EXCHANGE)
		result = check_is_dir(to);
	if (result == -ENOTDIR || result == -ENOENT)
		return dn_mount_defer(&to->mount, (int)-result);
	return result < 0 ? result : dn_node_ask(&to->found, &question);
}

long dn_serve_renameat(const struct dn_syscall *call)
{
	unsigned flags = call->number == SYS_renameat2 ? call->args[4] : 0;
	bool is_plain = !flags || flags == RENAME_NOREPLACE || flags == RENAME_EXCHANGE;
	long result =
		serve_pair(call, TO_PARENT | (is_plain ? 0 : DN_WALK_DECLINE), flags, rename_file);

	/* It may move a directory that leads to a mount point. */
	return result == DN_HAND_OVER ? DN_HAND_OVER_THEN : result;
}
