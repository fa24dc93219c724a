/* Judging the bytes 0f 05 in an object other than the C library. */
#pragma once

#include <stdbool.h>

#include "patch/plan.h"

/* Whether they may be a system call that concerns files or processes. */
bool dn_excerpt_makes_call(const struct dn_excerpt *excerpt);
