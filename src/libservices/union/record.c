/* Records: the extended attribute by which a copy or a merged directory names its origin.
 *
 * A record is replaced whole, by one call. A path that does not fit in it is spilled to a file,
 * which is durable before any record relies on it.
 */
#include <endian.h>
#include <xxhash.h>

#include "libservices/union/internal.h"

#define INLINE_PATH_BYTES 1024
#define PENDING_FLAGS (UNION_RECORD_ADOPTING | UNION_RECORD_CUTTING)
#define KNOWN_FLAGS                                                                                \
	(PENDING_FLAGS | UNION_RECORD_SPILLED | UNION_RECORD_MAPPED | UNION_RECORD_CLEARED)
#define TYPE_SHIFT 12

/* Little-endian. */
struct stored_record {
	uint8_t flags;
	uint8_t type;
	uint16_t depth;
	uint32_t covered;
	uint64_t ino;
	uint64_t limit;
	uint64_t data_stamp;
	uint32_t change_stamp;
	uint32_t settled;
	uint64_t pending;
	uint32_t checksum;
	char path[INLINE_PATH_BYTES]; /* as long as it is, unterminated */
};

#define HEAD_BYTES offsetof(struct stored_record, path)
_Static_assert(HEAD_BYTES == 52, "the layout is part of the format");

static uint64_t stamp(uint64_t size, struct timespec time)
{
	uint64_t words[] = {htole64(size), htole64(time.tv_sec), htole64(time.tv_nsec)};

	return XXH3_64bits(words, sizeof(words));
}

struct union_record union_record_of_origin(const struct union_origin *origin)
{
	const struct dn_attr *attr = &origin->top.ref.attr;
	struct union_record record = {
		.type = attr->mode & S_IFMT, .depth = origin->top.depth, .ino = attr->ino};

	if (S_ISREG(attr->mode))
		record.limit = attr->size;
	/* Nothing that we store depends on a directory's contents, and snapshots move its ctime. */
	if (!S_ISDIR(attr->mode)) {
		record.data_stamp = stamp(attr->size, attr->mtime);
		record.change_stamp = (uint32_t)stamp(0, attr->ctime);
	}
	return record;
}

bool union_record_matches(const struct union_record *record, const struct union_origin *origin)
{
	struct union_record now = union_record_of_origin(origin);

	return record->type == now.type && record->depth == now.depth && record->ino == now.ino &&
	       record->data_stamp == now.data_stamp && record->change_stamp == now.change_stamp &&
	       record->limit <= now.limit;
}

uint64_t union_record_id(const struct union_fs *fs, const struct union_record *record)
{
	bool nested = record->depth < fs->base.count && fs->base.lowers[record->depth].nested;

	return union_id_of_lower(record->depth, record->ino, nested);
}

static uint32_t checksum(const struct stored_record *stored, const char *path)
{
	uint64_t seed = XXH3_64bits(stored, offsetof(struct stored_record, checksum));

	return htole32((uint32_t)XXH3_64bits_withSeed(path, strlen(path), seed));
}

static const char *path_file(const struct union_fs *fs, const struct union_record *record,
			     struct union_name *room)
{
	return union_index_name(union_record_id(fs, record), UNION_PATH_SUFFIX, room);
}

