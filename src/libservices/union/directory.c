/* A directory's entries: listing them, and emptying a directory for its removal. */
#include "libservices/union/internal.h"

static bool is_covered(const struct union_name_set *upper_names, const char *name)
{
	struct union_name room;
	const char *stored = union_name_escape(name, &room);

	return upper_names->count &&
	       ((stored && union_name_set_find(upper_names, stored)) ||
		union_name_set_find(upper_names, union_name_whiteout(name, &room)));
}

static int add_upper(struct union_fs *fs, struct dn_node *upper, struct union_name_set *names,
		     struct union_listing *listing)
{
	union_autolisting struct union_listing stored = {0};
	int status = union_listing_read(&stored, fs->upper, upper);

	UNION_EACH(entry, &stored) {
		if (!status && names)
			status = union_name_set_add(names, entry->name, 1);
		if (!status && !union_name_is_marker(entry->name))
			status = union_listing_add(listing, union_name_unescape(entry->name),
						   entry->ino, entry->type);
	}
	UNION_EACH(entry, listing)
		entry->in_upper = true;
	return status;
}

int union_dir_merge(struct union_fs *fs, struct dn_node *upper, struct union_origin *base,
		    struct union_listing *listing)
{
	union_autoset struct union_name_set upper_names = {0};
	union_autolisting struct union_listing below = {0};
	int status = upper ? add_upper(fs, upper, base ? &upper_names : NULL, listing) : 0;

	if (!status && base)
		status = union_base_list(&fs->base, base, &below);
	UNION_EACH(entry, &below) {
		if (!status && !is_covered(&upper_names, entry->name) &&
		    !union_tombstones_hide(fs, base, entry->name))
			status = union_listing_add(listing, entry->name, entry->ino, entry->type);
	}
	return status;
}

static int identify_dir(struct union_fs *fs, struct dn_node *dir, struct union_dirent *entry)
{
	union_autofree char *path = NULL;
	UNION_REF(child, fs->upper);
	struct union_record record;
	struct union_name room;
	int status = union_ref_lookup(&child, dir, union_name_escape(entry->name, &room));

	entry->ino = union_id_of_upper(entry->ino);
	if (status || union_node_is_plain(fs, &child))
		return status;
	if (!(status = union_record_load(fs, child.node, &record, &path)))
		entry->ino = union_record_id(fs, &record);
	/* A damaged directory is listed, and refused when it is looked up. */
	return status == -ENODATA || status == -EUCLEAN ? 0 : status;
}

/* Gives an entry of the upper layer the type and number that it has in the union. */
static int identify(struct union_fs *fs, struct dn_node *dir, struct union_dirent *entry)
{
	struct union_copy copy;

	if (entry->type == S_IFDIR && fs->base.root)
		return identify_dir(fs, dir, entry);
	if (entry->type == S_IFREG && union_index_find_ino(&fs->index, entry->ino, &copy)) {
		entry->ino = copy.id;
		entry->type = copy.type;
	} else {
		entry->ino = union_id_of_upper(entry->ino);
	}
	return 0;
}

static int gather(struct union_fs *fs, struct union_node *dir, struct union_listing *listing)
{
	UNION_CLAIMS(claims, {dir, NULL, false});
	int status = union_claims_take(fs, &claims);
	struct dn_node *upper = dir->upper;

	if (!status && !dir->gone)
		status = union_dir_merge(fs, upper, union_dir_base(dir), listing);
	UNION_EACH(entry, listing) {
		if (!status && entry->in_upper)
			status = identify(fs, upper, entry);
	}
	return status;
}

int union_list(struct dn_layer *self, struct dn_node *dir, dn_list_visitor *visit, void *context)
{
	union_autolisting struct union_listing listing = {0};
	int status = gather(union_of(self), union_node_of(dir), &listing);

	UNION_EACH(entry, &listing) {
		if (!status)
			status = visit(context, entry->name, entry->ino, entry->type);
	}
	return status;
}

int union_dir_test_empty(struct union_fs *fs, struct union_node *dir)
{
	union_autolisting struct union_listing listing = {0};
	int status;

	if (dir->subdirs)
		return -ENOTEMPTY;
	status = union_dir_merge(fs, dir->upper, union_dir_base(dir), &listing);
	return status ? status : listing.used_bytes ? -ENOTEMPTY : 0;
}

static int mark_cleared(struct union_fs *fs, struct union_node *dir)
{
	UNION_EXCLUSIVE(dir);
	struct union_record record = dir->record;
	int status;

	record.flags |= UNION_RECORD_CLEARED;
	if (!(status = union_record_update(fs, dir, record)))
		dir->cleared = true;
	return status;
}

/* Once the record says that nothing of the origin shows, the whiteouts can go one by one. */
int union_dir_clear(struct union_fs *fs, struct union_node *dir)
{
	union_autolisting struct union_listing markers = {0};
	int status = dir->upper ? union_listing_read(&markers, fs->upper, dir->upper) : 0;

	if (!status && markers.used_bytes && !dir->cleared)
		status = mark_cleared(fs, dir);
	UNION_EACH(marker, &markers) {
		if (!status && union_name_is_marker(marker->name))
			status = UPPER(fs, unlink, dir->upper, marker->name);
	}
	return status;
}
