/* A library for the guest to load. It makes a system call that matters only if LOUD is defined. */
	.text
	.globl	plugin
plugin:
	mov	$0x050f, %eax
	mov	$202, %eax		/* futex */
	syscall
#ifdef LOUD
	mov	%rdi, %rax
	syscall
#endif
	ret

	.section .note.GNU-stack, "", %progbits
