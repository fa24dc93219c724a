#include "libservices/union/io.h"

#include <errno.h>
#include <linux/limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/util.h"
#include "libservices/union/listing.h"

void *union_scoped_alloc(size_t size)
{
	return malloc(size);
}

void union_ref_drop(struct union_ref *ref)
{
	if (ref->node)
		DN_CALL(ref->layer, put, union_ref_take(ref));
}

struct dn_node *union_ref_take(struct union_ref *ref)
{
	struct dn_node *node = ref->node;

	ref->node = NULL;
	return node;
}

static int replace(struct union_ref *ref, struct dn_node *node, int status)
{
	union_ref_drop(ref);
	ref->node = status ? NULL : node;
	return status;
}

int union_ref_lookup(struct union_ref *ref, struct dn_node *dir, const char *name)
{
	struct dn_node *node = NULL;
	int status = DN_CALL(ref->layer, lookup, dir, name, &node, &ref->attr);

	return replace(ref, node, status);
}

int union_ref_make(struct union_ref *ref, struct dn_node *dir, const char *name, uint32_t mode)
{
	struct dn_new_file file = {.mode = mode, .uid = geteuid(), .gid = getegid()};
	struct dn_node *node = NULL;
	int status = DN_CALL(ref->layer, make, dir, name, &file, &node, &ref->attr);

	return replace(ref, node, status);
}

int union_io_exists(struct dn_layer *layer, struct dn_node *dir, const char *name)
{
	UNION_REF(found, layer);
	int status = union_ref_lookup(&found, dir, name);

	return status == -ENOENT ? 0 : status ? status : 1;
}

int union_io_remove(struct dn_layer *layer, struct dn_node *dir, const char *name)
{
	union_autolisting struct union_listing children = {0};
	UNION_REF(found, layer);
	int status = union_ref_lookup(&found, dir, name);

	if (status)
		return status;
	if (!S_ISDIR(found.attr.mode))
		return DN_CALL(layer, unlink, dir, name);
	if ((status = union_listing_read(&children, layer, found.node)))
		return status;
	UNION_EACH(child, &children) {
		if ((status = union_io_remove(layer, found.node, child->name)))
			return status;
	}
	return DN_CALL(layer, rmdir, dir, name);
}

int union_io_read(struct dn_layer *layer, struct dn_node *file, void *buffer, size_t size,
		  uint64_t offset, struct dn_audience audience)
{
	ssize_t done = DN_CALL(layer, read, file, buffer, size, offset, audience);

	return done < 0 ? done : (size_t)done < size ? -EIO : 0;
}

int union_io_write(struct dn_layer *layer, struct dn_node *file, const void *buffer, size_t size,
		   uint64_t offset, struct dn_audience audience)
{
	/* After a short write, the next one tells why. */
	for (size_t at = 0; at < size;) {
		ssize_t done = DN_CALL(layer, write, file, (const char *)buffer + at, size - at,
				       offset + at, audience);

		if (done <= 0)
			return done ? done : -EIO;
		at += done;
	}
	return 0;
}

int union_io_load(struct dn_layer *layer, struct dn_node *dir, const char *name, char **text)
{
	UNION_REF(file, layer);
	int status = union_ref_lookup(&file, dir, name);

	*text = NULL;
	if (status)
		return status;
	if (!S_ISREG(file.attr.mode) || file.attr.size > UNION_SMALL_FILE_BYTES)
		return -EUCLEAN;
	if (!(*text = calloc(1, file.attr.size + 1)))
		return -ENOMEM;
	return union_io_read(layer, file.node, *text, file.attr.size, 0, DN_AUDIENCE_PRIVATE);
}

int union_io_save(struct union_ref *file, struct dn_node *dir, const char *name, const char *text)
{
	int status = union_ref_make(file, dir, name, S_IFREG | 0600);

	if (status == -EEXIST && !(status = union_io_remove(file->layer, dir, name)))
		status = union_ref_make(file, dir, name, S_IFREG | 0600);
	if (!status)
		status = union_io_write(file->layer, file->node, text, strlen(text), 0,
					DN_AUDIENCE_PRIVATE);
	return status ? status : DN_CALL(file->layer, fsync, file->node);
}

ssize_t union_io_xattr_names(struct dn_layer *layer, struct dn_node *node, char **names)
{
	ssize_t bytes;

	if (!(*names = malloc(XATTR_LIST_MAX)))
		return -ENOMEM;
	bytes = DN_CALL(layer, listxattr, node, *names, XATTR_LIST_MAX);
	return bytes == -EOPNOTSUPP ? 0 : bytes;
}

char *union_path_join(const char *dir, const char *name)
{
	size_t dir_bytes = strlen(dir), name_bytes = strlen(name) + 1;
	char *path = malloc(dir_bytes + 1 + name_bytes);

	if (path)
		memcpy(mempcpy(mempcpy(path, dir, dir_bytes), "/", 1), name, name_bytes);
	return path;
}

bool union_is_zero(const void *bytes, size_t size)
{
	const char *first = bytes;

	return !size || (!*first && !memcmp(first, first + 1, size - 1));
}
