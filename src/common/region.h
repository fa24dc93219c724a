/* Fixed-size shared memory, held by a memfd. It starts zeroed, and takes memory as it is touched.
 */
#pragma once

#include <stddef.h>

struct dn_region {
	void *base; /* aligned for huge pages; NULL when closed */
	size_t size;
	int fd;
};

enum dn_region_kind {
	/* For the daemons alone: the next service maps it writable again. */
	DN_REGION_KEPT,
	/* For clients: the creator's mapping is the only writable one there can ever be. */
	DN_REGION_PUBLISHED,
};

/* These return 0 or -errno. */
int dn_region_create(struct dn_region *region, const char *name, size_t size,
		     enum dn_region_kind kind);

/* Maps an existing region through a duplicate of fd; a published one is mapped read-only. */
int dn_region_open(struct dn_region *region, int fd, enum dn_region_kind kind);

void dn_region_close(struct dn_region *region);

/* Puts a region that holds nothing yet on huge pages. Returns 0 or -errno. */
int dn_region_collapse(const struct dn_region *region);
