/* Adding names: new files of every type, and hard links. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "service/files/access.h"
#include "service/files/attrs.h"
#include "service/files/handles.h"
#include "service/files/intents.h"
#include "service/files/names.h"
#include "service/files/nodes.h"
#include "service/files/publish.h"

static int check_free(struct dn_call *call, struct dn_place *place)
{
	int status = dn_place_find(call, place);

	if (status)
		return status;
	return place->node ? -EEXIST : dn_place_check_change(call, place);
}

static struct dn_intent *intent_begin(struct dn_call *call, const struct dn_place *place)
{
	struct dn_intent *intent = dn_intent_prepare(call, DN_INTENT_ADD_NAME);

	intent->dir = place->dir->id;
	strcpy(intent->name, place->name);
	dn_intent_begin(intent);
	return intent;
}

static int check_type(struct dn_call *call, const struct dn_vnode *dir,
		      const struct dn_new_file *file)
{
	switch (file->mode & S_IFMT) {
	case S_IFREG:
	case S_IFDIR:
	case S_IFIFO:
	case S_IFSOCK:
		return 0;
	case S_IFLNK:
		if (!file->target || !*file->target)
			return -ENOENT;
		return strlen(file->target) < PATH_MAX ? 0 : -ENAMETOOLONG;
	case S_IFCHR:
	case S_IFBLK:
		if (!call->identity)
			return 0;
		/* The caller's device cgroup has a say. */
		if (dn_mount_has_kernel(dir->mount))
			return DN_HAND_OVER;
		return dn_access_capable(call, CAP_MKNOD) ? 0 : -EPERM;
	default:
		return -EINVAL;
	}
}

static struct dn_new_file complete(struct dn_call *call, const struct dn_place *place,
				   struct dn_new_file file, uint32_t umask)
{
	const uint32_t setgid_program = S_ISGID | S_IXGRP;
	bool inherits_group = place->dir_attr.mode & S_ISGID;

	file.may_wait = true;
	file.uid = dn_access_uid(call);
	file.gid = inherits_group ? place->dir_attr.gid : dn_access_gid(call);
	file.mode &= S_IFMT | ALLPERMS;
	if (!S_ISCHR(file.mode) && !S_ISBLK(file.mode))
		file.rdev = 0;
	if (S_ISLNK(file.mode)) {
		file.mode = S_IFLNK | ACCESSPERMS;
		return file;
	}
	if (S_ISDIR(file.mode))
		file.mode = (file.mode & ~(S_ISUID | S_ISGID)) | (inherits_group ? S_ISGID : 0);
	else if ((file.mode & setgid_program) == setgid_program &&
		 !dn_access_keeps_setgid(call, file.gid))
		file.mode &= ~S_ISGID;
	/* A default ACL takes the place of the umask. */
	if ((file.mode & umask) && DN_NODE_CALL(place->dir, getxattr, DN_DEFAULT_ACL, NULL, 0) <= 0)
		file.mode &= ~(umask & ACCESSPERMS);
	return file;
}

/* Leaves the new node in place->node. The directory's lock is held. */
static int make(struct dn_call *call, struct dn_place *place, const struct dn_new_file *wanted,
		uint32_t umask)
{
	struct dn_intent *intent = dn_intent_replay(call);
	struct dn_node *lower;
	int status;

	if (intent && (place->node = dn_node_find(call->files, intent->node)))
		return dn_node_bind(place->node);
	if (intent)
		return dn_node_child(place->dir, intent->name, &place->node, &place->attr);
	if ((status = check_free(call, place)) || (status = check_type(call, place->dir, wanted)) ||
	    (status = dn_place_change_begin(call, place)))
		return status;

	struct dn_new_file file = complete(call, place, *wanted, umask);

	intent = intent_begin(call, place);
	status = DN_NODE_CALL(place->dir, make, place->name, &file, &lower, &place->attr);
	if (!status)
		status = dn_node_adopt(place->dir->mount, lower, &place->attr, place->dir,
				       place->name, &place->node);
	if (!status) {
		intent->node = place->node->id;
		dn_publish_name(call, place->dir, place->name, place->node);
	}
	return dn_intent_end(intent, status);
}

