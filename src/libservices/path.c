#include "libservices/path.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

int dn_path_normalize(const char *path, char *normal, size_t size)
{
	size_t used = 0;

	if (size < 2)
		return -ENAMETOOLONG;
	for (size_t length; *(path += strspn(path, "/")); path += length) {
		length = strcspn(path, "/");
		if (length == 1 && path[0] == '.')
			continue;
		if (length == 2 && !strncmp(path, "..", 2))
			return -EINVAL;
		if (length > NAME_MAX || used + length + 2 > size)
			return -ENAMETOOLONG;
		normal[used++] = '/';
		memcpy(normal + used, path, length);
		used += length;
	}
	if (!used)
		normal[used++] = '/';
	normal[used] = '\0';
	return 0;
}

bool dn_path_within(const char *path, const char *top)
{
	size_t length = strlen(top);

	return length == 1 ||
	       (!strncmp(path, top, length) && (!path[length] || path[length] == '/'));
}

/* Replaces *dir by its child, or drops it and fails. */
static int descend(struct dn_layer *layer, struct dn_node **dir, const char *name, bool create,
		   struct dn_attr *attr)
{
	struct dn_new_file missing = {.mode = S_IFDIR | 0755, .uid = geteuid(), .gid = getegid()};
	struct dn_node *parent = *dir;
	int status = DN_CALL(layer, lookup, parent, name, dir, attr);

	if (status == -ENOENT && create) {
		status = DN_CALL(layer, make, parent, name, &missing, dir, attr);
		if (status == -EEXIST)
			status = DN_CALL(layer, lookup, parent, name, dir, attr);
	}
	DN_CALL(layer, put, parent);
	if (status < 0 || S_ISDIR(attr->mode))
		return status;
	DN_CALL(layer, put, *dir);
	return -ENOTDIR;
}

int dn_path_open_dir(struct dn_layer *layer, const char *path, bool create, struct dn_node **dir,
		     struct dn_attr *attr)
{
	char normal[PATH_MAX], *rest = normal, *name;
	int status = dn_path_normalize(path, normal, sizeof(normal));

	if (!status)
		status = DN_CALL(layer, root, dir, attr);
	while (!status && (name = strtok_r(rest, "/", &rest)))
		status = descend(layer, dir, name, create, attr);
	return status;
}

size_t dn_path_snapshot_length(const char *path)
{
	static const char snapshots[] = "/.snap/";
	const char *found = strstr(path, snapshots);

	return found ? (size_t)(strchrnul(found + strlen(snapshots), '/') - path) : 0;
}

bool dn_path_within_live(const char *path, const char *top)
{
	return dn_path_within(path, top) &&
	       (!dn_path_snapshot_length(path) || dn_path_snapshot_length(top));
}
