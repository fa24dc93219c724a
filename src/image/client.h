/* Images, as commands see them. The pool's service does the work: see docs/images.md. */
#pragma once

#include "engine/mount_record.h"

struct dn_image {
	json_t *storage; /* holds the rest */
	const char *name;
	const char *id; /* "sha256:..." */
	/* The OCI configuration's "config" object: Env, Entrypoint, Cmd, User, WorkingDir,
	 * StopSignal... It may be NULL, and any field absent, null or of the wrong type. */
	json_t *config;
	/* A read-only union of its layers. For a container, set upper, consistency and read_only.
	 */
	struct dn_tree tree;
};

#define dn_image_auto __attribute__((cleanup(dn_image_close))) struct dn_image

void dn_image_close(struct dn_image *image);

/* Looks a name up, and holds nothing. Gives -ENOENT for an unknown one. */
int dn_image_find(const struct dn_pool *pool, const char *name, struct dn_image *image,
		  struct dn_error *error);

/* Likewise, but as dn_image_hold() would for tree's upper layer, if it has one; and makes the
 * image's layers the tree's lowers, for as long as image is open. */
int dn_image_put_under(const struct dn_pool *pool, const char *name, struct dn_tree *tree,
		       struct dn_image *image, struct dn_error *error);

/* Makes the directory upper if it is missing, and keeps the image's layers for as long as that
 * exists: across unmounts and reboots, and against every pool that uses the store. user says who
 * wants them, such as "container web". An unknown name changes nothing.
 *
 * If upper holds an image of that name already, or name is NULL, it gives that one, whatever has
 * become of the name. */
int dn_image_hold(const struct dn_pool *pool, const char *name, const char *upper, const char *user,
		  struct dn_image *image, struct dn_error *error);

/* Tidies up after upper has been deleted, or left empty. Its hold has lapsed without this. */
int dn_image_release(const struct dn_pool *pool, const char *upper, struct dn_error *error);
