/* The preload library: it joins the hook to the front driver. */
#include <string.h>

#include "core/borrow.h"
#include "core/dispatch.h"
#include "core/explain.h"
#include "core/host.h"
#include "core/kernel.h"
#include "core/private.h"
#include "core/session.h"
#include "preload/callers.h"
#include "preload/filter.h"
#include "preload/legacy.h"
#include "preload/screen.h"

uint8_t dn_dispatch_wanted[DN_SYSCALLS_MAX];

static bool is_filtered; /* by seccomp, from the start */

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

static enum dn_verdict serve(const struct dn_syscall *call, struct dn_syscall *modern)
{
	if (dn_unlikely(is_filtered) && dn_host.mode != DN_MODE_OFF &&
	    !dn_filter_allows(call, modern))
		return dn_front_decline(modern);
	if (dn_unlikely(call->number == SYS_tgkill) && (int)call->args[2] == DN_SIGCANCEL)
		dn_callers_suspect();
	return dn_front_dispatch(modern);
}

enum dn_verdict dn_dispatch(struct dn_syscall *call)
{
	struct dn_syscall modern;
	uintptr_t mark;

	if (dn_host.sees_all_calls && dn_host.mode != DN_MODE_OFF &&
	    dn_unlikely(dn_hook_objects_changed()))
		look_for_foreign_syscalls();
	dn_legacy_translate(call, &modern);

	/* When it is off, a filter may forbid the calls that this needs. */
	struct dn_caller *caller = dn_host.mode == DN_MODE_OFF ? NULL : dn_caller_enter(&mark);
	uint64_t blocked = must_defer_cancellation(modern.number)
				   ? dn_signals_block(1UL << (DN_SIGCANCEL - 1))
				   : 0;
	enum dn_verdict verdict = serve(call, &modern);

	dn_caller_leave(caller);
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

/* The C library loads modules of its own without passing through our dlopen. */
static bool searches_through_descriptors(void)
{
	for (const char *at = dn_hook_getenv("LD_LIBRARY_PATH"); at && *at; at++)
		if (!strncmp(at, "/fd/", 4))
			return true;
	return false;
}

static bool install(void)
{
	int socket = dn_session_connect();

	is_filtered = dn_filter_is_present();
	for (long number = 0; socket >= 0 && number < DN_SYSCALLS_MAX; number++) {
		struct dn_syscall call = {number, {0, 1}}, modern;

		dn_legacy_translate(&call, &modern);
		dn_dispatch_wanted[number] = dn_front_wants(modern.number);
	}
	if (socket < 0 || dn_hook_install(socket) < 0)
		return false;
	if (dn_hook_foreign_syscalls(socket))
		dn_host_lose_sight();
	if (searches_through_descriptors())
		dn_host_restrict(DN_MODE_QUERIES);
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
