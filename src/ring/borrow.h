/* Keeping a real descriptor's data on the fast path.
 *
 * A FUSE open is loud: whoever holds it may map the file or append to it behind our back, so the
 * ring may not change the file, nor read it if the open was read-write. An open that the library
 * made itself is quiet instead, because the library speaks up first. While all of a file's opens
 * are quiet, and the kernel has neither read nor written it, the ring serves it as usual.
 *
 * These are ioctls on the FUSE descriptor, so the kernel vouches for the caller's having it.
 */
#pragma once

#include <linux/ioctl.h>

#include "ring/request.h"

struct dn_borrowed {
	dn_node_id node;
	/* The kernel's own. It works over the ring for the caller's user, with the descriptor's
	 * access, for as long as the kernel has the file open; it is not for DN_OP_CLOSE. */
	dn_handle_id handle;
};

#define DN_IOCTL_TYPE 0xda

/* Borrows the handle of any descriptor, such as an inherited one. */
#define DN_IOC_BORROW _IOR(DN_IOCTL_TYPE, 1, struct dn_borrowed)

/* Borrows the handle of a descriptor that the library has just opened, and makes it quiet, unless
 * it has been announced. Without DN_OP_EXPECT_OPEN before the open, it is loud for the moment
 * between. */
#define DN_IOC_BORROW_QUIET _IOR(DN_IOCTL_TYPE, 2, struct dn_borrowed)

/* Makes the open loud for good. It must come before anything that lets the kernel rely on its own
 * idea of the file's size or bytes unasked: a mapping, an append through the kernel, or the
 * descriptor's passing to code that the library does not see. Follow it with an fstat(2) through
 * the kernel, which refreshes that size. */
#define DN_IOC_ANNOUNCE _IO(DN_IOCTL_TYPE, 3)
