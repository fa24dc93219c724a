/* Buffers for what is too large for a signal handler's stack: paths, and data being copied. */
#pragma once

enum {
	DN_SCRATCH_BYTES = 256 << 10
};

/* Takes no lock. Returns NULL only if the process is out of memory. */
char *dn_scratch_borrow(void);

/* NULL is allowed. */
void dn_scratch_return(char *scratch);
