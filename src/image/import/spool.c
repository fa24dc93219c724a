/* Whatever the source is, it becomes a plain archive that can be read twice. So a layer's digest is
 * known before it is sent, and one that the store has is not sent at all. */
#include <archive_entry.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/cleanup.h"
#include "common/util.h"
#include "image/import/import.h"

static char buffer[256 * DN_KIB];

const char *spool_directory(void)
{
	const char *given = getenv("TMPDIR");

	return given && *given ? given : "/var/tmp";
}

static int spool_failed(int status, struct dn_error *error)
{
	return dn_fail(error, status,
		       "cannot write a temporary file in %s: %s; set TMPDIR to a directory with "
		       "room for the image",
		       spool_directory(), strerror(-status));
}

int spool_create(struct blob *blob, struct dn_error *error)
{
	struct dn_pathname path = dn_pathname("%s/danaus-XXXXXX", spool_directory());

	blob->fd = open(spool_directory(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
	if (blob->fd < 0 && errno == EOPNOTSUPP && (blob->fd = mkostemp(path.text, O_CLOEXEC)) >= 0)
		unlink(path.text);
	blob->offset = blob->size = 0;
	return blob->fd < 0 ? spool_failed(-errno, error) : 0;
}

int spool_measure(struct blob *blob, struct dn_error *error)
{
	struct stat about;

	if (fstat(blob->fd, &about) < 0)
		return spool_failed(-errno, error);
	blob->size = about.st_size;
	return 0;
}

static int spool_append(struct blob *spool, const char *bytes, size_t size, struct dn_error *error)
{
	for (size_t at = 0; at < size;) {
		ssize_t done = write(spool->fd, bytes + at, size - at);

		if (done < 0)
			return spool_failed(-errno, error);
		at += done;
	}
	spool->size += size;
	return 0;
}

int spool_pipe(struct blob *blob, struct dn_error *error)
{
	int source = blob->fd, status = spool_create(blob, error);

	progress_begin("Reading", 0);
	for (ssize_t got; !status && (got = read(source, buffer, sizeof(buffer)));) {
		if (got < 0)
			return dn_fail(error, -errno, "cannot read %s: %m", blob->label);
		status = spool_append(blob, buffer, got, error);
		progress_add(got);
	}
	return status;
}

int spool_decompressed(struct blob *blob, struct dn_digest *diff_id, struct dn_error *error)
{
	const struct blob packed = *blob;
	struct stream *stream;
	const void *bytes;
	int status;

	progress_begin("Decompressing", packed.size);
	if ((status = stream_open(&packed, &stream, error)))
		return status;
	if (!stream_is_compressed(stream)) {
		stream_finish(stream, -ECANCELED, NULL);
		return 0;
	}
	status = spool_create(blob, error);
	for (ssize_t got; !status && (got = stream_read(stream, &bytes)) > 0;)
		status = spool_append(blob, bytes, got, error);
	return stream_finish(stream, status, diff_id);
}

struct packer {
	struct archive *disk, *tar;
	struct archive_entry_linkresolver *links;
	const char *label;
	struct dn_error *error;
};

static int read_failed(struct packer *packer, const char *path)
{
	int code = archive_errno(packer->disk);

	return dn_fail(packer->error, code > 0 ? -code : -EIO, "cannot read %s in %s: %s",
		       path ? path : "a file", packer->label,
		       code > 0 ? strerror(code) : archive_error_string(packer->disk));
}

static int write_failed(struct packer *packer)
{
	int code = archive_errno(packer->tar);

	if (code > 0 && code != EILSEQ)
		return spool_failed(-code, packer->error);
	return dn_fail(packer->error, -EIO, "cannot pack %s: %s", packer->label,
		       archive_error_string(packer->tar));
}

static int file_pack(struct packer *packer, struct archive_entry *entry)
{
	struct archive_entry *spare;
	ssize_t got = 0;

	if (archive_entry_filetype(entry) == AE_IFSOCK) {
		progress_end();
		fprintf(stderr, "danaus: left out the socket %s, which no layer can hold\n",
			archive_entry_pathname(entry));
		return 0;
	}
	/* These would give one tree another digest each time. */
	archive_entry_unset_atime(entry);
	archive_entry_unset_ctime(entry);
	archive_entry_unset_birthtime(entry);
	archive_entry_linkify(packer->links, &entry, &spare);
	if (archive_write_header(packer->tar, entry))
		return write_failed(packer);
	while (archive_entry_size(entry) &&
	       (got = archive_read_data(packer->disk, buffer, sizeof(buffer))) > 0) {
		if (archive_write_data(packer->tar, buffer, got) < 0)
			return write_failed(packer);
		progress_add(got);
	}
	return got < 0 ? read_failed(packer, archive_entry_pathname(entry)) : 0;
}

static int tree_pack(struct packer *packer, int spool)
{
	struct archive_entry *entry = NULL;
	int status = 0, result;

	if (archive_write_set_format_pax(packer->tar) ||
	    archive_write_set_options(packer->tar, "hdrcharset=BINARY,xattrheader=LIBARCHIVE") ||
	    archive_write_open_fd(packer->tar, spool))
		return write_failed(packer);
	archive_entry_linkresolver_set_strategy(packer->links, archive_format(packer->tar));
	archive_read_disk_set_behavior(packer->disk, ARCHIVE_READDISK_NO_TRAVERSE_MOUNTS |
							     ARCHIVE_READDISK_NO_FFLAGS);
	if (archive_read_disk_open(packer->disk, "."))
		return read_failed(packer, ".");
	while (!status && (result = archive_read_next_header(packer->disk, &entry)) != ARCHIVE_EOF)
		status = result || archive_read_disk_descend(packer->disk)
				 ? read_failed(packer, archive_entry_pathname(entry))
				 : file_pack(packer, entry);
	return status || !archive_write_close(packer->tar) ? status : write_failed(packer);
}

int spool_tree(struct blob *blob, struct dn_error *error)
{
	struct packer packer = {archive_read_disk_new(), archive_write_new(),
				archive_entry_linkresolver_new(), blob->label, error};
	dn_autoclose int dir = blob->fd;
	int status = packer.disk && packer.tar && packer.links
			     ? spool_create(blob, error)
			     : dn_fail(error, -ENOMEM, "out of memory");

	/* The pool's paths are absolute, so there is no need to come back. */
	if (!status && fchdir(dir) < 0)
		status = dn_fail(error, -errno, "cannot enter %s: %m", blob->label);
	progress_begin("Reading", 0);
	if (!status)
		status = tree_pack(&packer, blob->fd);
	archive_entry_linkresolver_free(packer.links);
	archive_write_free(packer.tar);
	archive_read_free(packer.disk);
	return status ? status : spool_measure(blob, error);
}
