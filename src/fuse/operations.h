/* FUSE's requests, translated into calls on the file table. */
#pragma once

#include <fuse_lowlevel.h>

#include "common/util.h"
#include "service/files/kernel.h"

/* The session's user data. */
struct dn_fuse_mount {
	struct dn_files *files;
	uint32_t slot;
	struct dn_kernel_mount described;
	bool maps_uncached; /* the kernel can map a file whose open bypasses its cache */
};

extern const struct fuse_lowlevel_ops dn_fuse_operations;

/* Serves one message from the kernel, on this thread. */
void dn_fuse_serve(struct dn_fuse_mount *mount, struct fuse_session *session,
		   const struct fuse_buf *message);

/* Adds to the reply that this thread is sending what libfuse has no field for. */
void dn_fuse_reply_amend(struct iovec *parts, int count);

/* The call for the request that this thread is serving. */
struct dn_call *dn_fuse_call(fuse_req_t request);

static inline fuse_ino_t dn_fuse_node_id(const struct dn_fuse_mount *mount, dn_node_id node)
{
	return node == mount->described.root ? FUSE_ROOT_ID : node;
}
