/* Attributes, plain and extended. A file has its origin's until it is copied up, and then its
 * copy's. A change that would fail is refused before anything is copied.
 */
#include <sys/xattr.h>

#include "libservices/union/internal.h"

#define SECTOR_BYTES 512

static int getattr_dir(struct union_fs *fs, struct union_node *dir, struct dn_attr *attr)
{
	UNION_CLAIMS(claims, {dir, "", false});
	int status = union_claims_take(fs, &claims);

	if (!status && dir->upper)
		status = UPPER(fs, getattr, dir->upper, attr);
	else if (!status)
		*attr = dir->origin->top.ref.attr;
	if (!dir->plain || dir->gone)
		attr->nlink = dir->gone ? 0 : 2 + dir->subdirs;
	return status;
}

/* An estimate: we do not know where the origin's holes are, and CephFS counts none. */
static uint64_t sectors_of(const struct union_node *node, const struct dn_attr *copy)
{
	uint64_t shared =
		dn_round_up(union_blocks_origin_bytes(node), DN_PAGE_BYTES) / SECTOR_BYTES;
	uint64_t full = dn_round_up(copy->size, DN_PAGE_BYTES) / SECTOR_BYTES;

	shared = dn_min(shared, node->origin->top.ref.attr.blocks);
	return dn_max(copy->blocks, dn_min(copy->blocks + shared, full));
}

static int getattr_file(struct union_fs *fs, struct union_node *node, struct dn_attr *attr)
{
	const struct dn_attr *origin = &node->origin->top.ref.attr;
	UNION_SHARED(node);
	int status;

	if (!node->upper) {
		*attr = *origin;
	} else if ((status = UPPER(fs, getattr, node->upper, attr))) {
		return status;
	} else if (node->type != S_IFREG) {
		attr->mode = node->type | (attr->mode & ALLPERMS);
		attr->size = origin->size;
		attr->blocks = origin->blocks;
		attr->rdev = origin->rdev;
	} else if (node->record.limit) {
		/* A read-only union cannot restore a size that a crash has lost. */
		attr->size = dn_max(attr->size, node->record.limit);
		attr->blocks = sectors_of(node, attr);
	}
	attr->nlink = union_links_count(node, attr->nlink);
	return 0;
}

int union_getattr(struct dn_layer *self, struct dn_node *file, struct dn_attr *attr)
{
	struct union_fs *fs = union_of(self);
	struct union_node *node = union_node_of(file);
	int status;

	if (node->type == S_IFDIR)
		status = getattr_dir(fs, node, attr);
	else if (node->plain)
		status = UPPER(fs, getattr, node->upper, attr);
	else
		status = getattr_file(fs, node, attr);
	attr->ino = node->id;
	return status;
}

static int setattr_dir(struct union_fs *fs, struct union_node *dir, const struct dn_attr *attr,
		       uint32_t fields)
{
	UNION_CLAIMS(claims, {dir, "", true});
	int status = union_copy_up_dir(fs, dir);

	if (status || (status = union_claims_take(fs, &claims)))
		return status;
	return UPPER(fs, setattr, dir->upper, attr, fields);
}

static int setattr_file(struct union_fs *fs, struct union_node *node, struct dn_attr attr,
			uint32_t fields)
{
	UNION_EXCLUSIVE(node);
	int status;

	if ((fields & DN_SET_SIZE) && node->type != S_IFREG)
		return -EINVAL;
	if ((fields & DN_SET_MODE) && node->type == S_IFLNK)
		return -EOPNOTSUPP;
	if ((status = union_copy_up_file(fs, node)))
		return status;
	attr.mode = S_IFREG | (attr.mode & ALLPERMS);
	if (fields & DN_SET_SIZE)
		return union_data_resize(fs, node, &attr, fields);
	return UPPER(fs, setattr, node->upper, &attr, fields);
}

int union_setattr(struct dn_layer *self, struct dn_node *file, const struct dn_attr *attr,
		  uint32_t fields)
{
	struct union_fs *fs = union_of(self);
	struct union_node *node = union_node_of(file);

	if (self->read_only)
		return -EROFS;
	if (node->type == S_IFDIR)
		return setattr_dir(fs, node, attr, fields);
	if (node->plain)
		return UPPER(fs, setattr, node->upper, attr, fields);
	return setattr_file(fs, node, *attr, fields);
}

/* A link's target never changes, so its copy does not hold one. */
ssize_t union_readlink(struct dn_layer *self, struct dn_node *file, char *target, size_t size)
{
	struct union_node *node = union_node_of(file);

	if (node->origin)
		return LOWER(node->origin, readlink, target, size);
	return UPPER(union_of(self), readlink, node->upper, target, size);
}

