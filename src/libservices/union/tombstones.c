/* Hiding a name of the base where the upper layer has no room for a whiteout.
 *
 * A tombstone is the hash of the name's path in the base, at the end of the format file. That needs
 * no new file and no changed directory, and the cache takes it even from a backend that is full. It
 * is never removed. Being data, it is not durable in order with names: so whatever it replaces in
 * the upper layer may go only after a sync.
 */
#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "common/cleanup.h"
#include "libservices/union/internal.h"

#define STONE_BYTES sizeof(XXH128_canonical_t)

/* The format file, read whole. */
struct yard {
	struct union_ref file;
	char *bytes;
	size_t first, end; /* of the tombstones */
};

static void yard_drop(struct yard *yard)
{
	union_ref_drop(&yard->file);
	free(yard->bytes);
}

#define YARD(name, fs)                                                                             \
	struct yard name __attribute__((cleanup(yard_drop))) = {.file.layer = (fs)->upper}

static size_t text_end(size_t length)
{
	return dn_round_up(length + 1, STONE_BYTES);
}

static int yard_read(struct union_fs *fs, struct yard *yard)
{
	int status =
		union_ref_lookup(&yard->file, fs->control, UNION_FORMAT_NAME)
			?: union_io_load(fs->upper, fs->control, UNION_FORMAT_NAME, &yard->bytes);

	if (status)
		return status;
	yard->first = text_end(strlen(yard->bytes));
	yard->end = dn_max(yard->first, yard->file.attr.size / STONE_BYTES * STONE_BYTES);
	return 0;
}

static XXH128_canonical_t stone_of(const struct union_origin *dir, const char *name)
{
	XXH128_canonical_t stone;

	XXH128_canonicalFromHash(
		&stone, XXH3_128bits_withSeed(name, strlen(name), union_path_hash(dir->path)));
	return stone;
}

static const char *key_of(const void *stone, struct union_name *room)
{
	uint64_t words[2];

	memcpy(words, stone, sizeof(words));
	snprintf(room->text, sizeof(room->text), "%" PRIx64 ".%" PRIx64, words[0], words[1]);
	return room->text;
}

static int remember(struct union_tombstones *stones, const void *stone)
{
	struct union_name key;
	DN_GUARD(&stones->mutex);
	int status = union_name_set_add(&stones->set, key_of(stone, &key), 1);

	stones->any |= !status;
	return status;
}

/* A format file that cannot have any is for the caller to judge. */
static bool means_none(int status)
{
	return status == -ENOENT || status == -EUCLEAN;
}

int union_tombstones_load(struct union_fs *fs)
{
	YARD(yard, fs);
	int status = yard_read(fs, &yard);

	for (size_t at = yard.first; !status && at < yard.end; at += STONE_BYTES)
		status = remember(&fs->tombstones, yard.bytes + at);
	return means_none(status) ? 0 : status;
}

void union_tombstones_free(struct union_fs *fs)
{
	if (fs->tombstones.file)
		UPPER(fs, put, fs->tombstones.file);
	union_name_set_free(&fs->tombstones.set);
}

bool union_tombstones_hide(struct union_fs *fs, const struct union_origin *dir, const char *name)
{
	if (dn_likely(!fs->tombstones.any))
		return false;

	const XXH128_canonical_t stone = stone_of(dir, name);
	struct union_name key;
	DN_GUARD(&fs->tombstones.mutex);

	return union_name_set_find(&fs->tombstones.set, key_of(&stone, &key));
}

/* A version that does not know tombstones must refuse the layer. */
static int stones_write(struct union_fs *fs, struct dn_node *file, const void *stones, size_t size,
			uint64_t offset)
{
	const char version = '0' + UNION_FORMAT_VERSION_TOMBSTONES;

	return union_io_write(fs->upper, file, &version, 1, strlen(UNION_FORMAT_MAGIC),
			      DN_AUDIENCE_PRIVATE)
		       ?: union_io_write(fs->upper, file, stones, size, offset,
					 DN_AUDIENCE_PRIVATE);
}

static int file_open(struct union_fs *fs)
{
	YARD(yard, fs);
	int status = fs->tombstones.file ? 0 : yard_read(fs, &yard);

	if (!status && yard.file.node) {
		fs->tombstones.end = yard.end;
		fs->tombstones.file = union_ref_take(&yard.file);
	}
	return status;
}

int union_tombstones_add(struct union_fs *fs, const struct union_origin *dir, const char *name)
{
	struct union_tombstones *stones = &fs->tombstones;
	const XXH128_canonical_t stone = stone_of(dir, name);
	DN_GUARD(&stones->file_lock);
	int status = file_open(fs);

	if (!status && stones->end + STONE_BYTES > UNION_SMALL_FILE_BYTES)
		status = -EFBIG;
	if (status || (status = stones_write(fs, stones->file, &stone, STONE_BYTES, stones->end)))
		return status;
	stones->end += STONE_BYTES;
	stones->synced = false;
	return remember(stones, &stone);
}

/* Those that were loaded may be a dead service's, and still in the cache. */
int union_tombstones_sync(struct union_fs *fs)
{
	struct union_tombstones *stones = &fs->tombstones;

	if (!stones->any)
		return 0;

	DN_GUARD(&stones->file_lock);
	int status = stones->synced ? 0 : file_open(fs) ?: UPPER(fs, fsync, stones->file);

	stones->synced = !status;
	return status;
}

int union_tombstones_copy(struct union_fs *fs, struct dn_node *draft)
{
	YARD(yard, fs);
	struct dn_attr attr;
	int status = yard_read(fs, &yard);

	if (status || yard.first == yard.end)
		return means_none(status) ? 0 : status;
	if ((status = UPPER(fs, getattr, draft, &attr)))
		return status;
	status = stones_write(fs, draft, yard.bytes + yard.first, yard.end - yard.first,
			      text_end(attr.size));
	return status ?: UPPER(fs, fsync, draft);
}
