/* Reading a tree through its layer, so that the cache has it: names, attributes and data. */
#pragma once

#include "common/error.h"
#include "libservices/layer.h"

struct dn_prefetch {
	struct dn_layer *layer;
	const char *path;    /* of a file or a directory, from the layer's root; normalized */
	uint64_t room_bytes; /* more data than this would only evict the rest */
	/* Any thread may call these two. */
	bool (*cancelled)(void *context);
	void (*fetched)(void *context, const struct dn_source *source, uint64_t size);
	void *context;

	/* What it did. Hard links count once. */
	uint64_t directories, files, bytes;
	uint64_t left_bytes; /* of the files that there was no room for */
};

/* Follows no symbolic link. */
int dn_prefetch_run(struct dn_prefetch *prefetch, struct dn_error *error);