/* Unescapes a list of names in place, dropping the markers, and returns its new size. */
static ssize_t unescape_names(char *names, ssize_t bytes,
			      const char *(*unescape)(const char *, struct union_name *))
{
	ssize_t kept = 0;

	for (ssize_t at = 0, size; at < bytes; at += size) {
		struct union_name room;
		const char *name = unescape(names + at, &room);
		size_t name_bytes = name ? strlen(name) + 1 : 0;

		size = strlen(names + at) + 1;
		if (name)
			memmove(names + kept, name, name_bytes);
		kept += name_bytes;
	}
	return bytes < 0 ? bytes : kept;
}

ssize_t union_origin_xattr_names(struct union_origin *origin, char **names)
{
	ssize_t bytes = union_io_xattr_names(origin->top.ref.layer, origin->top.ref.node, names);

	return origin->nested ? bytes : unescape_names(*names, bytes, union_foreign_xattr_unescape);
}

ssize_t union_origin_getxattr(struct union_origin *origin, const char *name, void *value,
			      size_t size)
{
	struct union_name room;
	const char *stored = origin->nested ? name : union_foreign_xattr_escape(name, &room);

	return stored ? LOWER(origin, getxattr, stored, value, size) : -ENODATA;
}

ssize_t union_getxattr(struct dn_layer *self, struct dn_node *file, const char *name, void *value,
		       size_t size)
{
	struct union_node *node = union_node_of(file);
	struct union_name room;
	const char *stored;

	if (!node->upper)
		return union_origin_getxattr(node->origin, name, value, size);
	if (!(stored = union_xattr_escape(name, &room)))
		return -ENODATA;
	return UPPER(union_of(self), getxattr, node->upper, stored, value, size);
}

ssize_t union_listxattr(struct dn_layer *self, struct dn_node *file, char *names, size_t size)
{
	struct union_node *node = union_node_of(file);
	union_autofree char *all = NULL;
	ssize_t bytes;

	if (node->upper) {
		bytes = union_io_xattr_names(union_of(self)->upper, node->upper, &all);
		bytes = unescape_names(all, bytes, union_xattr_unescape);
	} else {
		bytes = union_origin_xattr_names(node->origin, &all);
	}
	if (bytes <= 0 || !size)
		return bytes;
	if ((size_t)bytes > size)
		return -ERANGE;
	memcpy(names, all, bytes);
	return bytes;
}

static bool is_acl(const char *name)
{
	return union_has_prefix(name, "system.posix_acl_");
}

/* flags as for setxattr(). A copy is a regular file, and would allow what its origin does not. */
static int judge_xattr(struct union_node *node, const char *name, int flags)
{
	ssize_t size;

	if (node->type != S_IFREG && node->type != S_IFDIR && union_has_prefix(name, "user."))
		return -EPERM;
	if (node->type == S_IFLNK && is_acl(name))
		return -EOPNOTSUPP;
	if (node->upper || is_acl(name))
		return 0;
	size = union_origin_getxattr(node->origin, name, NULL, 0);
	if (size >= 0)
		return flags & XATTR_CREATE ? -EEXIST : 0;
	return size == -ENODATA && !(flags & XATTR_REPLACE) ? 0 : size;
}

static int ready_xattr(struct union_fs *fs, struct union_node *node, const char *name, int flags)
{
	int status;

	if (fs->layer.read_only)
		return -EROFS;
	if ((status = judge_xattr(node, name, flags)) || node->plain)
		return status;
	if (node->type == S_IFDIR)
		return union_copy_up_dir(fs, node);
	UNION_EXCLUSIVE(node);
	return union_copy_up_file(fs, node);
}

static int make_room(struct union_fs *fs, struct union_node *node)
{
	UNION_EXCLUSIVE(node);

	if (!node->gone)
		return union_record_spill(fs, node->upper, &node->record, node->origin->path);
	return UPPER(fs, removexattr, node->upper, UNION_RECORD_XATTR);
}

int union_setxattr(struct dn_layer *self, struct dn_node *file, const char *name, const void *value,
		   size_t size, int flags)
{
	struct union_fs *fs = union_of(self);
	struct union_node *node = union_node_of(file);
	struct union_name room;
	const char *stored = union_xattr_escape(name, &room);
	int status = stored ? ready_xattr(fs, node, name, flags) : -ERANGE;

	if (status)
		return status;
	status = UPPER(fs, setxattr, node->upper, stored, value, size, flags);
	if (status != -ENOSPC || node->plain || node == fs->root || make_room(fs, node))
		return status;
	return UPPER(fs, setxattr, node->upper, stored, value, size, flags);
}

int union_removexattr(struct dn_layer *self, struct dn_node *file, const char *name)
{
	struct union_fs *fs = union_of(self);
	struct union_node *node = union_node_of(file);
	struct union_name room;
	const char *stored = union_xattr_escape(name, &room);
	int status = stored ? ready_xattr(fs, node, name, XATTR_REPLACE) : -ENODATA;

	return status ? status : UPPER(fs, removexattr, node->upper, stored);
}
