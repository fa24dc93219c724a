/* Where a layer's entries go.
 *
 * Paths are resolved in a model of the tree so far, never by the backend, which is given only a
 * directory that we made and one name. So no entry can land outside the layer.
 *
 * Directories are made at once and completed last: until then a default ACL or a set-group-id bit
 * would change their files, and those would change their times.
 */
#include "image/store/unpack.h"

#include <assert.h>
#include <unistd.h>

#include "common/table.h"
#include "image/store/internal.h"
#include "image/store/writer.h"

enum {
	DEPTH_MAX = 512,
	SYMLINKS_MAX = 40,
	ENTRIES_MAX = 1 << 22,
};

struct place {
	struct dn_link link;
	struct place *parent; /* NULL for the root */
	struct place *older;  /* links them all, the replaced included */
	uint32_t type;
	uint16_t depth;
	bool replaced;
	char *target;		   /* of a symbolic link */
	struct dn_node *node;	   /* of a directory */
	struct image_entry *entry; /* of a directory that has had one */
	char name[];
};

struct unpacker {
	struct image_writer writer;
	struct dn_table places;
	struct place *root, *newest;
	size_t place_count;
	struct unpack_totals totals;
	bool skipping;	   /* the last entry's data is not wanted */
	const char *path;  /* of the entry in hand, for messages */
	unsigned symlinks; /* followed for it */
};

static int refuse(struct unpacker *unpacker, const char *why)
{
	return image_writer_fail(&unpacker->writer, -EBADMSG,
				 "refusing the entry '%.300s', which %s; the image is damaged or "
				 "malicious",
				 unpacker->path, why);
}

static int check(struct unpacker *unpacker, int status)
{
	return image_writer_check(&unpacker->writer, status, unpacker->path);
}

static uint64_t place_hash(const struct place *parent, const char *name)
{
	return dn_hash_name((uintptr_t)parent, name);
}

static struct place *place_find(struct unpacker *unpacker, const struct place *parent,
				const char *name)
{
	for (struct dn_link *link = dn_table_find(&unpacker->places, place_hash(parent, name));
	     link; link = dn_table_find_next(link)) {
		struct place *place = DN_CONTAINER(link, struct place, link);

		if (place->parent == parent && !strcmp(place->name, name))
			return place;
	}
	return NULL;
}

/* Returns NULL after a failure. */
static struct place *place_add(struct unpacker *unpacker, struct place *parent, const char *name,
			       uint32_t type, const char *target)
{
	if (parent && (parent->depth == DEPTH_MAX || unpacker->place_count++ > ENTRIES_MAX)) {
		refuse(unpacker, parent->depth == DEPTH_MAX ? "lies more than 512 directories deep"
							    : "is one too many for a layer");
		return NULL;
	}

	struct place *place = calloc(1, sizeof(*place) + strlen(name) + 1);

	if (!place || (S_ISLNK(type) && !(place->target = strdup(target)))) {
		free(place);
		check(unpacker, -ENOMEM);
		return NULL;
	}
	place->parent = parent;
	place->depth = parent ? parent->depth + 1 : 0;
	place->type = type;
	memcpy(place->name, name, strlen(name) + 1);
	place->older = unpacker->newest;
	unpacker->newest = place;
	dn_table_insert(&unpacker->places, &place->link, place_hash(parent, name));
	return place;
}

static struct place *dir_add(struct unpacker *unpacker, struct place *parent, const char *name)
{
	const struct dn_new_file plain = {
		.mode = S_IFDIR | 0755, .uid = geteuid(), .gid = getegid()};
	struct dn_node *node;
	struct dn_attr attr;

	assert(parent);

	struct place *place = place_add(unpacker, parent, name, S_IFDIR, NULL);

	if (!place)
		return NULL;

	int status =
		DN_CALL(unpacker->writer.layer, make, parent->node, name, &plain, &node, &attr);

	place->node = status ? NULL : node;
	return check(unpacker, status) ? NULL : place;
}

