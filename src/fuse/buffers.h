/* Buffers to read the kernel's requests into, which all mounts share.
 *
 * Every page of one is in memory. The kernel will not fault a page in for a process that is being
 * killed, and fails the request that it was copying with EIO, where the next service could have had
 * it again.
 */
#pragma once

#include "ring/sizes.h"

enum {
	DN_FUSE_MESSAGE_BYTES = DN_PAYLOAD_BYTES + 4096
};

/* Any thread may call. Taking waits for memory if it must. */
void *dn_fuse_buffer_take(void);
void dn_fuse_buffer_give(void *buffer);
