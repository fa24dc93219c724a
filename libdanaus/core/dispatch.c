/* What is done about each system call. One that is not listed can do nothing with a file, and
 * changes nothing that the library depends on. docs/compatibility.md follows this table. */
#include "core/dispatch.h"

#include "core/borrow.h"
#include "core/host.h"
#include "core/locks.h"
#include "core/private.h"
#include "core/real.h"
#include "core/serve.h"
#include "core/trace.h"

struct rule {
	dn_server *server; /* or NULL: it always goes to the kernel */
	/* Before it goes there, what these arguments name is made real. */
	uint8_t descriptors;
	uint8_t paths;
	uint8_t traits;
};

enum {
	LOUD = 1,	  /* a quiet open does not allow what the kernel then does with them */
	ONLY_IF_OURS = 2, /* nothing is done if its descriptor is none of ours */
};

/* clang-format off */
#define ON_FD(server)     {server, A0, 0, ONLY_IF_OURS}
#define ON_ANY_FD(server) {server, A0, 0, 0}
#define ON_PATH(server)   {server, 0, A0, 0}
#define AT_PATH(server)   {server, A0, A1, 0}
#define ON_NONE(server)   {server, 0, 0, 0}

static const struct rule rules[DN_SYS_FIRST_UNKNOWN] = {
	/* Descriptors. */
	[SYS_openat] = AT_PATH(dn_serve_openat),
	[SYS_openat2] = AT_PATH(NULL),
	[SYS_close] = ON_NONE(dn_serve_close),
	[SYS_close_range] = ON_NONE(dn_serve_close_range),
	[SYS_dup] = ON_FD(dn_serve_dup),
	[SYS_dup3] = ON_ANY_FD(dn_serve_dup3),
	[SYS_fcntl] = ON_ANY_FD(dn_serve_fcntl),
	[SYS_ioctl] = ON_ANY_FD(dn_serve_ioctl),
	[SYS_flock] = ON_ANY_FD(dn_serve_flock),
	[SYS_name_to_handle_at] = AT_PATH(NULL),
	[SYS_open_by_handle_at] = ON_FD(NULL),

	/* Data. */
	[SYS_read] = ON_FD(dn_serve_read),
	[SYS_pread64] = ON_FD(dn_serve_pread),
	[SYS_readv] = ON_FD(dn_serve_readv),
	[SYS_preadv] = ON_FD(dn_serve_readv),
	[SYS_preadv2] = ON_FD(dn_serve_readv),
	[SYS_write] = ON_FD(dn_serve_write),
	[SYS_pwrite64] = ON_FD(dn_serve_write),
	[SYS_writev] = ON_FD(dn_serve_writev),
	[SYS_pwritev] = ON_FD(dn_serve_writev),
	[SYS_pwritev2] = ON_ANY_FD(dn_serve_writev),
	[SYS_lseek] = ON_FD(dn_serve_lseek),
	[SYS_getdents64] = ON_FD(dn_serve_getdents),
	[SYS_copy_file_range] = {dn_serve_copy_file_range, A0 | A2, 0, LOUD},
	[SYS_sendfile] = {dn_serve_sendfile, A0 | A1, 0, LOUD},
	[SYS_splice] = {NULL, A0 | A2, 0, LOUD},
	[SYS_tee] = {NULL, A0 | A1, 0, LOUD},
	[SYS_vmsplice] = {NULL, A0, 0, LOUD},
	[SYS_mmap] = ON_NONE(dn_expose_mmap),
	[SYS_io_submit] = ON_NONE(dn_expose_io_submit),
	[SYS_io_uring_setup] = ON_NONE(dn_note_io_uring),
	[SYS_io_uring_enter] = ON_NONE(dn_note_io_uring),
	[SYS_io_uring_register] = ON_NONE(dn_note_io_uring),

	/* Space and durability. */
	[SYS_truncate] = ON_PATH(dn_serve_truncate),
	[SYS_ftruncate] = ON_FD(dn_serve_ftruncate),
	[SYS_fallocate] = ON_FD(dn_serve_fallocate),
	[SYS_fsync] = ON_FD(dn_serve_fsync),
	[SYS_fdatasync] = ON_FD(dn_serve_fsync),
	[SYS_sync_file_range] = ON_FD(dn_serve_sync_file_range),
	[SYS_syncfs] = ON_ANY_FD(dn_serve_syncfs),
	[SYS_sync] = ON_NONE(dn_serve_sync),
	[SYS_fadvise64] = ON_FD(dn_serve_advice),
	[SYS_readahead] = ON_FD(dn_serve_advice),
	[SYS_statfs] = ON_PATH(dn_serve_statfs),
	[SYS_fstatfs] = ON_FD(dn_serve_fstatfs),
	[SYS_quotactl_fd] = ON_FD(NULL),
	[DN_SYS_CACHESTAT] = ON_FD(NULL),

	/* Attributes. */
	[SYS_fstat] = ON_FD(dn_serve_fstat),
	[SYS_newfstatat] = AT_PATH(dn_serve_fstatat),
	[SYS_statx] = AT_PATH(dn_serve_statx),
	[SYS_faccessat] = AT_PATH(dn_serve_access),
	[SYS_faccessat2] = AT_PATH(dn_serve_access),
	[SYS_readlinkat] = AT_PATH(dn_serve_readlinkat),
	[SYS_fchmod] = ON_FD(dn_serve_fchmod),
	[SYS_fchmodat] = AT_PATH(dn_serve_fchmodat),
	[DN_SYS_FCHMODAT2] = AT_PATH(dn_serve_fchmodat),
	[SYS_fchown] = ON_FD(dn_serve_fchown),
	[SYS_fchownat] = AT_PATH(dn_serve_fchownat),
	[SYS_utimensat] = AT_PATH(dn_serve_utimensat),
	[DN_SYS_FILE_GETATTR] = AT_PATH(NULL),
	[DN_SYS_FILE_SETATTR] = AT_PATH(NULL),

	[SYS_getxattr] = ON_PATH(dn_serve_getxattr),
	[SYS_lgetxattr] = ON_PATH(dn_serve_getxattr),
	[SYS_fgetxattr] = ON_FD(dn_serve_getxattr),
	[SYS_listxattr] = ON_PATH(dn_serve_listxattr),
	[SYS_llistxattr] = ON_PATH(dn_serve_listxattr),
	[SYS_flistxattr] = ON_FD(dn_serve_listxattr),
	[SYS_setxattr] = ON_PATH(dn_serve_setxattr),
	[SYS_lsetxattr] = ON_PATH(dn_serve_setxattr),
	[SYS_fsetxattr] = ON_FD(dn_serve_setxattr),
	[SYS_removexattr] = ON_PATH(dn_serve_removexattr),
	[SYS_lremovexattr] = ON_PATH(dn_serve_removexattr),
	[SYS_fremovexattr] = ON_FD(dn_serve_removexattr),
	[DN_SYS_GETXATTRAT] = AT_PATH(NULL),
	[DN_SYS_LISTXATTRAT] = AT_PATH(NULL),
	[DN_SYS_SETXATTRAT] = AT_PATH(NULL),
	[DN_SYS_REMOVEXATTRAT] = AT_PATH(NULL),

	/* Names. */
	[SYS_mkdirat] = AT_PATH(dn_serve_mkdirat),
	[SYS_mknodat] = AT_PATH(dn_serve_mknodat),
	[SYS_symlinkat] = {dn_serve_symlinkat, A1, A2, 0},
	[SYS_unlinkat] = AT_PATH(dn_serve_unlinkat),
	[SYS_linkat] = {dn_serve_linkat, A0 | A2, A1 | A3, 0},
	[SYS_renameat] = {dn_serve_renameat, A0 | A2, A1 | A3, 0},
	[SYS_renameat2] = {dn_serve_renameat, A0 | A2, A1 | A3, 0},

	/* Waiting and watching. */
	[SYS_ppoll] = ON_NONE(dn_expose_poll),
	[SYS_pselect6] = ON_NONE(dn_expose_select),
	[SYS_epoll_ctl] = {NULL, A0 | A2, 0, 0},
	[SYS_inotify_add_watch] = ON_NONE(dn_note_inotify),
	[SYS_fanotify_mark] = ON_NONE(dn_note_watch),

	/* No file suits these, but a placeholder would get another error. */
	[SYS_epoll_pwait] = ON_FD(NULL),
	[SYS_epoll_pwait2] = ON_FD(NULL),
	[SYS_timerfd_settime] = ON_FD(NULL),
	[SYS_timerfd_gettime] = ON_FD(NULL),
	[SYS_signalfd4] = ON_FD(NULL),
	[SYS_inotify_rm_watch] = ON_FD(NULL),
	[SYS_fsmount] = ON_FD(NULL),

	/* Sockets. */
	[SYS_sendmsg] = ON_ANY_FD(dn_expose_sendmsg),
	[SYS_sendmmsg] = ON_ANY_FD(dn_expose_sendmmsg),
	[SYS_bind] = ON_ANY_FD(dn_expose_address),
	[SYS_connect] = ON_ANY_FD(dn_expose_address),
	[SYS_sendto] = ON_FD(NULL),
	[SYS_recvfrom] = ON_FD(NULL),
	[SYS_recvmsg] = ON_FD(NULL),
	[SYS_getsockname] = ON_FD(NULL),
	[SYS_getpeername] = ON_FD(NULL),
	[SYS_getsockopt] = ON_FD(NULL),
	[SYS_setsockopt] = ON_FD(NULL),
	[SYS_shutdown] = ON_FD(NULL),
	[SYS_listen] = ON_FD(NULL),
	[SYS_accept] = ON_FD(NULL),
	[SYS_accept4] = ON_FD(NULL),
	[SYS_recvmmsg] = ON_FD(NULL),

	/* The process. */
	[SYS_clone] = ON_NONE(dn_note_clone),
	[SYS_clone3] = ON_NONE(dn_note_clone),
	[SYS_execve] = ON_PATH(dn_note_exec),
	[SYS_execveat] = AT_PATH(dn_note_exec),
	[SYS_wait4] = ON_NONE(dn_note_wait),
	[SYS_waitid] = ON_NONE(dn_note_wait),
	[SYS_tgkill] = ON_NONE(dn_note_signal),
	[SYS_chdir] = ON_PATH(dn_note_chdir),
	[SYS_fchdir] = ON_ANY_FD(dn_note_chdir),
	[SYS_umask] = ON_NONE(dn_note_umask),
	[SYS_setrlimit] = ON_NONE(dn_note_limit),
	[SYS_prlimit64] = ON_NONE(dn_note_limit),
	[SYS_mlockall] = ON_NONE(dn_note_mlockall),
	[SYS_setuid] = ON_NONE(dn_note_identity),
	[SYS_setgid] = ON_NONE(dn_note_identity),
	[SYS_setreuid] = ON_NONE(dn_note_identity),
	[SYS_setregid] = ON_NONE(dn_note_identity),
	[SYS_setresuid] = ON_NONE(dn_note_identity),
	[SYS_setresgid] = ON_NONE(dn_note_identity),
	[SYS_setfsuid] = ON_NONE(dn_note_identity),
	[SYS_setfsgid] = ON_NONE(dn_note_identity),
	[SYS_setgroups] = ON_NONE(dn_note_context),
	[SYS_capset] = ON_NONE(dn_note_context),
	[SYS_chroot] = ON_NONE(dn_note_context),
	[SYS_pivot_root] = ON_NONE(dn_note_context),
	[SYS_unshare] = ON_NONE(dn_note_context),
	[SYS_setns] = ON_NONE(dn_note_context),
	[SYS_prctl] = ON_NONE(dn_note_prctl),
	[SYS_seccomp] = ON_NONE(dn_note_seccomp),
	[SYS_landlock_restrict_self] = ON_NONE(dn_note_sandbox),
	[DN_SYS_LSM_SET_SELF_ATTR] = ON_NONE(dn_note_sandbox),

	/* Mounts. */
	[SYS_mount] = ON_NONE(dn_note_mount),
	[SYS_umount2] = ON_NONE(dn_note_mount),
	[SYS_move_mount] = ON_NONE(dn_note_mount),
	[SYS_mount_setattr] = ON_NONE(dn_note_mount),
	[SYS_fsconfig] = ON_NONE(dn_note_mount),
	[SYS_open_tree] = AT_PATH(NULL),
	[DN_SYS_OPEN_TREE_ATTR] = AT_PATH(NULL),
	[SYS_fspick] = AT_PATH(NULL),

	/* Rarities that take a file. */
	[SYS_finit_module] = {NULL, A0, 0, LOUD},
	[SYS_kexec_file_load] = {NULL, A0 | A1, 0, LOUD},
	[SYS_swapon] = ON_PATH(NULL),
	[SYS_acct] = ON_PATH(NULL),
	[SYS_kcmp] = ON_NONE(dn_expose_all),
	[SYS_pidfd_getfd] = ON_NONE(dn_expose_taken),
	[SYS_bpf] = ON_NONE(dn_expose_all),
	[SYS_landlock_add_rule] = ON_NONE(dn_expose_all),

#if defined(__x86_64__)
	/* The older calls that have no newer equivalent; preload/legacy.c translates the rest. */
	[SYS_getdents] = ON_FD(NULL),
	[SYS_epoll_wait] = ON_FD(NULL),
	[SYS_signalfd] = ON_FD(NULL),
	[SYS_utime] = ON_PATH(NULL),
	[SYS_utimes] = ON_PATH(NULL),
	[SYS_futimesat] = AT_PATH(NULL),
#endif
};
/* clang-format on */

