/* Reading and changing attributes. */
#include "service/files/attrs.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "common/clock.h"
#include "service/files/access.h"
#include "service/files/handles.h"
#include "service/files/nodes.h"
#include "service/files/passthrough.h"
#include "service/files/publish.h"

#define SET_OWNER (DN_SET_UID | DN_SET_GID)
#define SET_ANY ((DN_SET_MTIME_NOW << 1) - 1)

int dn_call_getattr(struct dn_call *call, dn_node_id id, uint64_t offset, struct dn_node_info *info)
{
	dn_autoput struct dn_vnode *node = NULL;
	int status = dn_node_get(call, id, &node);
	DN_SHARE(node);

	return status ? status : dn_publish(call, node, offset, info);
}

ssize_t dn_call_readlink(struct dn_call *call, dn_node_id id, char *target, size_t size)
{
	dn_autoput struct dn_vnode *node = NULL;
	ssize_t length = dn_node_get(call, id, &node);
	char whole[PATH_MAX]; /* target may be shared, and the view must get our own copy */

	if (length)
		return length;
	if (!S_ISLNK(node->kept->type))
		return -EINVAL;

	DN_SHARE(node);

	if ((length = DN_NODE_CALL(node, readlink, whole, sizeof(whole))) < 0)
		return length;
	if (!dn_publish(call, node, 0, NULL))
		dn_publish_blob(call, node, whole, length);
	size = dn_min(size, length);
	memcpy(target, whole, size);
	return (ssize_t)size;
}

int dn_call_statfs(struct dn_call *call, dn_node_id id, struct dn_usage *usage)
{
	dn_autoput struct dn_vnode *node = NULL;
	struct statvfs found;
	int status = dn_node_get(call, id, &node);

	if (status || (status = DN_CALL(node->mount->layer, statfs, &found)))
		return status;
	*usage = (struct dn_usage){found.f_frsize, found.f_blocks, found.f_bfree,
				   found.f_bavail, found.f_files,  found.f_ffree};
	return 0;
}

/* A set-group-id bit without group execute grants nothing, and a member of the group keeps it. */
static uint32_t mode_without_setid(struct dn_call *call, const struct dn_attr *attr)
{
	bool keep_setgid = !(attr->mode & S_IXGRP) && dn_access_keeps_setgid(call, attr->gid);

	return attr->mode & ~(keep_setgid ? S_ISUID : S_ISUID | S_ISGID);
}

static int capabilities_drop(struct dn_vnode *node)
{
	ssize_t size = DN_NODE_CALL(node, getxattr, DN_CAPABILITY_XATTR, NULL, 0);

	if (size < 0)
		return size == -ENODATA || size == -EOPNOTSUPP ? 0 : (int)size;
	return DN_NODE_CALL(node, removexattr, DN_CAPABILITY_XATTR);
}

int dn_attrs_drop_privilege(struct dn_call *call, struct dn_vnode *node)
{
	struct dn_attr attr;
	int status;

	if (node->unprivileged)
		return 0;
	/* The kernel leaves capabilities alone when a write bypasses its cache. */
	if (!call->identity && !call->kill_setid)
		return node->mount->layer->stable ? 0 : capabilities_drop(node);
	if ((status = dn_node_attr(node, &attr)) || (status = capabilities_drop(node)))
		return status;
	node->unprivileged = node->mount->layer->stable && !(attr.mode & (S_ISUID | S_ISGID));

	uint32_t mode = mode_without_setid(call, &attr);

	if (mode == attr.mode || (call->identity && dn_access_capable(call, CAP_FSETID)))
		return 0;
	attr.mode = mode;
	return DN_NODE_CALL(node, setattr, &attr, DN_SET_MODE);
}

static int apply(struct dn_call *call, struct dn_vnode *node, struct dn_attr *wanted,
		 uint32_t fields)
{
	bool rights = fields & (DN_SET_MODE | SET_OWNER);
	int status = dn_change_begin(call, node, rights ? DN_CHANGE_RIGHTS : DN_CHANGE_ATTRS);

	if (!status && (fields & DN_SET_SIZE) &&
	    !(status = dn_change_begin(call, node, DN_CHANGE_DATA))) {
		node->spans_epoch++;
		status = dn_attrs_drop_privilege(call, node);
	}
	if (!status && (fields & SET_OWNER) && call->identity && S_ISREG(node->kept->type))
		status = capabilities_drop(node);
	if (status)
		return status;

	struct timespec now = dn_wall_time();

	if (fields & DN_SET_ATIME_NOW) {
		wanted->atime = now;
		fields |= DN_SET_ATIME;
	}
	if (fields & DN_SET_MTIME_NOW) {
		wanted->mtime = now;
		fields |= DN_SET_MTIME;
	}
	status = DN_NODE_CALL(node, setattr, wanted,
			      fields & ~(DN_SET_ATIME_NOW | DN_SET_MTIME_NOW));
	if (rights)
		dn_change_rights(node);
	return status;
}

