/* The operations that a full metadata server refuses, with the error put right. */
#pragma once

#include "libservices/layer.h"

int cfs_full_make(struct dn_layer *self, struct dn_node *dir, const char *name,
		  const struct dn_new_file *wanted, struct dn_node **node, struct dn_attr *attr);
int cfs_full_link(struct dn_layer *self, struct dn_node *node, struct dn_node *dir,
		  const char *name);
int cfs_full_rename(struct dn_layer *self, struct dn_node *from_dir, const char *from,
		    struct dn_node *to_dir, const char *to, unsigned flags);
int cfs_full_setxattr(struct dn_layer *self, struct dn_node *node, const char *name,
		      const void *value, size_t size, int flags);
int cfs_full_removexattr(struct dn_layer *self, struct dn_node *node, const char *name);
