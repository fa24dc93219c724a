/* Cleaning up after calls that never return: a signal handler leaves one by longjmp, or its thread
 * is cancelled. Such a call keeps a reference to its file, which would then stay open for ever. */
#pragma once

#include "core/own.h"

/* These two enclose a call. mark is a variable in its frame. */
struct dn_caller *dn_caller_enter(uintptr_t *mark);
void dn_caller_leave(struct dn_caller *caller);

/* For when some call may have been abandoned, or is about to be. */
void dn_callers_suspect(void);
