/* The directory is named after the mount's tag, as other pools may share the tree, and each
 * file after its node. A stable mount has it from the start, so that the root's times and link
 * count do not change under programs; on another it exists only while it holds something. */
#include "service/files/hidden.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <utlist.h>

#include "common/cleanup.h"
#include "common/log.h"
#include "service/files/nodes.h"
#include "service/files/pins.h"
#include "service/files/publish.h"

struct short_name {
	char text[48];
};

struct name_list {
	struct name_list *next;
	char name[];
};

static struct short_name dir_name(const struct dn_mount *mount)
{
	struct short_name name;

	snprintf(name.text, sizeof(name.text), DN_RESERVED_PREFIX "%016" PRIx64, mount->tag);
	return name;
}

static struct short_name file_name(const struct dn_vnode *node)
{
	struct short_name name;

	snprintf(name.text, sizeof(name.text), "%016" PRIx64, (uint64_t)node->id);
	return name;
}

static bool has_prefix(const char *name)
{
	return !strncmp(name, DN_RESERVED_PREFIX, strlen(DN_RESERVED_PREFIX));
}

bool dn_name_reserved(const struct dn_vnode *dir, const char *name)
{
	return dir == dir->mount->root && has_prefix(name);
}

static int collect(struct name_list **list, const char *name)
{
	struct name_list *item = malloc(sizeof(*item) + strlen(name) + 1);

	if (!item)
		return -ENOMEM;
	strcpy(item->name, name);
	LL_PREPEND(*list, item);
	return 0;
}

static int collect_any(void *list, const char *name, uint64_t ino, uint32_t type)
{
	(void)ino, (void)type;
	return collect(list, name);
}

static int collect_reserved(void *list, const char *name, uint64_t ino, uint32_t type)
{
	(void)ino;
	return S_ISDIR(type) && has_prefix(name) ? collect(list, name) : 0;
}

/* Unlinks the files that no hidden node stands for. */
static void dir_clear(struct dn_mount *mount, struct dn_node *dir)
{
	struct name_list *names = NULL, *item, *next;

	DN_CALL(mount->layer, list, dir, collect_any, &names);
	LL_FOREACH_SAFE(names, item, next) {
		dn_autoput struct dn_vnode *node =
			dn_node_find(mount->files, strtoull(item->name, NULL, 16));

		if (dir != mount->hidden_dir || !node || node->kept->fate != DN_NODE_HIDDEN)
			DN_CALL(mount->layer, unlink, dir, item->name);
		free(item);
	}
}

/* Nobody else uses a stable tree, so any such directory was left by a pool that died whole. */
static void leftovers_delete(struct dn_mount *mount)
{
	struct name_list *names = NULL, *item, *next;
	struct dn_node *dir;
	struct dn_attr attr;

	DN_NODE_CALL(mount->root, list, collect_reserved, &names);
	DN_NODE_CALL(mount->root, unlink, DN_NAMELESS_NAME);
	LL_FOREACH_SAFE(names, item, next) {
		if (!DN_NODE_CALL(mount->root, lookup, item->name, &dir, &attr)) {
			dir_clear(mount, dir);
			DN_CALL(mount->layer, put, dir);
			DN_NODE_CALL(mount->root, rmdir, item->name);
		}
		free(item);
	}
}

static int dir_find(struct dn_mount *mount, bool create)
{
	struct dn_new_file private = {.mode = S_IFDIR | 0700, .uid = geteuid(), .gid = getegid()};
	struct dn_node *dir;
	struct dn_attr attr;

	if (mount->hidden_dir)
		return 0;

	int status = DN_NODE_CALL(mount->root, lookup, dir_name(mount).text, &dir, &attr);

	if (status == -ENOENT && create)
		status = DN_NODE_CALL(mount->root, make, dir_name(mount).text, &private, &dir,
				      &attr);
	if (!status)
		mount->hidden_dir = dir;
	return status;
}

static int dir_remove(struct dn_mount *mount)
{
	int status = DN_NODE_CALL(mount->root, rmdir, dir_name(mount).text);

	if (!status) {
		DN_CALL(mount->layer, put, mount->hidden_dir);
		mount->hidden_dir = NULL;
	}
	return status;
}

void dn_hidden_open(struct dn_mount *mount, bool resume)
{
	DN_GUARD(&mount->hidden_lock);
	struct dn_attr root;

	if (dn_mount_read_only(mount))
		return;
	if (resume && mount->layer->stable)
		DN_NODE_CALL(mount->root, unlink, DN_NAMELESS_NAME);
	if (resume && !dir_find(mount, false))
		return;
	/* The mount's last life ended with its pool. */
	if (!resume && !mount->layer->stable && !dir_find(mount, false)) {
		dir_clear(mount, mount->hidden_dir);
		dir_remove(mount);
	}
	if (!mount->layer->stable || DN_NODE_CALL(mount->root, getattr, &root))
		return;
	leftovers_delete(mount);

	int status = dir_find(mount, true);

	if (status)
		dn_log("%s: files unlinked while open will not survive a restart: %s", mount->path,
		       strerror(-status));
	DN_NODE_CALL(mount->root, setattr, &root, DN_SET_MTIME);
}

