/* Sending a layer to the service. Runs of zeros are left out, and so become holes. */
#include <archive_entry.h>
#include <stdlib.h>

#include "common/attr.h"
#include "image/import/import.h"
#include "image/wire.h"

struct sender {
	const char *label;
	struct stream *stream;
	bool stream_failed; /* and has said why */
	struct archive *tar;
	int socket;
	struct dn_error *error;
	uint64_t offset; /* in the file, of the buffer's start */
	size_t used;
	_Alignas(struct wire_entry) char buffer[WIRE_DATA_BYTES];
};

static int frame_send(struct sender *sender, enum wire_kind kind, size_t from, size_t size)
{
	const struct wire_frame frame = {kind, (uint32_t)size, sender->offset + from};
	int status = wire_send(sender->socket, &frame, sizeof(frame));

	if (!status)
		status = wire_send(sender->socket, sender->buffer + from, size);
	return status ? dn_fail(sender->error, status, "cannot reach the service: %s",
				strerror(-status))
		      : 0;
}

static bool is_hole(const struct sender *sender, size_t at)
{
	const char *block = sender->buffer + at;

	return sender->used - at >= DN_BLOCK_BYTES && !*block &&
	       !memcmp(block, block + 1, DN_BLOCK_BYTES - 1);
}

static int data_flush(struct sender *sender)
{
	int status = 0;

	for (size_t from = 0, to; !status && from < sender->used; from = to + DN_BLOCK_BYTES) {
		for (to = from; to < sender->used && !is_hole(sender, to);)
			to = dn_min(to + DN_BLOCK_BYTES, sender->used);
		if (to > from)
			status = frame_send(sender, WIRE_DATA, from, to - from);
	}
	sender->offset += sender->used;
	sender->used = 0;
	return status;
}

static int data_add(struct sender *sender, const char *bytes, size_t size, uint64_t offset)
{
	int status = 0;

	if (offset != sender->offset + sender->used) {
		status = data_flush(sender);
		sender->offset = offset;
	}
	for (size_t at = 0, part; !status && at < size; at += part) {
		part = dn_min(size - at, WIRE_DATA_BYTES - sender->used);
		memcpy(sender->buffer + sender->used, bytes + at, part);
		if ((sender->used += part) == WIRE_DATA_BYTES)
			status = data_flush(sender);
	}
	return status;
}

/* Where libarchive's account of a failure goes: the stream's is better. */
static struct dn_error *tar_error(struct sender *sender)
{
	return sender->stream_failed ? NULL : sender->error;
}

static int entry_send(struct sender *sender, struct archive_entry *entry)
{
	ssize_t entry_bytes =
		entry_encode(entry, (struct wire_entry *)sender->buffer, sender->error);
	int status =
		entry_bytes < 0 ? (int)entry_bytes : frame_send(sender, WIRE_ENTRY, 0, entry_bytes);

	if (archive_entry_filetype(entry) != AE_IFREG || archive_entry_hardlink(entry))
		return status;
	while (!status) {
		const void *bytes;
		size_t size;
		la_int64_t offset;
		int result = archive_read_data_block(sender->tar, &bytes, &size, &offset);

		if (result == ARCHIVE_EOF)
			return data_flush(sender);
		status = result ? tar_failed(sender->tar, sender->label, tar_error(sender))
				: data_add(sender, bytes, size, offset);
	}
	return status;
}

static la_ssize_t tar_feed(struct archive *tar, void *context, const void **bytes)
{
	struct sender *sender = context;
	ssize_t got = stream_read(sender->stream, bytes);

	(void)tar;
	sender->stream_failed |= got < 0;
	return got < 0 ? ARCHIVE_FATAL : got;
}

static int entries_send(struct sender *sender)
{
	struct archive_entry *entry;
	struct dn_error why;
	int status;

	if (archive_read_support_format_tar(sender->tar) ||
	    archive_read_support_format_empty(sender->tar) ||
	    archive_read_open(sender->tar, sender, NULL, tar_feed, NULL))
		return tar_failed(sender->tar, sender->label, tar_error(sender));
	while ((status = tar_next(sender->tar, sender->label, &entry, &why)) > 0)
		if ((status = entry_send(sender, entry)))
			return status;
	return status ? dn_fail(tar_error(sender), status, "%s", why.text)
		      : frame_send(sender, WIRE_LAYER_END, 0, 0);
}

static int stream_send(struct stream *stream, const char *label, int socket, struct dn_error *error)
{
	struct sender *sender = calloc(1, sizeof(*sender));
	int status;

	if (!sender || !(sender->tar = archive_read_new())) {
		free(sender);
		return dn_fail(error, -ENOMEM, "out of memory");
	}
	sender->label = label;
	sender->stream = stream;
	sender->socket = socket;
	sender->error = error;
	status = entries_send(sender);
	archive_read_free(sender->tar);
	free(sender);
	return status;
}

int layer_send(const struct layer *layer, int socket, struct dn_error *error)
{
	struct stream *stream;
	struct dn_digest found;
	int status = stream_open(&layer->blob, &stream, error);

	if (status)
		return status;
	if (socket >= 0)
		status = stream_send(stream, layer->blob.label, socket, error);
	status = stream_finish(stream, status, &found);
	return status ? status : digest_check(layer->blob.label, &layer->diff_id, &found, error);
}
