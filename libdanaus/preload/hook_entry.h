/* The layouts that hook_entry.S shares with C. hook_call.c checks them. */
#pragma once

#define DN_SLOT_BYTES 64
#define DN_SLOT_ORIGINS 30
#define DN_SLOT_WINDOW 60
#define DN_SLOTS 2048

#define DN_GATE_BYTES 16
#define DN_GATES 32

#define DN_FRAME_RAX 0
#define DN_FRAME_ARGS 8
#define DN_FRAME_RESUME 56
#define DN_FRAME_EXTRA 64
#define DN_FRAME_FLAGS 72
#define DN_FRAME_RBP 80
#define DN_FRAME_BYTES 88

#define DN_WANTED_BYTES 512
#define DN_WANTED_ALWAYS 1
#define DN_SKIP_PLAIN 2
#define DN_SKIP_RECHECK 12

#ifndef __ASSEMBLER__
#include <stdatomic.h>

#include "patch/plan.h"
#include "preload/hook.h"

/* The program's registers. It goes on at resume, with rax and the arguments as they are here. */
struct dn_frame {
	struct dn_syscall call;
	uintptr_t resume;
	union {
		uintptr_t skip;		    /* from resume to the end of the syscall instruction */
		const struct dn_gate *gate; /* that the call came back through */
	};
};

/* Where the calls that go through one gate return to. It is set once. */
struct dn_gate {
	_Atomic uintptr_t resume;
};

#pragma GCC visibility push(hidden)

/* Defined in assembly. */
extern struct dn_slot dn_hook_slots[DN_SLOTS];
extern const char dn_hook_gate_code[DN_GATES][DN_GATE_BYTES];
extern const char dn_hook_enter[], dn_hook_enter_recheck[], dn_hook_enter_loader[];

/* Used from it. */
extern struct dn_gate dn_hook_gates[DN_GATES];
void dn_hook_call(struct dn_frame *frame);
void dn_hook_return(struct dn_frame *frame);
void dn_hook_loader_event(void);

#pragma GCC visibility pop
#endif
