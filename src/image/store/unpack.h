/* Turning a layer's entries into a tree that is a valid lower branch. */
#pragma once

#include "common/error.h"
#include "image/wire.h"
#include "libservices/layer.h"

struct unpacker;

struct unpack_totals {
	uint64_t files;
	uint64_t bytes;
};

/* Unpacks into root, an empty directory. Returns NULL without memory. The first failure of any
 * call is explained in error, and fails the later ones. */
struct unpacker *image_unpack_begin(struct dn_layer *layer, struct dn_node *root,
				    struct dn_error *error);

/* These take over what malloc() gave, and return before it is written. */
int image_unpack_entry(struct unpacker *unpacker, struct wire_entry *entry, size_t size);
int image_unpack_data(struct unpacker *unpacker, void *bytes, size_t size, uint64_t offset);

/* Waits for what is under way, completes the tree unless totals is NULL, and frees the unpacker. */
int image_unpack_end(struct unpacker *unpacker, struct unpack_totals *totals);
