/* Extended attributes. */
#include <linux/limits.h>
#include <string.h>
#include <sys/xattr.h>

#include "core/serve.h"

/* The three forms of each call have consecutive numbers. */
enum form {
	FOLLOWING,
	NOT_FOLLOWING,
	BY_DESCRIPTOR,
};

_Static_assert(SYS_fsetxattr == SYS_setxattr + 2 && SYS_fremovexattr == SYS_setxattr + 11,
	       "the forms follow each other");

static long serve(const struct dn_syscall *call, unsigned how, dn_action *action)
{
	enum form form = (call->number - SYS_setxattr) % 3;

	if (form == BY_DESCRIPTOR)
		return dn_serve_fd((int)call->args[0], &call->args[1], how, action);
	return dn_serve_path(call, AT_FDCWD, 0, how | (form == FOLLOWING ? DN_WALK_FOLLOW : 0),
			     action);
}

static long ask_about(struct dn_target *target, const char *name, struct dn_question *question)
{
	size_t length = name ? strnlen(name, XATTR_NAME_MAX + 1) : 0;

	if (!length || length > XATTR_NAME_MAX)
		return name ? -ERANGE : -EFAULT;
	question->names[0] = (struct dn_bytes){name, length};
	return dn_node_ask(&target->found, question);
}

static struct dn_question query(enum dn_op op, long buffer, size_t size)
{
	size = dn_min(size, XATTR_SIZE_MAX);
	return (struct dn_question){.request = {.op = op, .size = size},
				    .answer = dn_pointer(buffer),
				    .answer_size = size};
}

static long get(struct dn_target *target, const long *args)
{
	struct dn_question question = query(DN_OP_GETXATTR, args[1], args[2]);

	if (args[2] && !args[1])
		return dn_mount_defer(&target->mount, EFAULT);
	return ask_about(target, dn_pointer(args[0]), &question);
}

static long list(struct dn_target *target, const long *args)
{
	struct dn_question question = query(DN_OP_LISTXATTR, args[0], args[1]);

	if (args[1] && !args[0])
		return dn_mount_defer(&target->mount, EFAULT);
	return dn_node_ask(&target->found, &question);
}

static long set(struct dn_target *target, const long *args)
{
	const char *name = dn_pointer(args[0]);
	struct dn_question question = {.request = {.op = DN_OP_SETXATTR, .flags = (int)args[3]},
				       .data = {dn_pointer(args[1]), args[2]}};

	if (question.request.flags & ~(XATTR_CREATE | XATTR_REPLACE))
		return -EINVAL;
	if (question.data.size > XATTR_SIZE_MAX)
		return -E2BIG;
	if (question.data.size && !question.data.start)
		return -EFAULT;
	/* The kernel checks these, and rewrites file capabilities. */
	if (name && !strncmp(name, "security.", 9) && dn_mount_has_fuse(&target->mount))
		return DN_HAND_OVER;
	return ask_about(target, name, &question);
}

static long erase(struct dn_target *target, const long *args)
{
	struct dn_question question = {.request.op = DN_OP_REMOVEXATTR};

	return ask_about(target, dn_pointer(args[0]), &question);
}

long dn_serve_getxattr(const struct dn_syscall *call)
{
	return serve(call, 0, get);
}

long dn_serve_listxattr(const struct dn_syscall *call)
{
	return serve(call, 0, list);
}

long dn_serve_setxattr(const struct dn_syscall *call)
{
	return serve(call, DN_WALK_MODIFIES, set);
}

long dn_serve_removexattr(const struct dn_syscall *call)
{
	return serve(call, DN_WALK_MODIFIES, erase);
}
