#include "libservices/union/format.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "common/util.h"

/* Markers are short, so that the names which must make way for them have room to grow. */
#define MARKER_BYTES_MAX 128
#define ESCAPE_PREFIX ".wh~"
#define FOREIGN_ESCAPE "overlay."

#define ID_TAG_SHIFT 48
#define ID_HASHED ((uint64_t)1 << 63)
#define ID_DIGITS 16

bool union_has_prefix(const char *text, const char *prefix)
{
	return text[0] == prefix[0] && !strncmp(text, prefix, strlen(prefix));
}

static const char *join(struct union_name *room, const char *first, const char *second,
			const char *third)
{
	size_t length = snprintf(room->text, sizeof(room->text), "%s%s%s", first, second, third);

	return length < sizeof(room->text) ? room->text : NULL;
}

bool union_name_is_marker(const char *stored)
{
	return union_has_prefix(stored, UNION_WHITEOUT_PREFIX) &&
	       strlen(stored) <= MARKER_BYTES_MAX;
}

/* A marker's name, behind any number of escapes. */
static bool collides(const char *name)
{
	while (union_has_prefix(name, ESCAPE_PREFIX))
		name += strlen(ESCAPE_PREFIX);
	return union_name_is_marker(name);
}

const char *union_name_escape(const char *name, struct union_name *room)
{
	return collides(name) ? join(room, ESCAPE_PREFIX, name, "") : name;
}

const char *union_name_unescape(const char *stored)
{
	return collides(stored) ? stored + strlen(ESCAPE_PREFIX) : stored;
}

const char *union_name_whiteout(const char *name, struct union_name *room)
{
	size_t length = strlen(name), prefix = strlen(UNION_WHITEOUT_PREFIX);
	XXH128_hash_t hash;

	if (prefix + length <= MARKER_BYTES_MAX && !union_has_prefix(name, UNION_WHITEOUT_PREFIX)) {
		memcpy(mempcpy(room->text, UNION_WHITEOUT_PREFIX, prefix), name, length + 1);
		return room->text;
	}
	hash = XXH3_128bits(name, length);
	snprintf(room->text, sizeof(room->text), ".wh..wh.%016" PRIx64 "%016" PRIx64, hash.high64,
		 hash.low64);
	return room->text;
}

/* The record's name, followed by any number of tildes. */
static bool xattr_collides(const char *name)
{
	if (!union_has_prefix(name, UNION_RECORD_XATTR))
		return false;
	name += strlen(UNION_RECORD_XATTR);
	return !name[strspn(name, "~")];
}

const char *union_xattr_escape(const char *name, struct union_name *room)
{
	return xattr_collides(name) ? join(room, name, "~", "") : name;
}

const char *union_xattr_unescape(const char *stored, struct union_name *room)
{
	if (!xattr_collides(stored))
		return stored;
	if (!strcmp(stored, UNION_RECORD_XATTR) || !join(room, stored, "", ""))
		return NULL;
	room->text[strlen(stored) - 1] = '\0';
	return room->text;
}

static const char *foreign_prefix(const char *name)
{
	static const char *const prefixes[] = {"trusted.overlay.", "user.overlay.",
					       "user.fuseoverlayfs."};

	for (size_t i = 0; i < DN_COUNT(prefixes); i++) {
		if (union_has_prefix(name, prefixes[i]))
			return prefixes[i];
	}
	return NULL;
}

const char *union_foreign_xattr_escape(const char *name, struct union_name *room)
{
	const char *prefix = foreign_prefix(name);

	return prefix ? join(room, prefix, FOREIGN_ESCAPE, name + strlen(prefix)) : name;
}

const char *union_foreign_xattr_unescape(const char *stored, struct union_name *room)
{
	const char *prefix = foreign_prefix(stored);

	if (!prefix)
		return stored;
	stored += strlen(prefix);
	if (!union_has_prefix(stored, FOREIGN_ESCAPE))
		return NULL;
	return join(room, prefix, stored + strlen(FOREIGN_ESCAPE), "");
}

bool union_foreign_xattr_is(const char *stored, const char *mark)
{
	const char *prefix = foreign_prefix(stored);

	return prefix && !strcmp(stored + strlen(prefix), mark);
}

/* For an inode number too wide to take a tag. */
static uint64_t hashed_id(uint64_t tag, uint64_t ino)
{
	uint64_t bytes = htole64(ino);

	return XXH3_64bits_withSeed(&bytes, sizeof(bytes), tag) | ID_HASHED;
}

uint64_t union_id_of_upper(uint64_t ino)
{
	return ino && !(ino >> ID_TAG_SHIFT) ? ino : hashed_id(0, ino);
}

uint64_t union_id_of_lower(uint32_t depth, uint64_t ino, bool nested)
{
	uint64_t tag = depth + 1;
	/* A nested union is the last lower, so the sum of its tags and ours is still unique. */
	bool fits = nested ? !(ino & ID_HASHED) : !(ino >> ID_TAG_SHIFT);

	return fits ? ino + (tag << ID_TAG_SHIFT) : hashed_id(tag, ino);
}

const char *union_index_name(uint64_t id, const char *suffix, struct union_name *room)
{
	snprintf(room->text, sizeof(room->text), "%016" PRIx64 ".%s", id, suffix);
	return room->text;
}

const char *union_index_name_parse(const char *name, uint64_t *id)
{
	if (strspn(name, "0123456789abcdef") != ID_DIGITS || name[ID_DIGITS] != '.')
		return NULL;
	*id = strtoull(name, NULL, 16);
	return name + ID_DIGITS + 1;
}

static const struct {
	uint32_t type;
	const char *suffix;
} suffixes[] = {
	{S_IFREG, "file"},  {S_IFLNK, "symlink"}, {S_IFCHR, "char"},
	{S_IFBLK, "block"}, {S_IFIFO, "fifo"},	  {S_IFSOCK, "socket"},
};

const char *union_suffix_of_type(uint32_t type)
{
	for (size_t i = 0; i < DN_COUNT(suffixes); i++) {
		if (suffixes[i].type == type)
			return suffixes[i].suffix;
	}
	return "";
}

uint32_t union_type_of_suffix(const char *suffix)
{
	for (size_t i = 0; i < DN_COUNT(suffixes); i++) {
		if (!strcmp(suffixes[i].suffix, suffix))
			return suffixes[i].type;
	}
	return 0;
}
