/* Each thread shows whether it is in a call. While none is, a file that is still held but has no
 * descriptor can be held only by a call that was abandoned, and is closed.
 *
 * A handler that switches stacks can make a live call seem abandoned. So the file's entry is never
 * reused, and the worst that befalls that call is EBADF, on a descriptor that has been closed.
 */
#include "preload/callers.h"

#include "core/host.h"
#include "core/kernel.h"
#include "core/table.h"

enum {
	/* The kernel puts more than this between a handler and what it interrupts. */
	SIGNAL_FRAME_BYTES = 512,
	CALLS_PER_RETRY = 64,
};

static _Thread_local struct dn_caller *mine __attribute__((tls_model("initial-exec")));

static _Atomic bool is_suspected; /* some file may have a reference too many */
static _Atomic bool is_sweep_due;
static _Atomic bool has_lost_count; /* a thread found no room */

void dn_callers_suspect(void)
{
	is_suspected = true;
	dn_table_note_shrinking();
}

/* The kernel drops a thread's robust list before it lets others join it, and its id only later. */
static bool lacks_robust_list(int thread)
{
	uintptr_t head = 1, size;

	return dn_sys(SYS_get_robust_list, thread, &head, &size) == 0 && !head;
}

/* A thread whose storage this one has inherited is gone, and so is its call. */
static __attribute__((noinline)) struct dn_caller *enrol(void)
{
	if (has_lost_count || dn_host_is_vfork_child())
		return NULL;
	for (struct dn_caller *caller = dn_own.callers; caller < dn_own.callers + DN_CALLERS_MAX;
	     caller++) {
		void *owner = caller->owner;

		if (owner ? owner != &mine
			  : !atomic_compare_exchange_strong(&caller->owner, &owner, &mine))
			continue;
		caller->thread = (int)dn_sys(SYS_gettid);
		caller->has_robust_list = dn_host.has_had_threads && !lacks_robust_list(0);
		if (atomic_exchange(&caller->mark, NULL))
			dn_callers_suspect();
		return mine = caller;
	}
	has_lost_count = true;
	return NULL;
}

/* Whether we are in a handler that has interrupted the call with the mark outer. */
static __attribute__((noinline)) bool is_within(const uintptr_t *outer, const uintptr_t *mark)
{
	stack_t stack = {0};
	uintptr_t held = 0;

	dn_sys(SYS_sigaltstack, NULL, &stack);
	if (!(stack.ss_flags & SS_ONSTACK) &&
	    (uintptr_t)mark + SIGNAL_FRAME_BYTES > (uintptr_t)outer)
		return false;
	/* That stack may have been freed. */
	return dn_hook_peek(&held, (uintptr_t)outer, sizeof(held)) == 0 &&
	       held == ~(uintptr_t)outer;
}

struct dn_caller *dn_caller_enter(uintptr_t *mark)
{
	struct dn_caller *caller = mine;

	/* After a fork the entry is blank, or another thread's. */
	if (dn_unlikely(!caller || caller->owner != &mine) && !(caller = enrol()))
		return NULL;

	const uintptr_t *outer = caller->mark;

	if (dn_unlikely(outer)) {
		if (is_within(outer, mark))
			return NULL;
		dn_callers_suspect();
	}
	*mark = ~(uintptr_t)mark;
	/* Whatever the call does to the table is a release, so a sweep that sees any of it also
	 * sees these. */
	atomic_store_explicit(&caller->mark, mark, memory_order_release);
	atomic_store_explicit(&caller->calls, caller->calls + 1, memory_order_release);
	return caller;
}

static bool is_in_call(struct dn_caller *caller)
{
	return caller->mark && !(caller->has_robust_list && lacks_robust_list(caller->thread)) &&
	       dn_sys(SYS_tgkill, dn_sys(SYS_getpid), caller->thread, 0) != -ESRCH;
}

/* Returns how many calls have been begun, or -1 if one is under way. */
static int64_t count_calls(void)
{
	int64_t count = 0;

	for (size_t i = 0; i < DN_CALLERS_MAX && dn_own.callers[i].owner; i++) {
		count += dn_own.callers[i].calls;
		if (is_in_call(&dn_own.callers[i]))
			return -1;
	}
	return has_lost_count ? -1 : count;
}

static __attribute__((noinline)) void sweep(void)
{
	int64_t calls = count_calls();

	is_sweep_due = true;
	if (calls < 0 || dn_host_is_vfork_child() || !dn_try_lock())
		return;
	/* Or a forked child would release its parent's files. */
	if (!dn_own.adopted)
		dn_host_adopt(NULL);
	is_suspected = is_sweep_due = false;

	bool has_surplus = dn_table_find_orphans();

	if (count_calls() == calls)
		dn_table_release_orphans();
	else
		dn_callers_suspect();
	if (has_surplus)
		is_suspected = true;
	dn_unlock();
}

void dn_caller_leave(struct dn_caller *caller)
{
	if (!caller)
		return;
	/* Pairs with the load in is_in_call(): the call has finished with the table. */
	atomic_store_explicit(&caller->mark, NULL, memory_order_release);
	if (dn_unlikely(is_suspected) &&
	    (dn_table_has_shrunk() || (is_sweep_due && caller->calls % CALLS_PER_RETRY == 0)))
		sweep();
}
