/* The image store: unpacked layers, images and their names, in a directory that many pools on many
 * hosts may use at once. docs/images.md has the format.
 *
 * There is no lock, and nothing is kept in memory: any thread may call, and may die at any step.
 * Every call that fails explains why.
 */
#pragma once

#include <jansson.h>

#include "common/error.h"
#include "image/format.h"
#include "libservices/layer.h"

/* A store, as one pool sees it. The layers are backends, with no cache between. */
struct dn_image_store {
	struct dn_layer *layer;
	bool shared;	       /* the store is the root of layer; else it is in DN_IMAGES_HOME */
	struct dn_layer *home; /* the pool's own backend */
	const char *pool;      /* its name, for messages */
	uint64_t pool_id;      /* tells this pool from the others that use the store */
	uint64_t run_id;       /* tells this process from the pool's earlier ones */
};

/* Who holds an image: an upper layer for as long as it exists, or a mount that has none. */
struct dn_image_holder {
	const char *upper;
	struct dn_layer *upper_layer;
	const char *service; /* the name of upper_layer, unless that is the store's home */
	const char *point;   /* if there is no upper */
	const char *user;    /* for messages */
	bool binds_empty;    /* upper keeps its image even while it has nothing in it */
};

/* Describes an image: name, id, imported, size_bytes, config, and layers from the bottom up, each
 * with digest, path, size_bytes and files. The caller owns *image.
 *
 * holder may be NULL. If its upper layer was made over an image of this name, or name is NULL, it
 * is that image; and if over another, the result is -EEXIST. Gives -ENOENT for an unknown name. */
int dn_image_store_find(const struct dn_image_store *store, const char *name,
			const struct dn_image_holder *holder, json_t **image,
			struct dn_error *error);

/* An array of those, by name. */
int dn_image_store_list(const struct dn_image_store *store, json_t **images,
			struct dn_error *error);

/* Finds an image likewise, and keeps its layers. The holder's upper must exist. */
int dn_image_store_hold(const struct dn_image_store *store, const char *name,
			const struct dn_image_holder *holder, json_t **image,
			struct dn_error *error);

/* Does nothing for an upper layer that has anything in it. */
int dn_image_store_release(const struct dn_image_store *store, const struct dn_image_holder *holder,
			   struct dn_error *error);

/* Drops a hold of the pool's own backend, by the name that a report gave it. */
int dn_image_store_break_hold(const struct dn_image_store *store, const char *hold,
			      struct dn_error *error);

/* Stores an image, whose missing layers arrive on socket: see image/wire.h. request has name, id,
 * config and layers. *added is how many layers were new. */
int dn_image_store_import(const struct dn_image_store *store, json_t *request, int socket,
			  size_t *added, struct dn_error *error);

/* Removes the name, and nothing else. */
int dn_image_store_unname(const struct dn_image_store *store, const char *name,
			  struct dn_error *error);

/* Whether the tenants that dn_image_store_collect() is to be given can be read. */
int dn_image_store_check_tenants(const struct dn_image_store *store, const json_t *tenants,
				 struct dn_error *error);

/* Deletes what dead imports left, and whatever has neither a name nor a hold.
 *
 * A shared store cannot know who reads it, so it keeps its layers unless tenants is an array: the
 * paths, in the store's home, of all their backends. One that ends in "*" stands for every
 * directory there.
 *
 * The report has deleted_layers, deleted_bytes, undecided_layers (kept for want of tenants), and
 * holds: those that keep an unnamed image, each with hold, image and user. */
int dn_image_store_collect(const struct dn_image_store *store, const json_t *tenants,
			   json_t **report, struct dn_error *error);
