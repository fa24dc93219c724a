/* Building a site's trampoline and patch, once its window is chosen. */
#pragma once

#include "patch/code.h"
#include "patch/plan.h"

/* Fills in site from its window, window_bytes and form. Returns false if the window may be entered
 * other than at its start, holds an instruction that cannot move, or does not fit a slot. */
bool dn_slot_build(struct dn_plan_site *site, const struct dn_code *code);
