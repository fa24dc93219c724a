/* An archive's entry, as the service takes it. Owners are numbers; their names are ignored. */
#include <archive_entry.h>
#include <endian.h>
#include <grp.h>
#include <linux/limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <pwd.h>
#include <stdlib.h>

#include "image/import/import.h"
#include "image/wire.h"

#define ACL_ENTRIES_MAX (XATTR_SIZE_MAX / sizeof(struct posix_acl_xattr_entry) - 1)

struct encoder {
	struct archive_entry *entry;
	char *bytes;
	size_t used; /* may be more than there is room for */
};

struct acl {
	struct posix_acl_xattr_header header;
	struct posix_acl_xattr_entry entries[ACL_ENTRIES_MAX];
};

static void put(struct encoder *encoder, const void *bytes, size_t size)
{
	if (size && encoder->used + size <= WIRE_DATA_BYTES)
		memcpy(encoder->bytes + encoder->used, bytes, size);
	encoder->used += size;
}

static void string_put(struct encoder *encoder, const char *text)
{
	put(encoder, text ? text : "", (text ? strlen(text) : 0) + 1);
}

static void xattr_put(struct encoder *encoder, const char *name, const void *value, size_t size)
{
	uint32_t stored_size = (uint32_t)size;

	string_put(encoder, name);
	put(encoder, &stored_size, sizeof(stored_size));
	put(encoder, value, size);
}

static bool has_xattr(struct archive_entry *entry, const char *wanted)
{
	const char *name;
	const void *value;
	size_t size;

	archive_entry_xattr_reset(entry);
	while (!archive_entry_xattr_next(entry, &name, &value, &size))
		if (!strcmp(name, wanted))
			return true;
	return false;
}

static uint16_t acl_tag(int tag)
{
	switch (tag) {
	case ARCHIVE_ENTRY_ACL_USER_OBJ:
		return ACL_USER_OBJ;
	case ARCHIVE_ENTRY_ACL_USER:
		return ACL_USER;
	case ARCHIVE_ENTRY_ACL_GROUP_OBJ:
		return ACL_GROUP_OBJ;
	case ARCHIVE_ENTRY_ACL_GROUP:
		return ACL_GROUP;
	case ARCHIVE_ENTRY_ACL_MASK:
		return ACL_MASK;
	default:
		return ACL_OTHER;
	}
}

/* GNU tar gives only a name, which it too would look up on this host. */
static uint32_t acl_id(uint16_t tag, int id, const char *name)
{
	const struct passwd *user = id == -1 && name && tag == ACL_USER ? getpwnam(name) : NULL;
	const struct group *group = id == -1 && name && tag == ACL_GROUP ? getgrnam(name) : NULL;

	if (tag != ACL_USER && tag != ACL_GROUP)
		return ACL_UNDEFINED_ID;
	return user ? user->pw_uid : group ? group->gr_gid : (uint32_t)id;
}

static int acl_compare(const void *first, const void *second)
{
	const struct posix_acl_xattr_entry *a = first, *b = second;

	if (a->e_tag != b->e_tag)
		return le16toh(a->e_tag) - le16toh(b->e_tag);
	return (le32toh(a->e_id) > le32toh(b->e_id)) - (le32toh(a->e_id) < le32toh(b->e_id));
}

static bool acl_put(struct encoder *encoder, int wanted, const char *xattr)
{
	static struct acl acl;
	int type, permissions, tag, id;
	const char *name;
	size_t count = 0;

	if (archive_entry_acl_reset(encoder->entry, wanted) <= 0 ||
	    has_xattr(encoder->entry, xattr))
		return true;
	while (!archive_entry_acl_next(encoder->entry, wanted, &type, &permissions, &tag, &id,
				       &name)) {
		uint16_t kind = acl_tag(tag);
		uint32_t who = acl_id(kind, id, name);

		if (count == ACL_ENTRIES_MAX ||
		    (kind & (ACL_USER | ACL_GROUP) && who == (uint32_t)ACL_UNDEFINED_ID))
			return false;
		acl.entries[count++] = (struct posix_acl_xattr_entry){
			htole16(kind), htole16(permissions & 7), htole32(who)};
	}
	qsort(acl.entries, count, sizeof(*acl.entries), acl_compare);
	acl.header.a_version = htole32(POSIX_ACL_XATTR_VERSION);
	xattr_put(encoder, xattr, &acl, sizeof(acl.header) + count * sizeof(*acl.entries));
	return true;
}

static int refuse(struct archive_entry *entry, const char *why, struct dn_error *error)
{
	return dn_fail(error, -EBADMSG, "refusing the entry '%.300s', which %s",
		       archive_entry_pathname(entry), why);
}

ssize_t entry_encode(struct archive_entry *entry, struct wire_entry *wire, struct dn_error *error)
{
	struct encoder encoder = {entry, (char *)wire, sizeof(*wire)};
	const char *hard_link = archive_entry_hardlink(entry), *name;
	uint64_t uid = archive_entry_uid(entry), gid = archive_entry_gid(entry);
	const void *value;
	size_t size;

	if (uid >= UINT32_MAX || gid >= UINT32_MAX)
		return refuse(entry, "has an impossible owner", error);
	if (hard_link && archive_entry_size(entry) > 0)
		return refuse(entry, "is a hard link that brings data of its own", error);
	*wire = (struct wire_entry){.mode = hard_link ? 0 : archive_entry_mode(entry),
				    .uid = (uint32_t)uid,
				    .gid = (uint32_t)gid,
				    .mtime_ns = (uint32_t)archive_entry_mtime_nsec(entry),
				    .mtime_s = archive_entry_mtime(entry),
				    .size = archive_entry_size(entry),
				    .rdev = archive_entry_rdev(entry)};
	string_put(&encoder, archive_entry_pathname(entry));
	string_put(&encoder, hard_link ? hard_link : archive_entry_symlink(entry));
	if (!acl_put(&encoder, ARCHIVE_ENTRY_ACL_TYPE_ACCESS, "system.posix_acl_access") ||
	    !acl_put(&encoder, ARCHIVE_ENTRY_ACL_TYPE_DEFAULT, "system.posix_acl_default"))
		return refuse(entry, "has an ACL that is too long, or names an unknown user",
			      error);
	archive_entry_xattr_reset(entry);
	while (!archive_entry_xattr_next(entry, &name, &value, &size))
		xattr_put(&encoder, name, value, size);
	if (encoder.used > WIRE_DATA_BYTES)
		return refuse(entry, "has more than a megabyte of names and attributes", error);
	return (ssize_t)encoder.used;
}
