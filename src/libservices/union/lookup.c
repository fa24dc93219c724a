/* From a name to a node.
 *
 * An entry of the upper layer wins. Without one the base's shows, unless a whiteout or a
 * tombstone hides it. Either may lie beside an entry of its name, ready for when that goes.
 *
 * A node is in the table before it is loaded, so that whoever reaches a file by another name waits
 * for the same node. One whose record disagrees with the base is never loaded: it gives -EIO.
 */
#include "common/log.h"
#include "libservices/union/internal.h"

void union_entry_init(struct union_entry *entry, struct union_fs *fs, struct dn_node *dir,
		      const char *name)
{
	entry->fs = fs;
	entry->dir = union_node_of(dir);
	entry->name = name;
	entry->node = NULL;
	entry->no_room = 0;
	entry->spares_copy = false;
	entry->stored = union_name_escape(name, &entry->room);
}

void union_entry_drop(struct union_entry *entry)
{
	if (entry->node)
		union_node_put(entry->fs, entry->node);
	entry->node = NULL;
}

struct union_origin *union_dir_base(struct union_node *dir)
{
	return dir->cleared || dir->gone ? NULL : dir->origin;
}

static int damaged(const char *name, const char *how)
{
	dn_log("union: refusing \"%s\": %s; unmount and run `danaus check`", name, how);
	return -EIO;
}

/* Reads the record of upper, and finds the origin that it names, unless we have it. */
static int load_origin(struct union_entry *entry, struct union_node *node, struct dn_node *upper,
		       struct union_origin **origin)
{
	struct union_fs *fs = entry->fs;
	union_autofree char *path = NULL;
	int status = union_record_load(fs, upper, &node->record, &path);

	if (status == -ENODATA || status == -EUCLEAN)
		return damaged(entry->name, "its record in the upper layer is missing or damaged");
	/* A file with several names in the base is recorded under one of them. */
	if (!status && (!*origin || strcmp((*origin)->path, path))) {
		union_origin_free(*origin);
		*origin = NULL;
		status = union_base_walk(&fs->base, entry->dir->origin, path, origin);
	}
	if (status && status != -ENOENT)
		return status;
	if (status || (*origin)->top.id != node->id ||
	    !union_record_matches(&node->record, *origin))
		return damaged(entry->name, "the lower file that it was copied from has changed");
	return 0;
}

/* A crash has lost the size that the copy was given, and with it the times. */
static int restore_size(struct union_fs *fs, const struct union_node *node, struct dn_node *copy,
			const struct union_origin *origin)
{
	struct dn_attr attr = origin->top.ref.attr;
	bool unchanged =
		node->record.limit == attr.size && !(node->record.flags & UNION_RECORD_MAPPED);

	attr.size = node->record.limit;
	return UPPER(fs, setattr, copy, &attr,
		     DN_SET_SIZE | (unchanged ? DN_SET_ATIME | DN_SET_MTIME : 0));
}

static int load_copy(struct union_entry *entry, struct union_node *node, struct union_ref *copy,
		     struct union_origin **origin)
{
	int status = load_origin(entry, node, copy->node, origin);

	if (status)
		return status;
	node->record_stale = union_record_resolve(&node->record, &copy->attr);
	if (copy->attr.size < node->record.limit && !entry->fs->layer.read_only &&
	    (status = restore_size(entry->fs, node, copy->node, *origin)))
		return status;
	status = union_blocks_load(entry->fs, node, copy->attr.size);
	return status == -EUCLEAN ? damaged(entry->name, "its block map is missing or damaged")
				  : status;
}

static int load_file(struct union_entry *entry, struct union_node *node, struct union_ref *upper,
		     struct union_origin **origin)
{
	struct union_fs *fs = entry->fs;
	struct union_copy copy;
	struct union_name name;
	int status = 0;

	if (!union_index_find_id(&fs->index, node->id, &copy)) {
		if (*origin && !union_index_has_path(&fs->index, (*origin)->path))
			return 0;
		return damaged(entry->name, "the lower file that was copied has been replaced");
	}
	/* What our caller saw of the copy, it saw before we had the lock. */
	status = upper->node ? UPPER(fs, getattr, upper->node, &upper->attr)
			     : union_index_open(fs, node->id, upper, &name);
	if (status == -ENOENT || copy.type != node->type)
		return damaged(entry->name, "its copy in the upper layer is missing");
	return status ? status : load_copy(entry, node, upper, origin);
}

static int count_subdirs(struct union_fs *fs, struct union_node *dir, struct dn_node *upper,
			 struct union_origin *base)
{
	union_autolisting struct union_listing entries = {0};
	int status = union_dir_merge(fs, upper, base, &entries);
	unsigned count = 0;

	UNION_EACH(entry, &entries)
		count += entry->type == S_IFDIR;
	dir->subdirs = count;
	return status;
}

static int load_dir(struct union_entry *entry, struct union_node *node, struct union_ref *upper,
		    struct union_origin **origin)
{
	int status;

	if (!upper->node) {
		uint32_t links = (*origin)->top.ref.attr.nlink;

		/* Some filesystems do not count subdirectories, and say 1. */
		node->subdirs = links - 2;
		if ((links < 2 || entry->fs->tombstones.any) &&
		    (status = count_subdirs(entry->fs, node, NULL, *origin)))
			return status;
		union_node_get(entry->dir);
		node->parent = entry->dir;
		return 0;
	}
	if ((status = load_origin(entry, node, upper->node, origin)))
		return status;
	node->cleared = node->record.flags & UNION_RECORD_CLEARED;
	return count_subdirs(entry->fs, node, upper->node, node->cleared ? NULL : *origin);
}

