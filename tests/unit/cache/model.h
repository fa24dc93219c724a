/* A file as it should be, and random steps to take on both it and the real one. A step depends only
 * on its seed, and repeating it changes nothing. */
#pragma once

#include "rig.h"

struct model {
	size_t capacity;
	size_t size;
	uint8_t *bytes; /* zero beyond size */
	uint32_t mode;
	time_t mtime; /* 0 unless a step has set it since the last change */
};

void model_init(struct model *model, size_t capacity);
void model_destroy(struct model *model);

/* Takes the step on the model, and on node unless layer is NULL. Returns false if they disagree.
 * Its reads and writes are for any of this many users. */
bool model_step(struct model *model, struct dn_layer *layer, struct dn_node *node, uint64_t seed,
		uint32_t users);

void assert_matches(const struct model *model, struct dn_layer *layer, const char *path);

/* Kills a service this many times at random moments, and checks that its successors lose nothing.
 * Each gets its backend from disk_open, in a process of its own. */
void model_survive_kills(struct dn_layer *(*disk_open)(const char *path), const char *path,
			 unsigned kills, unsigned life_us);
