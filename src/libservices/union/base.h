/* The base: all the lower layers, merged into one tree that never changes.
 *
 * This is the only part that knows how other tools mark deletions in a layer. Any thread may call.
 */
#pragma once

#include <stdatomic.h>

#include "libservices/union/io.h"
#include "libservices/union/listing.h"

struct union_lower {
	struct dn_layer *layer;
	/* It is itself a union, over the layers that were given below it, and has no markers. */
	bool nested;
	_Atomic(struct union_census *) census; /* set once, when first needed */
};

struct union_base {
	struct union_lower *lowers; /* top first */
	uint32_t count;
	struct union_origin *root; /* NULL if there are no lowers */
};

/* A file of one lower layer. */
struct union_hit {
	struct union_ref ref;
	uint32_t depth;
	uint64_t id; /* its inode number in the union */
};

/* A directory of one lower layer. */
struct union_part {
	struct dn_layer *layer;
	struct dn_node *node;
	uint32_t depth;
};

/* A file of the base. */
struct union_origin {
	struct union_hit top; /* a directory's nlink counts every layer's subdirectories */
	char *path;
	uint32_t links; /* of a file: the names that it has in the base */
	bool nested;

	/* A directory's layers, top first, and the depth that has each name. */
	struct union_part *parts;
	uint32_t part_count;
	_Atomic(struct union_name_set *) catalog; /* set once, when it is worth having */
	atomic_uint misses;
};

void union_hit_drop(struct union_hit *hit);
#define union_autohit __attribute__((cleanup(union_hit_drop)))

int union_base_open_root(struct union_base *base);
int union_base_find(struct union_base *base, struct union_origin *dir, const char *name,
		    struct union_hit *hit);
/* Returns 1, 0 or -errno. */
int union_base_has(struct union_base *base, struct union_origin *dir, const char *name);
/* Takes over hit, which was found as name in dir. */
int union_base_open(struct union_base *base, struct union_origin *dir, const char *name,
		    struct union_hit *hit, struct union_origin **origin);
/* Opens a path other than the root's. near, if not NULL, may be its directory. */
int union_base_walk(struct union_base *base, struct union_origin *near, const char *path,
		    struct union_origin **origin);
/* Appends the entries, with their numbers in the union. */
int union_base_list(struct union_base *base, struct union_origin *dir,
		    struct union_listing *listing);

/* Sets file->links. */
int union_census_count_links(struct union_base *base, struct union_origin *file);
void union_census_free(struct union_census *census);

/* NULL if that layer has no part in dir. */
struct union_part *union_origin_part(struct union_origin *dir, uint32_t depth);
size_t union_origin_bytes(struct union_origin *origin);
void union_origin_free(struct union_origin *origin);
void union_origin_free_at(struct union_origin **origin);
#define union_autoorigin __attribute__((cleanup(union_origin_free_at)))
