/* A directory's entries, in the order of their offsets. */
#pragma once

#include "service/files/state.h"

enum {
	DN_LISTING_DOTS = 2 /* "." and ".." come first */
};

/* Lists dir afresh. The caller frees the listing. */
int dn_listing_read(struct dn_vnode *dir, struct dn_listing **listing);

size_t dn_listing_count(const struct dn_listing *listing);
const struct dn_dirent *dn_listing_entry(const struct dn_listing *listing, size_t index);

/* The directory is changing: its remembered listing will do only for those who are midway. */
void dn_listing_outdate(struct dn_vnode *dir);
void dn_listing_drop(struct dn_vnode *dir);
