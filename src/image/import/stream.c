/* gzip goes through zlib, because libarchive ignores its checksum, and a root tarball has no other.
 */
#include <nettle/sha2.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

#include "common/util.h"
#include "image/import/import.h"

#define BUFFER_BYTES (256 * DN_KIB)
#define GZIP_WINDOW (16 + MAX_WBITS)

struct stream {
	const struct blob *blob;
	struct dn_error *error;
	int status;	   /* the first failure */
	uint64_t position; /* in the blob */
	struct sha256_ctx stored, plain;

	bool gzip, member_ended;
	z_stream zlib;
	struct archive *filter; /* for the other kinds of compression */

	uint8_t input[BUFFER_BYTES], output[BUFFER_BYTES];
};

static const struct {
	const char *magic;
	int (*enable)(struct archive *);
} filters[] = {
	{"\x28\xb5\x2f\xfd", archive_read_support_filter_zstd},
	{"\xfd\x37zXZ", archive_read_support_filter_xz},
	{"BZh", archive_read_support_filter_bzip2},
};

static struct dn_digest digest_take(struct sha256_ctx *hash)
{
	uint8_t bytes[SHA256_DIGEST_SIZE];
	struct dn_digest digest;

	sha256_digest(hash, sizeof(bytes), bytes);
	for (size_t i = 0; i < sizeof(bytes); i++)
		snprintf(digest.hex + 2 * i, 3, "%02x", bytes[i]);
	return digest;
}

struct dn_digest digest_of(const void *bytes, size_t size)
{
	struct sha256_ctx hash;

	sha256_init(&hash);
	sha256_update(&hash, size, bytes);
	return digest_take(&hash);
}

int digest_check(const char *label, const struct dn_digest *wanted, const struct dn_digest *found,
		 struct dn_error *error)
{
	if (!strcmp(wanted->hex, found->hex))
		return 0;
	return dn_fail(error, -EBADMSG,
		       "%s has the wrong digest, sha256:%.12s... in place of sha256:%.12s...; get "
		       "the image again",
		       label, found->hex, wanted->hex);
}

bool stream_is_compressed(const struct stream *stream)
{
	return stream->gzip || stream->filter;
}

static int damaged(struct stream *stream, const char *why)
{
	if (!stream->status)
		stream->status = dn_fail(stream->error, -EBADMSG,
					 "%s is truncated or damaged (%s); get it again",
					 stream->blob->label, why ? why : "cannot decompress it");
	return stream->status;
}

static ssize_t input_fill(struct stream *stream)
{
	const struct blob *blob = stream->blob;
	size_t wanted = dn_min(BUFFER_BYTES, blob->size - stream->position);
	ssize_t got =
		pread(blob->fd, stream->input, wanted, (off_t)(blob->offset + stream->position));

	if (got < 0)
		return stream->status =
			       dn_fail(stream->error, -errno, "cannot read %s: %m", blob->label);
	if (!got && wanted)
		return damaged(stream, "it has shrunk");
	/* The two digests of what is not compressed are one. */
	if (*blob->digest.hex || !stream_is_compressed(stream))
		sha256_update(&stream->stored, got, stream->input);
	stream->position += got;
	progress_add(got);
	return got;
}

static la_ssize_t filter_feed(struct archive *filter, void *context, const void **bytes)
{
	struct stream *stream = context;

	(void)filter;
	*bytes = stream->input;
	return input_fill(stream);
}

static int filter_start(struct stream *stream, int (*enable)(struct archive *))
{
	struct archive_entry *entry;

	if (!(stream->filter = archive_read_new()))
		return dn_fail(stream->error, -ENOMEM, "out of memory");
	if (enable(stream->filter) || archive_read_support_format_raw(stream->filter) ||
	    archive_read_open(stream->filter, stream, NULL, filter_feed, NULL) ||
	    archive_read_next_header(stream->filter, &entry))
		return damaged(stream, archive_error_string(stream->filter));
	return 0;
}

