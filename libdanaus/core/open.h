/* Light descriptors' placeholders, and open files' holds on the service. */
#pragma once

#include "core/table.h"

/* Returns a new placeholder at the lowest free number from lowest on, or -errno. */
long dn_placeholder_new(int lowest, bool close_on_exec);

/* Returns the descriptor that placeholders are duplicates of, or -errno. Needs the lock. */
int dn_placeholder_original(void);

/* Trades a file's pin, if it has one, for a handle with the same access. Others may be using it. */
long dn_file_unpin(struct dn_file *file);
