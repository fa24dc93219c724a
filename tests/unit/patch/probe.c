/* A preload library with the real hook, and a dispatcher that only counts. */
#include "probe.h"

#include <string.h>

#include "ring/sys.h"

uint8_t dn_dispatch_wanted[DN_SYSCALLS_MAX];

static int plan_socket;

static int install(void)
{
	return dn_hook_install(plan_socket);
}

static bool foreign_syscalls(void)
{
	return dn_hook_foreign_syscalls(plan_socket);
}

__attribute__((visibility("default"))) struct probe probe = {
	.install = install,
	.foreign_syscalls = foreign_syscalls,
	.objects_changed = dn_hook_objects_changed,
	.getenv = dn_hook_getenv,
	.clock_gettime = dn_hook_clock_gettime,
	.wanted = dn_dispatch_wanted,
};

_Static_assert(PROBE_IGNORED_FD == 11, "it is spelt out below");

__asm__(".text\n"
	".globl dn_dispatch_concerns\n"
	"dn_dispatch_concerns: .cfi_startproc\n"
	"lea -11(%rdi), %eax\n"
	"ret\n"
	".cfi_endproc");

static bool starts_process(long number)
{
	return number == SYS_fork || number == SYS_vfork || number == SYS_clone ||
	       number == SYS_clone3;
}

enum dn_verdict dn_dispatch(struct dn_syscall *call)
{
	probe.calls[call->number]++;
	if (probe.dispatch)
		return probe.dispatch(call);
	return starts_process(call->number) ? DN_PASS_THEN : DN_PASS;
}

long dn_dispatch_after(const struct dn_syscall *call, long result)
{
	probe.returns[call->number]++;
	return probe.after ? probe.after(call, result) : result;
}

__attribute__((constructor)) static void start(void)
{
	for (const char *digit = dn_hook_getenv(PROBE_SOCKET_VARIABLE); digit && *digit; digit++)
		plan_socket = plan_socket * 10 + *digit - '0';
	memset(dn_dispatch_wanted, 1, sizeof(dn_dispatch_wanted));
	dn_dispatch_wanted[SYS_futex] = dn_dispatch_wanted[SYS_getppid] = 0;
	if (dn_hook_getenv(PROBE_LATE_VARIABLE))
		return;
	if (install() < 0)
		dn_sys(SYS_exit_group, PROBE_NOT_INSTALLED);
	if (dn_hook_getenv(PROBE_FOREIGN_VARIABLE))
		dn_sys(SYS_exit_group, foreign_syscalls());
}
