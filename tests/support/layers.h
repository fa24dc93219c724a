/* Any layer, by path. Paths start at the layer's root, and no symbolic link is followed.
 *
 * The functions named *_path return what the layer did, and any thread may call them. The others
 * fail the test unless they succeed, so they are for the test's own thread.
 */
#pragma once

#include <errno.h>
#include <sys/stat.h>

#include "libservices/layer.h"
#include "support/test.h"

int lookup_path(struct dn_layer *layer, const char *path, struct dn_node **node,
		struct dn_attr *attr);
int stat_path(struct dn_layer *layer, const char *path, struct dn_attr *attr);
int make_path(struct dn_layer *layer, const char *path, const struct dn_new_file *file);
/* Makes a file of any type but a link, owned by this process. */
int mknod_path(struct dn_layer *layer, const char *path, uint32_t mode);
int link_path(struct dn_layer *layer, const char *from, const char *to);
int unlink_path(struct dn_layer *layer, const char *path);
int rmdir_path(struct dn_layer *layer, const char *path);
int rename_path(struct dn_layer *layer, const char *from, const char *to, unsigned flags);
int setattr_path(struct dn_layer *layer, const char *path, const struct dn_attr *attr,
		 uint32_t fields);
int truncate_path(struct dn_layer *layer, const char *path, uint64_t size);
ssize_t read_path(struct dn_layer *layer, const char *path, void *buffer, size_t size,
		  uint64_t offset);
ssize_t write_path(struct dn_layer *layer, const char *path, const void *buffer, size_t size,
		   uint64_t offset);

/* Returns a reference, for the caller to put. */
struct dn_node *node_at(struct dn_layer *layer, const char *path);
struct dn_attr attr_at(struct dn_layer *layer, const char *path);
struct dn_attr attr_of(struct dn_layer *layer, struct dn_node *node);

/* These make missing parents too. A file that exists gets the new contents. */
void put_dir(struct dn_layer *layer, const char *path);
void put_file(struct dn_layer *layer, const char *path, const char *text);
void put_bytes(struct dn_layer *layer, const char *path, const void *bytes, size_t size);
void put_symlink(struct dn_layer *layer, const char *path, const char *target);

/* Removes a file, or a directory with all that it holds; of the root, only what it holds. */
void remove_tree(struct dn_layer *layer, const char *path);

/* The directory's names, sorted, with a space between each two. The caller frees them. */
char *list_names(struct dn_layer *layer, const char *path);

/* Page-aligned bytes that depend on the seed and on their position. The caller frees them. */
uint8_t *pattern_create(size_t size, uint64_t seed);

void assert_node_holds(struct dn_layer *layer, struct dn_node *node, const void *bytes,
		       size_t size);
void assert_file_bytes(struct dn_layer *layer, const char *path, const void *bytes, size_t size);
void assert_file_holds(struct dn_layer *layer, const char *path, const char *text);
void assert_missing(struct dn_layer *layer, const char *path);
/* names is as list_names() gives them. */
void assert_lists(struct dn_layer *layer, const char *path, const char *names);
