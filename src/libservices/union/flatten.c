/* Choosing what goes into a flattened layer.
 *
 * A directory that merges with the lower one at its own path gives only its differences. Any other
 * gives everything, and hides what the lowers have there. A hard link cannot reach into another
 * layer, so if one name of a file goes in, all of them do: a first walk finds those files.
 */
#include "libservices/union/flatten.h"

#include "libservices/union/internal.h"
#include "libservices/union/tar.h"

/* A file with several names. */
struct linked {
	struct dn_link link;
	uint64_t id;
	char *first; /* the path that it has been written under, or NULL */
};

struct flattener {
	struct union_fs *fs;
	const struct dn_union_flatten_options *options;
	struct dn_error *error;
	struct union_tar *tar; /* NULL during the first walk */
	struct dn_table linked;
};

struct frame {
	struct frame *parent;
	struct union_node *dir;
	const char *path;
	bool in_place;
	bool written;
};

static int walk(struct flattener *flattener, struct frame *frame);

static int failed(struct flattener *flattener, int status, const char *path)
{
	return dn_fail(flattener->error, status, "cannot read %s: %s%s", *path ? path : "/",
		       strerror(-status), status == -EIO ? "; run `danaus check`" : "");
}

static struct linked *linked_find(struct flattener *flattener, uint64_t id)
{
	struct dn_link *link = dn_table_find(&flattener->linked, dn_mix(id));

	while (link && DN_CONTAINER(link, struct linked, link)->id != id)
		link = dn_table_find_next(link);
	return link ? DN_CONTAINER(link, struct linked, link) : NULL;
}

static void linked_free(struct dn_link *link, void *context)
{
	struct linked *linked = DN_CONTAINER(link, struct linked, link);

	(void)context;
	free(linked->first);
	free(linked);
}

static int note_links(struct flattener *flattener, struct union_node *file)
{
	struct linked *linked;
	struct dn_attr attr;
	int status = union_getattr(&flattener->fs->layer, (struct dn_node *)file, &attr);

	if (status || attr.nlink < 2 || linked_find(flattener, file->id))
		return status;
	if (!(linked = calloc(1, sizeof(*linked))))
		return -ENOMEM;
	linked->id = file->id;
	dn_table_insert(&flattener->linked, &linked->link, dn_mix(linked->id));
	return 0;
}

/* Writes a directory, after those of its ancestors that had no reason to be written yet. */
static int write_dir(struct flattener *flattener, struct frame *frame)
{
	int status;

	if (!frame || frame->written || !flattener->tar)
		return 0;
	frame->written = true;
	if ((status = write_dir(flattener, frame->parent)))
		return status;
	return union_tar_add(flattener->tar, frame->path, &flattener->fs->layer,
			     (struct dn_node *)frame->dir, NULL);
}

static int write_marker(struct flattener *flattener, struct frame *frame, const char *prefix,
			const char *name)
{
	int status = write_dir(flattener, frame);

	if (status || !flattener->tar)
		return status;
	return union_tar_add_marker(flattener->tar, frame->path, prefix, name);
}

static int write_file(struct flattener *flattener, struct frame *frame, struct union_node *file,
		      const char *path)
{
	struct linked *linked = linked_find(flattener, file->id);
	int status;

	if (!flattener->tar)
		return (status = note_links(flattener, file)) ? failed(flattener, status, path) : 0;
	if ((status = write_dir(flattener, frame)) ||
	    (status = union_tar_add(flattener->tar, path, &flattener->fs->layer,
				    (struct dn_node *)file, linked ? linked->first : NULL)))
		return status;
	if (linked && !linked->first && !(linked->first = strdup(path)))
		return failed(flattener, -ENOMEM, path);
	return 0;
}

/* Returns 1 if the lowers have something else at the entry's path, 0 or -errno. */
static int replaces(struct flattener *flattener, struct frame *frame,
		    const struct union_entry *entry)
{
	struct union_origin *base = frame->in_place && entry->in_upper ? frame->dir->origin : NULL;
	int status = base ? union_base_has(&flattener->fs->base, base, entry->name) : 0;

	return status < 0 ? failed(flattener, status, frame->path) : status;
}

static int skip_socket(struct flattener *flattener, struct frame *frame,
		       const struct union_entry *entry, const char *path)
{
	const struct dn_union_flatten_options *options = flattener->options;
	int status = replaces(flattener, frame, entry);

	if (flattener->tar && options->skipped)
		options->skipped(options->context, path);
	return status <= 0 ? status
			   : write_marker(flattener, frame, UNION_WHITEOUT_PREFIX, entry->name);
}

