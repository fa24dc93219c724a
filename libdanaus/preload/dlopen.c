/* glibc's dynamic loader makes its own system calls, so it would find a placeholder behind a name
 * such as /proc/self/fd/3: the library's own, a dependency's, or one in a search path. These two,
 * our only exports, first make the descriptors real.
 *
 * They jump to the next definition instead of calling it, because the loader takes the search path,
 * $ORIGIN and the namespace from the return address.
 */
#include <dlfcn.h>
#include <stddef.h>

#include "core/real.h"

#ifdef __x86_64__

/* Weak, so that the library still loads into a program that has none. */
#pragma weak dlsym

static void *load_nothing(void)
{
	return NULL;
}

/* Returns where to go on. */
static __attribute__((used)) void *before_loading(const char *function, const char *path)
{
	if (path)
		dn_make_all_real();

	void *next = dlsym ? dlsym(RTLD_NEXT, function) : NULL;

	return next ? next : (void *)load_nothing;
}

/* clang-format off */
#define SAVE(reg)    "push %" reg "\n.cfi_adjust_cfa_offset 8\n"
#define RESTORE(reg) "pop %" reg "\n.cfi_adjust_cfa_offset -8\n"
#define FORWARD(name, path_register)                                            \
	__asm__(".pushsection .rodata\n"                                        \
		".L" name "_name: .asciz \"" name "\"\n"                        \
		".popsection\n"                                                 \
		".pushsection .text\n"                                          \
		".globl " name "\n.type " name ", @function\n"                  \
		name ": .cfi_startproc\n"                                       \
		SAVE("rdi") SAVE("rsi") SAVE("rdx")                             \
		"mov %" path_register ", %rsi\n"                                \
		"lea .L" name "_name(%rip), %rdi\n"                             \
		"call before_loading\n"                                         \
		RESTORE("rdx") RESTORE("rsi") RESTORE("rdi")                    \
		"jmp *%rax\n"                                                   \
		".cfi_endproc\n.size " name ", . - " name "\n"                  \
		".popsection")
/* clang-format on */

FORWARD("dlopen", "rdi");
FORWARD("dlmopen", "rsi");

#endif
