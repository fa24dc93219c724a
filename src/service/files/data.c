/* Reading and writing files. A write has the file to itself, which makes an append atomic. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "service/files/access.h"
#include "service/files/attrs.h"
#include "service/files/handles.h"
#include "service/files/intents.h"
#include "service/files/losses.h"
#include "service/files/lost_locks.h"
#include "service/files/nodes.h"
#include "service/files/publish.h"
#include "service/files/sharing.h"

static bool range_valid(uint64_t offset, uint64_t size)
{
	return offset <= INT64_MAX && size <= INT64_MAX - offset;
}

static int regular_get(struct dn_call *call, struct dn_file_ref file, uint32_t wanted,
		       struct dn_vnode **node, uint32_t *flags)
{
	int status = dn_file_get(call, file, wanted, node, flags);

	if (status || S_ISREG((*node)->kept->type))
		return status;
	return S_ISDIR((*node)->kept->type) ? -EISDIR : -EINVAL;
}

ssize_t dn_call_read(struct dn_call *call, struct dn_file_ref file, void *buffer, size_t size,
		     uint64_t offset)
{
	dn_autoput struct dn_vnode *node = NULL;
	/* The kernel may read through any of its handles, to fill a page. */
	ssize_t result = regular_get(call, file, call->identity ? DN_MAY_READ : 0, &node, NULL);

	if (result || !range_valid(offset, size))
		return result ? result : -EINVAL;

	DN_SHARE(node);

	if (!call->identity)
		dn_sharing_kernel_copies(node);
	else if (dn_sharing_kernel_reads(node))
		return DN_HAND_OVER;
	result = DN_NODE_CALL(node, read, buffer, size, offset,
			      dn_access_audience(call, node, true));
	dn_publish(call, node, offset, NULL);
	return result;
}

static int append_begin(struct dn_call *call, struct dn_vnode *node, const void *buffer,
			size_t size, uint64_t *offset)
{
	struct dn_attr attr;
	int status = dn_node_attr(node, &attr);

	if (status)
		return status;

	struct dn_intent *intent = dn_intent_prepare(call, DN_INTENT_APPEND);

	intent->node = node->id;
	intent->offset = *offset = attr.size;
	intent->size = size;
	if (!node->mount->layer->stable)
		dn_intent_sample(intent, buffer);
	dn_intent_begin(intent);
	return 0;
}

static ssize_t write_locked(struct dn_call *call, struct dn_vnode *node, const void *buffer,
			    size_t size, uint64_t *offset, bool append, struct dn_audience audience)
{
	DN_EXCLUDE(node);
	ssize_t result = dn_change_begin(call, node, DN_CHANGE_DATA);

	if (result || (result = dn_attrs_drop_privilege(call, node)) ||
	    (append && (result = append_begin(call, node, buffer, size, offset))))
		return result;
	if (!call->identity)
		dn_sharing_kernel_copies(node);
	if (range_valid(*offset, size)) {
		dn_withdraw_spans(node, *offset, size);
		result = DN_NODE_CALL(node, write, buffer, size, *offset, audience);
	} else {
		result = append ? -EFBIG : -EINVAL;
	}
	if (append && result >= 0)
		call->intent->size = result;
	if (append)
		dn_intent_end(call->intent, result < 0 ? -1 : 0);
	dn_publish(call, node, *offset, NULL);
	return result;
}

ssize_t dn_call_write(struct dn_call *call, dn_handle_id handle, const void *buffer, size_t size,
		      uint64_t *offset, uint32_t flags)
{
	dn_autoput struct dn_vnode *node = NULL;
	uint32_t opened_with;
	ssize_t result = regular_get(call, (struct dn_file_ref){.handle = handle}, DN_MAY_WRITE,
				     &node, &opened_with);

	if (result || !size)
		return result;

	/* Where the kernel knows the size, the offset that it gives is the end. */
	bool append = (flags & O_APPEND) && (call->identity || !dn_sharing_kernel_knows_size(node));
	bool may_read = dn_open_rights(opened_with) & DN_MAY_READ;
	const struct dn_intent *done = append ? dn_intent_replay(call) : NULL;

	if (done) {
		*offset = done->offset;
		result = (ssize_t)done->size;
	} else {
		result = write_locked(call, node, buffer, size, offset, append,
				      dn_access_audience(call, node, may_read));
	}
	if (result > 0 && call->identity && (flags & O_DSYNC)) {
		int status = DN_NODE_CALL(node, fsync);

		return status ? status : result;
	}
	return result;
}

int dn_call_fallocate(struct dn_call *call, dn_handle_id handle, int mode, uint64_t offset,
		      uint64_t size)
{
	const int repeatable = FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE;
	dn_autoput struct dn_vnode *node = NULL;
	int status = regular_get(call, (struct dn_file_ref){.handle = handle}, DN_MAY_WRITE, &node,
				 NULL);

	if (status)
		return status;
	if (offset > INT64_MAX || size > INT64_MAX || !size)
		return -EINVAL;
	/* The same modes as the kernel sends through FUSE. */
	if ((mode & ~repeatable) ||
	    ((mode & FALLOC_FL_PUNCH_HOLE) && mode != (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE)))
		return -EOPNOTSUPP;
	if (!range_valid(offset, size))
		return -EFBIG;

	DN_EXCLUDE(node);

	if ((status = dn_change_begin(call, node, DN_CHANGE_DATA)) ||
	    (status = dn_attrs_drop_privilege(call, node)))
		return status;
	node->spans_epoch++;
	return DN_NODE_CALL(node, fallocate, mode, offset, size);
}

int64_t dn_call_seek(struct dn_call *call, struct dn_file_ref file, uint64_t offset, int whence)
{
	dn_autoput struct dn_vnode *node = NULL;
	int status = regular_get(call, file, 0, &node, NULL);

	if (status || (whence != SEEK_DATA && whence != SEEK_HOLE))
		return status ? status : -EINVAL;
	if (offset > INT64_MAX)
		return -ENXIO;

	DN_SHARE(node);

	if (call->identity && node->opens.mappable)
		return DN_HAND_OVER;
	return DN_NODE_CALL(node, seek, offset, whence);
}

static bool kernel_may_have_written(struct dn_vnode *node)
{
	DN_SHARE(node);

	return node->opens.mappable;
}

int dn_call_fsync(struct dn_call *call, struct dn_file_ref file)
{
	dn_autoput struct dn_vnode *node = NULL;
	int status = dn_file_get(call, file, 0, &node, NULL);

	if (status)
		return status;
	if (call->identity && kernel_may_have_written(node))
		return DN_HAND_OVER;
	return DN_NODE_CALL(node, fsync) ?: dn_lost_lock_report(call, node) ?: dn_loss_report(call->files, file.handle);
}

int dn_call_syncfs(struct dn_call *call, dn_node_id id)
{
	dn_autoput struct dn_vnode *node = NULL;
	int status = dn_node_get(call, id, &node);

	return status ? status : DN_CALL(node->mount->layer, fsync, NULL);
}