static int visit_dir(struct flattener *flattener, struct frame *parent,
		     const struct union_entry *entry, const char *path)
{
	struct union_node *dir = entry->node;
	struct frame frame = {parent, dir, path,
			      parent->in_place && dir->origin && !strcmp(dir->origin->path, path),
			      false};
	int status = frame.in_place ? 0 : replaces(flattener, parent, entry);

	if (status > 0)
		status = write_marker(flattener, &frame, UNION_OPAQUE_NAME, "");
	return status ? status : walk(flattener, &frame);
}

/* Whether an entry, or anything beneath it, may differ from what the lowers have at its path. */
static bool may_differ(struct flattener *flattener, const struct frame *frame,
		       const struct union_dirent *child)
{
	struct union_index *index = &flattener->fs->index;
	struct union_copy copy;

	if (!frame->in_place || child->in_upper)
		return true;
	if (child->type == S_IFDIR)
		return index->count || flattener->linked.count || flattener->fs->tombstones.any;
	return union_index_find_id(index, child->ino, &copy) || linked_find(flattener, child->ino);
}

static int visit(struct flattener *flattener, struct frame *frame, const char *name)
{
	const struct dn_union_flatten_options *options = flattener->options;
	UNION_ENTRY(entry, flattener->fs, (struct dn_node *)frame->dir, name);
	union_autofree char *path = union_path_join(frame->path, name);
	int status;

	if (!path)
		return failed(flattener, -ENOMEM, frame->path);
	if (options->cancelled && options->cancelled(options->context))
		return failed(flattener, -ECANCELED, path);
	if (union_has_prefix(name, UNION_WHITEOUT_PREFIX))
		return dn_fail(flattener->error, -EILSEQ,
			       "an OCI layer cannot hold %s, because a name that begins with "
			       "\".wh.\" deletes a file there; mount the union and rename it",
			       path);
	if ((status = union_entry_find(&entry)) || !entry.node)
		return failed(flattener, status ? status : -ENOENT, path);
	if (entry.node->type == S_IFDIR)
		return visit_dir(flattener, frame, &entry, path);
	if (entry.node->type == S_IFSOCK)
		return skip_socket(flattener, frame, &entry, path);
	return write_file(flattener, frame, entry.node, path);
}

static int write_whiteouts(struct flattener *flattener, struct frame *frame,
			   const struct union_listing *showing)
{
	union_autoset struct union_name_set names = {0};
	union_autolisting struct union_listing below = {0};
	int status = union_base_list(&flattener->fs->base, frame->dir->origin, &below);

	UNION_EACH(entry, showing) {
		if (!status)
			status = union_name_set_add(&names, entry->name, 1);
	}
	if (status)
		return failed(flattener, status, frame->path);
	UNION_EACH(entry, &below) {
		if (!status && !union_name_set_find(&names, entry->name))
			status = write_marker(flattener, frame, UNION_WHITEOUT_PREFIX, entry->name);
	}
	return status;
}

static int walk(struct flattener *flattener, struct frame *frame)
{
	struct union_node *dir = frame->dir;
	union_autolisting struct union_listing entries = {0};
	int status = union_dir_merge(flattener->fs, dir->upper, union_dir_base(dir), &entries);

	if (status)
		return failed(flattener, status, frame->path);
	if (dir->upper || !frame->in_place)
		status = write_dir(flattener, frame);
	if (!status && frame->in_place && (dir->upper || flattener->fs->tombstones.any) &&
	    dir->origin && flattener->tar)
		status = write_whiteouts(flattener, frame, &entries);
	UNION_EACH(entry, &entries) {
		if (!status && may_differ(flattener, frame, entry) &&
		    (frame->parent || !union_has_prefix(entry->name, DN_RESERVED_PREFIX)))
			status = visit(flattener, frame, entry->name);
	}
	return status;
}

static int walk_all(struct flattener *flattener)
{
	return walk(flattener, &(struct frame){NULL, flattener->fs->root, "", true, false});
}

int dn_union_flatten(const struct dn_union_config *config,
		     const struct dn_union_flatten_options *options, struct dn_error *error)
{
	struct flattener flattener = {.options = options, .error = error};
	struct dn_union_config own = *config;
	struct dn_layer *layer;
	int status;

	if (!config->upper)
		return dn_fail(error, -EINVAL, "there is no upper layer to flatten");
	own.read_only = true;
	if ((status = dn_union_create(&own, &layer, error)))
		return status;
	flattener.fs = union_of(layer);
	if (!(status = walk_all(&flattener)) &&
	    !(status = union_tar_open(options->fd, error, &flattener.tar)) &&
	    !(status = walk_all(&flattener)))
		status = union_tar_finish(flattener.tar);
	union_tar_free(flattener.tar);
	dn_table_clear(&flattener.linked, linked_free, NULL);
	DN_CALL(layer, destroy);
	return status;
}
