/* Most calls that are not ours are on pipes, sockets and the host's files. This turns them away
 * before the program's registers are saved, so it has only rax and rcx to work with.
 *
 * The tests are those of dn_table_is_light(), dn_table_is_borrowed(), dn_is_settled() and
 * dn_private_owns(). Light comes first, as a descriptor that becomes real leaves that table last.
 */
#include "preload/screen.h"

#ifdef __x86_64__

	.hidden	dn_light_table, dn_borrowed_table, dn_settled, dn_private_numbers
	.text
	.balign	64
	.globl	dn_dispatch_concerns
	.hidden	dn_dispatch_concerns
	.type	dn_dispatch_concerns, @function
dn_dispatch_concerns:
	.cfi_startproc
	mov	%edi, %ecx
	cmp	$DN_SCREEN_TABLE_FDS, %ecx
	jae	2f
	.irp	table, dn_light_table, dn_borrowed_table
	lea	\table + DN_SCREEN_SLOTS(%rip), %rax
	cmpl	$0, (%rax, %rcx, 4)
	jne	2f
	.endr
	cmp	$DN_SCREEN_SETTLED_FDS, %ecx
	jae	1f
	lea	dn_settled(%rip), %rax
	cmpb	$0, (%rax, %rcx)
	je	2f
1:	inc	%ecx
	.irp	which, 0, 1, 2
	cmp	dn_private_numbers + 4 * \which(%rip), %ecx
	je	2f
	.endr
	xor	%eax, %eax
	ret
2:	mov	$1, %eax
	ret
	.cfi_endproc
	.size	dn_dispatch_concerns, . - dn_dispatch_concerns

#endif

	.section .note.GNU-stack, "", %progbits
