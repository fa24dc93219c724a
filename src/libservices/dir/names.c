/* Directories and their entries.
 *
 * A change owns the directory's lock, and holds every file whose name it touches. So it knows which
 * node gains or loses the name, and a file that loses its last one is already open.
 */
#include <dirent.h>
#include <string.h>
#include <sys/xattr.h>

#include "libservices/dir/internal.h"

int dir_file_lookup(struct dir_file *parent, const char *name, struct dir_file **file,
		    struct dn_attr *attr)
{
	pthread_rwlock_rdlock(&parent->lock);

	int status = dir_entry_hold(parent, name, file, attr);

	pthread_rwlock_unlock(&parent->lock);
	return status;
}

int dir_lookup(struct dn_layer *self, struct dn_node *dir, const char *name, struct dn_node **node,
	       struct dn_attr *attr)
{
	dir_held struct dir_file *parent = NULL, *file = NULL;
	int status = dir_file_hold(self, dir, &parent);

	if (!status)
		status = dir_file_lookup(parent, name, &file, attr);
	if (!status)
		*node = dir_node_export(file);
	return status;
}

static int entry_visit(struct dir_file *parent, const struct dirent *entry, uint64_t ino_tag,
		       dn_list_visitor *visit, void *context)
{
	struct dn_attr attr = {.ino = entry->d_ino ^ ino_tag, .mode = DTTOIF(entry->d_type)};

	if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
		return 0;
	/* The entry of a mount point has the number of the directory that the mount covers. */
	if (entry->d_type == DT_DIR || entry->d_type == DT_UNKNOWN) {
		int status =
			dir_stat_entry(parent->dir, parent->anchor, entry->d_name, &attr, NULL);

		if (status == -ENOENT)
			return 0;
		if (status < 0 && entry->d_type == DT_UNKNOWN)
			return status;
	}
	return visit(context, entry->d_name, attr.ino, attr.mode & S_IFMT);
}

int dir_file_list(struct dir_file *file, dn_list_visitor *visit, void *context)
{
	struct dn_attr attr;
	uint64_t ino_tag;
	int status = dir_stat_entry(file->dir, file->anchor, "", &attr, &ino_tag);

	if (status)
		return status;

	dn_autoclose int fd = dir_file_open(file, O_RDONLY | O_DIRECTORY);
	DIR *stream = fd < 0 ? NULL : fdopendir(fd);

	if (!stream)
		return fd < 0 ? fd : -errno;
	dn_take_fd(&fd);
	while (!status) {
		errno = 0;

		const struct dirent *entry = readdir(stream);

		status = entry ? entry_visit(file, entry, ino_tag, visit, context) : -errno;
		if (!entry)
			break;
	}
	closedir(stream);
	return status;
}

int dir_list(struct dn_layer *self, struct dn_node *dir, dn_list_visitor *visit, void *context)
{
	dir_held struct dir_file *file = NULL;
	int status = dir_file_hold(self, dir, &file);

	return status ? status : dir_file_list(file, visit, context);
}

/* The set-id bits wait until the file has its owner. */
static int entry_create(int parent, const char *name, const struct dn_new_file *wanted)
{
	mode_t mode = wanted->mode & ~(S_ISUID | S_ISGID);

	if (S_ISDIR(mode))
		return mkdirat(parent, name, mode & ALLPERMS);
	if (S_ISLNK(mode))
		return symlinkat(wanted->target, parent, name);
	return mknodat(parent, name, mode, wanted->rdev);
}

/* Undoes what our identity, our umask and a set-group-id parent did to a new file. */
static int entry_settle(struct dir_file *parent, struct dir_file *file,
			const struct dn_new_file *wanted, struct dn_attr *attr)
{
	struct dn_attr exact = {.mode = wanted->mode, .uid = wanted->uid, .gid = wanted->gid};
	uint32_t fields = 0;

	if ((attr->mode ^ exact.mode) & ACCESSPERMS &&
	    getxattr(DIR_PATH(parent->anchor), "system.posix_acl_default", NULL, 0) > 0)
		exact.mode = (exact.mode & ~ACCESSPERMS) | (attr->mode & ACCESSPERMS);
	if (attr->uid != exact.uid || attr->gid != exact.gid)
		fields |= DN_SET_UID | DN_SET_GID;
	if (attr->mode != exact.mode && !S_ISLNK(exact.mode))
		fields |= DN_SET_MODE;
	if (!fields)
		return 0;

	int status = dir_file_setattr(file, &exact, fields);

	return status < 0 ? status : dir_stat(file->dir, file->anchor, attr);
}

static int entry_remove(struct dir_file *parent, const char *name, int flags)
{
	return DIR_AS_OWNER(parent->dir, unlinkat(parent->anchor, name, flags), parent->anchor);
}

static int make_locked(struct dir_file *parent, const char *name, const struct dn_new_file *wanted,
		       struct dir_file **file, struct dn_attr *attr)
{
	int status = DIR_AS_OWNER(parent->dir, entry_create(parent->anchor, name, wanted),
				  parent->anchor);

