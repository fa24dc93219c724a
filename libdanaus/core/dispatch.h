/* The front driver's entrance: system calls go in, and are answered or left to the kernel. */
#pragma once

#include "preload/hook.h"

/* Argument masks. */
enum {
	A0 = 1 << 0,
	A1 = 1 << 1,
	A2 = 1 << 2,
	A3 = 1 << 3,
	A4 = 1 << 4,
	A5 = 1 << 5,
};

/* Serves the call if it can. If not, it makes ready whatever the call names, and the caller runs it
 * in the kernel: after DN_PASS_THEN, by way of dn_front_after(). */
enum dn_verdict dn_front_dispatch(struct dn_syscall *call);
long dn_front_after(const struct dn_syscall *call, long result);

/* As dn_front_dispatch(), for a call that must not be served. */
enum dn_verdict dn_front_decline(struct dn_syscall *call);

/* When dn_front_dispatch() does anything about calls of this number. */
enum dn_want dn_front_wants(long number);
