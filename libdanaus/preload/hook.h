/* Redirecting the C library's system calls into the dispatcher. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

/* One system call, in the kernel's convention. */
struct dn_syscall {
	long number; /* replaced by the result, or -errno, when the call is answered */
	long args[6];
};

enum dn_verdict {
	DN_ANSWERED,  /* skip the instruction; the program sees number as its result */
	DN_PASS,      /* run the original instruction, with args as they now are */
	DN_PASS_THEN, /* likewise, and then call dn_dispatch_after() */
};

enum dn_want {
	DN_WANT_NEVER, /* the call goes straight to the kernel */
	DN_WANT_ALWAYS,
	DN_WANT_IF_OURS, /* only if its first argument is a descriptor that concerns us */
};

/* The dispatcher defines these four. */

/* A dn_want for each call. Which are DN_WANT_NEVER must be settled before dn_hook_install(). */
enum {
	DN_SYSCALLS_MAX = 512
};
extern uint8_t dn_dispatch_wanted[DN_SYSCALLS_MAX];

/* For DN_WANT_IF_OURS. It may change no register but rax, rcx and the flags, and its stack is not
 * aligned. */
int dn_dispatch_concerns(int fd);

/* Runs on the caller's stack. It may use xmm0 to xmm15, which are saved around it. */
enum dn_verdict dn_dispatch(struct dn_syscall *call);

/* Runs after a call that had DN_PASS_THEN, and returns the result for the program. After a fork it
 * runs in both processes. After a vfork, or a clone that gives the child a stack of its own, it
 * runs in the parent alone, and only call->number is meaningful. */
long dn_dispatch_after(const struct dn_syscall *call, long result);

/* Patches the process's C library, with a plan from the service at the other end of socket. The
 * process must have one thread. Returns 0, or -errno with the library's behaviour unchanged.
 * Afterwards every wanted system call that the library makes is dispatched. */
int dn_hook_install(int socket);

/* Whether an object loaded so far, apart from the C library, the dynamic loader, the vDSO and
 * ourselves, may make system calls of its own. Cheap when nothing was loaded since the last call,
 * and only otherwise is socket used: no other thread may be using it then. Doubt means yes, and a
 * yes is final. */
bool dn_hook_foreign_syscalls(int socket);

/* Whether dn_hook_foreign_syscalls() would need its socket. It takes no lock and makes no system
 * call. When a dlopen makes it true, a getpid is dispatched before the new objects' constructors
 * run, wanted or not, and its verdict ignored; a loader that cannot be watched omits this. */
bool dn_hook_objects_changed(void);

/* These work without dn_hook_install(). */

/* Copies memory that may not be mapped. Returns 0 or -EFAULT. */
int dn_hook_peek(void *to, uintptr_t from, size_t size);

/* getenv(3), even before the C library's own constructor has run. */
const char *dn_hook_getenv(const char *name);

/* clock_gettime(2), through the vDSO. Returns 0 or -errno. */
int dn_hook_clock_gettime(clockid_t clock, struct timespec *time);
