/* Copy-up: giving a file of the base its attributes in the upper layer. No data is copied here.
 *
 * A copy is staged in the work directory, where it inherits nothing, and appears by one rename. A
 * directory goes to its own place, and any other file to the index. There it is a regular file
 * whatever its origin's type, since only those can carry a record in every backend.
 */
#include <linux/limits.h>
#include <unistd.h>

#include "libservices/union/internal.h"

struct stage {
	struct union_fs *fs;
	struct union_origin *origin;
	struct union_ref file;
	struct union_record record;
	struct union_name name; /* in the work directory; empty if there is none */
};

static int stage_unlink(struct stage *stage)
{
	struct union_fs *fs = stage->fs;
	struct union_name name = stage->name;

	stage->name.text[0] = '\0';
	if (stage->record.type == S_IFDIR)
		return UPPER(fs, rmdir, fs->work, name.text);
	return UPPER(fs, unlink, fs->work, name.text);
}

/* Whatever cannot be removed now goes at the next mount. */
static void stage_drop(struct stage *stage)
{
	if (stage->name.text[0])
		stage_unlink(stage);
	union_ref_drop(&stage->file);
}

#define STAGE(name, in, of)                                                                        \
	struct stage name __attribute__((cleanup(stage_drop))) = {                                 \
		.fs = (in), .origin = (of), .file.layer = (in)->upper}

static int copy_xattr(struct stage *stage, const char *name, char *value)
{
	struct union_fs *fs = stage->fs;
	struct union_name room;
	const char *stored = union_xattr_escape(name, &room);
	ssize_t size = union_origin_getxattr(stage->origin, name, value, XATTR_SIZE_MAX);
	int status;

	if (size < 0 || !stored)
		return size < 0 ? size : -ERANGE;
	status = UPPER(fs, setxattr, stage->file.node, stored, value, size, 0);
	if (status != -ENOSPC || !stage->record.type)
		return status;
	status = union_record_spill(fs, stage->file.node, &stage->record, stage->origin->path);
	return status ? status : UPPER(fs, setxattr, stage->file.node, stored, value, size, 0);
}

static int copy_xattrs(struct stage *stage)
{
	union_autofree char *names = NULL, *value = NULL;
	ssize_t bytes = union_origin_xattr_names(stage->origin, &names);
	int status = 0;

	if (bytes <= 0)
		return bytes;
	if (!(value = union_scoped_alloc(XATTR_SIZE_MAX)))
		return -ENOMEM;
	UNION_EACH_XATTR(name, names, bytes) {
		if (!status)
			status = copy_xattr(stage, name, value);
	}
	return status;
}

static int stage_make(struct stage *stage)
{
	struct union_fs *fs = stage->fs;
	struct dn_attr attr = stage->origin->top.ref.attr;
	bool dir = S_ISDIR(attr.mode);
	struct dn_new_file file = {.mode = (dir ? S_IFDIR : S_IFREG) | (attr.mode & ALLPERMS),
				   .uid = attr.uid,
				   .gid = attr.gid};
	struct union_name name;
	struct dn_node *made;
	int status;

	union_work_name(fs, "new", &name);
	if ((status = UPPER(fs, make, fs->work, name.text, &file, &made, &stage->file.attr)))
		return status;
	stage->file.node = made;
	stage->name = name;
	stage->record = union_record_of_origin(stage->origin);
	/* The size comes before the attributes, because setting it drops file capabilities. */
	attr.size = stage->record.limit;
	status = UPPER(fs, setattr, made, &attr,
		       DN_SET_ATIME | DN_SET_MTIME | (dir ? 0 : DN_SET_SIZE));
	if (!status)
		status = union_record_store(fs, made, &stage->record, stage->origin->path);
	return status ? status : copy_xattrs(stage);
}

static void stage_hand_over(struct stage *stage, struct union_node *node)
{
	stage->name.text[0] = '\0';
	node->record = stage->record;
	node->upper = union_ref_take(&stage->file);
}

static int stage_to_index(struct stage *stage, struct union_node *node)
{
	struct union_fs *fs = stage->fs;
	struct union_copy *copy = malloc(sizeof(*copy));
	struct union_name name;
	int status;

	if (!copy)
		return -ENOMEM;
	*copy = (struct union_copy){.id = node->id,
				    .path_hash = union_path_hash(node->origin->path),
				    .ino = stage->file.attr.ino,
				    .type = node->type};
	union_copy_name(copy, &name);
	if ((status = UPPER(fs, rename, fs->work, stage->name.text, fs->index_dir, name.text, 0))) {
		free(copy);
		return status;
	}
	union_index_add(&fs->index, copy);
	return 0;
}

int union_copy_up_file(struct union_fs *fs, struct union_node *node)
{
	int status;

	if (node->upper)
		return 0;
	STAGE(stage, fs, node->origin);
	if (!(status = stage_make(&stage)))
		status = node->gone ? stage_unlink(&stage) : stage_to_index(&stage, node);
	if (!status)
		stage_hand_over(&stage, node);
	return status;
}

static int place_dir(struct union_fs *fs, struct union_node *dir, struct union_node *parent)
{
	const char *name = strrchr(dir->origin->path, '/') + 1;
	struct union_name room;
	int status;
	UNION_CLAIMS(claims, {parent, NULL, true});
	STAGE(stage, fs, dir->origin);

	if ((status = union_claims_take(fs, &claims)) || dir->upper)
		return status;
	if ((status = stage_make(&stage)))
		return status;
	if (dir->gone)
		status = stage_unlink(&stage);
	else
		status = union_journal_place(fs, stage.name.text, parent->upper,
					     union_name_escape(name, &room));
	if (status)
		return status;
	UNION_EXCLUSIVE(dir);
	stage_hand_over(&stage, dir);
	dir->parent = NULL;
	union_node_put(fs, parent);
	return 0;
}

/* Returns a reference, or NULL if dir has been copied up. */
static struct union_node *parent_of(struct union_node *dir)
{
	UNION_SHARED(dir);

	if (dir->parent)
		union_node_get(dir->parent);
	return dir->parent;
}

int union_copy_up_dir(struct union_fs *fs, struct union_node *dir)
{
	struct union_node *parent = dir->upper ? NULL : parent_of(dir);
	int status;

	if (!parent)
		return 0;
	status = dir->gone ? 0 : union_copy_up_dir(fs, parent);
	if (!status)
		status = place_dir(fs, dir, parent);
	union_node_put(fs, parent);
	return status;
}

int union_copy_up_root(struct union_fs *fs)
{
	struct stage stage = {.fs = fs, .origin = fs->base.root, .file.node = fs->upper_root};
	const struct dn_attr *attr = &fs->base.root->top.ref.attr;
	struct dn_attr own;
	int status = UPPER(fs, getattr, fs->upper_root, &own);

	/* An owner or a mode that somebody chose for the upper layer is kept. */
	if (status || own.uid != geteuid() || (own.mode & ALLPERMS) != 0755)
		return status;
	/* An unprivileged service keeps the root, and does without the attributes it cannot set. */
	if ((status = copy_xattrs(&stage)) && status != -EPERM)
		return status;
	status = UPPER(fs, setattr, fs->upper_root, attr, DN_SET_UID | DN_SET_GID);
	if (status && status != -EPERM && status != -EINVAL)
		return status;
	return UPPER(fs, setattr, fs->upper_root, attr, DN_SET_MODE | DN_SET_ATIME | DN_SET_MTIME);
}
