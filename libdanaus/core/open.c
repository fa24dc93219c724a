/* Opening files, and letting go of them. */
#include "core/open.h"

#include "core/borrow.h"
#include "core/cache.h"
#include "core/host.h"
#include "core/private.h"
#include "core/real.h"
#include "core/serve.h"

/* The C library defines O_LARGEFILE as 0 where the kernel sets it unasked. */
#if defined(__aarch64__)
#define KERNEL_O_LARGEFILE 0400000
#else
#define KERNEL_O_LARGEFILE 0100000
#endif

enum {
	KEPT_FLAGS = O_ACCMODE | O_APPEND | O_NONBLOCK | O_SYNC | O_DSYNC | O_DIRECT | O_DIRECTORY |
		     O_NOFOLLOW | O_NOATIME,
	SERVED_FLAGS =
		KEPT_FLAGS | O_CREAT | O_EXCL | O_TRUNC | O_NOCTTY | O_CLOEXEC | KERNEL_O_LARGEFILE,
};

/* A placeholder is the socket's file, which can be neither opened again nor walked through. */
int dn_placeholder_original(void)
{
	int fd = dn_private_verify(DN_PRIVATE_PLACEHOLDER);

	if (fd >= 0)
		return fd;
	fd = (int)dn_sys(SYS_openat, AT_FDCWD, dn_session_socket_path(), O_PATH | O_CLOEXEC);
	return dn_private_adopt(DN_PRIVATE_PLACEHOLDER, fd);
}

long dn_placeholder_new(int lowest, bool close_on_exec)
{
	int command = close_on_exec ? F_DUPFD_CLOEXEC : F_DUPFD;
	int original = dn_private_fd(DN_PRIVATE_PLACEHOLDER);
	long fd = original < 0 ? -EBADF : dn_sys(SYS_fcntl, original, command, lowest);

	if (dn_likely(fd != -EBADF && original == dn_private_fd(DN_PRIVATE_PLACEHOLDER)))
		return fd;
	if (fd >= 0)
		dn_sys(SYS_close, fd);
	dn_lock();
	original = dn_placeholder_original();
	fd = original < 0 ? original : dn_sys(SYS_fcntl, original, command, lowest);
	dn_unlock();
	return fd;
}

static __attribute__((noinline)) long tell(enum dn_op op, const struct dn_file *file)
{
	struct dn_question question = {
		.request = {.op = op, .node = file->node, .handle = file->handle}};

	return dn_ask(&question);
}

/* The order of the steps here and in pin() is that of struct dn_session_page. */
static void unpin(const struct dn_file *file)
{
	struct dn_session_page *page = dn_session.page;

	atomic_store(&page->pins[dn_file_index(file)], 0);
	if (atomic_load(&page->unpin_wanted))
		tell(DN_OP_UNPIN, file);
}

static bool pin(struct dn_file *file)
{
	const uint32_t needed = DN_NODE_PINNABLE | DN_MAY_READ;
	const struct dn_cache_map *map = dn_cache_get();
	struct dn_session_page *page = dn_session.page;
	uint32_t slot = dn_file_index(file);
	struct dn_view_file seen;

	if (!map || slot >= DN_PINS_MAX)
		return false;
	for (uint32_t limit = atomic_load(&page->pin_limit); limit <= slot;)
		if (atomic_compare_exchange_weak(&page->pin_limit, &limit, slot + 1))
			break;
	atomic_store(&page->pins[slot], file->node);
	if (dn_view_file(map->view, file->node, &seen) &&
	    (seen.info.flags & (needed | DN_NODE_KERNEL_DATA)) == needed &&
	    atomic_load(&map->beacon->epoch) == map->epoch) {
		file->ino = seen.info.attr.ino;
		return true;
	}
	unpin(file);
	return false;
}

long dn_file_unpin(struct dn_file *file)
{
	struct dn_question question = {.request = {.op = DN_OP_DUP, .node = file->node}};
	long result = 0;

	if (file->handle)
		return 0;
	dn_lock();
	if (!file->handle && !(result = dn_ask(&question))) {
		file->handle = question.reply.handle;
		unpin(file);
	}
	dn_unlock();
	return result;
}

