/* The names and numbers of the upper layer's format, which docs/union.md specifies.
 *
 * They are stored in people's data: none may change without a new UNION_FORMAT_VERSION.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#define UNION_FORMAT_MAGIC "danaus-union "
#define UNION_FORMAT_VERSION 1
#define UNION_FORMAT_VERSION_TOMBSTONES 2 /* from a layer's first tombstone on */
#define UNION_LOWERS_MAX 32767

#define UNION_WHITEOUT_PREFIX ".wh."
#define UNION_OPAQUE_NAME ".wh..wh..opq"
#define UNION_CONTROL_NAME ".wh..wh.danaus"
#define UNION_RECORD_XATTR "user.danaus.union"

/* In the control directory. */
#define UNION_FORMAT_NAME "format"
#define UNION_FORMAT_TWIN_NAME "format.link"
#define UNION_INDEX_NAME "index"
#define UNION_WORK_NAME "work"

/* In the index, beside the copies, whose suffix is their type's. */
#define UNION_MAP_SUFFIX "map"
#define UNION_PATH_SUFFIX "path"

/* Room for a file's name or an attribute's. */
struct union_name {
	char text[NAME_MAX + 1];
};

bool union_has_prefix(const char *text, const char *prefix);

/* Whether an entry of the upper layer is one of ours, and not a program's. */
bool union_name_is_marker(const char *stored);
/* The name that a program's entry is stored under: name itself, or room. NULL if too long. */
const char *union_name_escape(const char *name, struct union_name *room);
const char *union_name_unescape(const char *stored);
/* The marker that hides name in the lower layers. */
const char *union_name_whiteout(const char *name, struct union_name *room);

/* Likewise for extended attributes. Unescaping gives NULL for our record. */
const char *union_xattr_escape(const char *name, struct union_name *room);
const char *union_xattr_unescape(const char *stored, struct union_name *room);

/* Likewise for a lower layer's attributes, among which overlay filesystems keep their markers. */
const char *union_foreign_xattr_escape(const char *name, struct union_name *room);
const char *union_foreign_xattr_unescape(const char *stored, struct union_name *room);
bool union_foreign_xattr_is(const char *stored, const char *mark);

/* The union's inode number for a file of the upper layer, and of the lower one at depth. */
uint64_t union_id_of_upper(uint64_t ino);
uint64_t union_id_of_lower(uint32_t depth, uint64_t ino, bool nested);

const char *union_index_name(uint64_t id, const char *suffix, struct union_name *room);
/* Returns the suffix, or NULL if name is not of the index's form. */
const char *union_index_name_parse(const char *name, uint64_t *id);
const char *union_suffix_of_type(uint32_t type);
/* Returns 0 if suffix is not a copy's. */
uint32_t union_type_of_suffix(const char *suffix);