static const struct rule *rule_of(long number)
{
	static const struct rule unknown = ON_NONE(dn_expose_all);

	return (unsigned long)number < DN_COUNT(rules) ? &rules[number] : &unknown;
}

dn_server *dn_server_of(long number)
{
	return rule_of(number)->server;
}

enum dn_want dn_front_wants(long number)
{
	const struct rule *rule = rule_of(number);

	if (rule->traits & ONLY_IF_OURS)
		return DN_WANT_IF_OURS;
	return rule->server || rule->descriptors || rule->paths ? DN_WANT_ALWAYS : DN_WANT_NEVER;
}

static const char *path_at(const struct dn_syscall *call, const struct rule *rule, int index)
{
	return rule->paths >> index & 1 ? dn_pointer(call->args[index]) : NULL;
}

/* Anybody's symbolic link may lead to a placeholder. For these calls it is cheaper to find that out
 * from the result; but an open that is watched so cannot be cancelled while it blocks. */
static bool is_checked_after(const struct dn_syscall *call)
{
	return call->number == SYS_newfstatat || call->number == SYS_statx ||
	       (call->number == SYS_openat && !dn_own.threaded);
}

/* Returns 0, or the error with which the call fails instead. */
static long make_ready(const struct dn_syscall *call, const struct rule *rule)
{
	/* So that the next such call need not come here. */
	if (rule->traits & ONLY_IF_OURS)
		dn_borrowed_settle((int)call->args[0]);
	for (unsigned rest = rule->descriptors; rest; rest &= rest - 1) {
		int index = __builtin_ctz(rest), fd = (int)call->args[index];

		if (rule->traits & LOUD)
			dn_make_real(fd);
		if (!dn_table_is_light(fd) && dn_likely(!dn_private_owns(fd)))
			continue;

		const char *path = path_at(call, rule, index + 1);
		long result = dn_private_owns(fd) ? -EBADF : 0;

		if (path && *path == '/')
			continue;
		if (result < 0 || (result = dn_make_real_quietly(fd)) < 0)
			return result;
	}
	for (unsigned rest = rule->paths; rest && dn_table_any_light(); rest &= rest - 1) {
		int index = __builtin_ctz(rest);
		bool has_dirfd = index && rule->descriptors >> (index - 1) & 1;
		const char *path = path_at(call, rule, index);

		dn_make_real_for_path(path);
		if (path && *path && !is_checked_after(call))
			dn_make_real_if_reached(has_dirfd ? (int)call->args[index - 1] : AT_FDCWD,
						path);
	}
	return 0;
}

