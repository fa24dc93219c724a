/* The union libservice: read-only layers under an optional writable one, seen as one tree. */
#pragma once

#include "common/error.h"
#include "libservices/layer.h"

/* The layers are borrowed, and outlive the union. */
struct dn_union_config {
	struct dn_layer *upper;		/* or NULL */
	struct dn_layer *const *lowers; /* top first */
	const char *const *lower_names; /* for messages */
	size_t lower_count;
	bool read_only; /* show the upper layer, but write nothing to it */
};

/* Formats an empty upper layer, and finishes whatever a crash interrupted in a used one.
 * Refuses one of a newer format, one that belongs over other lowers, and a full unformatted one. */
int dn_union_create(const struct dn_union_config *config, struct dn_layer **layer,
		    struct dn_error *error);
