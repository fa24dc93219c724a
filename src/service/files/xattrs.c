/* Extended attributes, in the namespaces that ext4 has. A backend's own, such as Ceph's quotas and
 * layouts, are not for programs to see or set. */
#include <errno.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "service/files/access.h"
#include "service/files/intents.h"
#include "service/files/nodes.h"
#include "service/files/publish.h"

enum space {
	SPACE_USER,
	SPACE_TRUSTED,
	SPACE_SECURITY,
	SPACE_ACL,
};

/* Returns an enum space, or -errno: -EPERM for one of our own. */
static int space_of(const char *name)
{
	static const char *const prefixes[] = {"user.", "trusted.", "security."};

	if (!*name || strlen(name) > XATTR_NAME_MAX)
		return -ERANGE;
	if (!strcmp(name, DN_ACCESS_ACL) || !strcmp(name, DN_DEFAULT_ACL))
		return SPACE_ACL;
	if (!strncmp(name, DN_OWNER_XATTR, strlen(DN_OWNER_XATTR)))
		return -EPERM;
	for (int space = 0; space < (int)DN_COUNT(prefixes); space++) {
		size_t length = strlen(prefixes[space]);

		if (!strncmp(name, prefixes[space], length))
			return name[length] ? space : -EINVAL;
	}
	return -EOPNOTSUPP;
}

static bool takes_user_attributes(uint32_t mode)
{
	return S_ISREG(mode) || S_ISDIR(mode);
}

static int check_read(struct dn_call *call, struct dn_vnode *node, int space)
{
	struct dn_attr attr;
	int status;

	if (space == SPACE_ACL && S_ISLNK(node->kept->type))
		return -EOPNOTSUPP;
	if (space == -EPERM)
		return -ENODATA;
	if (space < 0 || !call->identity)
		return space < 0 ? space : 0;
	if (space == SPACE_TRUSTED)
		return dn_access_capable(call, CAP_SYS_ADMIN) ? 0 : -ENODATA;
	if (space != SPACE_USER)
		return 0;
	if (!takes_user_attributes(node->kept->type))
		return -ENODATA;
	status = dn_node_attr(node, &attr);
	return status ? status : dn_access_check(call, node, &attr, DN_MAY_READ);
}

ssize_t dn_call_getxattr(struct dn_call *call, dn_node_id id, const char *name, void *value,
			 size_t size)
{
	dn_autoput struct dn_vnode *node = NULL;
	int space = space_of(name), status = dn_node_get(call, id, &node);
	DN_SHARE(node);

	if (status || (status = check_read(call, node, space)))
		return status;
	/* The kernel keeps ACLs, and drops them with the attributes. */
	if (!call->identity && space == SPACE_ACL)
		node->kernel_has_attrs = true;
	return DN_NODE_CALL(node, getxattr, name, value, dn_min(size, XATTR_SIZE_MAX));
}

static size_t keep_visible(const struct dn_call *call, char *names, size_t size)
{
	bool admin = call->identity ? dn_access_capable(call, CAP_SYS_ADMIN) : !call->uid;
	size_t kept = 0;

	for (size_t at = 0, length; at < size; at += length) {
		int space = space_of(names + at);

		length = strlen(names + at) + 1;
		if (space < 0 || (space == SPACE_TRUSTED && !admin))
			continue;
		memmove(names + kept, names + at, length);
		kept += length;
	}
	return kept;
}

ssize_t dn_call_listxattr(struct dn_call *call, dn_node_id id, char *names, size_t size)
{
	dn_autoput struct dn_vnode *node = NULL;
	ssize_t result = dn_node_get(call, id, &node);
	char all[XATTR_LIST_MAX];
	DN_SHARE(node);

	if (result || (result = DN_NODE_CALL(node, listxattr, all, sizeof(all))) < 0)
		return result == -ERANGE ? -E2BIG : result;
	result = (ssize_t)keep_visible(call, all, result);
	if (size && size < (size_t)result)
		return -ERANGE;
	if (size)
		memcpy(names, all, result);
	return result;
}

