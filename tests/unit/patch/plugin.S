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

	/* Constants that read as a system call. A linker may put them in the code's segment. */
	.section .rodata
	mov	$1, %eax
	syscall
	.zero	1024

	.section .note.GNU-stack, "", %progbits