long dn_file_release(struct dn_file *file)
{
	long result = 0;

	if (file->is_borrowed)
		return 0;
	if (file->handle)
		result = tell(DN_OP_CLOSE, file);
	else if (file->node)
		unpin(file);
	if (file->position != &file->own_position)
		dn_sys(SYS_munmap, file->position, sizeof(file->own_position));
	return result;
}

static long take_handle(struct dn_file *file, struct dn_found *found, struct dn_question *question)
{
	long result = dn_node_ask(found, question);

	if (result < 0)
		return result;
	file->node = question->reply.info.id;
	file->ino = question->reply.info.attr.ino;
	file->handle = question->reply.handle;
	return 0;
}

static __attribute__((noinline)) long open_node(struct dn_file *file, struct dn_found *found,
						int flags)
{
	struct dn_question question = {
		.request = {.op = DN_OP_OPEN, .flags = flags & ~(O_CREAT | O_EXCL | O_CLOEXEC)}};

	return take_handle(file, found, &question);
}

static __attribute__((noinline)) long create(struct dn_file *file, struct dn_target *target,
					     int flags, mode_t mode)
{
	long mask = dn_host_umask();
	struct dn_question question = {.request = {.op = DN_OP_CREATE,
						   .node = target->dir,
						   .flags = flags & ~O_CLOEXEC,
						   .mode = S_IFREG | (mode & ALLPERMS),
						   .umask = (uint16_t)mask},
				       .names = {target->name}};

	if (mask < 0)
		return DN_HAND_OVER;

	long result = take_handle(file, &target->found, &question);

	/* Somebody else has just made it: walk again, and open theirs. */
	return result == -EEXIST && !(flags & O_EXCL) ? -ESTALE : result;
}

static long hold(struct dn_file *file, struct dn_target *target, int flags, mode_t mode)
{
	file->mount = target->mount;
	file->type = target->found.node ? target->found.type : S_IFREG;
	/* Relaxed: entering the table publishes it. */
	atomic_store_explicit(&file->flags, (flags & KEPT_FLAGS) | KERNEL_O_LARGEFILE,
			      memory_order_relaxed);
	if (!target->found.node)
		return create(file, target, flags, mode);
	file->node = target->found.node;
	if (!(flags & (O_ACCMODE | O_TRUNC)) && !target->found.is_fresh && pin(file))
		return 0;
	file->node = 0;
	return open_node(file, &target->found, flags);
}

/* The checks that depend on the file's owner: O_NOATIME, and fs.protected_regular. */
static long check_owner(struct dn_target *target, int flags)
{
	struct dn_found dir = {.node = target->dir};
	long result = dn_node_describe(&target->found);
	uid_t owner = target->found.info.attr.uid;

	if (result < 0 || owner == dn_session.uid)
		return result;
	if (flags & O_NOATIME && dn_session.uid)
		return -EPERM;
	if (!(flags & O_CREAT) || !dn_mount_has_fuse(&target->mount))
		return 0;
	result = dn_node_describe(&dir);
	return result < 0 || dir.info.attr.mode & S_ISVTX ? DN_HAND_OVER : 0;
}

static long check_existing(struct dn_target *target, int flags)
{
	uint32_t type = target->found.type;

	if (type == S_IFDIR && flags & (O_ACCMODE | O_CREAT | O_TRUNC))
		return dn_mount_defer(&target->mount, EISDIR);
	if (type != S_IFDIR && flags & O_DIRECTORY)
		return -ENOTDIR;
	if (type == S_IFLNK)
		return -ELOOP;
	if (type != S_IFREG && (type != S_IFDIR || flags & O_DIRECT))
		return DN_HAND_OVER;
	return flags & (O_NOATIME | O_CREAT) ? check_owner(target, flags) : 0;
}

static long check(struct dn_target *target, int flags)
{
	if (flags & ~SERVED_FLAGS || (flags & O_ACCMODE) == O_ACCMODE)
		return DN_HAND_OVER;
	if (target->found.node)
		return check_existing(target, flags);
	return target->last == DN_LAST_NAME ? 0 : dn_mount_defer(&target->mount, EEXIST);
}

