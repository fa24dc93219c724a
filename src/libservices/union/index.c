/* The index: the directory that holds the copies of files, each named after its origin.
 *
 * A copy is found by the file and not by a name of it. So hard links stay one file, and copying a
 * file up touches no directory that a program sees.
 *
 * Its listing is kept in memory, to tell copies from plain files without asking the upper layer.
 */
#include "common/cleanup.h"
#include "libservices/union/internal.h"

void union_index_add(struct union_index *index, struct union_copy *copy)
{
	DN_GUARD(&index->mutex);

	dn_table_insert(&index->by_id, &copy->by_id, dn_mix(copy->id));
	dn_table_insert(&index->by_ino, &copy->by_ino, dn_mix(copy->ino));
	index->count++;
}

static int add_entry(void *index, const char *name, uint64_t ino, uint32_t type)
{
	struct union_copy found = {.ino = ino}, *copy;
	const char *suffix = union_index_name_parse(name, &found.id);

	if (!suffix || type != S_IFREG || !(found.type = union_type_of_suffix(suffix)))
		return 0;
	if (!(copy = malloc(sizeof(*copy))))
		return -ENOMEM;
	*copy = found;
	union_index_add(index, copy);
	return 0;
}

int union_index_load(struct union_fs *fs)
{
	return UPPER(fs, list, fs->index_dir, add_entry, &fs->index);
}

static void release(struct dn_link *link, void *context)
{
	(void)context;
	free(DN_CONTAINER(link, struct union_copy, by_id));
}

void union_index_clear(struct union_index *index)
{
	dn_table_clear(&index->by_ino, NULL, NULL);
	dn_table_clear(&index->by_id, release, NULL);
	index->count = 0;
}

static struct union_copy *with_id(struct union_index *index, uint64_t id)
{
	struct dn_link *link = dn_table_find(&index->by_id, dn_mix(id));

	while (link && DN_CONTAINER(link, struct union_copy, by_id)->id != id)
		link = dn_table_find_next(link);
	return link ? DN_CONTAINER(link, struct union_copy, by_id) : NULL;
}

static struct union_copy *with_ino(struct union_index *index, uint64_t ino)
{
	struct dn_link *link = dn_table_find(&index->by_ino, dn_mix(ino));

	while (link && DN_CONTAINER(link, struct union_copy, by_ino)->ino != ino)
		link = dn_table_find_next(link);
	return link ? DN_CONTAINER(link, struct union_copy, by_ino) : NULL;
}

static bool find(struct union_index *index,
		 struct union_copy *(*with)(struct union_index *, uint64_t), uint64_t key,
		 struct union_copy *copy)
{
	const struct union_copy *found;

	if (!index->count)
		return false;
	DN_GUARD(&index->mutex);
	if ((found = with(index, key)))
		*copy = *found;
	return found;
}

bool union_index_find_id(struct union_index *index, uint64_t id, struct union_copy *copy)
{
	return find(index, with_id, id, copy);
}

bool union_index_find_ino(struct union_index *index, uint64_t ino, struct union_copy *copy)
{
	return find(index, with_ino, ino, copy);
}

void union_index_forget(struct union_index *index, uint64_t id)
{
	DN_GUARD(&index->mutex);
	struct union_copy *copy = with_id(index, id);

	if (!copy)
		return;
	dn_table_remove(&index->by_id, &copy->by_id);
	dn_table_remove(&index->by_ino, &copy->by_ino);
	index->count--;
	free(copy);
}

int union_index_unlink(struct union_fs *fs, uint64_t id, const char *suffix)
{
	struct union_name name;

	return UPPER(fs, unlink, fs->index_dir, union_index_name(id, suffix, &name));
}

int union_index_discard(struct union_fs *fs, uint64_t id, const struct union_record *record)
{
	int status = 0;

	if (record->type != S_IFDIR) {
		if ((status = union_index_unlink(fs, id, union_suffix_of_type(record->type))))
			return status;
		union_index_forget(&fs->index, id);
	}
	if (record->flags & UNION_RECORD_MAPPED)
		status = union_index_unlink(fs, id, UNION_MAP_SUFFIX);
	if (!status && (record->flags & UNION_RECORD_SPILLED))
		status = union_index_unlink(fs, id, UNION_PATH_SUFFIX);
	return status;
}