/* What is still done when the library is off, or in a vfork child. The table cannot follow what
 * that does with a descriptor, so any that it uses is announced. */
static void stand_by(const struct dn_syscall *call, const struct rule *rule)
{
	if (rule->server == dn_note_sandbox || rule->server == dn_note_seccomp ||
	    rule->server == dn_note_prctl)
		rule->server(call);
	if (rule->server == dn_note_exec)
		dn_announce_all(true);
	for (unsigned rest = rule->descriptors; rest; rest &= rest - 1)
		dn_announce((int)call->args[__builtin_ctz(rest)]);
}

/* The service no longer serves this library, so the process goes on through FUSE alone. */
static long leave_to_fuse(const struct dn_syscall *call, long result)
{
	if (result == DN_HAND_OVER_THEN)
		return result;
	dn_host_restrict(DN_MODE_OFF);
	if (result != -ENOTCONN)
		return result;
	return call->number == SYS_close ? 0 : DN_HAND_OVER;
}

static inline enum dn_verdict follow(struct dn_syscall *call, const struct rule *rule)
{
	if (dn_unlikely(dn_host.mode == DN_MODE_OFF || dn_host_is_vfork_child())) {
		stand_by(call, rule);
		return call->number == SYS_pidfd_getfd ? DN_PASS_THEN : DN_PASS;
	}

	long result = rule->server ? rule->server(call) : DN_HAND_OVER;

	if (dn_unlikely(result < 0 && dn_session_is_refused()))
		result = leave_to_fuse(call, result);

	bool then = result == DN_HAND_OVER_THEN;

	if (result == DN_HAND_OVER || then) {
		result = make_ready(call, rule);
		if (!result && is_checked_after(call))
			then = dn_table_any_light();
		if (!result)
			return then ? DN_PASS_THEN : DN_PASS;
		if (then)
			dn_front_after(call, result);
	}
	call->number = result;
	return DN_ANSWERED;
}

