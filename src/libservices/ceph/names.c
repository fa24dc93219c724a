/* Directories and their entries. Each change is one request to the metadata server.
 *
 * CephFS has no flags for rename. Looking before moving would not shut out other clients, so
 * RENAME_NOREPLACE is refused too; an exclusive branch of the cache provides it by itself.
 */
#include <dirent.h>
#include <string.h>

#include "libservices/ceph/internal.h"

/* Evaluates a call that looks a name up, but not while rename_over_link() is at work. */
#define TRUSTING(cfs, call)                                                                        \
	({                                                                                         \
		pthread_rwlock_rdlock(&(cfs)->dentries);                                           \
		int trusted = (call);                                                              \
		pthread_rwlock_unlock(&(cfs)->dentries);                                           \
		trusted;                                                                           \
	})

static Inode *inode_of(struct dn_node *node)
{
	return cfs_node_of(node)->inode;
}

static bool is_in_snapshot(const struct cfs_node *node)
{
	return node->id.snapshot < CEPH_NOSNAP;
}

/* libcephfs would follow these out of the layer's root. */
static bool is_path(const char *name)
{
	return strchr(name, '/') || !strcmp(name, "..");
}

/* Whether an entry may be changed. Every live directory has an unlisted .snap. */
static int entry_check(struct dn_node *dir, const char *name, int if_snapdir)
{
	if (cfs_is_frozen(dir))
		return -EROFS;
	if (!cfs_node_of(dir)->is_dir)
		return -ENOTDIR;
	if (is_path(name))
		return -EINVAL;
	return strcmp(name, CFS_SNAPDIR) ? 0 : if_snapdir;
}

static int entry_find(struct cfs_layer *cfs, struct cfs_node *dir, const char *name,
		      struct dn_node **node, struct dn_attr *attr)
{
	struct ceph_statx info;
	Inode *inode;
	int status = TRUSTING(cfs, ceph_ll_lookup(cfs->mount, dir->inode, name, &inode, &info,
						  CFS_WANTED, 0, cfs->self));

	if (status)
		return cfs_result(cfs, status);
	if (!is_in_snapshot(dir) || info.stx_dev == dir->id.snapshot)
		return cfs_node_enter(cfs, inode, &info, node, attr);
	ceph_ll_put(cfs->mount, inode);
	return -ESTALE;
}

/* A file of the right snapshot speaks for itself. Any other answer may be about the wrong one. */
static int snapshot_entry_find(struct cfs_layer *cfs, struct cfs_node *dir, const char *name,
			       struct dn_node **node, struct dn_attr *attr)
{
	unsigned renames = cfs->snapshot_renames;
	int status = entry_find(cfs, dir, name, node, attr);
	int confirmed = status < 0 ? cfs_snapshot_confirm(cfs, dir) : 0;

	if (confirmed < 0)
		return confirmed;
	if (!status || (status == -ENOENT && renames == cfs->snapshot_renames))
		return status;
	return entry_find(cfs, dir, name, node, attr);
}

int cfs_lookup(struct dn_layer *self, struct dn_node *dir, const char *name, struct dn_node **node,
	       struct dn_attr *attr)
{
	struct cfs_layer *cfs = cfs_of(self);
	CFS_ASKING(cfs);
	struct cfs_node *parent = cfs_node_of(dir);

	if (is_path(name))
		return -EINVAL;

	int status = parent->id.snapshot > CEPH_NOSNAP ? cfs_snapshot_exists(cfs, parent, name) : 0;

	if (!status)
		status = is_in_snapshot(parent) ? snapshot_entry_find(cfs, parent, name, node, attr)
						: entry_find(cfs, parent, name, node, attr);
	if (!status && cfs_is_frozen(dir))
		cfs_snapshot_adopt(cfs, parent, name, cfs_node_of(*node));
	return status;
}

