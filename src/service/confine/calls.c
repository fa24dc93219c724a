/* seccomp: which system calls the service may make.
 *
 * Any other gives ENOSYS rather than ending the process, so that a newer C library falls back to
 * the calls that we know. The filter cannot look inside clone3(), which goes that way too.
 */
#include <errno.h>
#include <sched.h>
#include <seccomp.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/util.h"
#include "service/confine/internal.h"

static const char always[] =
	/* Memory */
	"brk get_mempolicy madvise mbind membarrier memfd_create mincore mmap mprotect mremap "
	"msync "
	"munmap shmat shmctl shmdt shmget "
	/* Threads, signals and time */
	"clock_getres clock_gettime clock_nanosleep exit exit_group futex gettimeofday nanosleep "
	"pause restart_syscall rseq rt_sigaction rt_sigpending rt_sigprocmask rt_sigreturn "
	"rt_sigsuspend rt_sigtimedwait sched_getaffinity sched_setaffinity sched_yield "
	"set_robust_list sigaltstack time "
	/* Questions */
	"getcpu getcwd getegid geteuid getgid getgroups getpid getppid getrandom getrlimit "
	"getrusage "
	"gettid getuid pidfd_open sysinfo uname "
	/* Descriptors */
	"close close_range dup dup2 dup3 epoll_create epoll_create1 epoll_ctl epoll_pwait "
	"epoll_wait "
	"eventfd2 fcntl flock inotify_add_watch inotify_init1 inotify_rm_watch "
	"pipe pipe2 poll ppoll pselect6 select timerfd_create timerfd_settime "
	"accept accept4 getpeername getsockname getsockopt recvfrom recvmsg sendmsg sendto "
	"setsockopt shutdown socketpair "
	/* Files, as far as Landlock allows */
	"access copy_file_range faccessat faccessat2 fadvise64 fallocate fdatasync fstat fstatfs "
	"fsync ftruncate getdents64 lseek lstat newfstatat open openat pread64 preadv preadv2 "
	"pwrite64 pwritev pwritev2 read readlink readlinkat readv rename renameat renameat2 "
	"sendfile "
	"splice stat statfs statx umask unlink unlinkat write writev";

/* Landlock governs few of these. Nor does it govern open_by_handle_at(), which reaches all of a
 * filesystem: without that, the dir libservice finds files by name. */
static const char for_dir[] =
	"chmod fchmod fchmodat fchownat getxattr io_uring_enter io_uring_register io_uring_setup "
	"linkat listxattr mkdirat mknodat name_to_handle_at removexattr setxattr symlinkat "
	"sync sync_file_range syncfs utimensat";

static const char for_ceph[] = "bind connect listen sendmmsg";

#define NAMESPACES                                                                                 \
	(CLONE_NEWCGROUP | CLONE_NEWIPC | CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWPID |              \
	 CLONE_NEWUSER | CLONE_NEWUTS)
#define IOCTL_TYPE_MASK 0xff00
#define IOCTL_TYPE_FUSE 0xe500

/* A call that is allowed if an argument, masked, has a value. */
struct condition {
	int call;
	unsigned argument;
	uint64_t mask, value;
};

static int names_allow(scmp_filter_ctx filter, const char *names)
{
	int status = 0;

	for (size_t length; !status && (length = strcspn(names, " "));
	     names += strspn(names, " ")) {
		char name[32] = "";
		int call = seccomp_syscall_resolve_name(memcpy(name, names, length));

		/* Some exist only on some architectures. */
		status = call < 0 ? 0 : seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 0);
		names += length;
	}
	return status;
}

static int conditions_allow(scmp_filter_ctx filter, const struct condition *each, size_t count)
{
	int status = 0;

	for (; !status && count--; each++)
		status = seccomp_rule_add(
			filter, SCMP_ACT_ALLOW, each->call, 1,
			SCMP_CMP(each->argument, SCMP_CMP_MASKED_EQ, each->mask, each->value));
	return status;
}

static int rules_add(scmp_filter_ctx filter, const struct dn_confinement *confinement)
{
	const struct condition general[] = {
		{SCMP_SYS(clone), 0, CLONE_THREAD | NAMESPACES, CLONE_THREAD},
		{SCMP_SYS(kill), 0, UINT32_MAX, (uint64_t)getpid()},
		{SCMP_SYS(tgkill), 0, UINT32_MAX, (uint64_t)getpid()},
		{SCMP_SYS(prlimit64), 2, UINT64_MAX, 0},
		{SCMP_SYS(prctl), 0, UINT32_MAX, PR_GET_NAME},
		{SCMP_SYS(prctl), 0, UINT32_MAX, PR_SET_NAME},
		{SCMP_SYS(ioctl), 1, UINT32_MAX, FIONREAD},
		{SCMP_SYS(ioctl), 1, IOCTL_TYPE_MASK, IOCTL_TYPE_FUSE},
	};
	static const struct condition sockets[] = {
		{SCMP_SYS(socket), 0, UINT32_MAX, AF_INET},
		{SCMP_SYS(socket), 0, UINT32_MAX, AF_INET6},
		{SCMP_SYS(socket), 0, UINT32_MAX, AF_NETLINK},
		{SCMP_SYS(socket), 0, UINT32_MAX, AF_UNIX},
	};
	int status =
		names_allow(filter, always) ?: conditions_allow(filter, general, DN_COUNT(general));

	if (!status && confinement->dir)
		status = names_allow(filter, for_dir);
	if (!status && confinement->ceph)
		status = names_allow(filter, for_ceph)
				 ?: conditions_allow(filter, sockets, DN_COUNT(sockets));
	return status;
}

int confine_calls_enter(const struct dn_confinement *confinement)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));

	if (!filter)
		return -ENOSYS;
	/* Wishes, which an older library or kernel may refuse: the kernel's own errno, a tree of
	 * comparisons, and no slowing of speculation on the filter's account. */
	seccomp_attr_set(filter, SCMP_FLTATR_API_SYSRAWRC, 1);
	seccomp_attr_set(filter, SCMP_FLTATR_CTL_OPTIMIZE, 2);
	seccomp_attr_set(filter, SCMP_FLTATR_CTL_SSB, 1);

	int status = rules_add(filter, confinement) ?: seccomp_load(filter);

	seccomp_release(filter);
	return status;
}