int stream_open(const struct blob *blob, struct stream **opened, struct dn_error *error)
{
	struct stream *stream = calloc(1, sizeof(*stream));
	char magic[8] = "";
	int status = 0;

	if (!stream)
		return dn_fail(error, -ENOMEM, "out of memory");
	stream->blob = blob;
	stream->error = error;
	sha256_init(&stream->stored);
	sha256_init(&stream->plain);
	if (pread(blob->fd, magic, dn_min(sizeof(magic), blob->size), (off_t)blob->offset) < 0)
		status = dn_fail(error, -errno, "cannot read %s: %m", blob->label);
	if (!memcmp(magic, "\x1f\x8b", 2) &&
	    !(stream->gzip = inflateInit2(&stream->zlib, GZIP_WINDOW) == Z_OK))
		status = dn_fail(error, -ENOMEM, "out of memory");
	for (size_t i = 0; i < DN_COUNT(filters); i++)
		if (!memcmp(magic, filters[i].magic, strlen(filters[i].magic)))
			status = filter_start(stream, filters[i].enable);
	*opened = stream;
	return status ? stream_finish(stream, status, NULL) : 0;
}

/* A file may hold several members, and be padded with zeros. */
static ssize_t gzip_read(struct stream *stream)
{
	z_stream *zlib = &stream->zlib;

	zlib->next_out = stream->output;
	zlib->avail_out = BUFFER_BYTES;
	while (zlib->avail_out == BUFFER_BYTES) {
		ssize_t got = zlib->avail_in ? zlib->avail_in : input_fill(stream);

		if (got <= 0)
			return got || stream->member_ended ? got : damaged(stream, "it ends early");
		if (!zlib->avail_in)
			zlib->next_in = stream->input;
		zlib->avail_in = got;
		if (stream->member_ended && !*zlib->next_in) {
			zlib->next_in++;
			zlib->avail_in--;
			continue;
		}
		if (stream->member_ended)
			inflateReset(zlib);

		int result = inflate(zlib, Z_NO_FLUSH);

		stream->member_ended = result == Z_STREAM_END;
		if (result != Z_OK && !stream->member_ended)
			return damaged(stream, zlib->msg);
	}
	return BUFFER_BYTES - zlib->avail_out;
}

static ssize_t filter_read(struct stream *stream)
{
	ssize_t got = archive_read_data(stream->filter, stream->output, BUFFER_BYTES);

	return got < 0 ? damaged(stream, archive_error_string(stream->filter)) : got;
}

ssize_t stream_read(struct stream *stream, const void **bytes)
{
	*bytes = stream_is_compressed(stream) ? stream->output : stream->input;
	if (stream->status)
		return stream->status;
	if (!stream_is_compressed(stream))
		return input_fill(stream);

	ssize_t got = stream->gzip ? gzip_read(stream) : filter_read(stream);

	if (got > 0)
		sha256_update(&stream->plain, got, stream->output);
	return got;
}

int stream_finish(struct stream *stream, int status, struct dn_digest *diff_id)
{
	const struct blob *blob = stream->blob;
	const void *bytes;

	while (!status && stream_read(stream, &bytes) > 0)
		continue;
	status = stream->status ? stream->status : status;
	while ((!status || status == -EBADMSG) && *blob->digest.hex && input_fill(stream) > 0)
		continue;

	struct dn_digest stored = digest_take(&stream->stored);

	if (*blob->digest.hex && stream->position == blob->size &&
	    digest_check(blob->label, &blob->digest, &stored, stream->error))
		status = -EBADMSG;
	if (!status && !(status = stream->status) && diff_id)
		*diff_id = stream_is_compressed(stream) ? digest_take(&stream->plain) : stored;
	if (stream->gzip)
		inflateEnd(&stream->zlib);
	archive_read_free(stream->filter);
	free(stream);
	return status;
}
