/* The preload library: it joins the hook to the front driver. */
#include "core/borrow.h"
#include "core/dispatch.h"
#include "core/explain.h"
#include "core/host.h"
#include "core/kernel.h"
#include "core/private.h"
#include "core/session.h"
#include "preload/legacy.h"

uint8_t dn_dispatch_wanted[DN_SYSCALLS_MAX];

static __attribute__((noinline)) void look_for_foreign_syscalls(void)
{
	if (dn_host_is_vfork_child())
		return;
	dn_lock();
	if (!dn_own.adopted)
		dn_host_adopt(NULL);
	dn_session_check();
	if (dn_hook_foreign_syscalls(dn_session_connect()))
		dn_host_lose_sight();
	dn_unlock();
}

/* glibc may cancel a thread at any instruction of ours, and it would take a request buffer and an
 * open file with it. Locks are left out, because a wait for one must stay open to cancellation. */
static bool must_defer_cancellation(long number)
{
	return dn_unlikely(dn_host.cancels_threads) && dn_session_is_attached() &&
	       number != SYS_fcntl;
}

/* Reads and writes of pipes, sockets and the host's files are most of the calls that are not ours,
 * so they take a short cut. */
static bool is_others_transfer(const struct dn_syscall *call)
{
	int fd = (int)call->args[0];

	switch (call->number) {
	case SYS_read:
	case SYS_write:
	case SYS_pread64:
	case SYS_pwrite64:
	case SYS_readv:
	case SYS_writev:
	case SYS_recvfrom:
	case SYS_sendto:
		return !dn_table_is_light(fd) && dn_borrowed_excludes(fd) && !dn_private_owns(fd);
	default:
		return false;
	}
}

enum dn_verdict dn_dispatch(struct dn_syscall *call)
{
	struct dn_syscall modern;

	if (dn_host.sees_all_calls && dn_host.mode != DN_MODE_OFF &&
	    dn_unlikely(dn_hook_objects_changed()))
		look_for_foreign_syscalls();
	if (is_others_transfer(call))
		return DN_PASS;
	dn_legacy_translate(call, &modern);

	uint64_t blocked = must_defer_cancellation(modern.number)
				   ? dn_signals_block(1UL << (DN_SIGCANCEL - 1))
				   : 0;
	enum dn_verdict verdict = dn_front_dispatch(&modern);

	dn_signals_unblock(blocked);
	if (verdict == DN_ANSWERED)
		call->number = modern.number;
	return verdict;
}

long dn_dispatch_after(const struct dn_syscall *call, long result)
{
	struct dn_syscall modern;

	dn_legacy_translate(call, &modern);
	return dn_front_after(&modern, result);
}

static bool install(void)
{
	int socket = dn_session_connect();

	for (long number = 0; socket >= 0 && number < DN_SYSCALLS_MAX; number++) {
		struct dn_syscall call = {number, {0, 1}}, modern;

		dn_legacy_translate(&call, &modern);
		dn_dispatch_wanted[number] = dn_front_wants(modern.number);
	}
	if (socket < 0 || dn_hook_install(socket) < 0)
		return false;
	if (dn_hook_foreign_syscalls(socket))
		dn_host_lose_sight();
	return true;
}

/* It is the only thread, or else the hook refuses; so it goes without the lock. */
static __attribute__((constructor)) void start(void)
{
	dn_explain_to(dn_hook_getenv(DN_LOG_VARIABLE));
	if (!dn_host_start(dn_hook_getenv(DN_SOCKET_VARIABLE), false) || install())
		return;
	dn_host.mode = DN_MODE_OFF;
	dn_private_close(DN_PRIVATE_SOCKET);
}
