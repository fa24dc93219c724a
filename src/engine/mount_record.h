/* What a mount is made of: in a request to the service, and in the pool's state directory.
 *
 * The service writes a mount's file before anything else knows of the mount, and deletes it after
 * everything has forgotten it. So the next service finds every mount that may have left a trace.
 */
#pragma once

#include "engine/fs_record.h"

enum {
	DN_LOWERS_MAX = 256
};

/* A tree of the backend: plain, or a union. Paths are normalized. */
struct dn_tree {
	const char *service;	   /* of the path or the upper layer; NULL for the default one */
	const char *lower_service; /* NULL for the same */
	bool read_only;
	enum dn_consistency consistency; /* of the path, or of the top layer */
	const char *path;		 /* of a plain tree; else NULL */

	const char *upper; /* or NULL */
	const char *lowers[DN_LOWERS_MAX];
	size_t lower_count;
	const json_t *snapshots; /* or NULL: see service/snapshots.h */
	const char *image;	 /* the name of the image that the lowers are, or NULL */
};

struct dn_mount_record {
	const char *id; /* random: tells this mount from a later one at the same place */
	/* If `pool start` made it again: the id that it had at first. Else NULL. */
	const char *origin;
	const char *point;
	struct dn_tree tree;
	struct dn_terms terms;
	const char *container; /* the id of one whose mounts share the terms' weight and limits; or
				  NULL */
	bool holds_image;      /* the service keeps the tree's image for it */
	bool fuse;
	dev_t dev; /* of the kernel's mount */
};

/* The names of a tree's services, never NULL. */
const char *dn_tree_service(const struct dn_tree *tree);
const char *dn_tree_lower_service(const struct dn_tree *tree);

/* Its upper layer, or its path if that is exclusive; or NULL. */
const char *dn_tree_exclusive_path(const struct dn_tree *tree);

const char *dn_consistency_name(enum dn_consistency mode);
/* Returns the mode, or -EINVAL. */
int dn_consistency_parse(const char *name);

/* The parsers return 0 or -EBADMSG, and leave the strings in json. The others give NULL without
 * memory. A record's object has all the fields of its tree's. */
json_t *dn_tree_to_json(const struct dn_tree *tree);
int dn_tree_parse(json_t *json, struct dn_tree *tree);
json_t *dn_mount_record_to_json(const struct dn_mount_record *record);
int dn_mount_record_parse(json_t *json, struct dn_mount_record *record);

int dn_mount_record_save(const struct dn_pool *pool, uint32_t slot,
			 const struct dn_mount_record *record, struct dn_error *error);
void dn_mount_record_delete(const struct dn_pool *pool, uint32_t slot);

/* Gives -ENOENT for a free slot. The caller owns *json, which parses. */
int dn_mount_record_load(const struct dn_pool *pool, uint32_t slot, json_t **json,
			 struct dn_error *error);
