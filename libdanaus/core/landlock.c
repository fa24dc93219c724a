/* The kernel does not tell a process of its domain, but two things give one away: from inside it no
 * process outside can be inspected, and fewer layers of rules can be added than the kernel allows.
 */
#include "core/landlock.h"

#include <linux/landlock.h>
#include <linux/sched.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include "core/kernel.h"

enum {
	LAYERS_MAX = 16
};

/* The first two are exit statuses as well. */
enum finding {
	FREE,
	CONFINED,
	UNKNOWN,
};

static bool can_inspect_pool(int socket)
{
	struct ucred peer = {0};
	socklen_t size = sizeof(peer);
	size_t ignored[2];

	/* The pid is 0 from inside a container. */
	dn_sys(SYS_getsockopt, socket, SOL_SOCKET, SO_PEERCRED, &peer, &size);
	return peer.pid && dn_sys(SYS_get_robust_list, peer.pid, &ignored[0], &ignored[1]) == 0;
}

static enum finding count_layers(void)
{
	const uint64_t handled = LANDLOCK_ACCESS_FS_MAKE_BLOCK;
	long rules = dn_sys(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0);
	long result = rules < 0 ? rules : dn_sys(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1);

	for (int layer = 0; layer < LAYERS_MAX && !result; layer++)
		result = dn_sys(SYS_landlock_restrict_self, rules, 0);
	if (rules >= 0)
		dn_sys(SYS_close, rules);
	if (result == -EMFILE || result == -ENFILE || result == -ENOMEM)
		return UNKNOWN;
	/* Any other refusal is that of a kernel, or a container runtime, that has no Landlock. */
	return result == -E2BIG ? CONFINED : FREE;
}

static __attribute__((noinline, noreturn)) void be_the_probe(void)
{
	/* A seccomp filter may kill it, and with this limit not even a pipe gets the core. */
	dn_sys(SYS_prlimit64, 0, RLIMIT_CORE, (&(struct rlimit){1, 1}), NULL);
	for (;;)
		dn_sys(SYS_exit, count_layers());
}

/* The child runs on our stack, beneath this frame, and sends no signal when it ends. */
static __attribute__((noinline)) long start_probe(long flags)
{
	long pid = dn_sys(SYS_clone, flags | CLONE_VFORK | CLONE_FILES | CLONE_FS | CLONE_UNTRACED);

	if (!pid)
		be_the_probe();
	return pid;
}

/* Before Linux 5.16, a process that a filter kills takes along all that share its memory. */
static bool may_share_memory(void)
{
	struct utsname names = {0};

	dn_sys(SYS_uname, &names);
	return strncmp(names.release, "5.", 2) ||
	       (names.release[2] == '1' && names.release[3] > '5');
}

/* In a new pid namespace the first child is init, and its end would be the namespace's. */
static bool children_go_elsewhere(void)
{
	struct stat own = {0}, theirs = {0};

	dn_sys(SYS_newfstatat, AT_FDCWD, "/proc/thread-self/ns/pid", &own, 0);
	dn_sys(SYS_newfstatat, AT_FDCWD, "/proc/thread-self/ns/pid_for_children", &theirs, 0);
	return own.st_ino != theirs.st_ino;
}

static enum finding probe(void)
{
	int status = 0;

	if (children_go_elsewhere())
		return UNKNOWN;

	long pid = start_probe(may_share_memory() ? CLONE_VM : 0);

	if (pid < 0 || dn_sys(SYS_wait4, pid, &status, __WCLONE, NULL) != pid)
		return UNKNOWN;
	if (WIFEXITED(status))
		return WEXITSTATUS(status);
	return WTERMSIG(status) == SIGSYS ? FREE : UNKNOWN;
}

bool dn_landlock_may_apply(int socket)
{
	/* It holds for a forked child too. Rules that the process adds itself pass through us. */
	static enum finding finding = UNKNOWN;

	if (finding == UNKNOWN)
		finding = can_inspect_pool(socket) ? FREE : probe();
	return finding != FREE;
}
