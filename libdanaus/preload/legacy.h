/* x86-64's older system calls, restated as the newer ones that the front driver knows. */
#pragma once

#include "preload/hook.h"

/* Fills *modern with call, or with its equivalent. */
void dn_legacy_translate(const struct dn_syscall *call, struct dn_syscall *modern);

/* Which of a call's arguments becomes argument number index of its equivalent. One must. */
int dn_legacy_origin(long number, int index);