static __attribute__((noinline)) enum dn_verdict follow_traced(struct dn_syscall *call)
{
	const struct rule *rule = rule_of(call->number);
	bool is_close = call->number == SYS_close;

	/* Calls that change the process are not traced, and a vfork child may touch nothing. */
	if (!rule->server || !(rule->descriptors || rule->paths || is_close) ||
	    dn_host.mode == DN_MODE_OFF || dn_host_is_vfork_child())
		return follow(call, rule);

	int fd = is_close ? (int)call->args[0] : -1;

	if (rule->descriptors)
		fd = (int)call->args[__builtin_ctz(rule->descriptors)];

	struct dn_trace trace = dn_trace_begin(
		call->number, fd,
		rule->paths ? path_at(call, rule, __builtin_ctz(rule->paths)) : NULL);
	uint8_t outer = dn_served;

	dn_served = 0;

	enum dn_verdict verdict = follow(call, rule);

	if (verdict == DN_ANSWERED)
		dn_trace_end(&trace, call->number, dn_served);
	dn_served = outer;
	return verdict;
}

enum dn_verdict dn_front_dispatch(struct dn_syscall *call)
{
	if (dn_unlikely(dn_trace_may_be_wanted()))
		return follow_traced(call);
	return follow(call, rule_of(call->number));
}

enum dn_verdict dn_front_decline(struct dn_syscall *call)
{
	const struct rule *rule = rule_of(call->number);

	return follow(call, &(struct rule){NULL, rule->descriptors, rule->paths, LOUD});
}
