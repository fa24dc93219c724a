/* The front driver's entrance: system calls go in, and are answered or left to the kernel. */
#pragma once

#include "preload/hook.h"

/* Serves the call if it can. If not, it makes ready whatever the call names, and the caller runs it
 * in the kernel: after DN_PASS_THEN, by way of dn_front_after(). */
enum dn_verdict dn_front_dispatch(struct dn_syscall *call);
long dn_front_after(const struct dn_syscall *call, long result);

/* Whether dn_front_dispatch() ever does anything about calls of this number. */
bool dn_front_wants(long number);
