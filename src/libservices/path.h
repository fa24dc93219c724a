/* Paths inside a layer, for naming the directories that mounts are made of. */
#pragma once

#include "libservices/layer.h"

/* Writes path as "/a/b", or "/". Returns 0, -EINVAL if it has a ".." or -ENAMETOOLONG. */
int dn_path_normalize(const char *path, char *normal, size_t size);

/* Whether normalized path is top, or lies beneath it. */
bool dn_path_within(const char *path, const char *top);

/* How much of a normalized path names a snapshot, as Ceph does: "/dir/.snap/NAME". Or 0. */
size_t dn_path_snapshot_length(const char *path);

/* Like dn_path_within(), but false if the way down from top leads into a snapshot. */
bool dn_path_within_live(const char *path, const char *top);

/* Finds the directory at path, from the layer's root, following no symbolic link. With create, it
 * makes what is missing, with mode 0755 and this process as owner. */
int dn_path_open_dir(struct dn_layer *layer, const char *path, bool create, struct dn_node **dir,
		     struct dn_attr *attr);