	if (status < 0)
		return status;
	status = dir_entry_hold(parent, name, file, attr);
	/* Somebody else has replaced it already, and their file is not ours to give away. */
	if (!status &&
	    ((attr->mode ^ wanted->mode) & S_IFMT || (!S_ISDIR(attr->mode) && attr->nlink > 1)))
		return -EEXIST;
	if (!status)
		status = entry_settle(parent, *file, wanted, attr);
	if (status < 0)
		entry_remove(parent, name, S_ISDIR(wanted->mode) ? AT_REMOVEDIR : 0);
	return status;
}

int dir_make(struct dn_layer *self, struct dn_node *dir, const char *name,
	     const struct dn_new_file *wanted, struct dn_node **node, struct dn_attr *attr)
{
	dir_held struct dir_file *parent = NULL, *file = NULL;
	int status = strchr(name, '/') ? -EINVAL : dir_file_hold(self, dir, &parent);

	if (status)
		return status;
	pthread_rwlock_wrlock(&parent->lock);
	status = make_locked(parent, name, wanted, &file, attr);
	pthread_rwlock_unlock(&parent->lock);
	if (!status)
		*node = dir_node_export(file);
	return status;
}

int dir_link(struct dn_layer *self, struct dn_node *node, struct dn_node *dir, const char *name)
{
	dir_held struct dir_file *parent = NULL, *file = NULL;
	int status = strchr(name, '/') ? -EINVAL : dir_file_hold(self, dir, &parent);

	if (!status)
		status = dir_file_hold(self, node, &file);
	if (status)
		return status;

	const char *path = DIR_PATH(file->anchor);

	pthread_rwlock_wrlock(&parent->lock);
	status = DIR_AS_OWNER(parent->dir,
			      linkat(AT_FDCWD, path, parent->anchor, name, AT_SYMLINK_FOLLOW),
			      parent->anchor);
	if (!status)
		dir_name_add(file, parent->node, name);
	pthread_rwlock_unlock(&parent->lock);
	return status;
}

static int remove_name(struct dn_layer *self, struct dn_node *dir, const char *name, int flags)
{
	dir_held struct dir_file *parent = NULL, *file = NULL;
	struct dn_attr attr;
	int status = dir_file_hold(self, dir, &parent);

	if (status)
		return status;
	pthread_rwlock_wrlock(&parent->lock);
	status = dir_entry_hold(parent, name, &file, &attr);
	if (!status)
		status = entry_remove(parent, name, flags);
	if (!status)
		dir_name_remove(file, parent->node, name);
	pthread_rwlock_unlock(&parent->lock);
	return status;
}

int dir_unlink(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	return remove_name(self, dir, name, 0);
}

int dir_rmdir(struct dn_layer *self, struct dn_node *dir, const char *name)
{
	return remove_name(self, dir, name, AT_REMOVEDIR);
}

/* One end of a rename. */
struct end {
	struct dir_file *parent;
	const char *name;
	struct dir_file *file; /* or NULL */
};

static void end_release(struct end *end)
{
	dir_file_release(&end->file);
	dir_file_release(&end->parent);
}

/* Moving a directory changes its "..", which takes the right to write to it. */
static int end_moved_dir(const struct end *end)
{
	return end->file && S_ISDIR(end->file->node->type) ? end->file->anchor : -1;
}

static void end_move(const struct end *from, const struct end *to)
{
	dir_name_add(from->file, to->parent->node, to->name);
	dir_name_remove(from->file, from->parent->node, from->name);
}

static int rename_locked(struct end *from, struct end *to, unsigned flags)
{
	int from_fd = from->parent->anchor, to_fd = to->parent->anchor;
	struct dn_attr attr;
	int status = dir_entry_hold(from->parent, from->name, &from->file, &attr);

	if (status)
		return status;
	status = dir_entry_hold(to->parent, to->name, &to->file, &attr);
	if (status && status != -ENOENT)
		return status;
	status = DIR_AS_OWNER(from->parent->dir,
			      renameat2(from_fd, from->name, to_fd, to->name, flags), from_fd,
			      to_fd, end_moved_dir(from), end_moved_dir(to));
	if (status < 0 || from->file == to->file)
		return status;
	end_move(from, to);
	if (to->file && flags & RENAME_EXCHANGE)
		end_move(to, from);
	else if (to->file)
		dir_name_remove(to->file, to->parent->node, to->name);
	return 0;
}

int dir_rename(struct dn_layer *self, struct dn_node *from_dir, const char *from,
	       struct dn_node *to_dir, const char *to, unsigned flags)
{
	__attribute__((cleanup(end_release))) struct end source = {.name = from},
							 target = {.name = to};

	if (flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE))
		return -EINVAL;

	int status = dir_file_hold(self, from_dir, &source.parent);

	if (!status)
		status = dir_file_hold(self, to_dir, &target.parent);
	if (status)
		return status;

	bool ascending = (uintptr_t)source.parent < (uintptr_t)target.parent;
	struct dir_file *first = ascending ? source.parent : target.parent;
	struct dir_file *second = ascending ? target.parent : source.parent;

	pthread_rwlock_wrlock(&first->lock);
	if (second != first)
		pthread_rwlock_wrlock(&second->lock);
	status = rename_locked(&source, &target, flags);
	if (second != first)
		pthread_rwlock_unlock(&second->lock);
	pthread_rwlock_unlock(&first->lock);
	return status;
}
