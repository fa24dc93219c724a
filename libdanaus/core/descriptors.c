/* Closing, duplicating and controlling descriptors. The close-on-exec flag is the placeholder's. */
#include <linux/close_range.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <sys/ioctl.h>

#include "core/borrow.h"
#include "core/host.h"
#include "core/locks.h"
#include "core/open.h"
#include "core/private.h"
#include "core/real.h"
#include "core/serve.h"

long dn_serve_close(const struct dn_syscall *call)
{
	int fd = (int)call->args[0];
	struct dn_file *file;

	while (!dn_table_take(fd, &file)) {
		dn_lock();
		dn_unlock();
	}
	if (!file) {
		if (fd < 0 || dn_private_owns(fd))
			return -EBADF;
		dn_anchor_forget(fd);
		dn_borrowed_forget(fd);
		return DN_HAND_OVER;
	}
	dn_sys(SYS_close, fd);
	dn_locks_close(file);
	return dn_file_put(file);
}

static long close_around_ours(unsigned first, unsigned last)
{
	for (;;) {
		unsigned own = dn_private_next(first);
		bool is_last = own > last || own == -1U;
		long result = 0;

		if (is_last || own > first)
			result = dn_sys(SYS_close_range, first, is_last ? last : own - 1, 0);
		if (result < 0 || is_last || own == last)
			return result;
		first = own + 1;
	}
}

long dn_serve_close_range(const struct dn_syscall *call)
{
	unsigned first = call->args[0], last = call->args[1], flags = call->args[2];

	/* One thread would leave with a table of its own. */
	if (flags & CLOSE_RANGE_UNSHARE && dn_own.threaded) {
		dn_host_restrict(DN_MODE_OFF);
		return DN_HAND_OVER;
	}
	if (flags & ~CLOSE_RANGE_UNSHARE || first > last || first > INT32_MAX)
		return DN_HAND_OVER;
	dn_lock();
	for (int fd = (int)first; (fd = dn_table_next_light(fd)) >= 0 && (unsigned)fd <= last; fd++)
		dn_serve_close(&(struct dn_syscall){.args = {fd}});
	for (int fd = (int)first; (fd = dn_table_next_borrowed(fd)) >= 0 && (unsigned)fd <= last;
	     fd++)
		dn_borrowed_forget(fd);
	dn_anchor_forget_range(first, last);

	long result = close_around_ours(first, last);

	dn_unlock();
	return result;
}

/* Notes that the kernel has made `to` a duplicate of the real descriptor `from`. */
static long note_duplicate(int from, long to)
{
	struct dn_file *file = to < 0 ? NULL : dn_table_get_borrowed(from);

	if (!file)
		return to;
	if (to < DN_TABLE_FDS)
		dn_table_set_borrowed((int)to, file);
	else
		dn_announce(from);
	dn_file_put(file);
	return to;
}

static long duplicate_light(struct dn_file *file, int lowest, bool close_on_exec)
{
	long copy = dn_placeholder_new(lowest, close_on_exec);

	if (copy >= DN_TABLE_FDS)
		dn_sys(SYS_close, copy);
	if (copy >= 0 && copy < DN_TABLE_FDS)
		dn_table_set((int)copy, file);
	else if (copy >= 0)
		copy = dn_mount_defer(&file->mount, EMFILE);
	return copy;
}

static long duplicate(int fd, int lowest, bool close_on_exec)
{
	if (!dn_table_is_light(fd) && !dn_table_is_borrowed(fd))
		return DN_HAND_OVER;
	dn_lock();

	struct dn_file *file = dn_table_get(fd);
	int command = close_on_exec ? F_DUPFD_CLOEXEC : F_DUPFD;
	long copy = file ? duplicate_light(file, lowest, close_on_exec)
			 : note_duplicate(fd, dn_sys(SYS_fcntl, fd, command, lowest));

	/* The table will not hear of this one. */
	if (copy == DN_HAND_OVER)
		dn_make_real(fd);
	if (file)
		dn_file_put(file);
	dn_unlock();
	return copy;
}