void dn_hidden_tidy(struct dn_mount *mount)
{
	DN_GUARD(&mount->hidden_lock);

	if (mount->hidden_dir)
		dir_clear(mount, mount->hidden_dir);
}

void dn_hidden_close(struct dn_mount *mount)
{
	struct dn_attr root;

	dn_hidden_tidy(mount);
	if (!mount->hidden_dir)
		return;

	bool restore = mount->layer->stable && !DN_NODE_CALL(mount->root, getattr, &root);

	if (dir_remove(mount))
		DN_CALL(mount->layer, put, mount->hidden_dir);
	else if (restore)
		DN_NODE_CALL(mount->root, setattr, &root, DN_SET_MTIME);
	mount->hidden_dir = NULL;
}

bool dn_hidden_needed(struct dn_vnode *node)
{
	if (!S_ISREG(node->kept->type) || node->mount->state == DN_MOUNT_LEAVING)
		return false;
	return node->opens.all || dn_pins_find(node, true);
}

/* Where the directory comes and goes, its users take turns; elsewhere they need not. */
static struct dn_node *dir_enter(struct dn_mount *mount, bool create)
{
	if (mount->layer->stable)
		return mount->hidden_dir;
	pthread_mutex_lock(&mount->hidden_lock);
	dir_find(mount, create);
	return mount->hidden_dir;
}

static void dir_leave(struct dn_mount *mount, bool maybe_empty)
{
	if (mount->layer->stable)
		return;
	if (maybe_empty && mount->hidden_dir)
		dir_remove(mount);
	pthread_mutex_unlock(&mount->hidden_lock);
}

int dn_hidden_add(struct dn_vnode *node, struct dn_vnode *dir, const char *name)
{
	struct dn_node *hidden = dir_enter(node->mount, true);
	int status = -ENOENT;

	if (hidden && dir)
		status = DN_NODE_CALL(dir, rename, name, hidden, file_name(node).text, 0);
	else if (hidden)
		status = DN_NODE_CALL(node, link, hidden, file_name(node).text);
	dir_leave(node->mount, status);
	return status;
}

void dn_hidden_delete(struct dn_vnode *node)
{
	struct dn_node *hidden = dir_enter(node->mount, false);

	if (hidden)
		DN_CALL(node->mount->layer, unlink, hidden, file_name(node).text);
	dir_leave(node->mount, true);
}

int dn_hidden_bind(struct dn_vnode *node)
{
	struct dn_mount *mount = node->mount;
	struct dn_node *hidden = dir_enter(mount, false), *lower = NULL;
	dn_autoput struct dn_vnode *found = NULL;
	struct dn_attr attr;
	int status = -ENOENT;

	if (hidden)
		status = DN_CALL(mount->layer, lookup, hidden, file_name(node).text, &lower, &attr);
	dir_leave(mount, false);
	return status ? status : dn_node_adopt(mount, lower, &attr, NULL, NULL, &found);
}

void dn_hidden_release(struct dn_vnode *node)
{
	if (node->kept->fate != DN_NODE_HIDDEN || node->opens.all)
		return;
	dn_withdraw_record(node);
	node->pins_keep_it = true;
	if (dn_hidden_needed(node))
		return;
	/* The kernel may still ask about it. If we die next, the file is cleared away as a stray.
	 */
	dn_node_bind(node);
	dn_node_set_fate(node, DN_NODE_GONE);
	dn_hidden_delete(node);
}

/* Ids, as a node may be released and forgotten once the table is unlocked. */
static dn_node_id *pinned_ids(struct dn_files *files, size_t *count)
{
	DN_GUARD(&files->lock);
	struct dn_vnode *node;
	size_t room;

	DL_COUNT2(files->hidden, node, room, hidden_next);

	dn_node_id *ids = room ? calloc(room, sizeof(*ids)) : NULL;

	*count = 0;
	for (node = files->hidden; ids && node; node = node->hidden_next) {
		if (node->pins_keep_it)
			ids[(*count)++] = node->id;
	}
	return ids;
}

void dn_hidden_sweep(struct dn_files *files)
{
	size_t count;
	dn_node_id *ids = pinned_ids(files, &count);

	for (size_t i = 0; ids && i < count; i++) {
		dn_autoput struct dn_vnode *node = dn_node_find(files, ids[i]);
		DN_EXCLUDE(node);

		if (node)
			dn_hidden_release(node);
	}
	free(ids);
}
