/* Room in the cache's budget, for file data that has to lie outside its segments. */
#pragma once

#include <stdint.h>

/* Any thread may call, unless it is inside a call to a layer. */
struct dn_lender {
	/* Evicts what it must, and may wait for write-back. Gives -ENOSPC until enough is repaid,
	 * and -EFBIG if even that would not do. */
	int (*borrow)(struct dn_lender *self, uint64_t bytes);
	void (*repay)(struct dn_lender *self, uint64_t bytes);

	/* From now on, each lap of the eviction clock calls age(), which should repay what has not
	 * been used since the last. NULL ends that, and needs the layers to be idle. */
	void (*watch)(struct dn_lender *self, void (*age)(void *context), void *context);
};