long dn_serve_dup(const struct dn_syscall *call)
{
	return duplicate((int)call->args[0], 0, false);
}

/* Such a handler runs with no signal blocked, so nothing tells when it does. The flag outlasts
 * SA_RESETHAND. */
static bool has_nodefer_handler(void)
{
	for (int number = 1; number < _NSIG; number++) {
		struct {
			uintptr_t handler, flags, restorer, mask;
		} action = {0};

		dn_sys(SYS_rt_sigaction, number, NULL, &action, sizeof(action.mask));
		if (action.flags & SA_NODEFER)
			return true;
	}
	return false;
}

/* Another thread may have seen that `to` is real, and be on its way into the kernel with it. So may
 * the call that a handler has interrupted. */
static bool may_become_light(const struct dn_file *file, int to)
{
	if (to >= DN_TABLE_FDS)
		return false;
	if (!dn_mount_has_fuse(&file->mount) || dn_table_is_light(to) ||
	    dn_sys(SYS_fcntl, to, F_GETFD) < 0)
		return true;
	return !dn_own.threaded && !dn_lock_was_in_handler() && !has_nodefer_handler();
}

/* A call in another thread may be about to claim a range of the borrowed file through `to`. The
 * wait has an end, since that thread may be stopped, cancelled, or the one that our handler
 * interrupted. */
static void withdraw_borrowed(int to)
{
	struct dn_file *file = dn_table_get_borrowed(to);
	struct timespec pause = {.tv_nsec = 100000};

	dn_borrowed_forget(to);
	if (!file)
		return;
	for (int tries = 0; file->claimants && dn_own.threaded && tries < 10000; tries++)
		dn_sys(SYS_nanosleep, &pause, NULL);
	dn_file_put(file);
}

static long duplicate_onto(int from, int to, int flags)
{
	if (dn_sys(SYS_fcntl, from, F_GETFD) < 0)
		return -EBADF;
	withdraw_borrowed(to);
	struct dn_file *file = dn_table_get(from);
	bool is_light = file && may_become_light(file, to);
	long source = is_light ? dn_placeholder_original() : -1;
	long result = source < 0 ? dn_make_real_quietly(from) : 0;

	dn_private_vacate(to);
	if (source == to)
		source = dn_placeholder_original();
	if (!result)
		result = dn_sys(SYS_dup3, source < 0 ? from : source, to, flags);
	/* Another thread may have learnt the old directory again. */
	dn_anchor_forget(to);
	if (source < 0)
		note_duplicate(from, result);
	if (result >= 0 && to < DN_TABLE_FDS)
		dn_table_set(to, source < 0 ? NULL : file);
	if (file)
		dn_file_put(file);
	return result;
}

long dn_serve_dup3(const struct dn_syscall *call)
{
	int from = (int)call->args[0], to = (int)call->args[1], flags = (int)call->args[2];

	if (from == to || flags & ~O_CLOEXEC)
		return -EINVAL;
	if (to < 0 || dn_private_owns(from))
		return -EBADF;
	dn_anchor_forget(to);
	/* With threads, another could be borrowing `to` at this moment. */
	if (!dn_table_is_light(from) && !dn_table_is_light(to) && !dn_private_owns(to) &&
	    !dn_table_is_borrowed(from) && !dn_table_is_borrowed(to) && !dn_own.threaded)
		return DN_HAND_OVER;
	dn_lock();

	struct dn_file *replaced = dn_table_get(to);
	long result = duplicate_onto(from, to, flags);

	if (replaced && result >= 0)
		dn_locks_close(replaced);
	if (replaced)
		dn_file_put(replaced);
	dn_unlock();
	return result;
}

static long get_flags(int fd)
{
	struct dn_file *file = dn_table_get(fd);
	long flags = file ? file->flags : DN_HAND_OVER;

	if (file)
		dn_file_put(file);
	return flags;
}

