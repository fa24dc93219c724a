#include "core/scratch.h"

#include <stdatomic.h>

#include "common/util.h"
#include "core/kernel.h"

/* Idle buffers. One that is in use is in nobody's books, so a thread that never returns it, or that
 * does not exist in a forked child, holds nothing up. */
static _Atomic(char *) idle[8];

char *dn_scratch_borrow(void)
{
	for (size_t i = 0; i < DN_COUNT(idle); i++) {
		char *scratch = atomic_exchange(&idle[i], NULL);

		if (scratch)
			return scratch;
	}
	return dn_kernel_zeros(NULL, DN_SCRATCH_BYTES, PROT_READ | PROT_WRITE);
}

void dn_scratch_return(char *scratch)
{
	for (size_t i = 0; scratch && i < DN_COUNT(idle); i++)
		scratch = atomic_exchange(&idle[i], scratch);
	if (scratch)
		dn_sys(SYS_munmap, scratch, DN_SCRATCH_BYTES);
}
