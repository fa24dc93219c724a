/* Checking the merged tree: that each copy's record agrees with the names that its origin still
 * shows, and that a renamed directory does not show at its old place too.
 */
#include "libservices/union/checker.h"

static struct union_tally *tally_of(struct union_checker *checker, uint64_t id)
{
	struct dn_link *link = dn_table_find(&checker->tallies, dn_mix(id));

	while (link && DN_CONTAINER(link, struct union_tally, link)->id != id)
		link = dn_table_find_next(link);
	return link ? DN_CONTAINER(link, struct union_tally, link) : NULL;
}

static int count_in_base(struct union_checker *checker, struct union_origin *dir)
{
	struct union_base *base = &checker->fs->base;
	union_autolisting struct union_listing entries = {0};
	int status = union_checker_poll(checker);

	if (!status)
		status = union_base_list(base, dir, &entries);
	UNION_EACH(entry, &entries) {
		struct union_tally *tally = tally_of(checker, entry->ino);
		union_autoorigin struct union_origin *child = NULL;
		union_autohit struct union_hit hit = {0};

		if (tally && tally->linked)
			tally->in_base++;
		if (!status && entry->type == S_IFDIR &&
		    !(status = union_base_find(base, dir, entry->name, &hit)) &&
		    !(status = union_base_open(base, dir, entry->name, &hit, &child)))
			status = count_in_base(checker, child);
	}
	return status;
}

static int hide(struct union_entry *entry)
{
	int status = union_copy_up_dir(entry->fs, entry->dir);

	return status ? status : union_entry_cover(entry);
}

static int count_showing(struct union_checker *checker, struct union_node *dir, const char *path);

static int count_subdir(struct union_checker *checker, struct union_node *dir, const char *dir_path,
			const struct union_dirent *child)
{
	UNION_ENTRY(entry, checker->fs, (struct dn_node *)dir, child->name);
	union_autofree char *path = union_path_join(dir_path, child->name);
	struct union_name key;
	int status;

	if (!path)
		return -ENOMEM;
	if (!child->in_upper &&
	    union_name_set_find(&checker->merged, union_checker_key(child->ino, &key)))
		return UNION_FOUND(checker, UNION_MISSING_WHITEOUT, dir_path, child->name,
				   hide(&entry));
	status = union_entry_find(&entry);
	/* Damage that has been reported, and left as it is. */
	if (status == -EIO && checker->damaged && !checker->repair)
		return 0;
	return status || !entry.node ? status : count_showing(checker, entry.node, path);
}

static int count_showing(struct union_checker *checker, struct union_node *dir, const char *path)
{
	union_autolisting struct union_listing entries = {0};
	int status = union_checker_poll(checker);

	if (!status)
		status = union_dir_merge(checker->fs, dir->upper, union_dir_base(dir), &entries);
	UNION_EACH(entry, &entries) {
		struct union_tally *tally = entry->in_upper ? NULL : tally_of(checker, entry->ino);

		if (tally)
			tally->showing++;
		if (!status && entry->type == S_IFDIR &&
		    (*path || !union_has_prefix(entry->name, DN_RESERVED_PREFIX)))
			status = count_subdir(checker, dir, path, entry);
	}
	return status;
}

/* An orphan is most likely a deleted file, but may be the only copy of somebody's data. */
static int dispose(struct union_checker *checker, const char *name, const struct union_ref *copy,
		   const struct union_tally *tally, const struct union_record *record)
{
	struct union_fs *fs = checker->fs;
	struct union_name place;
	UNION_REF(lost, fs->upper);
	int status;

	if (copy->attr.size <= record->limit && !(record->flags & UNION_RECORD_MAPPED))
		return union_index_discard(fs, tally->id, record);
	status = union_checker_lost_place(checker, name, &lost, &place);
	return status ? status : UPPER(fs, link, copy->node, lost.node, place.text);
}

static int check_tally(struct union_checker *checker, const struct union_tally *tally)
{
	struct union_fs *fs = checker->fs;
	uint32_t covered = tally->in_base - dn_min(tally->showing, tally->in_base);
	union_autofree char *path = NULL;
	struct union_record record;
	struct union_name name;
	UNION_REF(copy, fs->upper);
	int status = union_index_open(fs, tally->id, &copy, &name);
	bool wrong;

	if (status || (status = union_record_load(fs, copy.node, &record, &path)))
		return status;
	union_record_resolve(&record, &copy.attr);
	wrong = record.covered != covered;
	record.covered = covered;
	if (!tally->showing && copy.attr.nlink == 1) {
		status = checker->repair ? union_record_store(fs, copy.node, &record, path) : 0;
		return UNION_FOUND(checker, UNION_ORPHAN, UNION_INDEX_PATH, name.text,
				   status ? status
					  : dispose(checker, name.text, &copy, tally, &record));
	}
	if (!wrong)
		return 0;
	return UNION_FOUND(checker, UNION_WRONG_LINKS, UNION_INDEX_PATH, name.text,
			   union_record_store(fs, copy.node, &record, path));
}

int union_check_names(struct union_checker *checker)
{
	struct dn_table *tallies = &checker->tallies;
	struct dn_link *link = NULL;
	bool linked = false;
	int status = union_root_load(checker->fs);

	while ((link = dn_table_walk(tallies, link)))
		linked |= DN_CONTAINER(link, struct union_tally, link)->linked;
	if (!status && linked)
		status = count_in_base(checker, checker->fs->base.root);
	if (!status)
		status = count_showing(checker, checker->fs->root, "");
	while (!status && (link = dn_table_walk(tallies, link)))
		status = check_tally(checker, DN_CONTAINER(link, struct union_tally, link));
	return status;
}
