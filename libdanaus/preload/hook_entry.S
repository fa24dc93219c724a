/* The way from a patched site to the dispatcher, and back.
 *
 * The syscall instruction destroys only rcx and r11, so those are all that we may use. Everything
 * else, the flags and the red zone included, is as it was when the program goes on.
 *
 * A signal may unwind from any instruction here. Every frame claims to have interrupted the C
 * library at the site, so the unwinder carries on with the library's own tables.
 */
#include "preload/hook_entry.h"

#ifdef __x86_64__

#define RED_ZONE 128
#define DEPTH (RED_ZONE + DN_FRAME_BYTES)
#define XMM_BYTES 256

/* Takes the place to go on at in rcx, and the frame's extra word in r11. */
.macro open_frame
	lea	-DEPTH(%rsp), %rsp
	.cfi_def_cfa_offset DEPTH
	mov	%rcx, DN_FRAME_RESUME(%rsp)
	.cfi_offset %rip, DN_FRAME_RESUME - DEPTH
	mov	%r11, DN_FRAME_EXTRA(%rsp)
	mov	%rax, DN_FRAME_RAX(%rsp)
	mov	%eax, %ecx
	lahf				/* several times faster than pushf and popf */
	seto	%al
	mov	%eax, DN_FRAME_FLAGS(%rsp)
.endm

.macro close_frame
	mov	DN_FRAME_FLAGS(%rsp), %eax
	add	$0x7f, %al		/* overflows if the flag was set */
	sahf
	mov	DN_FRAME_RAX(%rsp), %rax
	mov	DN_FRAME_RESUME(%rsp), %rcx
	.cfi_register %rip, %rcx
	lea	DEPTH(%rsp), %rsp
	.cfi_def_cfa_offset 0
	jmp	*%rcx
.endm

.macro for_arguments action
	.set	offset, DN_FRAME_ARGS
	.irp	register, %rdi, %rsi, %rdx, %r10, %r8, %r9
	\action	\register, offset
	.set	offset, offset + 8
	.endr
.endm

.macro save register, offset
	mov	\register, \offset(%rsp)
.endm

.macro restore register, offset
	mov	\offset(%rsp), \register
.endm

.macro call_with_frame function
	for_arguments save
	mov	%rbp, DN_FRAME_RBP(%rsp)
	.cfi_offset %rbp, DN_FRAME_RBP - DEPTH
	mov	%rsp, %rbp
	.cfi_def_cfa_register %rbp
	sub	$XMM_BYTES, %rsp
	and	$-16, %rsp
	.irp	n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
	movaps	%xmm\n, 16 * \n(%rsp)
	.endr
	mov	%rbp, %rdi
	call	\function
	.irp	n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
	movaps	16 * \n(%rsp), %xmm\n
	.endr
	mov	%rbp, %rsp
	.cfi_def_cfa_register %rsp
	mov	DN_FRAME_RBP(%rsp), %rbp
	.cfi_restore %rbp
	for_arguments restore
.endm

.macro export name
	.globl	\name
	.hidden	\name
\name:
.endm

.macro start_frame
	.cfi_startproc simple
	.cfi_signal_frame
	.cfi_def_cfa %rsp, 0
.endm

	.hidden	dn_dispatch_wanted, dn_dispatch_concerns
	.text

/* Slots jump here, with rcx at the code that makes the call for real. */
	.balign	64
	start_frame
	.cfi_register %rip, %rcx
export dn_hook_enter_recheck
	mov	$DN_SKIP_RECHECK, %r11d
	jmp	1f
export dn_hook_enter
	mov	$DN_SKIP_PLAIN, %r11d
1:	open_frame
	cmp	$DN_WANTED_BYTES, %ecx
	jae	2f
	lea	dn_dispatch_wanted(%rip), %rax
	movzbl	(%rax, %rcx), %eax
	cmp	$DN_WANTED_ALWAYS, %eax
	jb	2f
	je	7f
	call	dn_dispatch_concerns
	test	%eax, %eax
	jz	2f
7:	call_with_frame dn_hook_call
2:	close_frame
	.cfi_endproc
	.type	dn_hook_enter, @function
	.size	dn_hook_enter, . - dn_hook_enter

/* A gate makes a call after which the stack is not to be trusted: a vfork child tramples it, and a
 * clone child has another. With no register to spare, which gate was used tells where to return.
 * Unwinding stops here, as it does in the C library's own clone. */
	.balign	DN_GATE_BYTES
	start_frame
	.cfi_undefined %rip
export dn_hook_gate_code
	.set	gate, 0
	.rept	DN_GATES
	syscall
	lea	dn_hook_gates + 8 * gate(%rip), %r11
	jmp	3f
	.balign	DN_GATE_BYTES
	.set	gate, gate + 1
	.endr
4:	jmp	*(%r11)			/* the child */
3:	mov	%rax, %rcx
	jrcxz	4b
	mov	(%r11), %rcx
	.cfi_register %rip, %rcx
	open_frame
	call_with_frame dn_hook_return
	close_frame
	.cfi_endproc

/* Stands in for the empty function that the loader calls for debuggers' sake. Its callers may know
 * that it changes no register. */
export dn_hook_enter_loader
	.cfi_startproc
	.irp	register, %rax, %rcx, %r11
	push	\register
	.cfi_adjust_cfa_offset 8
	.endr
	lea	6f(%rip), %rcx
	jmp	5f
6:	.irp	register, %r11, %rcx, %rax
	pop	\register
	.cfi_adjust_cfa_offset -8
	.endr
	ret
	.cfi_endproc

	start_frame
	.cfi_register %rip, %rcx
5:	open_frame
	call_with_frame dn_hook_loader_event
	close_frame
	.cfi_endproc

/* The slots lie inside our own mapping, so that unwinders find this rule for them:
 *
 *	slot = rip & -DN_SLOT_BYTES
 *	the caller's rip = slot + slot->window + slot->origins[rip - slot]
 */
#define CFA_VAL_EXPRESSION 0x16
#define COLUMN_RIP 16
#define OP_CONST1S 0x09
#define OP_DUP 0x12
#define OP_AND 0x1a
#define OP_PLUS 0x22
#define OP_PLUS_UCONST 0x23
#define OP_SHL 0x24
#define OP_SHRA 0x26
#define OP_RIP_PLUS 0x80
#define OP_DEREF_SIZE 0x94

	.section .bss.dn_hook_slots, "aw", @nobits
	.balign	4096
	start_frame
	.cfi_escape CFA_VAL_EXPRESSION, COLUMN_RIP, 22, \
		OP_RIP_PLUS, 0, OP_CONST1S, -DN_SLOT_BYTES, OP_AND, \
		OP_DUP, OP_PLUS_UCONST, DN_SLOT_WINDOW, OP_DEREF_SIZE, 4, \
		OP_CONST1S, 32, OP_SHL, OP_CONST1S, 32, OP_SHRA, OP_PLUS, \
		OP_RIP_PLUS, DN_SLOT_ORIGINS, OP_DEREF_SIZE, 1, OP_PLUS
export dn_hook_slots
	.skip	DN_SLOTS * DN_SLOT_BYTES
	.cfi_endproc
	.size	dn_hook_slots, . - dn_hook_slots

#endif

	.section .note.GNU-stack, "", %progbits