/* Of the names that the union gives a meaning to, a layer may have whiteouts and nothing else. */
static int name_check(struct unpacker *unpacker, const struct place *dir, const char *name,
		      bool last)
{
	size_t prefix = strlen(UNION_WHITEOUT_PREFIX);
	bool marker = union_has_prefix(name, UNION_WHITEOUT_PREFIX);

	if (marker && last && !strcmp(name, UNION_OPAQUE_NAME))
		return 0;
	if ((marker && (!last || union_has_prefix(name + prefix, UNION_WHITEOUT_PREFIX))) ||
	    (!dir->parent && union_has_prefix(name, DN_RESERVED_PREFIX)))
		return refuse(unpacker, "has a name that is reserved for the union");
	return 0;
}

static int dir_resolve(struct unpacker *unpacker, struct place **at, const char *path,
		       size_t length, bool create);

static int symlink_follow(struct unpacker *unpacker, struct place **at, const char *target,
			  bool create)
{
	if (*target == '/')
		return refuse(unpacker, "would leave the layer through a symbolic link");
	if (++unpacker->symlinks > SYMLINKS_MAX)
		return refuse(unpacker, "passes through a loop of symbolic links");
	return dir_resolve(unpacker, at, target, strlen(target), create);
}

static int dir_step(struct unpacker *unpacker, struct place **at, const char *name, bool create)
{
	struct place *next;
	int status;

	if (!*name || !strcmp(name, "."))
		return 0;
	if (!strcmp(name, "..")) {
		if (!(*at)->parent)
			return refuse(unpacker, "would leave the layer through a symbolic link");
		*at = (*at)->parent;
		return 0;
	}
	if ((status = name_check(unpacker, *at, name, false)))
		return status;
	if (!(next = place_find(unpacker, *at, name)) && !create)
		return -ENOENT;
	if (!next && !(next = dir_add(unpacker, *at, name)))
		return check(unpacker, -EIO);
	if (next->target)
		return symlink_follow(unpacker, at, next->target, create);
	if (!next->node)
		return refuse(unpacker, "lies beneath something that is not a directory");
	*at = next;
	return 0;
}

static int name_take(struct unpacker *unpacker, const char *path, size_t length,
		     struct union_name *name)
{
	*name->text = '\0';
	if (length > NAME_MAX)
		return refuse(unpacker, "has a name of more than 255 bytes");
	*(char *)mempcpy(name->text, path, length) = '\0';
	return 0;
}

/* Moves *at along the first length bytes of path. Without create it may give -ENOENT, unexplained.
 */
static int dir_resolve(struct unpacker *unpacker, struct place **at, const char *path,
		       size_t length, bool create)
{
	int status = 0;

	for (size_t from = 0, size; !status && from < length; from += size + 1) {
		struct union_name name;

		size = dn_min(strcspn(path + from, "/"), length - from);
		if (!(status = name_take(unpacker, path + from, size, &name)))
			status = dir_step(unpacker, at, name.text, create);
	}
	return status;
}

static bool has_dot_dot(const char *path)
{
	for (const char *at = path; (at = strstr(at, "..")); at += 2)
		if ((at == path || at[-1] == '/') && (!at[2] || at[2] == '/'))
			return true;
	return false;
}

/* Finds the directory that holds path, which starts at the layer's root even if it is absolute. The
 * name is empty if path is the root. */
static int parent_resolve(struct unpacker *unpacker, const char *path, bool create,
			  struct place **dir, struct union_name *name)
{
	size_t end = strlen(path), start;
	int status;

	while (end && (path[end - 1] == '/' ||
		       (path[end - 1] == '.' && (end == 1 || path[end - 2] == '/'))))
		end--;
	for (start = end; start && path[start - 1] != '/';)
		start--;
	*dir = unpacker->root;
	unpacker->symlinks = 0;
	status = name_take(unpacker, path + start, end - start, name);
	return status ? status : dir_resolve(unpacker, dir, path, start, create);
}