static int check_write(struct dn_call *call, struct dn_vnode *node, const struct dn_attr *attr,
		       int space, const char *name)
{
	if (dn_mount_read_only(node->mount))
		return -EROFS;
	if (space < 0 || !call->identity)
		return space < 0 ? space : 0;
	switch (space) {
	case SPACE_ACL:
		return S_ISLNK(attr->mode) ? -EOPNOTSUPP : dn_access_check_owner(call, attr);
	case SPACE_USER:
		if (!takes_user_attributes(attr->mode) ||
		    (S_ISDIR(attr->mode) && (attr->mode & S_ISVTX) &&
		     dn_access_check_owner(call, attr)))
			return -EPERM;
		return dn_access_check(call, node, attr, DN_MAY_WRITE);
	case SPACE_SECURITY:
		/* The kernel validates these, and its security modules have a say. */
		if (dn_mount_has_kernel(node->mount))
			return DN_HAND_OVER;
		if (!strcmp(name, DN_CAPABILITY_XATTR))
			return dn_access_capable(call, CAP_SETFCAP) ? 0 : -EPERM;
		break;
	default:
		break;
	}
	return dn_access_capable(call, CAP_SYS_ADMIN) ? 0 : -EPERM;
}

/* Decides a change that depends on whether the attribute exists, and logs that it may go ahead, so
 * that a repeat is not refused for its own effect. Returns 1 for a repeat that has had it. */
static int check_condition(struct dn_call *call, struct dn_vnode *node, const char *name,
			   bool must_exist)
{
	ssize_t size = DN_NODE_CALL(node, getxattr, name, NULL, 0);

	if (dn_intent_replay(call))
		return must_exist ? size == -ENODATA : size >= 0;
	if (size < 0 && (must_exist || size != -ENODATA))
		return (int)size;
	if (size >= 0 && !must_exist)
		return -EEXIST;
	return dn_intent_end(dn_intent_prepare(call, DN_INTENT_XATTR), 0);
}

static int store(struct dn_vnode *node, const char *name, const void *value, size_t size)
{
	if (value)
		return DN_NODE_CALL(node, setxattr, name, value, size, 0);

	int status = DN_NODE_CALL(node, removexattr, name);

	return status == -ENODATA ? 0 : status;
}

/* An access ACL sets the mode, so the rule for chmod applies. */
static int setgid_drop(struct dn_call *call, struct dn_vnode *node)
{
	struct dn_attr attr;
	int status = dn_node_attr(node, &attr);

	if (status || !(attr.mode & S_ISGID) || dn_access_keeps_setgid(call, attr.gid))
		return status;
	attr.mode &= ~S_ISGID;
	return DN_NODE_CALL(node, setattr, &attr, DN_SET_MODE);
}

int dn_call_setxattr(struct dn_call *call, dn_node_id id, const char *name, const void *value,
		     size_t size, int flags)
{
	dn_autoput struct dn_vnode *node = NULL;
	int space = space_of(name), status = dn_node_get(call, id, &node);
	bool must_exist = !value || (flags & XATTR_REPLACE);
	struct dn_attr attr;
	DN_EXCLUDE(node);

	if (flags & ~(XATTR_CREATE | XATTR_REPLACE))
		return -EINVAL;
	if (status || (status = dn_node_attr(node, &attr)) ||
	    (status = check_write(call, node, &attr, space, name)))
		return status;
	if (!strcmp(name, DN_DEFAULT_ACL) && !S_ISDIR(attr.mode))
		return size ? -EACCES : 0;
	if (space != SPACE_ACL && (must_exist || flags))
		status = check_condition(call, node, name, must_exist);
	if (status ||
	    (status = dn_change_begin(
		     call, node, strcmp(name, DN_ACCESS_ACL) ? DN_CHANGE_ATTRS : DN_CHANGE_RIGHTS)))
		return status < 0 ? status : 0;

	status = store(node, name, value, size);
	if (!status && value && !strcmp(name, DN_ACCESS_ACL))
		status = setgid_drop(call, node);
	if (space == SPACE_ACL || space == SPACE_SECURITY)
		dn_change_rights(node);
	return status;
}
