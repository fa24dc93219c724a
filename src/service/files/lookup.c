/* Finding names, and finding a node's name. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "service/files/absences.h"
#include "service/files/access.h"
#include "service/files/hidden.h"
#include "service/files/names.h"
#include "service/files/nodes.h"
#include "service/files/publish.h"

static int dir_get(struct dn_call *call, dn_node_id id, struct dn_vnode **dir)
{
	int status = dn_node_get(call, id, dir);

	return status || S_ISDIR((*dir)->kept->type) ? status : -ENOTDIR;
}

int dn_names_get_dir(struct dn_call *call, dn_node_id id, const char *name, struct dn_vnode **dir)
{
	int status = dir_get(call, id, dir);

	if (status)
		return status;
	return !*name || strchr(name, '/') || !strcmp(name, ".") || !strcmp(name, "..") ? -EINVAL
											: 0;
}

static int check_search(struct dn_call *call, struct dn_vnode *dir, struct dn_attr *attr)
{
	int status = dn_node_attr(dir, attr);

	return status ? status : dn_access_check(call, dir, attr, DN_MAY_EXECUTE);
}

int dn_place_find(struct dn_call *call, struct dn_place *place)
{
	int status = check_search(call, place->dir, &place->dir_attr);

	if (status)
		return status;
	if (strlen(place->name) > NAME_MAX)
		return -ENAMETOOLONG;
	if (place->dir->kept->fate != DN_NODE_LINKED)
		return -ENOENT;
	if (dn_name_reserved(place->dir, place->name))
		return 0;
	status = dn_node_child(place->dir, place->name, &place->node, &place->attr);
	return status == -ENOENT ? 0 : status;
}

void dn_place_release(struct dn_place *place)
{
	dn_node_put(place->node);
}

int dn_place_check_change(struct dn_call *call, const struct dn_place *place)
{
	int status =
		dn_access_check(call, place->dir, &place->dir_attr, DN_MAY_WRITE | DN_MAY_EXECUTE);

	if (status)
		return status;
	if (place->node)
		return dn_access_check_sticky(call, &place->dir_attr, place->node, &place->attr);
	return dn_name_reserved(place->dir, place->name) ? -EPERM : 0;
}

int dn_place_change_begin(struct dn_call *call, const struct dn_place *place)
{
	if (place->node)
		dn_absence_end(place->dir, place->name);
	else if (call->identity && dn_absence_is_granted(place->dir, place->name))
		return DN_HAND_OVER;
	dn_withdraw_name(place->dir, place->name);
	return dn_change_begin(call, place->dir, DN_CHANGE_ENTRIES);
}

static int parent_find(struct dn_call *call, struct dn_vnode *dir, struct dn_vnode **parent)
{
	DN_SHARE(dir);
	struct dn_attr attr;
	int status = check_search(call, dir, &attr);

	if (status)
		return status;
	if (!(*parent = dn_node_parent(dir, NULL)))
		return dir == dir->mount->root ? -EXDEV : -ENOENT;
	dn_publish_name(call, dir, "..", *parent);
	return dn_node_bind(*parent);
}

static int lookup_parent(struct dn_call *call, dn_node_id id, struct dn_node_info *info)
{
	dn_autoput struct dn_vnode *dir = NULL;
	dn_autoput struct dn_vnode *parent = NULL;
	int status = dir_get(call, id, &dir);

	if (status || (status = parent_find(call, dir, &parent)))
		return status;

	DN_SHARE(parent);

	return dn_publish_entry(call, parent, info);
}

int dn_call_lookup(struct dn_call *call, dn_node_id dir_id, const char *name,
		   struct dn_node_info *info)
{
	if (!strcmp(name, ".."))
		return lookup_parent(call, dir_id, info);

	dn_autoput struct dn_vnode *dir = NULL;
	int status = dn_names_get_dir(call, dir_id, name, &dir);

	if (status)
		return status;

	DN_SHARE(dir);
	dn_autorelease struct dn_place place = {.dir = dir, .name = name};

	if ((status = dn_place_find(call, &place)))
		return status;
	dn_publish_name(call, dir, name, place.node);
	if (!place.node) {
		if (!call->identity && dn_absence_grant(dir, name))
			info->flags = DN_NODE_STAYS_ABSENT;
		return -ENOENT;
	}

	DN_SHARE(place.node);

	return dn_publish_entry(call, place.node, info);
}

/* Builds the path backwards from end. A rename meanwhile may spoil it; the client checks what it
 * opens. The names above a node that the caller has reached are no secret: /proc would tell them.
 */
static int path_build(struct dn_vnode *node, const char *start, char **end)
{
	dn_autoput struct dn_vnode *at = node;
	char name[NAME_MAX + 1];

	dn_node_hold(at);
	for (char separator = '\0'; at != node->mount->root; separator = '/') {
		struct dn_vnode *parent = dn_node_parent(at, name);

		dn_node_put(at);
		if (!(at = parent))
			return -ENOENT;

		size_t length = strlen(name);

		if ((size_t)(*end - start) < length + 1)
			return -ENAMETOOLONG;
		*--*end = separator;
		*end -= length;
		memcpy(*end, name,
		       length); // NOLINT(bugprone-not-null-terminated-result): see above
	}
	return 0;
}

ssize_t dn_call_path(struct dn_call *call, dn_node_id id, char *path, size_t size)
{
	dn_autoput struct dn_vnode *node = NULL;
	char built[PATH_MAX], *end = built + sizeof(built), *first = end;
	int status = dn_node_get(call, id, &node);

	if (status || (status = path_build(node, built, &first)))
		return status;
	if (first == end)
		*--first = '\0';
	if ((size_t)(end - first) > size)
		return -ENAMETOOLONG;
	memcpy(path, first, end - first);
	return end - first - 1;
}

/* A mount keeps its path for as long as it has nodes. */
bool dn_files_name(struct dn_files *files, dn_node_id id, char *path, size_t size)
{
	dn_autoput struct dn_vnode *node = dn_node_find(files, id);
	char built[PATH_MAX] = "", *end = built + sizeof(built), *first = end;

	if (!node || node->mount->state != DN_MOUNT_OPEN || path_build(node, built, &first))
		return false;
	if (first == end)
		return (size_t)snprintf(path, size, "%s", node->mount->path) < size;
	return (size_t)snprintf(path, size, "%s/%s", node->mount->path, first) < size;
}