int dn_call_make(struct dn_call *call, dn_node_id dir_id, const char *name,
		 const struct dn_new_file *file, uint32_t umask, struct dn_node_info *info)
{
	dn_autoput struct dn_vnode *dir = NULL;
	int status = dn_names_get_dir(call, dir_id, name, &dir);

	if (status)
		return status;

	DN_EXCLUDE(dir);
	dn_autorelease struct dn_place place = {.dir = dir, .name = name};

	if ((status = make(call, &place, file, umask)))
		return status;

	DN_SHARE(place.node);

	return dn_publish_entry(call, place.node, info);
}

/* The file appeared after the kernel looked, and it has not checked the caller's right to it. Only
 * an owner's is plain enough to check here; for the rest, ESTALE makes it look again. */
static int take_existing(struct dn_call *call, struct dn_vnode *node, uint32_t flags)
{
	uint32_t wanted = dn_open_rights(flags) | (flags & O_TRUNC ? DN_MAY_WRITE : 0);
	struct dn_attr attr;
	int status = dn_node_attr(node, &attr);

	if (status)
		return status;
	if (!S_ISREG(attr.mode) || attr.uid != call->uid || (wanted & ~(attr.mode >> 6)) ||
	    (attr.mode & (S_ISUID | S_ISGID)) || node->kept->lookups)
		return -ESTALE;
	return flags & O_TRUNC ? dn_attrs_truncate(call, node) : 0;
}

int dn_call_create(struct dn_call *call, dn_node_id dir_id, const char *name, uint32_t flags,
		   uint32_t mode, uint32_t umask, struct dn_opened *opened)
{
	const struct dn_new_file file = {.mode = S_IFREG | (mode & ALLPERMS)};
	dn_autoput struct dn_vnode *dir = NULL;
	int status = dn_names_get_dir(call, dir_id, name, &dir);

	if (status)
		return status;

	DN_EXCLUDE(dir);
	dn_autorelease struct dn_place place = {.dir = dir, .name = name};

	status = make(call, &place, &file, umask);

	DN_EXCLUDE(place.node);

	if (status == -EEXIST && !call->identity && !(flags & O_EXCL))
		status = place.node ? take_existing(call, place.node, flags) : -ESTALE;
	return status ? status : dn_handle_open_entry(call, place.node, flags, opened);
}

static int add_link(struct dn_call *call, const struct dn_place *place, struct dn_vnode *node)
{
	struct dn_attr attr;
	int status;

	if (node->kept->fate != DN_NODE_LINKED)
		return -ENOENT;
	if ((status = dn_node_attr(node, &attr)) ||
	    (status = dn_access_check_link(call, node, &attr)) ||
	    (status = dn_change_begin(call, node, DN_CHANGE_NAME)) ||
	    (status = dn_place_change_begin(call, place)))
		return status;

	struct dn_intent *intent = intent_begin(call, place);

	/* A program that links and then unlinks usually keeps the new name. */
	if (!(status = DN_NODE_CALL(node, link, place->dir->lower, place->name)))
		dn_node_set_name(node, place->dir, place->name);
	return dn_intent_end(intent, status);
}

int dn_call_link(struct dn_call *call, dn_node_id id, dn_node_id dir_id, const char *name,
		 struct dn_node_info *info)
{
	dn_autoput struct dn_vnode *dir = NULL;
	dn_autoput struct dn_vnode *node = NULL;
	int status = dn_names_get_dir(call, dir_id, name, &dir);

	if (status || (status = dn_node_get(call, id, &node)))
		return status;

	DN_EXCLUDE(dir);
	dn_autorelease struct dn_place place = {.dir = dir, .name = name};
	bool done = dn_intent_replay(call);

	if (!done && (status = check_free(call, &place)))
		return status;
	if (node->mount != dir->mount)
		return -EXDEV;
	if (S_ISDIR(node->kept->type))
		return -EPERM;

	DN_EXCLUDE(node);

	if (!done && (status = add_link(call, &place, node)))
		return status;
	return dn_publish_entry(call, node, info);
}
