/* Checking the upper layer's own tree, beneath the union.
 *
 * A directory whose record is unusable is merged again with the lower directory at its place, if
 * there is one that nothing hides. Otherwise it becomes plain, and keeps what it holds.
 */
#include "libservices/union/checker.h"

struct place {
	struct dn_node *dir;
	struct union_origin *base; /* or NULL */
	const char *path;
};

static int check_dir(struct union_checker *checker, const struct place *place);

/* Not a part of the tree. */
static bool left_out(const char *dir_path, const char *name)
{
	return !*dir_path &&
	       (!strcmp(name, UNION_CONTROL_NAME) || union_has_prefix(name, DN_RESERVED_PREFIX));
}

static int has_entries(struct union_fs *fs, struct union_origin *dir)
{
	union_autolisting struct union_listing entries = {0};
	int status = union_base_list(&fs->base, dir, &entries);

	return status ? status : entries.used_bytes > 0;
}

static bool is_merged(struct union_checker *checker, const struct union_origin *origin)
{
	struct union_name key;

	return union_name_set_find(&checker->merged, union_checker_key(origin->top.id, &key));
}

/* The lower directory that the entry would merge with in a plain OCI layer, or NULL. */
static int find_natural_origin(struct union_checker *checker, const struct place *place,
			       const char *stored, struct union_origin **origin)
{
	struct union_fs *fs = checker->fs;
	const char *name = union_name_unescape(stored);
	union_autohit struct union_hit hit = {0};
	struct union_name room;
	int status = place->base ? union_base_find(&fs->base, place->base, name, &hit) : -ENOENT;

	union_origin_free(*origin);
	*origin = NULL;
	if (status || !S_ISDIR(hit.ref.attr.mode) || union_tombstones_hide(fs, place->base, name) ||
	    union_name_set_find(&checker->merged, union_checker_key(hit.id, &room)))
		return status == -ENOENT ? 0 : status;
	status = union_io_exists(fs->upper, place->dir, union_name_whiteout(name, &room));
	if (status)
		return status < 0 ? status : 0;
	return union_base_open(&fs->base, place->base, name, &hit, origin);
}

static int rewrite_record(struct union_fs *fs, struct dn_node *dir, struct union_record *record,
			  const struct union_origin *origin)
{
	if (!origin)
		return UPPER(fs, removexattr, dir, UNION_RECORD_XATTR);
	return union_record_store(fs, dir, record, origin->path);
}

/* Returns the record's problem, 0 if it has none, or -errno. A plain directory gets no origin. */
static int judge_record(struct union_checker *checker, const struct place *place,
			struct dn_node *dir, struct union_record *record,
			struct union_origin **origin)
{
	struct union_fs *fs = checker->fs;
	union_autofree char *path = NULL;
	int status = union_record_load(fs, dir, record, &path);

	if (status == -EUCLEAN)
		return UNION_BAD_DIR_RECORD;
	if (!status)
		status = union_base_walk(&fs->base, place->base, path, origin);
	if (status && status != -ENOENT)
		return status;
	if (status || record->type != S_IFDIR || !union_record_matches(record, *origin))
		return UNION_LOST_DIR_ORIGIN;
	return is_merged(checker, *origin) ? UNION_TWIN_DIR : 0;
}

static int find_origin(struct union_checker *checker, const struct place *place, const char *name,
		       struct dn_node *dir, struct union_record *record,
		       struct union_origin **origin)
{
	int problem = judge_record(checker, place, dir, record, origin), status;
	bool unrecorded = problem == -ENODATA;

	if (!problem || (problem < 0 && !unrecorded))
		return problem;
	if ((status = find_natural_origin(checker, place, name, origin)))
		return status;
	/* A plain directory has a whiteout beside it, if it hides anything. */
	if (unrecorded && (status = *origin ? has_entries(checker->fs, *origin) : 0) <= 0) {
		union_origin_free(*origin);
		*origin = NULL;
		return status;
	}
	problem = unrecorded ? UNION_BAD_DIR_RECORD : problem;
	if (*origin)
		*record = union_record_of_origin(*origin);
	return UNION_FOUND(checker, problem, place->path, name,
			   rewrite_record(checker->fs, dir, record, *origin));
}

static int note_merged(struct union_checker *checker, const struct union_origin *origin,
		       const struct union_record *record)
{
	struct union_name room;
	int status =
		union_name_set_add(&checker->merged, union_checker_key(origin->top.id, &room), 1);

	if (status || !(record->flags & UNION_RECORD_SPILLED))
		return status;
	return union_name_set_add(&checker->needed,
				  union_index_name(origin->top.id, UNION_PATH_SUFFIX, &room), 1);
}

static int check_subdir(struct union_checker *checker, const struct place *place, const char *name,
			struct dn_node *dir)
{
	union_autofree char *path = union_path_join(place->path, name);
	union_autoorigin struct union_origin *origin = NULL;
	struct union_record record = {0};
	int status = path ? find_origin(checker, place, name, dir, &record, &origin) : -ENOMEM;

	if (status || (origin && (status = note_merged(checker, origin, &record))))
		return status;
	return check_dir(
		checker,
		&(struct place){dir, record.flags & UNION_RECORD_CLEARED ? NULL : origin, path});
}

static int add_to_index(struct union_fs *fs, const struct union_ref *file, struct union_copy found)
{
	struct union_copy *copy = malloc(sizeof(*copy));
	struct union_name name;
	int status;

	if (!copy)
		return -ENOMEM;
	union_copy_name(&found, &name);
	if ((status = UPPER(fs, link, file->node, fs->index_dir, name.text))) {
		free(copy);
		return status;
	}
	*copy = found;
	union_index_add(&fs->index, copy);
	return 0;
}

