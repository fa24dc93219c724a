/* The index: the directory that holds the copies of files, each named after its origin.
 *
 * A copy is found by the file and not by a name of it. So hard links stay one file, and copying a
 * file up touches no directory that a program sees.
 *
 * Its listing is kept in memory, to tell copies from plain files without asking the upper layer.
 */
#include <inttypes.h>
#include <stdio.h>

#include "common/cleanup.h"
#include "libservices/union/internal.h"

uint64_t union_path_hash(const char *path)
{
	return dn_hash_name(0, path);
}

const char *union_copy_name(const struct union_copy *copy, struct union_name *room)
{
	snprintf(room->text, sizeof(room->text), "%016" PRIx64 ".%016" PRIx64 ".%s", copy->id,
		 copy->path_hash, union_suffix_of_type(copy->type));
	return room->text;
}

bool union_copy_name_parse(const char *name, struct union_copy *copy)
{
	const char *rest = union_index_name_parse(name, &copy->id);
	const char *suffix = rest ? union_index_name_parse(rest, &copy->path_hash) : NULL;

	return suffix && (copy->type = union_type_of_suffix(suffix));
}

void union_index_add(struct union_index *index, struct union_copy *copy)
{
	DN_GUARD(&index->mutex);

	dn_table_insert(&index->by_id, &copy->by_id, dn_mix(copy->id));
	dn_table_insert(&index->by_ino, &copy->by_ino, dn_mix(copy->ino));
	dn_table_insert(&index->by_path, &copy->by_path, copy->path_hash);
	index->count++;
}

static int add_entry(void *index, const char *name, uint64_t ino, uint32_t type)
{
	struct union_copy found = {.ino = ino}, *copy;

	if (type != S_IFREG || !union_copy_name_parse(name, &found))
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
	dn_table_clear(&index->by_path, NULL, NULL);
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

bool union_index_has_path(struct union_index *index, const char *path)
{
	if (!index->count)
		return false;
	DN_GUARD(&index->mutex);
	return dn_table_find(&index->by_path, union_path_hash(path));
}

int union_index_open(struct union_fs *fs, uint64_t id, struct union_ref *file,
		     struct union_name *name)
{
	struct union_copy copy;

	if (!union_index_find_id(&fs->index, id, &copy))
		return -ENOENT;
	return union_ref_lookup(file, fs->index_dir, union_copy_name(&copy, name));
}

void union_index_forget(struct union_index *index, uint64_t id)
{
	DN_GUARD(&index->mutex);
	struct union_copy *copy = with_id(index, id);

	if (!copy)
		return;
	dn_table_remove(&index->by_id, &copy->by_id);
	dn_table_remove(&index->by_ino, &copy->by_ino);
	dn_table_remove(&index->by_path, &copy->by_path);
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
	struct union_copy copy;
	struct union_name name;
	int status = 0;

	if (union_index_find_id(&fs->index, id, &copy)) {
		if ((status = UPPER(fs, unlink, fs->index_dir, union_copy_name(&copy, &name))))
			return status;
		union_index_forget(&fs->index, id);
	}
	if (record->flags & UNION_RECORD_MAPPED)
		status = union_index_unlink(fs, id, UNION_MAP_SUFFIX);
	if (!status && (record->flags & UNION_RECORD_SPILLED))
		status = union_index_unlink(fs, id, UNION_PATH_SUFFIX);
	return status;
}