/* A later entry wins. */
static int place_clear(struct unpacker *unpacker, struct place *old)
{
	int status = old ? image_writer_drain(&unpacker->writer) : 0;

	if (status || !old)
		return status;
	old->replaced = true;
	dn_table_remove(&unpacker->places, &old->link);
	return check(unpacker,
		     union_io_remove(unpacker->writer.layer, old->parent->node, old->name));
}

static int link_make(struct unpacker *unpacker, struct place *dir, const char *name,
		     struct place *old, const char *target)
{
	UNION_REF(file, unpacker->writer.layer);
	struct place *source_dir, *source = NULL;
	struct union_name source_name;
	int status;

	if (has_dot_dot(target))
		return refuse(unpacker, "is a hard link that would leave the layer by '..'");
	status = parent_resolve(unpacker, target, false, &source_dir, &source_name);
	if (!status)
		source = place_find(unpacker, source_dir, source_name.text);
	if (!source || source->node || union_has_prefix(source->name, UNION_WHITEOUT_PREFIX))
		return refuse(unpacker, "is a hard link to no file of its layer");
	if (source == old)
		return 0;
	for (const struct place *above = source; above->depth; above = above->parent)
		if (above == old)
			return refuse(unpacker, "is a hard link to a file that it replaces");
	if ((status = place_clear(unpacker, old)) ||
	    (status = image_writer_drain(&unpacker->writer)))
		return status;
	if (!place_add(unpacker, dir, name, source->type, source->target))
		return check(unpacker, -EIO);
	status = union_ref_lookup(&file, source_dir->node, source->name);
	return check(unpacker,
		     status ? status : DN_CALL(file.layer, link, file.node, dir->node, name));
}

/* Takes over the entry, unless it fails. */
static int dir_enter(struct unpacker *unpacker, struct place *dir, const char *name,
		     struct place *old, struct image_entry *entry)
{
	struct place *place = old;

	if (!old || !old->node)
		place = place_clear(unpacker, old) ? NULL : dir_add(unpacker, dir, name);
	if (!place)
		return check(unpacker, -EIO);
	if (place->entry)
		free(place->entry->wire);
	else if (!(place->entry = malloc(sizeof(*entry))))
		return check(unpacker, -ENOMEM);
	*place->entry = *entry;
	entry->wire = NULL;
	return 0;
}

static int file_enter(struct unpacker *unpacker, struct place *dir, const char *name,
		      struct place *old, struct image_entry *entry)
{
	struct wire_entry *wire = entry->wire;
	struct image_entry taken = *entry;
	uint32_t type = wire->mode & S_IFMT;
	struct place *place;

	if (S_ISLNK(type) && (!*entry->target || strlen(entry->target) >= PATH_MAX))
		return refuse(unpacker, "is a symbolic link with an impossible target");
	if (!*union_suffix_of_type(type))
		return refuse(unpacker, "is of an unknown type");
	if (place_clear(unpacker, old) ||
	    !(place = place_add(unpacker, dir, name, type, entry->target)))
		return check(unpacker, -EIO);
	if (!S_ISREG(type))
		wire->size = 0;
	if (S_ISLNK(type))
		wire->mode = S_IFLNK | 0777;
	unpacker->totals.bytes += wire->size;
	entry->wire = NULL;
	return image_writer_begin(&unpacker->writer, dir->node, place->name, &taken);
}

/* Whatever the archive makes of a whiteout, it is stored as an empty file. */
static void whiteout_strip(struct image_entry *entry)
{
	entry->wire->mode = S_IFREG | 0600;
	entry->wire->size = entry->wire->rdev = 0;
	entry->xattrs = entry->end;
}

