#include "service/files/access.h"

#include <endian.h>
#include <errno.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <stdlib.h>
#include <sys/stat.h>

#define MAY_ALL (DN_MAY_READ | DN_MAY_WRITE | DN_MAY_EXECUTE)

static const struct dn_credentials *credentials_of(const struct dn_call *call)
{
	return &call->identity->kept->credentials;
}

static bool capable(const struct dn_credentials *who, int capability)
{
	return who->capabilities >> capability & 1;
}

static bool in_group(const struct dn_credentials *who, uint32_t gid)
{
	for (uint64_t i = 0; i < who->group_count; i++) {
		if (who->groups[i] == gid)
			return true;
	}
	return who->gid == gid;
}

bool dn_credentials_read_all(const struct dn_credentials *credentials)
{
	return capable(credentials, CAP_DAC_OVERRIDE) || capable(credentials, CAP_DAC_READ_SEARCH);
}

bool dn_access_capable(const struct dn_call *call, int capability)
{
	return capable(credentials_of(call), capability);
}

uint32_t dn_access_uid(const struct dn_call *call)
{
	return call->identity ? credentials_of(call)->uid : call->uid;
}

uint32_t dn_access_gid(const struct dn_call *call)
{
	return call->identity ? credentials_of(call)->gid : call->gid;
}

bool dn_access_keeps_setgid(struct dn_call *call, uint32_t gid)
{
	if (!call->identity)
		return !call->uid || call->gid == gid || call->in_group(call, gid);
	return in_group(credentials_of(call), gid) || dn_access_capable(call, CAP_FSETID);
}

/* For one who is not the owner. Entries come in the order user, group, other; the mask is the
 * mode's group bits. One entry must grant all that is wanted. */
static bool acl_grants(const struct dn_credentials *who, const struct dn_attr *attr,
		       const struct posix_acl_xattr_entry *entries, size_t count, uint32_t wanted)
{
	bool in_some_group = false;

	for (size_t i = 0; i < count; i++) {
		uint32_t tag = le16toh(entries[i].e_tag), id = le32toh(entries[i].e_id);
		bool granted = !(wanted & ~(le16toh(entries[i].e_perm) & attr->mode >> 3));

		if (tag == ACL_USER && id == who->uid)
			return granted;
		if ((tag == ACL_GROUP && in_group(who, id)) ||
		    (tag == ACL_GROUP_OBJ && in_group(who, attr->gid))) {
			if (granted)
				return true;
			in_some_group = true;
		}
	}
	return !in_some_group && !(wanted & ~attr->mode);
}

/* Returns 1 or 0, -ENODATA if the file has no ACL, or another -errno. */
static int acl_check(const struct dn_credentials *who, struct dn_vnode *node,
		     const struct dn_attr *attr, uint32_t wanted)
{
	const size_t header = sizeof(struct posix_acl_xattr_header);
	ssize_t size = DN_NODE_CALL(node, getxattr, DN_ACCESS_ACL, NULL, 0);

	if (size <= 0)
		return !size || size == -EOPNOTSUPP ? -ENODATA : (int)size;

	char *acl = malloc(size);
	int result = -EIO;

	if (!acl)
		return -ENOMEM;
	size = DN_NODE_CALL(node, getxattr, DN_ACCESS_ACL, acl, size);
	if (size >= (ssize_t)header)
		result = acl_grants(who, attr, (const void *)(acl + header),
				    (size - header) / sizeof(struct posix_acl_xattr_entry), wanted);
	free(acl);
	return result;
}

static bool overrides(const struct dn_credentials *who, uint32_t mode, uint32_t wanted)
{
	uint32_t reading = S_ISDIR(mode) ? DN_MAY_READ | DN_MAY_EXECUTE : DN_MAY_READ;

	if (capable(who, CAP_DAC_READ_SEARCH) && !(wanted & ~reading))
		return true;
	return capable(who, CAP_DAC_OVERRIDE) &&
	       (S_ISDIR(mode) || !(wanted & DN_MAY_EXECUTE) || (mode & 0111));
}

static bool grants(const struct dn_credentials *who, struct dn_vnode *node,
		   const struct dn_attr *attr, uint32_t wanted)
{
	if (overrides(who, attr->mode, wanted))
		return true;
	if (who->uid == attr->uid)
		return !(wanted & ~(attr->mode >> 6));
	if ((attr->mode & S_IRWXG) && !S_ISLNK(attr->mode) &&
	    (wanted & (attr->mode >> 3 | attr->mode)) == wanted) {
		int by_acl = acl_check(who, node, attr, wanted);

		if (by_acl != -ENODATA)
			return by_acl > 0;
	}
	return !(wanted & ~(attr->mode >> (in_group(who, attr->gid) ? 3 : 0)));
}

