/* Small errands in any layer. */
#pragma once

#include <stdlib.h>

#include "libservices/layer.h"

#define UNION_SMALL_FILE_BYTES ((uint64_t)16 << 20) /* the most that union_io_load() reads */

static inline void union_free_at(void *pointer)
{
	free(*(void **)pointer);
}

#define union_autofree __attribute__((cleanup(union_free_at)))

/* malloc(), for a union_autofree pointer: the static analyzer cannot see the cleanup, and would
 * report a leak of any memory whose source it knows. */
void *union_scoped_alloc(size_t size);

/* A reference to a node, dropped at the end of the scope: UNION_REF(child, layer); */
struct union_ref {
	struct dn_layer *layer;
	struct dn_node *node; /* or NULL */
	struct dn_attr attr;
};

void union_ref_drop(struct union_ref *ref);
/* These replace what ref held, which may be dir; on failure they leave it empty. */
int union_ref_lookup(struct union_ref *ref, struct dn_node *dir, const char *name);
/* What it makes belongs to this process. */
int union_ref_make(struct union_ref *ref, struct dn_node *dir, const char *name, uint32_t mode);
/* Hands the reference over to the caller. */
struct dn_node *union_ref_take(struct union_ref *ref);

#define UNION_REF(name, of)                                                                        \
	struct union_ref name __attribute__((cleanup(union_ref_drop))) = {.layer = (of)}

/* Returns 1, 0 or -errno. */
int union_io_exists(struct dn_layer *layer, struct dn_node *dir, const char *name);
/* Removes name and all beneath it. */
int union_io_remove(struct dn_layer *layer, struct dn_node *dir, const char *name);

/* These move exactly size bytes, or fail. */
int union_io_read(struct dn_layer *layer, struct dn_node *file, void *buffer, size_t size,
		  uint64_t offset, struct dn_audience audience);
int union_io_write(struct dn_layer *layer, struct dn_node *file, const void *buffer, size_t size,
		   uint64_t offset, struct dn_audience audience);

/* Reads a small file into a string that the caller frees. Gives -EUCLEAN if it is not one. */
int union_io_load(struct dn_layer *layer, struct dn_node *dir, const char *name, char **text);
/* Writes a file durably, though not atomically, in place of any other of that name. */
int union_io_save(struct union_ref *file, struct dn_node *dir, const char *name, const char *text);

/* Gives the names of a file's attributes, which the caller frees, and returns their bytes. */
ssize_t union_io_xattr_names(struct dn_layer *layer, struct dn_node *node, char **names);

#define UNION_EACH_XATTR(name, names, bytes)                                                       \
	for (const char *(name) = (names); (name) - (names) < (bytes); (name) += strlen(name) + 1)

/* "dir/name", for the caller to free, or NULL. The root's path is "". */
char *union_path_join(const char *dir, const char *name);

bool union_is_zero(const void *bytes, size_t size);