/* Under the lock, or the file might be made real with the flags from before. */
static long set_flags(int fd, int mask, int flags)
{
	long result = DN_HAND_OVER;

	if (!dn_table_is_light(fd))
		return result;
	dn_lock();

	struct dn_file *file = dn_table_get(fd);

	if (file) {
		int changed = (file->flags ^ flags) & mask;
		int served = O_APPEND | O_NONBLOCK | (file->type == S_IFREG ? O_DIRECT : 0);

		if (!(changed & ~served)) {
			file->flags ^= changed;
			result = 0;
		}
		dn_file_put(file);
	}
	dn_unlock();
	return result;
}

long dn_serve_fcntl(const struct dn_syscall *call)
{
	int fd = (int)call->args[0], command = (int)call->args[1], value = (int)call->args[2];

	switch (command) {
	case F_GETFD:
	case F_SETFD:
		return dn_table_is_light(fd) ? dn_kernel_run(call) : DN_HAND_OVER;
	case F_DUPFD:
	case F_DUPFD_CLOEXEC:
		return duplicate(fd, value, command == F_DUPFD_CLOEXEC);
	case F_GETFL:
		return get_flags(fd);
	case F_SETFL:
		return set_flags(fd, O_APPEND | O_NONBLOCK | O_DIRECT | O_NOATIME | O_ASYNC, value);
	case F_SETLK:
	case F_SETLKW:
		dn_make_real_for_locking(fd);
		return dn_serve_lock(call);
	case F_GETLK:
	case F_OFD_GETLK:
	case F_OFD_SETLK:
	case F_OFD_SETLKW:
		return dn_serve_lock(call);
	case F_NOTIFY:
	case F_SETLEASE:
		return dn_note_watch(call);
	default:
		return DN_HAND_OVER;
	}
}

/* FUSE cannot share blocks between files, so this is only a question of which error. */
static long refuse_clone(int to, int from)
{
	struct dn_syscall calls[2] = {{SYS_fstat, {to}}, {SYS_fstat, {from}}};
	struct stat about[2] = {0};

	if (!dn_table_is_light(to) && !dn_table_is_light(from))
		return DN_HAND_OVER;
	for (int i = 0; i < 2; i++) {
		calls[i].args[1] = (long)&about[i];

		long result = dn_serve_fstat(&calls[i]);

		if (result == DN_HAND_OVER)
			result = dn_kernel_run(&calls[i]);
		if (result < 0)
			return result;
	}
	if (about[0].st_dev != about[1].st_dev)
		return -EXDEV;
	return S_ISDIR(about[0].st_mode) || S_ISDIR(about[1].st_mode) ? -EISDIR : -EOPNOTSUPP;
}

long dn_serve_ioctl(const struct dn_syscall *call)
{
	int fd = (int)call->args[0];
	unsigned command = call->args[1];
	const int *value = dn_pointer(call->args[2]);

	if (command == FICLONE)
		return refuse_clone(fd, (int)call->args[2]);
	if (!dn_table_is_light(fd)) {
		/* Except for terminals' and sockets', a request may hold descriptors. */
		bool is_plain = _IOC_TYPE(command) == 'T' || _IOC_TYPE(command) == 0x89;

		return is_plain ? DN_HAND_OVER : dn_expose_all(call);
	}
	switch (command) {
	case FIOCLEX:
	case FIONCLEX:
		return dn_sys(SYS_fcntl, fd, F_SETFD, command == FIOCLEX ? FD_CLOEXEC : 0);
	case FIONBIO:
		return value ? set_flags(fd, O_NONBLOCK, *value ? O_NONBLOCK : 0) : -EFAULT;
	case FIONREAD:
	case FIOASYNC:
	case FIOQSIZE:
		return DN_HAND_OVER;
	case FS_IOC_FIEMAP:
		return -EOPNOTSUPP;
	default:
		return _IOC_TYPE(command) == 'T' ? -ENOTTY : dn_expose_all(call);
	}
}
