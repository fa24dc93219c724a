/* Calls that change the process: its children, identity, root, mounts and sandbox.
 *
 * The library keeps one table, one session and one view of the mounts for the whole process. When
 * threads could come to differ in any of those, it steps aside for good.
 */
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <sys/inotify.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "core/affinity.h"
#include "core/borrow.h"
#include "core/dispatch.h"
#include "core/host.h"
#include "core/real.h"
#include "core/serve.h"

static long step_aside(void)
{
	if (dn_host.mode != DN_MODE_OFF && !dn_host_is_vfork_child())
		dn_host_restrict(DN_MODE_OFF);
	return DN_HAND_OVER;
}

static uint64_t clone_flags(const struct dn_syscall *call)
{
	const struct clone_args *args = dn_pointer(call->args[0]);

	if (call->number == SYS_clone3)
		return args && (size_t)call->args[1] >= sizeof(args->flags) ? args->flags : 0;
	return (uint32_t)call->args[0];
}

long dn_note_clone(const struct dn_syscall *call)
{
	const uint64_t together = CLONE_VM | CLONE_FILES | CLONE_FS;
	uint64_t flags = clone_flags(call);

	if (flags & CLONE_THREAD && (flags & together) == together) {
		dn_own.threaded = dn_host.has_had_threads = true;
		dn_affinity_unpin();
		return DN_HAND_OVER;
	}
	/* A vfork child is told apart by its pid, and is gone before its parent goes on. */
	if (flags & CLONE_VFORK && !(flags & (CLONE_NEWPID | CLONE_THREAD)))
		flags &= ~(uint64_t)CLONE_VM;
	if (flags & together)
		return step_aside();
	dn_host_raise_gate();
	return DN_HAND_OVER_THEN;
}

long dn_note_exec(const struct dn_syscall *call)
{
	(void)call;
	dn_host_hold_gate();
	for (int fd = 0; (fd = dn_table_next_light(fd)) >= 0; fd++)
		if (dn_sys(SYS_fcntl, fd, F_GETFD) != FD_CLOEXEC)
			dn_make_real(fd);
	dn_announce_all(true);
	return DN_HAND_OVER_THEN;
}

/* The child that is waited for may have been mount(8). */
long dn_note_wait(const struct dn_syscall *call)
{
	(void)call;
	dn_places_doubt();
	return DN_HAND_OVER;
}

long dn_note_signal(const struct dn_syscall *call)
{
	if ((int)call->args[2] == DN_SIGCANCEL)
		dn_host.cancels_threads = true;
	return DN_HAND_OVER;
}

long dn_note_context(const struct dn_syscall *call)
{
	bool moves_children = call->number == SYS_setns ||
			      (call->number == SYS_unshare && call->args[0] & CLONE_NEWPID);

	/* A vfork child could then have its parent's pid. */
	if (moves_children && dn_sys(SYS_getpid) == 1)
		return step_aside();
	dn_host_raise_gate();
	return DN_HAND_OVER_THEN;
}

/* Whether a call that sets count ids would leave them all as they are. */
static bool changes_nothing(const struct dn_syscall *call, int count, long getter)
{
	uint32_t ids[3] = {0};

	if (dn_sys(getter, &ids[0], &ids[1], &ids[2]) < 0 || ids[0] != ids[1] || ids[1] != ids[2])
		return false;
	for (int i = 0; i < count; i++)
		if ((uint32_t)call->args[i] != ids[0] && (uint32_t)call->args[i] != UINT32_MAX)
			return false;
	return true;
}

long dn_note_identity(const struct dn_syscall *call)
{
	long number = call->number;
	bool is_user = number == SYS_setuid || number == SYS_setreuid || number == SYS_setresuid ||
		       number == SYS_setfsuid;
	int count = 1;

	if (number == SYS_setreuid || number == SYS_setregid)
		count = 2;
	if (number == SYS_setresuid || number == SYS_setresgid)
		count = 3;
	if (changes_nothing(call, count, is_user ? SYS_getresuid : SYS_getresgid))
		return DN_HAND_OVER;
	/* The socket shows the service the effective ids, and not these. */
	if (number == SYS_setfsuid || number == SYS_setfsgid)
		return step_aside();
	return dn_note_context(call);
}

/* A light descriptor can be made real only while its mount can be reached. */
long dn_note_mount(const struct dn_syscall *call)
{
	(void)call;
	dn_make_all_real();
	return DN_HAND_OVER_THEN;
}

long dn_note_chdir(const struct dn_syscall *call)
{
	(void)call;
	return DN_HAND_OVER_THEN;
}

long dn_note_umask(const struct dn_syscall *call)
{
	dn_lock();

	long before = dn_kernel_run(call);

	dn_host.umask = call->args[0] & ACCESSPERMS;
	dn_unlock();
	return before;
}

long dn_note_limit(const struct dn_syscall *call)
{
	const long *args = call->args + (call->number == SYS_prlimit64);

	return (int)args[0] == RLIMIT_FSIZE && args[1] ? DN_HAND_OVER_THEN : DN_HAND_OVER;
}

/* It would bring every request buffer and the whole cache into memory, and keep them there. */
long dn_note_mlockall(const struct dn_syscall *call)
{
	return call->args[0] & MCL_ONFAULT ? DN_HAND_OVER : step_aside();
}

long dn_note_sandbox(const struct dn_syscall *call)
{
	(void)call;
	dn_host_mark_sandboxed();
	return step_aside();
}

