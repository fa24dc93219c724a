/* The layouts that screen.S shares with C. */
#pragma once

#define DN_SCREEN_TABLE_FDS 65536
#define DN_SCREEN_SLOTS 12
#define DN_SCREEN_SETTLED_FDS 1024

#ifndef __ASSEMBLER__
#include <stddef.h>

#include "core/borrow.h"
#include "core/private.h"

_Static_assert(DN_TABLE_FDS == DN_SCREEN_TABLE_FDS &&
		       offsetof(struct dn_table, slots) == DN_SCREEN_SLOTS &&
		       DN_SETTLED_FDS == DN_SCREEN_SETTLED_FDS && DN_PRIVATE_COUNT == 3,
	       "the screen matches the tables");
#endif