uint32_t dn_access_rights(const struct dn_call *call, struct dn_vnode *node,
			  const struct dn_attr *attr)
{
	uint32_t rights = 0;

	for (uint32_t right = 1; right & MAY_ALL; right <<= 1) {
		if (grants(credentials_of(call), node, attr, right))
			rights |= right;
	}
	return rights;
}

bool dn_access_may_search(struct dn_identity *identity, struct dn_vnode *dir,
			  const struct dn_attr *attr)
{
	struct dn_credentials who;

	/* It is not the caller's identity, so its slot may be changing hands. */
	pthread_mutex_lock(&identity->lock);
	who = identity->kept->credentials;
	pthread_mutex_unlock(&identity->lock);
	return grants(&who, dir, attr, DN_MAY_EXECUTE);
}

int dn_access_check(const struct dn_call *call, struct dn_vnode *node, const struct dn_attr *attr,
		    uint32_t wanted)
{
	if ((wanted & DN_MAY_WRITE) && dn_mount_read_only(node->mount))
		return -EROFS;
	return !call->identity || grants(credentials_of(call), node, attr, wanted) ? 0 : -EACCES;
}

int dn_access_check_owner(const struct dn_call *call, const struct dn_attr *attr)
{
	if (!call->identity || dn_access_uid(call) == attr->uid)
		return 0;
	return dn_access_capable(call, CAP_FOWNER) ? 0 : -EPERM;
}

int dn_access_check_sticky(const struct dn_call *call, const struct dn_attr *dir,
			   const struct dn_vnode *node, const struct dn_attr *entry)
{
	if (!(dir->mode & S_ISVTX) || dn_access_uid(call) == dir->uid)
		return 0;
	/* The kernel has not checked a file that appeared after it looked. ESTALE makes it. */
	if (!call->identity && call->uid != entry->uid && !node->kept->lookups)
		return -ESTALE;
	return dn_access_check_owner(call, entry);
}

/* As with fs.protected_hardlinks. The preload library takes a denial to the kernel, which knows
 * whether that is set. */
int dn_access_check_link(const struct dn_call *call, struct dn_vnode *node,
			 const struct dn_attr *attr)
{
	const uint32_t setgid_program = S_ISGID | S_IXGRP;

	if (!dn_access_check_owner(call, attr))
		return 0;
	if (!S_ISREG(attr->mode) || (attr->mode & S_ISUID) ||
	    (attr->mode & setgid_program) == setgid_program)
		return -EPERM;
	return dn_access_check(call, node, attr, DN_MAY_READ | DN_MAY_WRITE) ? -EPERM : 0;
}

static bool may_chown(const struct dn_credentials *who, const struct dn_attr *attr,
		      const struct dn_attr *wanted, uint32_t fields)
{
	if (capable(who, CAP_CHOWN))
		return true;
	if (who->uid != attr->uid || ((fields & DN_SET_UID) && wanted->uid != attr->uid))
		return false;
	return !(fields & DN_SET_GID) || wanted->gid == attr->gid || in_group(who, wanted->gid);
}

int dn_access_check_setattr(struct dn_call *call, struct dn_vnode *node, const struct dn_attr *attr,
			    const struct dn_attr *wanted, uint32_t fields)
{
	const uint32_t now = DN_SET_ATIME_NOW | DN_SET_MTIME_NOW;

	if (dn_mount_read_only(node->mount))
		return -EROFS;
	if (!call->identity)
		return 0;
	if ((fields & (DN_SET_UID | DN_SET_GID)) &&
	    !may_chown(credentials_of(call), attr, wanted, fields))
		return -EPERM;
	if (!dn_access_check_owner(call, attr))
		return 0;
	if (fields & DN_SET_MODE)
		return -EPERM;
	/* Whoever may write a file may touch it, which sets both times to the present. */
	if ((fields & now) == now)
		return dn_access_check(call, node, attr, DN_MAY_WRITE);
	return fields & (now | DN_SET_ATIME | DN_SET_MTIME) ? -EPERM : 0;
}

struct dn_audience dn_access_audience(const struct dn_call *call, const struct dn_vnode *node,
				      bool may_read)
{
	struct dn_audience audience = {DN_UID_PRIVATE, node->world};

	if (call->identity && may_read && !dn_credentials_read_all(credentials_of(call)))
		audience.uid = dn_access_uid(call);
	return audience;
}
