/* Obeying a seccomp filter that the process was started under. */
#pragma once

#include "preload/hook.h"

bool dn_filter_is_present(void);

/* Whether the filter would let the call through. modern is its translation; see legacy.h. If the
 * filter kills or traps such a call, that happens here. */
bool dn_filter_allows(const struct dn_syscall *call, const struct dn_syscall *modern);
