#include "libservices/union/tar.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <linux/limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/util.h"
#include "libservices/union/format.h"
#include "libservices/union/io.h"

struct union_tar {
	struct archive *archive;
	struct archive_entry *entry;
	struct dn_error *error;
	int fd; /* -1 once the archive is given up */
	char buffer[DN_MIB];
};

static la_ssize_t bytes_write(struct archive *archive, void *context, const void *bytes,
			      size_t size)
{
	const struct union_tar *tar = context;
	ssize_t written = TEMP_FAILURE_RETRY(write(tar->fd, bytes, size));

	if (written < 0)
		archive_set_error(archive, errno, "write error");
	return written;
}

static int write_failed(struct union_tar *tar)
{
	int code = archive_errno(tar->archive);
	const char *why = archive_error_string(tar->archive);

	return dn_fail(tar->error, code > 0 ? -code : -EIO, "cannot write the archive: %s",
		       code > 0 || !why ? strerror(code > 0 ? code : EIO) : why);
}

static int read_failed(struct union_tar *tar, int status, const char *path)
{
	return dn_fail(tar->error, status, "cannot read %s: %s; run `danaus check`",
		       *path ? path : "/", strerror(-status));
}

int union_tar_open(int fd, struct dn_error *error, struct union_tar **made)
{
	struct union_tar *tar = *made = calloc(1, sizeof(*tar));

	if (!tar || !(tar->archive = archive_write_new()) || !(tar->entry = archive_entry_new()))
		return dn_fail(error, -ENOMEM, "out of memory");
	tar->error = error;
	tar->fd = fd;
	/* Names are bytes, whatever the locale. */
	if (archive_write_set_format_pax(tar->archive) ||
	    archive_write_set_options(tar->archive, "hdrcharset=BINARY,xattrheader=SCHILY") ||
	    archive_write_set_bytes_in_last_block(tar->archive, 1) ||
	    archive_write_open(tar->archive, tar, NULL, bytes_write, NULL))
		return write_failed(tar);
	return 0;
}

static int add_xattrs(struct union_tar *tar, struct dn_layer *layer, struct dn_node *node)
{
	union_autofree char *names = NULL;
	ssize_t bytes = union_io_xattr_names(layer, node, &names);

	if (bytes < 0)
		return bytes;
	UNION_EACH_XATTR(name, names, bytes) {
		if (!strncmp(name, DN_OWNER_XATTR, strlen(DN_OWNER_XATTR)))
			continue;

		struct union_name room;
		const char *stored = union_foreign_xattr_escape(name, &room);
		ssize_t size = DN_CALL(layer, getxattr, node, name, tar->buffer, XATTR_SIZE_MAX);

		if (size < 0 || !stored)
			return size < 0 ? size : -ERANGE;
		archive_entry_xattr_add_entry(tar->entry, stored, tar->buffer, size);
	}
	return 0;
}

static int describe(struct union_tar *tar, struct dn_layer *layer, struct dn_node *node)
{
	struct dn_attr attr;
	ssize_t status = DN_CALL(layer, getattr, node, &attr);

	if (!status && S_ISLNK(attr.mode))
		status = DN_CALL(layer, readlink, node, tar->buffer, PATH_MAX);
	if (status < 0)
		return status;
	tar->buffer[status] = '\0';
	if (S_ISLNK(attr.mode))
		archive_entry_copy_symlink(tar->entry, tar->buffer);
	archive_entry_set_mode(tar->entry, attr.mode);
	archive_entry_set_uid(tar->entry, attr.uid);
	archive_entry_set_gid(tar->entry, attr.gid);
	archive_entry_set_mtime(tar->entry, attr.mtime.tv_sec, attr.mtime.tv_nsec);
	archive_entry_set_rdev(tar->entry, attr.rdev);
	archive_entry_set_size(tar->entry, S_ISREG(attr.mode) ? attr.size : 0);
	return add_xattrs(tar, layer, node);
}

static int add_data(struct union_tar *tar, const char *path, struct dn_layer *layer,
		    struct dn_node *node, uint64_t size)
{
	for (uint64_t offset = 0, bytes; offset < size; offset += bytes) {
		int status;

		bytes = dn_min(sizeof(tar->buffer), size - offset);
		if ((status = union_io_read(layer, node, tar->buffer, bytes, offset,
					    DN_AUDIENCE_PRIVATE)))
			return read_failed(tar, status, path);
		if (archive_write_data(tar->archive, tar->buffer, bytes) != (la_ssize_t)bytes)
			return write_failed(tar);
	}
	return 0;
}

int union_tar_add(struct union_tar *tar, const char *path, struct dn_layer *layer,
		  struct dn_node *node, const char *first)
{
	uint64_t size;
	int status;

	archive_entry_clear(tar->entry);
	archive_entry_copy_pathname(tar->entry, *path ? path + 1 : ".");
	if ((status = describe(tar, layer, node)))
		return read_failed(tar, status, path);
	if (first) {
		archive_entry_copy_symlink(tar->entry, NULL);
		archive_entry_copy_hardlink(tar->entry, first + 1);
		archive_entry_set_size(tar->entry, 0);
	}
	size = archive_entry_size(tar->entry);
	if (archive_write_header(tar->archive, tar->entry))
		return write_failed(tar);
	return add_data(tar, path, layer, node, size);
}

int union_tar_add_marker(struct union_tar *tar, const char *dir_path, const char *prefix,
			 const char *name)
{
	union_autofree char *path = NULL;

	snprintf(tar->buffer, sizeof(tar->buffer), "%s%s", prefix, name);
	if (!(path = union_path_join(dir_path, tar->buffer)))
		return dn_fail(tar->error, -ENOMEM, "out of memory");
	archive_entry_clear(tar->entry);
	archive_entry_copy_pathname(tar->entry, path + 1);
	archive_entry_set_mode(tar->entry, S_IFREG | 0600);
	archive_entry_set_size(tar->entry, 0);
	return archive_write_header(tar->archive, tar->entry) ? write_failed(tar) : 0;
}

int union_tar_finish(struct union_tar *tar)
{
	return archive_write_close(tar->archive) ? write_failed(tar) : 0;
}

void union_tar_free(struct union_tar *tar)
{
	if (!tar)
		return;
	/* Only closing frees libarchive's buffer, but half an archive must not get an end mark. */
	tar->fd = -1;
	if (tar->archive) {
		archive_write_fail(tar->archive);
		archive_write_close(tar->archive);
		archive_write_free(tar->archive);
	}
	archive_entry_free(tar->entry);
	free(tar);
}