static int entry_place(struct unpacker *unpacker, struct image_entry *entry)
{
	struct union_name name;
	struct place *dir, *old;
	int status;

	if (has_dot_dot(entry->path))
		return refuse(unpacker, "would leave the layer by '..'");
	if ((status = parent_resolve(unpacker, entry->path, true, &dir, &name)) ||
	    (status = name_check(unpacker, dir, name.text, true)))
		return status;
	if (!*name.text && !S_ISDIR(entry->wire->mode))
		return refuse(unpacker, "is the layer's root, but no directory");
	old = *name.text ? place_find(unpacker, dir, name.text) : dir;
	unpacker->skipping = union_has_prefix(name.text, UNION_WHITEOUT_PREFIX);
	if (unpacker->skipping)
		whiteout_strip(entry);
	if (!(entry->wire->mode & S_IFMT))
		return link_make(unpacker, dir, name.text, old, entry->target);
	return (S_ISDIR(entry->wire->mode) ? dir_enter : file_enter)(unpacker, dir, name.text, old,
								     entry);
}

int image_unpack_entry(struct unpacker *unpacker, struct wire_entry *wire, size_t size)
{
	struct image_entry entry;
	int status;

	if (!image_entry_parse(wire, size, &entry))
		return image_writer_fail(&unpacker->writer, -EBADMSG, "an entry is malformed");
	wire->mode &= S_IFMT | ALLPERMS;
	unpacker->path = entry.path;
	unpacker->totals.files++;
	status = entry_place(unpacker, &entry);
	unpacker->path = "/";
	free(entry.wire);
	return status;
}

int image_unpack_data(struct unpacker *unpacker, void *bytes, size_t size, uint64_t offset)
{
	if (!unpacker->skipping)
		return image_writer_add(&unpacker->writer, bytes, size, offset);
	free(bytes);
	return 0;
}

struct unpacker *image_unpack_begin(struct dn_layer *layer, struct dn_node *root,
				    struct dn_error *error)
{
	struct unpacker *unpacker = calloc(1, sizeof(*unpacker));

	if (!unpacker)
		return NULL;
	image_writer_init(&unpacker->writer, layer, error);
	unpacker->path = "/";
	if (!(unpacker->root = place_add(unpacker, NULL, "", S_IFDIR, NULL))) {
		image_unpack_end(unpacker, NULL);
		return NULL;
	}
	DN_CALL(layer, get, root);
	unpacker->root->node = root;
	return unpacker;
}

struct dressing {
	struct image_writer *writer;
	struct place **dirs;
};

static void dir_dress(void *context, size_t index)
{
	const struct dressing *dressing = context;
	const struct place *dir = dressing->dirs[index];

	for (const struct place *above = dir; above->parent; above = above->parent)
		if (above->replaced)
			return;
	if (!image_writer_check(dressing->writer, 0, ""))
		image_writer_dress(dressing->writer, dir->node, dir->entry,
				   DN_SET_MODE | DN_SET_UID | DN_SET_GID);
}

static int dirs_dress(struct unpacker *unpacker)
{
	struct dressing dressing = {&unpacker->writer,
				    calloc(unpacker->totals.files + 1, sizeof(void *))};
	size_t count = 0;

	if (!dressing.dirs)
		return check(unpacker, -ENOMEM);
	for (struct place *place = unpacker->newest; place; place = place->older)
		if (place->entry)
			dressing.dirs[count++] = place;
	cache_crew_share(&unpacker->writer.crew, count, dir_dress, &dressing);
	free(dressing.dirs);
	return check(unpacker, 0);
}

int image_unpack_end(struct unpacker *unpacker, struct unpack_totals *totals)
{
	int status = image_writer_drain(&unpacker->writer);

	if (!status && totals) {
		status = dirs_dress(unpacker);
		*totals = unpacker->totals;
	}
	image_writer_destroy(&unpacker->writer);
	dn_table_clear(&unpacker->places, NULL, NULL);
	for (struct place *place = unpacker->newest, *older; place; place = older) {
		older = place->older;
		if (place->node)
			DN_CALL(unpacker->writer.layer, put, place->node);
		if (place->entry)
			free(place->entry->wire);
		free(place->entry);
		free(place->target);
		free(place);
	}
	free(unpacker);
	return status;
}