int union_record_load(struct union_fs *fs, struct dn_node *file, struct union_record *record,
		      char **path)
{
	struct stored_record stored;
	struct union_name name;
	ssize_t size = UPPER(fs, getxattr, file, UNION_RECORD_XATTR, &stored, sizeof(stored));
	int status;

	*path = NULL;
	if (size < 0 && size != -ERANGE)
		return size;
	if (size < (ssize_t)HEAD_BYTES || (stored.flags & ~KNOWN_FLAGS))
		return -EUCLEAN;
	*record = (struct union_record){
		.flags = stored.flags,
		.type = stored.type << TYPE_SHIFT,
		.depth = le16toh(stored.depth),
		.ino = le64toh(stored.ino),
		.data_stamp = le64toh(stored.data_stamp),
		.settled = le32toh(stored.settled),
		.change_stamp = le32toh(stored.change_stamp),
		.limit = le64toh(stored.limit),
		.covered = le32toh(stored.covered),
		.pending = le64toh(stored.pending),
	};
	if (record->flags & UNION_RECORD_SPILLED)
		status =
			union_io_load(fs->upper, fs->index_dir, path_file(fs, record, &name), path);
	else
		status = (*path = strndup(stored.path, size - HEAD_BYTES)) ? 0 : -ENOMEM;
	if (status)
		return status == -ENOENT ? -EUCLEAN : status;
	return stored.checksum == checksum(&stored, *path) ? 0 : -EUCLEAN;
}

static int store(struct union_fs *fs, struct dn_node *file, const struct union_record *record,
		 const char *path)
{
	size_t path_bytes = record->flags & UNION_RECORD_SPILLED ? 0 : strlen(path);
	struct stored_record stored = {
		.flags = record->flags,
		.type = record->type >> TYPE_SHIFT,
		.depth = htole16(record->depth),
		.covered = htole32(record->covered),
		.ino = htole64(record->ino),
		.limit = htole64(record->limit),
		.data_stamp = htole64(record->data_stamp),
		.settled = htole32(record->settled),
		.change_stamp = htole32(record->change_stamp),
		.pending = htole64(record->pending),
	};

	if (path_bytes > INLINE_PATH_BYTES)
		return -ENOSPC;
	memcpy(stored.path, path, path_bytes);
	stored.checksum = checksum(&stored, path);
	return UPPER(fs, setxattr, file, UNION_RECORD_XATTR, &stored, HEAD_BYTES + path_bytes, 0);
}

int union_record_spill(struct union_fs *fs, struct dn_node *file, struct union_record *record,
		       const char *path)
{
	struct union_record spilled = *record;
	struct union_name name;
	UNION_REF(saved, fs->upper);
	int status;

	if (record->flags & UNION_RECORD_SPILLED)
		return -ENOSPC;
	spilled.flags |= UNION_RECORD_SPILLED;
	status = union_io_save(&saved, fs->index_dir, path_file(fs, record, &name), path);
	if (!status && !(status = store(fs, file, &spilled, path)))
		*record = spilled;
	return status;
}

int union_record_store(struct union_fs *fs, struct dn_node *file, struct union_record *record,
		       const char *path)
{
	int status = store(fs, file, record, path);

	return status == -ENOSPC ? union_record_spill(fs, file, record, path) : status;
}

int union_record_update(struct union_fs *fs, struct union_node *node, struct union_record record)
{
	/* A file without a name does not outlive this mount. */
	int status =
		node->gone ? 0 : union_record_store(fs, node->upper, &record, node->origin->path);

	if (status)
		return status;
	node->record = record;
	node->record_stale = false;
	return 0;
}

int union_record_announce(struct union_fs *fs, struct union_node *node, uint8_t flag,
			  uint64_t pending)
{
	struct union_record record = node->record;
	int status;

	record.flags |= flag;
	record.pending = pending;
	status = union_record_update(fs, node, record);
	node->record.flags &= ~flag;
	node->record.pending = 0;
	node->record_stale = true;
	return status;
}

bool union_record_resolve(struct union_record *record, const struct dn_attr *copy)
{
	bool announced = record->flags & PENDING_FLAGS;

	if ((record->flags & UNION_RECORD_ADOPTING) && copy->nlink >= record->pending)
		record->covered++;
	if ((record->flags & UNION_RECORD_CUTTING) && copy->size <= record->pending)
		record->limit = dn_min(record->limit, record->pending);
	record->flags &= ~PENDING_FLAGS;
	record->pending = 0;
	return announced;
}

int union_record_refresh(struct union_fs *fs, struct union_node *node)
{
	return node->record_stale ? union_record_update(fs, node, node->record) : 0;
}
