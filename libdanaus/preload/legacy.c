#include "preload/legacy.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <signal.h>
#include <sys/syscall.h>

#include "common/util.h"

/* An argument is one of the original's, or else this constant. */
enum {
	ARG0 = 1,
	ARG1,
	ARG2,
	ARG3,
	CWD = AT_FDCWD,
};

struct translation {
	short number; /* never 0, which is read */
	short args[5];
};

static const struct translation translations[] = {
#if defined(__x86_64__)
	[SYS_open] = {SYS_openat, {CWD, ARG0, ARG1, ARG2}},
	[SYS_creat] = {SYS_openat, {CWD, ARG0, O_CREAT | O_WRONLY | O_TRUNC, ARG1}},
	[SYS_stat] = {SYS_newfstatat, {CWD, ARG0, ARG1}},
	[SYS_lstat] = {SYS_newfstatat, {CWD, ARG0, ARG1, AT_SYMLINK_NOFOLLOW}},
	[SYS_access] = {SYS_faccessat, {CWD, ARG0, ARG1}},
	[SYS_readlink] = {SYS_readlinkat, {CWD, ARG0, ARG1, ARG2}},
	[SYS_chmod] = {SYS_fchmodat, {CWD, ARG0, ARG1}},
	[SYS_chown] = {SYS_fchownat, {CWD, ARG0, ARG1, ARG2}},
	[SYS_lchown] = {SYS_fchownat, {CWD, ARG0, ARG1, ARG2, AT_SYMLINK_NOFOLLOW}},
	[SYS_mkdir] = {SYS_mkdirat, {CWD, ARG0, ARG1}},
	[SYS_mknod] = {SYS_mknodat, {CWD, ARG0, ARG1, ARG2}},
	[SYS_symlink] = {SYS_symlinkat, {ARG0, CWD, ARG1}},
	[SYS_link] = {SYS_linkat, {CWD, ARG0, CWD, ARG1}},
	[SYS_unlink] = {SYS_unlinkat, {CWD, ARG0}},
	[SYS_rmdir] = {SYS_unlinkat, {CWD, ARG0, AT_REMOVEDIR}},
	[SYS_rename] = {SYS_renameat, {CWD, ARG0, CWD, ARG1}},
	[SYS_dup2] = {SYS_dup3, {ARG0, ARG1}},
	/* These are never answered, so only the arguments that the driver reads are given. */
	[SYS_poll] = {SYS_ppoll, {ARG0, ARG1}},
	[SYS_select] = {SYS_pselect6, {ARG0, ARG1, ARG2, ARG3}},
	[SYS_fork] = {SYS_clone, {SIGCHLD}},
	[SYS_vfork] = {SYS_clone, {CLONE_VM | CLONE_VFORK | SIGCHLD}},
#endif
	[SYS_read] = {0},
};

static bool is_legacy(long number)
{
	return (unsigned long)number < DN_COUNT(translations) && translations[number].number;
}

int dn_legacy_origin(long number, int index)
{
	return is_legacy(number) ? translations[number].args[index] - ARG0 : index;
}

void dn_legacy_translate(const struct dn_syscall *call, struct dn_syscall *modern)
{
	if (!is_legacy(call->number)) {
		*modern = *call;
		return;
	}

	const struct translation *translation = &translations[call->number];

	modern->number = translation->number;
	modern->args[5] = 0;
	for (size_t i = 0; i < DN_COUNT(translation->args); i++) {
		int source = translation->args[i];

		modern->args[i] =
			source >= ARG0 && source <= ARG3 ? call->args[source - ARG0] : source;
	}
	/* Unlike dup3, dup2 onto itself succeeds: the kernel can do that with a placeholder. */
	if (modern->number == SYS_dup3 && (int)modern->args[0] == (int)modern->args[1])
		modern->number = SYS_getpid;
}