int cfs_list(struct dn_layer *self, struct dn_node *dir, dn_list_visitor *visit, void *context)
{
	struct cfs_layer *cfs = cfs_of(self);
	CFS_ASKING(cfs);
	struct ceph_dir_result *stream;
	struct cfs_node *listed = cfs_node_of(dir);
	int status = is_in_snapshot(listed) ? cfs_snapshot_confirm(cfs, listed) : 0;

	if (status < 0)
		return status;
	status = ceph_ll_opendir(cfs->mount, inode_of(dir), &stream, cfs->self);
	if (status)
		return cfs_result(cfs, status);
	while (!status) {
		struct ceph_statx info;
		struct dirent entry;
		/* A file's number and type never change, so nobody need give up caps for them. */
		int found =
			TRUSTING(cfs, ceph_readdirplus_r(cfs->mount, stream, &entry, &info,
							 CEPH_STATX_INO, AT_STATX_DONT_SYNC, NULL));

		if (found <= 0) {
			/* To readdir(3), ENOENT is the end of a directory. */
			status = found == -ENOENT && is_in_snapshot(listed)
					 ? -ESTALE
					 : cfs_result(cfs, found);
			break;
		}
		if (!strcmp(entry.d_name, ".") || !strcmp(entry.d_name, ".."))
			continue;
		if (is_in_snapshot(listed) && info.stx_dev != listed->id.snapshot)
			status = -ESTALE;
		else
			status = visit(context, entry.d_name, cfs_ino(&info), DTTOIF(entry.d_type));
	}
	ceph_ll_releasedir(cfs->mount, stream);
	return status;
}

/* Regular files too are made by mknod. ceph_ll_create() would look the name up first, and mknod's
 * reply brings the same caps, so that opening the file later needs no request. */
static int entry_create(struct cfs_layer *cfs, Inode *dir, const char *name,
			const struct dn_new_file *wanted, Inode **inode, struct ceph_statx *info)
{
	CFS_JOURNALLING(cfs);
	UserPerm *owner = ceph_userperm_new(wanted->uid, wanted->gid, 0, NULL);
	int status;

	if (!owner)
		return -ENOMEM;
	if (S_ISDIR(wanted->mode))
		status = ceph_ll_mkdir(cfs->mount, dir, name, wanted->mode, inode, info, CFS_WANTED,
				       0, owner);
	else if (S_ISLNK(wanted->mode))
		status = ceph_ll_symlink(cfs->mount, dir, name, wanted->target, inode, info,
					 CFS_WANTED, 0, owner);
	else
		status = ceph_ll_mknod(cfs->mount, dir, name, wanted->mode,
				       cfs_number_rdev(cfs, wanted), inode, info, CFS_WANTED, 0,
				       owner);
	ceph_userperm_destroy(owner);
	return cfs_result(cfs, status);
}

/* Undoes what a set-group-id parent did to a new file. */
static int entry_settle(struct dn_layer *self, struct dn_node *node,
			const struct dn_new_file *wanted, struct dn_attr *attr)
{
	struct dn_attr exact = {.mode = (attr->mode & ~S_ISGID) | (wanted->mode & S_ISGID),
				.gid = wanted->gid};

	if (attr->gid == exact.gid && attr->mode == exact.mode)
		return 0;

	int status = cfs_setattr(self, node, &exact,
				 DN_SET_GID | (S_ISLNK(attr->mode) ? 0 : DN_SET_MODE));

	if (!status)
		status = cfs_fsync(self, node);
	return status ? status : cfs_getattr(self, node, attr);
}

int cfs_make(struct dn_layer *self, struct dn_node *dir, const char *name,
	     const struct dn_new_file *wanted, struct dn_node **node, struct dn_attr *attr)
{
	struct ceph_statx info;
	Inode *inode;
	int status = entry_check(dir, name, -EEXIST);

	if (status)
		return status;
	status = entry_create(cfs_of(self), inode_of(dir), name, wanted, &inode, &info);
	if (status)
		return status;

	int numbered = cfs_number_complete(cfs_of(self), inode, wanted, &info);

	status = cfs_node_enter(cfs_of(self), inode, &info, node, attr);
	if (status)
		return status;
	status = numbered ?: entry_settle(self, *node, wanted, attr);
	if (status) {
		cfs_put(self, *node);
		(S_ISDIR(wanted->mode) ? cfs_rmdir : cfs_unlink)(self, dir, name);
	}
	return status;
}

int cfs_link(struct dn_layer *self, struct dn_node *node, struct dn_node *dir, const char *name)
{
	struct cfs_layer *cfs = cfs_of(self);
	CFS_JOURNALLING(cfs);
	CFS_NAMING(cfs);
	int status = cfs_is_frozen(node) ? -EROFS : entry_check(dir, name, -EEXIST);

	if (status)
		return status;
	return cfs_result(cfs,
			  ceph_ll_link(cfs->mount, inode_of(node), inode_of(dir), name, cfs->self));
}

