/* Making a layer's files, many at a time: on Ceph each waits for the metadata server and an OSD.
 *
 * One thread calls these. Once anything has failed, the rest is dropped unwritten.
 */
#pragma once

#include "common/error.h"
#include "image/wire.h"
#include "libservices/cache/crew.h"
#include "libservices/layer.h"

/* An entry whose strings and attributes have been checked to lie within it. */
struct image_entry {
	struct wire_entry *wire;
	const char *path;
	const char *target;
	const char *xattrs, *end;
};

struct image_writer {
	struct dn_layer *layer;
	struct crew crew;
	struct writer_file *open; /* the last that was begun, while data may follow */

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t lighter;
	size_t load_bytes; /* of the jobs that have not ended */
	int status;
	struct dn_error *error;
};

/* Takes over wire. Returns false, having freed it, if it is malformed. */
bool image_entry_parse(struct wire_entry *wire, size_t size, struct image_entry *entry);

void image_writer_init(struct image_writer *writer, struct dn_layer *layer, struct dn_error *error);
/* After image_writer_drain(). */
void image_writer_destroy(struct image_writer *writer);

/* Makes anything but a directory or a hard link. Takes over the entry; dir and name are borrowed
 * until the writer is drained. */
int image_writer_begin(struct image_writer *writer, struct dn_node *dir, const char *name,
		       const struct image_entry *entry);
/* Takes over bytes, which are of the file that was last begun. */
int image_writer_add(struct image_writer *writer, void *bytes, size_t size, uint64_t offset);
/* Waits until all that was begun is complete. Returns the first failure. */
int image_writer_drain(struct image_writer *writer);

/* Any thread may call these. */

/* Gives a file the entry's extended attributes and times, and the DN_SET_ fields. */
int image_writer_dress(struct image_writer *writer, struct dn_node *node,
		       const struct image_entry *entry, uint32_t fields);
/* Notes a failure, unless status is 0 or there has been one. Returns the first. */
int image_writer_fail(struct image_writer *writer, int status, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
/* Likewise, for the backend's refusal to store path. */
int image_writer_check(struct image_writer *writer, int status, const char *path);
