/* Writing a layer's files to a tar archive, in the form that OCI tools read. */
#pragma once

#include "common/error.h"
#include "libservices/layer.h"

struct union_tar;

/* error is borrowed until the archive is freed, and explains each of its failures. */
int union_tar_open(int fd, struct dn_error *error, struct union_tar **tar);
/* Paths are as for union_path_join(). With first, the file is a hard link to that path. */
int union_tar_add(struct union_tar *tar, const char *path, struct dn_layer *layer,
		  struct dn_node *node, const char *first);
int union_tar_add_marker(struct union_tar *tar, const char *dir_path, const char *prefix,
			 const char *name);
int union_tar_finish(struct union_tar *tar);
/* An archive that was not finished gets no end mark. */
void union_tar_free(struct union_tar *tar);