int dn_attrs_truncate(struct dn_call *call, struct dn_vnode *node)
{
	struct dn_attr empty = {0};

	return apply(call, node, &empty, DN_SET_SIZE);
}

static bool time_valid(struct timespec time)
{
	return time.tv_nsec >= 0 && time.tv_nsec < (long)DN_NS_PER_S;
}

static int validate(const struct dn_vnode *node, const struct dn_attr *wanted, uint32_t fields)
{
	uint32_t type = node->kept->type;

	if ((fields & ~SET_ANY) || ((fields & DN_SET_UID) && wanted->uid == UINT32_MAX) ||
	    ((fields & DN_SET_GID) && wanted->gid == UINT32_MAX) ||
	    ((fields & (DN_SET_ATIME | DN_SET_ATIME_NOW)) == DN_SET_ATIME &&
	     !time_valid(wanted->atime)) ||
	    ((fields & (DN_SET_MTIME | DN_SET_MTIME_NOW)) == DN_SET_MTIME &&
	     !time_valid(wanted->mtime)))
		return -EINVAL;
	if ((fields & DN_SET_SIZE) && S_ISDIR(type))
		return -EISDIR;
	if ((fields & DN_SET_SIZE) && (!S_ISREG(type) || wanted->size > INT64_MAX))
		return -EINVAL;
	return (fields & DN_SET_MODE) && S_ISLNK(type) ? -EOPNOTSUPP : 0;
}

/* What the kernel does to the mode before it sends its own requests. */
static uint32_t adjust_mode(struct dn_call *call, const struct dn_attr *attr,
			    struct dn_attr *wanted, uint32_t fields)
{
	if (fields & DN_SET_MODE) {
		if (!dn_access_keeps_setgid(call, fields & DN_SET_GID ? wanted->gid : attr->gid))
			wanted->mode &= ~S_ISGID;
		return fields;
	}
	/* With no field at all it is chown(-1, -1), which clears the bits too. */
	if ((fields && !(fields & SET_OWNER)) || S_ISDIR(attr->mode))
		return fields;
	wanted->mode = mode_without_setid(call, attr);
	return wanted->mode == attr->mode ? fields : fields | DN_SET_MODE;
}

/* FUSE clears a set-group-id bit only with group execute, where other filesystems also clear it for
 * a caller outside the group. Before a write, the request to do so is an empty one, or clears the
 * other bit. */
static uint32_t adjust_kernels_mode(struct dn_call *call, const struct dn_attr *attr,
				    struct dn_attr *wanted, uint32_t fields)
{
	uint32_t mode = fields & DN_SET_MODE ? wanted->mode : attr->mode;
	bool clearing =
		!fields || (fields & (DN_SET_SIZE | SET_OWNER)) || (attr->mode & ~mode & S_ISUID);

	if (!clearing || S_ISDIR(mode) || (mode & (S_ISGID | S_IXGRP)) != S_ISGID ||
	    dn_access_keeps_setgid(call, attr->gid))
		return fields;
	wanted->mode = mode & ~S_ISGID;
	return fields | DN_SET_MODE;
}

int dn_call_setattr(struct dn_call *call, struct dn_file_ref file, const struct dn_attr *given,
		    uint32_t fields, struct dn_node_info *info)
{
	dn_autoput struct dn_vnode *node = NULL;
	bool by_handle = file.handle && (fields & DN_SET_SIZE);
	int status = file.handle
			     ? dn_file_get(call, file, by_handle ? DN_MAY_WRITE : 0, &node, NULL)
			     : dn_node_get(call, file.node, &node);
	struct dn_attr attr, wanted = *given;

	if (status || (status = validate(node, &wanted, fields)))
		return status;

	bool kernel_truncates = !call->identity && (fields & DN_SET_SIZE);

	if (kernel_truncates)
		dn_passthrough_await(node);

	DN_EXCLUDE(node);

	if ((kernel_truncates && (status = dn_passthrough_may_change(call, node))) ||
	    (status = dn_node_attr(node, &attr)))
		return status;
	wanted.mode = node->kept->type | (wanted.mode & ALLPERMS);
	fields = (call->identity ? adjust_mode : adjust_kernels_mode)(call, &attr, &wanted, fields);
	status = dn_access_check_setattr(call, node, &attr, &wanted, fields);
	if (!status && (fields & DN_SET_SIZE) && !by_handle)
		status = dn_access_check(call, node, &attr, DN_MAY_WRITE);
	if (!status)
		status = apply(call, node, &wanted, fields);
	return status ? status : dn_publish(call, node, 0, info);
}