/* Replaces the twin by a link to the copy. One that differs from the copy is kept as well. */
static int relink(struct union_checker *checker, const struct place *place, const char *name,
		  const struct dn_attr *twin, const struct union_copy *copy)
{
	struct union_fs *fs = checker->fs;
	struct union_name room;
	UNION_REF(file, fs->upper);
	int status = union_index_open(fs, copy->id, &file, &room);

	union_work_name(fs, "new", &room);
	if (status || (status = UPPER(fs, link, file.node, fs->work, room.text)))
		return status;
	if (twin->size != file.attr.size ||
	    memcmp(&twin->mtime, &file.attr.mtime, sizeof(twin->mtime)))
		status = union_checker_salvage(checker, place->dir, name);
	return status ? status : UPPER(fs, rename, fs->work, room.text, place->dir, name, 0);
}

static int check_file(struct union_checker *checker, const struct place *place, const char *name,
		      const struct union_ref *file)
{
	struct union_fs *fs = checker->fs;
	union_autofree char *path = NULL;
	struct union_record record;
	struct union_copy copy;
	int status;

	if (union_index_find_ino(&fs->index, file->attr.ino, &copy))
		return 0;
	status = union_record_load(fs, file->node, &record, &path);
	if (status == -EUCLEAN || (!status && !*union_suffix_of_type(record.type)))
		return UNION_FOUND(checker, UNION_BAD_RECORD, place->path, name,
				   union_checker_salvage(checker, place->dir, name));
	if (status)
		return status == -ENODATA ? 0 : status;
	copy = (struct union_copy){.id = union_record_id(fs, &record),
				   .path_hash = union_path_hash(path),
				   .ino = file->attr.ino,
				   .type = record.type};
	if (union_index_find_id(&fs->index, copy.id, &copy))
		return UNION_FOUND(checker, UNION_TWIN_COPY, place->path, name,
				   relink(checker, place, name, &file->attr, &copy));
	return UNION_FOUND(checker, UNION_UNINDEXED_COPY, place->path, name,
			   add_to_index(fs, file, copy));
}

static int replace_marker(struct union_checker *checker, const struct place *place,
			  const char *name, bool hides)
{
	UNION_REF(made, checker->fs->upper);
	int status = union_checker_salvage(checker, place->dir, name);

	return status || !hides ? status : union_ref_make(&made, place->dir, name, S_IFREG | 0600);
}

static int check_marker(struct union_checker *checker, const struct place *place, const char *name,
			const struct dn_attr *attr, bool hides)
{
	if (!S_ISREG(attr->mode) || attr->size)
		return UNION_FOUND(checker, UNION_STRAY_FILE, place->path, name,
				   replace_marker(checker, place, name, hides));
	if (hides)
		return 0;
	return UNION_FOUND(checker, UNION_NEEDLESS_WHITEOUT, place->path, name,
			   UPPER(checker->fs, unlink, place->dir, name));
}

static int check_entry(struct union_checker *checker, const struct place *place, const char *name,
		       const struct union_name_set *whiteouts)
{
	UNION_REF(file, checker->fs->upper);
	int status = union_ref_lookup(&file, place->dir, name);

	if (status)
		return status;
	if (union_name_is_marker(name))
		return check_marker(checker, place, name, &file.attr,
				    union_name_set_find(whiteouts, name));
	if (S_ISDIR(file.attr.mode))
		return check_subdir(checker, place, name, file.node);
	return S_ISREG(file.attr.mode) ? check_file(checker, place, name, &file) : 0;
}

/* The names that a whiteout may have here. */
static int gather_whiteouts(struct union_fs *fs, struct union_origin *base,
			    struct union_name_set *whiteouts)
{
	union_autolisting struct union_listing below = {0};
	int status = base ? union_base_list(&fs->base, base, &below) : 0;
	struct union_name room;

	UNION_EACH(entry, &below) {
		if (!status)
			status = union_name_set_add(whiteouts,
						    union_name_whiteout(entry->name, &room), 1);
	}
	return status;
}

static int check_dir(struct union_checker *checker, const struct place *place)
{
	union_autoset struct union_name_set whiteouts = {0};
	union_autolisting struct union_listing entries = {0};
	int status = union_checker_poll(checker);

	if (!status && !(status = gather_whiteouts(checker->fs, place->base, &whiteouts)))
		status = union_listing_read(&entries, checker->fs->upper, place->dir);
	UNION_EACH(entry, &entries) {
		if (!status && !left_out(place->path, entry->name))
			status = check_entry(checker, place, entry->name, &whiteouts);
	}
	return status;
}

int union_check_tree(struct union_checker *checker)
{
	return check_dir(checker,
			 &(struct place){checker->fs->upper_root, checker->fs->base.root, ""});
}

static int remove_doomed(struct union_checker *checker, struct dn_node *dir)
{
	struct union_fs *fs = checker->fs;
	union_autolisting struct union_listing entries = {0};
	int status = union_listing_read(&entries, fs->upper, dir);

	UNION_EACH(entry, &entries) {
		UNION_REF(child, fs->upper);
		struct union_name key;

		if (status || union_name_is_marker(entry->name))
			continue;
		if (union_name_set_find(&checker->doomed, union_checker_key(entry->ino, &key)))
			status = UPPER(fs, unlink, dir, entry->name);
		else if (entry->type == S_IFDIR &&
			 !(status = union_ref_lookup(&child, dir, entry->name)))
			status = remove_doomed(checker, child.node);
	}
	return status;
}

int union_check_remove_doomed(struct union_checker *checker)
{
	return checker->doomed.count ? remove_doomed(checker, checker->fs->upper_root) : 0;
}