int cfs_unlink(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	struct cfs_layer *cfs = cfs_of(self);
	CFS_JOURNALLING(cfs);
	CFS_NAMING(cfs);
	int status = entry_check(dir, name, -EROFS);

	return cfs_result(cfs, status
				       ?: TRUSTING(cfs, ceph_ll_unlink(cfs->mount, inode_of(dir),
								       name, cfs->self)));
}

int cfs_rmdir(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	struct cfs_layer *cfs = cfs_of(self);
	CFS_JOURNALLING(cfs);
	int status = entry_check(dir, name, -EROFS);

	return cfs_result(
		cfs,
		status ?: TRUSTING(cfs, ceph_ll_rmdir(cfs->mount, inode_of(dir), name, cfs->self)));
}

/* Returns the inode number of a file with several names, or 0. */
static uint64_t entry_if_linked(struct cfs_layer *cfs, struct dn_node *dir, const char *name)
{
	struct ceph_statx info;
	Inode *inode;

	if (TRUSTING(cfs, ceph_ll_lookup(cfs->mount, inode_of(dir), name, &inode, &info,
					 CEPH_STATX_INO | CEPH_STATX_NLINK, 0, cfs->self)))
		return 0;
	ceph_ll_put(cfs->mount, inode);
	return !S_ISDIR(info.stx_mode) && info.stx_nlink > 1 ? info.stx_ino : 0;
}

/* libcephfs is done with a request once it is journalled, and each sync that saw it has woken. */
static int requests_finish(struct cfs_layer *cfs, Inode *inode)
{
	int status = cfs_sync(cfs, inode);

	cfs_syncs_await(cfs);
	return status;
}

/* When the metadata server has journalled a rename, libcephfs marks every name that it knows of the
 * replaced file as absent. So it must know none by then: a rename ends by trimming the names to
 * client_cache_size, all but those that earlier requests still hold, which the first sync ends. */
static int rename_over_link(struct cfs_layer *cfs, Inode *from_dir, const char *from, Inode *to_dir,
			    const char *to)
{
	struct ceph_statx info;
	Inode *replaced;
	char size[32];
	int status = ceph_conf_get(cfs->mount, "client_cache_size", size, sizeof(size))
			     ?: ceph_ll_lookup(cfs->mount, to_dir, to, &replaced, &info, 0, 0,
					       cfs->self);

	if (status)
		return status;
	status = requests_finish(cfs, replaced);
	ceph_ll_put(cfs->mount, replaced);
	if (status)
		return status;
	ceph_conf_set(cfs->mount, "client_cache_size", "0");
	status = ceph_ll_rename(cfs->mount, from_dir, from, to_dir, to, cfs->self);
	ceph_conf_set(cfs->mount, "client_cache_size", size);
	if (!status)
		requests_finish(cfs, to_dir);
	return status;
}

int cfs_rename(struct dn_layer *self, struct dn_node *from_dir, const char *from,
	       struct dn_node *to_dir, const char *to, unsigned flags)
{
	struct cfs_layer *cfs = cfs_of(self);
	CFS_JOURNALLING(cfs);
	CFS_NAMING(cfs);
	int status = entry_check(from_dir, from, -EROFS) ?: entry_check(to_dir, to, -EROFS);

	if (status)
		return status;
	if (flags)
		return -EINVAL;

	/* Between two names of one file a rename does nothing, but libcephfs forgets the second. */
	uint64_t linked = entry_if_linked(cfs, to_dir, to);

	if (linked && linked == entry_if_linked(cfs, from_dir, from))
		return 0;
	if (linked) {
		pthread_rwlock_wrlock(&cfs->dentries);
		status = rename_over_link(cfs, inode_of(from_dir), from, inode_of(to_dir), to);
		pthread_rwlock_unlock(&cfs->dentries);
		return cfs_result(cfs, status);
	}
	return cfs_result(cfs, TRUSTING(cfs, ceph_ll_rename(cfs->mount, inode_of(from_dir), from,
							    inode_of(to_dir), to, cfs->self)));
}
