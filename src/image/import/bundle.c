#include <archive_entry.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/cleanup.h"
#include "common/util.h"
#include "image/import/import.h"

#define JSON_BYTES_MAX (4 * DN_MIB)
#define TAR_BLOCK_BYTES 512
#define LINKS_MAX 8

int tar_failed(struct archive *tar, const char *label, struct dn_error *error)
{
	const char *why = archive_error_string(tar);

	return dn_fail(error, -EBADMSG,
		       "%s is truncated or damaged, or is no tar archive (%s); get it again", label,
		       why ? why : "it cannot be read");
}

int tar_next(struct archive *tar, const char *label, struct archive_entry **entry,
	     struct dn_error *error)
{
	int result = archive_read_next_header(tar, entry);
	const char *why = archive_error_string(tar);

	/* In the C locale a name that is not ASCII gives a warning, and keeps its bytes. */
	if (result == ARCHIVE_WARN && why && strstr(why, "can't be converted"))
		result = ARCHIVE_OK;
	if (result == ARCHIVE_EOF)
		return 0;
	return result || !archive_entry_pathname(*entry) ? tar_failed(tar, label, error) : 1;
}

/* Joins path to the directory of base, without "." and "..". */
static struct dn_pathname member_name(const char *base, const char *path)
{
	const char *slash = strrchr(base, '/');
	struct dn_pathname given =
		dn_pathname("%.*s/%s", slash ? (int)(slash - base) : 0, base, path);
	struct dn_pathname name = {""};
	char *end = name.text;

	for (char *rest = given.text, *part; (part = strtok_r(rest, "/", &rest));) {
		if (!strcmp(part, "..")) {
			end = strrchr(name.text, '/') ?: name.text;
			*end = '\0';
		} else if (strcmp(part, ".")) {
			end = stpcpy(stpcpy(end, end == name.text ? "" : "/"), part);
		}
	}
	return name;
}

/* A member is its offset and size, or the name that it is a link to. */
static void member_note(struct bundle *bundle, struct archive *tar, struct archive_entry *entry)
{
	struct dn_pathname name = member_name("", archive_entry_pathname(entry));
	const char *hard = archive_entry_hardlink(entry), *soft = archive_entry_symlink(entry);
	json_t *member = NULL;

	if (hard || soft)
		member = json_string(member_name(hard ? "" : name.text, hard ? hard : soft).text);
	else if (archive_entry_filetype(entry) == AE_IFREG && !archive_entry_sparse_count(entry))
		member = json_pack("[II]", (json_int_t)archive_filter_bytes(tar, 0),
				   (json_int_t)archive_entry_size(entry));
	json_object_set_new(bundle->members, name.text, member);
}

static int members_find(struct bundle *bundle, struct archive *tar, struct dn_error *error)
{
	const struct blob *whole = &bundle->whole;
	struct archive_entry *entry;
	int found;

	if (lseek(whole->fd, 0, SEEK_SET) < 0)
		return dn_fail(error, -errno, "cannot read %s: %m", whole->label);
	if (archive_read_support_format_tar(tar) ||
	    archive_read_open_fd(tar, whole->fd, 8 * DN_KIB))
		return tar_failed(tar, whole->label, error);
	while ((found = tar_next(tar, whole->label, &entry, error)) > 0)
		member_note(bundle, tar, entry);
	/* libarchive is content with one that was cut between two members. */
	if (!found && (uint64_t)archive_read_header_position(tar) + TAR_BLOCK_BYTES > whole->size)
		return dn_fail(error, -EBADMSG, "%s is truncated: its end is missing; get it again",
			       whole->label);
	return found;
}

int bundle_index(struct bundle *bundle, struct dn_error *error)
{
	struct archive *tar = archive_read_new();
	int status = tar && (bundle->members = json_object())
			     ? members_find(bundle, tar, error)
			     : dn_fail(error, -ENOMEM, "out of memory");

	archive_read_free(tar);
	return status;
}

static const json_t *member_find(const struct bundle *bundle, const char *name)
{
	const json_t *member = json_object_get(bundle->members, member_name("", name).text);

	for (int links = 0; json_is_string(member) && links < LINKS_MAX; links++)
		member = json_object_get(bundle->members, json_string_value(member));
	return json_is_array(member) ? member : NULL;
}

bool bundle_has(const struct bundle *bundle, const char *name)
{
	struct stat about;

	if (bundle->members)
		return member_find(bundle, name);
	return !fstatat(bundle->whole.fd, name, &about, 0) && S_ISREG(about.st_mode);
}

int bundle_open(const struct bundle *bundle, const char *name, struct blob *blob,
		struct dn_error *error)
{
	struct dn_pathname inside = member_name("", name);
	const json_t *member = member_find(bundle, name);
	struct stat about;

	*blob = (struct blob){.offset = json_integer_value(json_array_get(member, 0)),
			      .size = json_integer_value(json_array_get(member, 1))};
	snprintf(blob->label, sizeof(blob->label), "%.100s", name);
	if (!bundle_has(bundle, inside.text))
		return dn_fail(error, -ENOENT, "%s lacks its file %.200s; get the image again",
			       bundle->whole.label, name);
	blob->fd = member ? fcntl(bundle->whole.fd, F_DUPFD_CLOEXEC, 0)
			  : openat(bundle->whole.fd, inside.text, O_RDONLY | O_CLOEXEC);
	if (blob->fd < 0 || fstat(blob->fd, &about) < 0)
		return dn_fail(error, -errno, "cannot read %.200s in %s: %m", name,
			       bundle->whole.label);
	if (!member)
		blob->size = about.st_size;
	return 0;
}

static int text_parse(const struct blob *blob, char *text, struct dn_digest *digest, json_t **json,
		      struct dn_error *error)
{
	ssize_t got = pread(blob->fd, text, blob->size, (off_t)blob->offset);
	json_error_t why;

	if (got < 0)
		return dn_fail(error, -errno, "cannot read %s: %m", blob->label);

	struct dn_digest found = digest_of(text, got);

	if (*digest->hex && digest_check(blob->label, digest, &found, error))
		return -EBADMSG;
	*digest = found;
	if (!(*json = json_loadb(text, got, 0, &why)))
		return dn_fail(error, -EBADMSG, "the image's %s is not JSON (%s); get it again",
			       blob->label, why.text);
	return 0;
}

int bundle_json(const struct bundle *bundle, const char *name, struct dn_digest *digest,
		json_t **json, struct dn_error *error)
{
	struct blob blob;
	int status = bundle_open(bundle, name, &blob, error);

	if (status)
		return status;

	char *text = blob.size <= JSON_BYTES_MAX ? malloc(blob.size + 1) : NULL;

	status =
		text ? text_parse(&blob, text, digest, json, error)
		     : dn_fail(error, -EFBIG, "the image's %s is too large to be JSON", blob.label);
	free(text);
	close(blob.fd);
	return status;
}