/* Enters the descriptor in the table, unless it turns out that it must not be light. */
static long install(int fd, struct dn_file *file, bool is_new)
{
	dn_anchor_forget(fd);
	dn_borrowed_forget(fd);
	dn_table_set(fd, file);
	if (!dn_mount_has_fuse(&file->mount))
		return 0;
	if (dn_unlikely(dn_may_be_locked(file->ino)) && !is_new) {
		struct dn_file *taken;

		while (!dn_table_take(fd, &taken)) {
			dn_lock();
			dn_unlock();
		}
		if (taken)
			dn_file_put(taken);
		return taken ? DN_HAND_OVER : 0;
	}
	if (dn_unlikely(!dn_host_allows_light() || dn_may_be_locked(file->ino)))
		dn_make_real_quietly(fd);
	return 0;
}

static long open_light(struct dn_target *target, int flags, mode_t mode)
{
	bool is_new = !target->found.node;
	/* The number comes first, so that EMFILE leaves no file made or truncated. */
	long fd = dn_placeholder_new(0, flags & O_CLOEXEC);

	if (fd < 0)
		return dn_mount_defer(&target->mount, (int)-fd);

	struct dn_file *file = fd < DN_TABLE_FDS ? dn_file_new() : NULL;
	long result =
		file ? hold(file, target, flags, mode) : dn_mount_defer(&target->mount, EMFILE);
	if (!result)
		result = install((int)fd, file, is_new);
	if (file)
		dn_file_put(file);
	if (result < 0)
		dn_sys(SYS_close, fd);
	return result < 0 ? result : fd;
}

static bool may_be_light(struct dn_target *target)
{
	struct dn_found *found = &target->found;

	if (!dn_mount_has_fuse(&target->mount))
		return true;
	dn_note_inherited_locks();
	if (dn_unlikely(dn_any_may_be_locked()) && found->node && !dn_node_describe(found) &&
	    dn_may_be_locked(found->info.attr.ino))
		return false;
	return dn_host_allows_light();
}

/* Has the kernel open a regular file, and borrows the handle. */
static __attribute__((noinline)) long open_real(struct dn_target *target, const long *args)
{
	if (!target->found.node || target->found.type != S_IFREG ||
	    !dn_borrow_prepare(target->found.node))
		return DN_HAND_OVER;

	/* The descriptor and the path come before the arguments that we are given. */
	long fd = dn_sys(SYS_openat, args[-2], args[-1], args[0], args[1]);

	dn_lock();

	struct dn_file *file = dn_borrow_quietly(fd, target->found.node, &target->mount);

	if (file) {
		dn_table_set_borrowed((int)fd, file);
		dn_file_put(file);
	}
	dn_unlock();
	target->found.was_asked = true;
	return fd < 0 ? DN_HAND_OVER : fd;
}

static long open_target(struct dn_target *target, const long *args)
{
	int flags = (int)args[0];
	long result = check(target, flags);

	if (result < 0)
		return result;
	result = may_be_light(target) ? open_light(target, flags, (mode_t)args[1]) : DN_HAND_OVER;
	return result == DN_HAND_OVER ? open_real(target, args) : result;
}

long dn_serve_openat(const struct dn_syscall *call)
{
	int flags = (int)call->args[2];
	unsigned how = DN_WALK_CHANGES | (flags & O_NOFOLLOW ? 0 : DN_WALK_FOLLOW);

	if (flags & O_CREAT && flags & (O_DIRECTORY | O_PATH))
		how |= DN_WALK_DECLINE;
	if (flags & O_CREAT)
		how |= DN_WALK_CREATE | (flags & O_EXCL ? DN_WALK_PARENT : 0);
	if (flags & (O_ACCMODE | O_CREAT | O_TRUNC))
		how |= DN_WALK_WRITABLE;
	if (how & DN_WALK_WRITABLE && !dn_host.sees_all_calls)
		dn_host_read_limits();
	return dn_serve_path(call, (int)call->args[0], 1, how, open_target);
}