/* The entry was found either in the upper layer, or as hit. */
static int load(struct union_entry *entry, struct union_ref *upper, struct union_hit *hit)
{
	struct union_node *node = entry->node;
	struct union_origin *origin = NULL;
	int status = 0;
	UNION_EXCLUSIVE(node);

	if (node->ready)
		return 0;
	if (hit)
		status = union_base_open(&entry->fs->base, entry->dir->origin, entry->name, hit,
					 &origin);
	if (!status)
		status =
			(node->type == S_IFDIR ? load_dir : load_file)(entry, node, upper, &origin);
	if (status) {
		union_origin_free(origin);
		return status;
	}
	node->origin = origin;
	node->upper = union_ref_take(upper);
	node->ready = true;
	return 0;
}

static int obtain(struct union_entry *entry, uint64_t id, uint32_t type, struct union_ref *upper,
		  struct union_hit *hit)
{
	struct dn_node *found = upper->node;
	int status = union_node_obtain(entry->fs, id, type, &entry->node);

	if (!status && !entry->node->ready)
		status = load(entry, upper, hit);
	if (!status && type == S_IFDIR && entry->node->upper != found)
		status = damaged(entry->name, "another directory has the same origin");
	if (status)
		union_entry_drop(entry);
	return status;
}

static int obtain_from_upper(struct union_entry *entry, struct union_ref *upper)
{
	struct union_fs *fs = entry->fs;
	struct union_copy copy;

	if (S_ISDIR(upper->attr.mode) && !union_node_is_plain(fs, upper)) {
		union_autofree char *path = NULL;
		struct union_record record;
		int status = union_record_load(fs, upper->node, &record, &path);

		if (!status)
			return obtain(entry, union_record_id(fs, &record), S_IFDIR, upper, NULL);
		if (status == -EUCLEAN)
			return damaged(entry->name, "its record in the upper layer is damaged");
		if (status != -ENODATA)
			return status;
	} else if (S_ISREG(upper->attr.mode) && upper->attr.nlink > 1 &&
		   union_index_find_ino(&fs->index, upper->attr.ino, &copy)) {
		return obtain(entry, copy.id, copy.type, upper, NULL);
	}
	entry->attr = upper->attr;
	return union_node_plain(fs, upper, &entry->node);
}

/* Returns 1 with the base's file in hit, 0 if none shows, or -errno. */
static int find_in_base(struct union_entry *entry, struct union_hit *hit)
{
	struct union_origin *base = union_dir_base(entry->dir);
	struct dn_node *upper = entry->dir->upper;
	struct union_name marker;
	int status = base ? union_base_find(&entry->fs->base, base, entry->name, hit) : -ENOENT;

	if (status)
		return status == -ENOENT ? 0 : status;
	if (union_tombstones_hide(entry->fs, base, entry->name))
		return 0;
	if (upper)
		status = union_io_exists(entry->fs->upper, upper,
					 union_name_whiteout(entry->name, &marker));
	return status < 0 ? status : !status;
}

int union_entry_find(struct union_entry *entry)
{
	struct dn_node *dir = entry->dir->upper;
	union_autohit struct union_hit hit = {0};
	UNION_REF(upper, entry->fs->upper);
	int status = -ENOENT;

	union_entry_drop(entry);
	if (!entry->stored)
		return -ENAMETOOLONG;
	if (dir && !entry->dir->gone)
		status = union_ref_lookup(&upper, dir, entry->stored);
	entry->in_upper = !status;
	if (status != -ENOENT)
		return status ? status : obtain_from_upper(entry, &upper);
	if ((status = find_in_base(entry, &hit)) <= 0)
		return status;
	return obtain(entry, hit.id, hit.ref.attr.mode & S_IFMT, &upper, &hit);
}

int union_entry_shows_base(struct union_entry *entry)
{
	union_autohit struct union_hit hit = {0};

	return find_in_base(entry, &hit);
}

int union_entry_cover(struct union_entry *entry)
{
	UNION_REF(made, entry->fs->upper);
	struct union_name marker;
	int status = union_entry_shows_base(entry);

	if (status <= 0)
		return status;
	return union_ref_make(&made, entry->dir->upper, union_name_whiteout(entry->name, &marker),
			      S_IFREG | 0600);
}

int union_lookup(struct dn_layer *self, struct dn_node *dir, const char *name,
		 struct dn_node **node, struct dn_attr *attr)
{
	UNION_ENTRY(entry, union_of(self), dir, name);
	UNION_CLAIMS(claims, {entry.dir, name, false});
	int status = union_claims_take(entry.fs, &claims);

	if (!status)
		status = union_entry_find(&entry);
	union_claims_drop(&claims);
	if (status || !entry.node)
		return status ? status : -ENOENT;
	if (entry.node->plain && entry.node->type != S_IFDIR) {
		*attr = entry.attr;
		attr->ino = entry.node->id;
	} else if ((status = union_getattr(self, (struct dn_node *)entry.node, attr))) {
		return status;
	}
	*node = (struct dn_node *)entry.node;
	entry.node = NULL;
	return 0;
}

/* The root is always merged, and needs no record to say so. */
int union_root_load(struct union_fs *fs)
{
	struct dn_attr attr = {0};
	int status = fs->base.root ? 0 : UPPER(fs, getattr, fs->upper_root, &attr);
	uint64_t id = fs->base.root ? fs->base.root->top.id : union_id_of_upper(attr.ino);

	if (status || (status = union_node_obtain(fs, id, S_IFDIR, &fs->root)))
		return status;
	if (fs->upper)
		UPPER(fs, get, fs->upper_root);
	fs->root->upper = fs->upper_root;
	fs->root->origin = fs->base.root;
	fs->root->ready = true;
	return count_subdirs(fs, fs->root, fs->upper_root, fs->base.root);
}
