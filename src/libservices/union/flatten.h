/* Turning an upper layer that is not mounted into a plain OCI layer. */
#pragma once

#include "libservices/union/union.h"

struct dn_union_flatten_options {
	int fd; /* gets an uncompressed tar archive; borrowed */
	/* Or NULL. Told of each socket, which no archive can hold. */
	void (*skipped)(void *context, const char *path);
	bool (*cancelled)(void *context); /* or NULL; asked now and then */
	void *context;
};

/* Writes the layer that, over the same lowers, shows the union's tree. It changes no layer. Gives
 * -EILSEQ, before it writes anything, if a name in the tree would be taken for a whiteout. */
int dn_union_flatten(const struct dn_union_config *config,
		     const struct dn_union_flatten_options *options, struct dn_error *error);