long dn_note_seccomp(const struct dn_syscall *call)
{
	unsigned operation = call->args[0];

	/* Libraries probe for features with calls that cannot succeed. */
	if ((operation == SECCOMP_SET_MODE_STRICT && !(unsigned)call->args[1]) ||
	    (operation == SECCOMP_SET_MODE_FILTER && call->args[2]))
		return dn_note_sandbox(call);
	return DN_HAND_OVER;
}

long dn_note_prctl(const struct dn_syscall *call)
{
	switch ((int)call->args[0]) {
	case PR_SET_SECCOMP:
		return call->args[1] == SECCOMP_MODE_STRICT || call->args[2] ? dn_note_sandbox(call)
									     : DN_HAND_OVER;
	case PR_SET_SYSCALL_USER_DISPATCH:
	case PR_SET_TSC:
		return step_aside();
	case PR_SET_MM:
		return dn_host_is_vfork_child() ? DN_HAND_OVER : dn_expose_all(call);
	default:
		return DN_HAND_OVER;
	}
}

/* The kernel reports only what it sees. */
long dn_note_watch(const struct dn_syscall *call)
{
	(void)call;
	dn_host_restrict(DN_MODE_QUERIES);
	return DN_HAND_OVER;
}

static long tell_of_watch(struct dn_target *target, uint32_t mask)
{
	bool reads = mask & (IN_ACCESS | IN_OPEN | IN_CLOSE_NOWRITE);
	struct dn_question question = {
		.request = {.op = DN_OP_WATCH,
			    .flags = DN_WATCH_CHANGES | (reads ? DN_WATCH_READS : 0)}};

	return dn_node_ask(&target->found, &question);
}

static bool may_be_the_pools(const char *path, uint32_t mask)
{
	int flags = AT_STATX_DONT_SYNC | (mask & IN_DONT_FOLLOW ? AT_SYMLINK_NOFOLLOW : 0);
	struct statx found = {0};
	uint32_t generation;
	const struct dn_places *map = dn_places_get(&generation);

	if (dn_sys(SYS_statx, AT_FDCWD, path, flags, 0, &found) < 0)
		return true;
	for (uint32_t i = 0; i < map->count; i++)
		if (map->places[i].mount.dev_major == found.stx_dev_major &&
		    map->places[i].mount.dev_minor == found.stx_dev_minor)
			return true;
	return !dn_places_held(generation);
}

/* Once the service knows of a watch, it hands over whatever the watcher should hear of, whoever
 * makes the call. If we cannot tell it, this process at least leaves its changes to the kernel. */
long dn_note_inotify(const struct dn_syscall *call)
{
	const char *path = dn_pointer(call->args[1]);
	uint32_t mask = call->args[2];
	struct dn_target target;

	dn_make_real_quietly((int)call->args[0]);
	if (!path || !*path)
		return DN_HAND_OVER;

	bool is_ours = !dn_walk(AT_FDCWD, path, mask & IN_DONT_FOLLOW ? 0 : DN_WALK_FOLLOW, false,
				&target);

	/* The kernel cannot report the close of a file that it never saw opened. */
	if (is_ours)
		dn_make_all_real();
	dn_make_real_for_path(path);

	long result = dn_kernel_run(call);

	if (result >= 0 &&
	    (is_ours ? tell_of_watch(&target, mask) < 0 : may_be_the_pools(path, mask)))
		dn_note_watch(call);
	dn_target_release(&target);
	return result;
}

/* An io_uring opens, uses and closes descriptors without a system call. */
long dn_note_io_uring(const struct dn_syscall *call)
{
	(void)call;
	dn_host_lose_sight();
	return DN_HAND_OVER;
}

static void after_clone(long result)
{
	if (result) {
		dn_host_lower_gate();
		dn_places_doubt();
		return;
	}
	/* A signal handler may have been here first. */
	dn_lock();
	if (!dn_own.adopted)
		dn_host_adopt(NULL);
	dn_unlock();
}

static void after_context(long result)
{
	if (result >= 0 && dn_own.threaded)
		dn_host_restrict(DN_MODE_OFF);
	else if (result >= 0)
		dn_host_detach();
	dn_anchor_forget(AT_FDCWD);
	dn_host_lower_gate();
}

/* A placeholder is a socket, which can be neither opened nor walked through. */
static bool may_have_met_placeholder(const struct dn_syscall *call, long result)
{
	const char *path = dn_pointer(call->args[1]);
	const struct stat *plain = dn_pointer(call->args[2]);
	const struct statx *extended = dn_pointer(call->args[4]);

	if (result || call->number == SYS_openat)
		return result == -ENXIO || result == -ENOTDIR;
	return path && *path &&
	       S_ISSOCK(call->number == SYS_statx ? extended->stx_mode : plain->st_mode);
}

static long after_path(const struct dn_syscall *call, long result)
{
	if (!may_have_met_placeholder(call, result) || !dn_table_any_light())
		return result;
	dn_make_all_real();
	return dn_kernel_run(call);
}

long dn_front_after(const struct dn_syscall *call, long result)
{
	dn_server *server = dn_server_of(call->number);

	if (server == dn_serve_openat || server == dn_serve_fstatat || server == dn_serve_statx)
		return after_path(call, result);
	if (server == dn_note_clone)
		after_clone(result);
	else if (server == dn_note_exec)
		dn_host_lower_gate();
	else if (server == dn_note_context || server == dn_note_identity)
		after_context(result);
	else if (server == dn_note_chdir)
		dn_anchor_forget(AT_FDCWD);
	else if (server == dn_expose_taken)
		dn_announce_taken((int)result);
	else if (server == dn_note_limit)
		dn_host_read_limits();
	else
		dn_places_doubt();
	return result;
}
