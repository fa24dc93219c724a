/* Carrying out the dispatcher's verdict.
 *
 * A call goes back to its own syscall instruction whenever it can. It is made from here when we
 * must see the result, or when its arguments were changed, because the code around the site may
 * rely on the kernel leaving those registers alone.
 */
#include <errno.h>
#include <linux/sched.h>
#include <stddef.h>

#include "common/util.h"
#include "preload/hook_entry.h"
#include "preload/hook_process.h"
#include "ring/sys.h"

#ifdef __x86_64__

_Static_assert(sizeof(struct dn_slot) == DN_SLOT_BYTES &&
		       offsetof(struct dn_slot, origins) == DN_SLOT_ORIGINS &&
		       offsetof(struct dn_slot, window) == DN_SLOT_WINDOW &&
		       DN_PLAN_SITES_MAX == DN_SLOTS,
	       "the unwind rule matches the slots");
_Static_assert(offsetof(struct dn_frame, call.args) == DN_FRAME_ARGS &&
		       offsetof(struct dn_frame, resume) == DN_FRAME_RESUME &&
		       offsetof(struct dn_frame, skip) == DN_FRAME_EXTRA &&
		       DN_SYSCALLS_MAX == DN_WANTED_BYTES && DN_WANT_ALWAYS == DN_WANTED_ALWAYS &&
		       DN_SYSCALL_BYTES == DN_SKIP_PLAIN &&
		       DN_RECHECK_BYTES + DN_SYSCALL_BYTES == DN_SKIP_RECHECK,
	       "the entry point matches the frame");

/* The gates are shared out among these calls in turn. */
static const long gate_numbers[] = {SYS_vfork, SYS_clone, SYS_clone3};

struct dn_gate dn_hook_gates[DN_GATES];

/* Whether the call would not return to an intact copy of our frame in both parent and child. */
static bool needs_gate(const struct dn_syscall *call)
{
	const struct clone_args *args = dn_pointer(call->args[0]);

	switch (call->number) {
	case SYS_vfork:
		return true;
	case SYS_clone:
		return call->args[0] & CLONE_VM || call->args[1];
	case SYS_clone3:
		/* Programs probe for clone3 with arguments that the kernel rejects unread. */
		return args && call->args[1] >= CLONE_ARGS_SIZE_VER0 &&
		       (args->flags & CLONE_VM || args->stack);
	default:
		return false;
	}
}

/* Returns the code of the gate for this call and site, or 0. A library has two sites or so for
 * each. */
static uintptr_t find_gate(long number, uintptr_t resume)
{
	for (size_t i = 0; i < DN_GATES; i++) {
		uintptr_t owner = 0;

		if (gate_numbers[i % DN_COUNT(gate_numbers)] != number)
			continue;
		if (atomic_compare_exchange_strong(&dn_hook_gates[i].resume, &owner, resume) ||
		    owner == resume)
			return (uintptr_t)dn_hook_gate_code[i];
	}
	return 0;
}

static void answer(struct dn_frame *frame, long result)
{
	frame->call.number = result;
	frame->resume += frame->skip;
}

static void pass_through_gate(struct dn_frame *frame, const struct dn_syscall *call)
{
	uintptr_t gate = find_gate(call->number, frame->resume + frame->skip);

	if (!gate) {
		answer(frame, dn_dispatch_after(call, -EAGAIN));
		return;
	}
	frame->call = *call;
	frame->resume = gate;
}

static long make_call(const struct dn_syscall *call)
{
	const long *args = call->args;

	return dn_sys6(call->number, args[0], args[1], args[2], args[3], args[4], args[5]);
}

/* The frame was stored a word at a time, and a wider load would have to wait for those stores. */
#define BY_WORDS(word) (*(const volatile long *)&(word))

static bool same_arguments(const struct dn_syscall *a, const struct dn_syscall *b)
{
	long difference = 0;

#pragma GCC unroll 6
	for (size_t i = 0; i < DN_COUNT(a->args); i++)
		difference |= BY_WORDS(a->args[i]) ^ BY_WORDS(b->args[i]);
	return !difference;
}

void dn_hook_call(struct dn_frame *frame)
{
	long number = (int)frame->call.number; /* the kernel ignores the upper half */
	struct dn_syscall call;

	call.number = number;
#pragma GCC unroll 6
	for (size_t i = 0; i < DN_COUNT(call.args); i++)
		call.args[i] = BY_WORDS(frame->call.args[i]);

	enum dn_verdict verdict = dn_dispatch(&call);

	if (verdict == DN_ANSWERED) {
		answer(frame, call.number);
		return;
	}
	if (verdict == DN_PASS && same_arguments(&call, &frame->call))
		return;
	call.number = number;
	if (verdict == DN_PASS_THEN && needs_gate(&call))
		pass_through_gate(frame, &call);
	else if (verdict == DN_PASS_THEN)
		answer(frame, dn_dispatch_after(&call, make_call(&call)));
	else if (frame->skip == DN_SKIP_RECHECK || needs_gate(&call))
		frame->call = call; /* these must run in place, and their code keeps no argument */
	else
		answer(frame, make_call(&call));
}

void dn_hook_return(struct dn_frame *frame)
{
	struct dn_syscall call = frame->call;

	call.number = gate_numbers[(frame->gate - dn_hook_gates) % DN_COUNT(gate_numbers)];
	frame->call.number = dn_dispatch_after(&call, frame->call.number);
}

#endif
