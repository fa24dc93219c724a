/* What the parts of the image store share.
 *
 * A note is a symbolic link whose target is a JSON object. It appears whole, for one request to the
 * metadata server, and is read without one to the OSDs.
 *
 * An object is a layer or an image: a directory named by its digest, which appears and goes by
 * rename. Why none goes while it is wanted is argued in collect.c.
 */
#pragma once

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "common/util.h"
#include "image/store/store.h"
#include "libservices/union/format.h"
#include "libservices/union/io.h"
#include "libservices/union/listing.h"

/* In the store. */
#define STORE_FORMAT "format"
#define STORE_NAMES "names"
#define STORE_IMAGES "images"
#define STORE_LAYERS "layers"
#define STORE_WORK "work"
#define STORE_TRASH "trash"
/* In a layer, an image, and an import's directory of STORE_WORK. */
#define LAYER_NOTE "layer"
#define IMAGE_FILE "image.json"
#define WORK_NAME "name"
#define WORK_WANTED ".wanted"

#define HOLDS_PATH DN_IMAGES_HOME "/holds"

enum {
	TOKEN_DIGITS = 48,
	/* An import shows that it is alive this often, and is litter after so long a silence. */
	HEARTBEAT_S = 60,
	SILENCE_S = 3600,
};

/* Names one piece of work: the pool, its process, and a random part. */
struct token {
	char text[TOKEN_DIGITS + 1];
};

/* errands.c. These explain nothing, and give -ENOENT for whatever has gone meanwhile. */

struct token image_token_make(const struct dn_image_store *store);
/* Whether nobody is at work any more on what has this token and was last changed then. */
bool image_token_abandoned(const struct dn_image_store *store, const char *token, time_t changed);

/* Opens top/path in dir->layer. What create makes is the owner's alone: layers hold set-id files.
 */
int image_dir_open(struct union_ref *dir, const char *top, const char *path, bool create);
int image_store_dir(const struct dn_image_store *store, const char *path, bool create,
		    struct union_ref *dir);
/* Opens and lists a directory of the store. One that is missing is empty. */
int image_store_list(const struct dn_image_store *store, const char *path, struct union_ref *dir,
		     struct union_listing *listing);
/* Returns 1, 0 or -errno. */
int image_dir_is_empty(const struct union_ref *dir);

/* Gives -EUCLEAN for what is not a note. The caller owns *note. */
int image_note_read(const struct union_ref *dir, const char *name, json_t **note);
/* Takes note's reference. */
int image_note_write(const struct union_ref *dir, const char *name, json_t *note);

/* Removes a tree, in parallel. Others may be removing it too. */
int image_tree_remove(const struct union_ref *dir, const char *name);

/* Explains a failure to do something ("read", "change") to the store. Returns status. */
int image_store_failed(const struct dn_image_store *store, int status, const char *verb,
		       struct dn_error *error);

/* catalog.c */

struct store_format {
	bool exists;
	bool shared;
};

int image_format_read(const struct dn_image_store *store, struct store_format *format,
		      struct dn_error *error);
/* The entry of STORE_NAMES for a valid name. */
const char *image_name_entry(const char *name, struct union_name *room);
int image_name_read(const struct dn_image_store *store, const char *name, json_t **note,
		    struct dn_error *error);
/* An image's file, with layers checked to be digests. It explains nothing. */
int image_record_read(const struct dn_image_store *store, const struct dn_digest *id,
		      json_t **record);
int image_layer_read(const struct dn_image_store *store, const char *hex, json_t **note);
/* note is a name's or a hold's. Gives -ENOENT if the image has gone. */
int image_describe(const struct dn_image_store *store, const json_t *note, json_t **image,
		   struct dn_error *error);
/* The digest in a note's "image". */
bool image_note_id(const json_t *note, struct dn_digest *id);

/* holds.c */

/* Adds to holds, an array, the live ones of the backend at top in the store's home: "" for the
 * pool's own. Each is its note, with its name as "hold". */
int image_holds_gather(const struct dn_image_store *store, const char *top, json_t *holds,
		       struct dn_error *error);

/* litter.c */

/* Fences an import off, and moves what it has staged to the trash. */
int image_work_discard(const struct dn_image_store *store, const char *token);
/* Discards dead imports, and empties the trash. */
int image_litter_sweep(const struct dn_image_store *store);
