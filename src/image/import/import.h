/* danaus-import: the half of `danaus image import` and `commit` that parses archives.
 *
 * It is a program of its own so that no archive is parsed in the service, and so that other
 * commands need not load its libraries. It has one thread. Every call that fails explains why.
 */
#pragma once

#include <archive.h>
#include <errno.h>
#include <jansson.h>
#include <stdint.h>
#include <string.h>

#include "engine/mount_record.h"
#include "image/format.h"

/* Some bytes of a file. */
struct blob {
	int fd; /* -1 for a layer that must be in the store already */
	uint64_t offset;
	uint64_t size;
	struct dn_digest digest; /* of those bytes, or empty */
	char label[128];	 /* for messages */
};

struct layer {
	struct blob blob;
	struct dn_digest diff_id; /* of the tar archive, decompressed */
};

/* Its descriptors stay open until the process ends. */
struct image {
	struct dn_digest id;
	json_t *config;
	struct layer layers[DN_LOWERS_MAX]; /* from the bottom up, none twice */
	size_t layer_count;
};

/* Which image to take from a source that has several. */
struct choice {
	const char *ref; /* or NULL */
	const char *name;
};

/* progress.c: a bar on standard error, if that is a terminal. */

/* total_bytes is 0 if it is unknown. */
void progress_begin(const char *activity, uint64_t total_bytes);
void progress_add(uint64_t bytes);
void progress_end(void);

/* stream.c: a blob, decompressed and hashed as it is read. */

struct stream;

int stream_open(const struct blob *blob, struct stream **stream, struct dn_error *error);
bool stream_is_compressed(const struct stream *stream);
/* Returns how many bytes it lends, 0 at the end, or -errno. */
ssize_t stream_read(struct stream *stream, const void **bytes);
/* Frees the stream. If status is 0, it reads the rest first and gives the digest of all that came
 * out. A blob that does not match its own digest is reported as that, whatever else went wrong. */
int stream_finish(struct stream *stream, int status, struct dn_digest *diff_id);

struct dn_digest digest_of(const void *bytes, size_t size);
int digest_check(const char *label, const struct dn_digest *wanted, const struct dn_digest *found,
		 struct dn_error *error);

/* spool.c: files without a name, in $TMPDIR or /var/tmp. They become the blob's descriptor. */

const char *spool_directory(void);
int spool_create(struct blob *blob, struct dn_error *error);
/* Sets the size, of a spool that has been written. */
int spool_measure(struct blob *blob, struct dn_error *error);
/* Of what is not a regular file. */
int spool_pipe(struct blob *blob, struct dn_error *error);
/* Only if it is compressed; *diff_id is left empty otherwise. */
int spool_decompressed(struct blob *blob, struct dn_digest *diff_id, struct dn_error *error);
/* Of a directory, as a tar archive. */
int spool_tree(struct blob *blob, struct dn_error *error);

/* bundle.c: the files of a directory, or of an uncompressed archive. */

struct bundle {
	struct blob whole;
	json_t *members; /* NULL for a directory */
};

/* Checks that the archive is whole, and finds its members. */
int bundle_index(struct bundle *bundle, struct dn_error *error);
bool bundle_has(const struct bundle *bundle, const char *name);
int bundle_open(const struct bundle *bundle, const char *name, struct blob *blob,
		struct dn_error *error);
/* Parses a member. If *digest is empty it is set, and otherwise checked. */
int bundle_json(const struct bundle *bundle, const char *name, struct dn_digest *digest,
		json_t **json, struct dn_error *error);

/* Reads the next header. Returns 1, 0 at the end, or -errno. */
int tar_next(struct archive *tar, const char *label, struct archive_entry **entry,
	     struct dn_error *error);
int tar_failed(struct archive *tar, const char *label, struct dn_error *error);

/* manifest.c */

/* Returns 1 if the bundle is no OCI layout and no `docker save`, 0 or -errno. */
int manifest_read(const struct bundle *bundle, const struct choice *choice, struct image *image,
		  struct dn_error *error);
/* This machine's, as images spell it. */
const char *manifest_architecture(void);

/* source.c */

/* path is a file, a directory, or "-". */
int source_open(const char *path, const struct choice *choice, struct image *image,
		struct dn_error *error);
/* Puts a layer on top. */
int image_add_layer(struct image *image, const struct layer *layer, struct dn_error *error);
/* Likewise for a bare tar archive, which it adds to the configuration too, and so to the id. */
int image_extend(struct image *image, struct layer *layer, struct dn_error *error);

/* pull.c */

int pull_open(const char *reference, bool insecure, struct image *image, struct dn_error *error);

/* commit.c */

int commit_open(const struct dn_pool *pool, const char *upper, struct image *image,
		struct dn_error *error);

/* send.c */

/* Verifies a layer, and sends it unless socket is -1. Gives -EPIPE if the service has
 * stopped listening. */
int layer_send(const struct layer *layer, int socket, struct dn_error *error);

/* entry.c */

struct wire_entry;

/* Writes an entry as image/wire.h has it, in WIRE_DATA_BYTES. Returns its size, or -errno. */
ssize_t entry_encode(struct archive_entry *entry, struct wire_entry *wire, struct dn_error *error);
