/* Attributes, extended attributes and the targets of symbolic links. */
#include <string.h>
#include <sys/xattr.h>

#include "libservices/dir/internal.h"

int dir_getattr(struct dn_layer *self, struct dn_node *node, struct dn_attr *attr)
{
	dir_held struct dir_file *file = NULL;
	int status = dir_file_hold(self, node, &file);

	return status ? status : dir_stat(file->dir, file->anchor, attr);
}

/* The kernel clears set-id bits with a change of owner. Here that is the caller's decision. */
static int owner_set(struct dir_file *file, const struct dn_attr *attr, uint32_t fields)
{
	uid_t uid = fields & DN_SET_UID ? attr->uid : (uid_t)-1;
	gid_t gid = fields & DN_SET_GID ? attr->gid : (gid_t)-1;
	struct dir_loan loan = {0};
	struct dn_attr before;
	int status = dir_stat(file->dir, file->anchor, &before);

	if (status)
		return status;
	if (before.mode & (S_ISUID | S_ISGID) && !(fields & DN_SET_MODE))
		dir_loan_begin(&loan, file->dir, &file->anchor, 1, 0);
	status = fchownat(file->anchor, "", uid, gid, AT_EMPTY_PATH) < 0 ? -errno : 0;
	dir_loan_end(&loan);
	return status;
}

static int mode_set(struct dir_file *file, uint32_t mode)
{
	if (S_ISLNK(file->node->type))
		return -EOPNOTSUPP;
	pthread_rwlock_rdlock(&file->dir->modes);

	int status = chmod(DIR_PATH(file->anchor), mode & ALLPERMS) < 0 ? -errno : 0;

	pthread_rwlock_unlock(&file->dir->modes);
	return status;
}

static int times_set(struct dir_file *file, const struct dn_attr *attr, uint32_t fields)
{
	const struct timespec omit = {.tv_nsec = UTIME_OMIT};
	struct timespec times[] = {fields & DN_SET_ATIME ? attr->atime : omit,
				   fields & DN_SET_MTIME ? attr->mtime : omit};

	return utimensat(AT_FDCWD, DIR_PATH(file->anchor), times, 0) < 0 ? -errno : 0;
}

/* Moves ctime alone, by setting atime to what it is. */
static int ctime_move(struct dir_file *file)
{
	struct dn_attr attr;
	int status = dir_stat(file->dir, file->anchor, &attr);

	return status ? status : times_set(file, &attr, DN_SET_ATIME);
}

int dir_file_setattr(struct dir_file *file, const struct dn_attr *attr, uint32_t fields)
{
	int status = fields ? 0 : ctime_move(file);

	if (fields & (DN_SET_UID | DN_SET_GID))
		status = owner_set(file, attr, fields);
	if (!status && fields & DN_SET_MODE)
		status = mode_set(file, attr->mode);
	if (!status && fields & DN_SET_SIZE)
		status = dir_file_truncate(file, attr->size);
	if (!status && fields & (DN_SET_ATIME | DN_SET_MTIME))
		status = times_set(file, attr, fields);
	return status;
}

int dir_setattr(struct dn_layer *self, struct dn_node *node, const struct dn_attr *attr,
		uint32_t fields)
{
	dir_held struct dir_file *file = NULL;
	int status = dir_file_hold(self, node, &file);

	return status ? status : dir_file_setattr(file, attr, fields);
}

ssize_t dir_readlink(struct dn_layer *self, struct dn_node *node, char *target, size_t size)
{
	dir_held struct dir_file *file = NULL;
	int status = S_ISLNK(dir_node_of(node)->type) ? dir_file_hold(self, node, &file) : -EINVAL;

	if (status || !size)
		return status;

	ssize_t length = readlinkat(file->anchor, "", target, size);

	return length < 0 ? -errno : length;
}

ssize_t dir_getxattr(struct dn_layer *self, struct dn_node *node, const char *name, void *value,
		     size_t size)
{
	dir_held struct dir_file *file = NULL;
	int status = dir_file_hold(self, node, &file);

	if (status)
		return status;
	return DIR_AS_OWNER(file->dir, getxattr(DIR_PATH(file->anchor), name, value, size),
			    file->anchor);
}

ssize_t dir_listxattr(struct dn_layer *self, struct dn_node *node, char *names, size_t size)
{
	dir_held struct dir_file *file = NULL;
	int status = dir_file_hold(self, node, &file);

	if (status)
		return status;

	ssize_t length = listxattr(DIR_PATH(file->anchor), names, size);

	return length < 0 ? -errno : length;
}

int dir_setxattr(struct dn_layer *self, struct dn_node *node, const char *name, const void *value,
		 size_t size, int flags)
{
	dir_held struct dir_file *file = NULL;
	int status = dir_file_hold(self, node, &file);

	if (status)
		return status;

	const char *path = DIR_PATH(file->anchor);

	if (strcmp(name, "system.posix_acl_access"))
		return DIR_AS_OWNER(file->dir, setxattr(path, name, value, size, flags),
				    file->anchor);
	/* This one sets the mode too. */
	pthread_rwlock_rdlock(&file->dir->modes);
	status = setxattr(path, name, value, size, flags) < 0 ? -errno : 0;
	pthread_rwlock_unlock(&file->dir->modes);
	return status;
}

int dir_removexattr(struct dn_layer *self, struct dn_node *node, const char *name)
{
	dir_held struct dir_file *file = NULL;
	int status = dir_file_hold(self, node, &file);

	if (status)
		return status;
	return DIR_AS_OWNER(file->dir, removexattr(DIR_PATH(file->anchor), name), file->anchor);
}
