/* A few directories as they should be, and random changes to their names. A step depends only on
 * its number, and can be repeated by a process that shares the model with one that was killed. */
#pragma once

#include "rig.h"

enum {
	TREE_DIRS = 3,
	TREE_FILES = 8 * TREE_DIRS,
};

struct tree_file {
	uint64_t ino; /* 0 if it is absent */
	uint64_t seed;
	size_t size;
};

/* Zeroed, it is empty. */
struct tree {
	_Atomic uint64_t finished;
	struct tree_file files[2][TREE_FILES]; /* before even steps, and before odd ones */
};

/* Makes the directories beneath root, unless they are there. */
void tree_prepare(struct dn_layer *layer, const char *root);

/* Takes the next step, which with again may have been taken in part. Returns whether the layer
 * did as it should. Any thread may call it. */
bool tree_step(struct tree *tree, struct dn_layer *layer, const char *root, bool again);

/* Names, bytes and inode numbers, by lookup and by listing. */
void assert_tree_matches(const struct tree *tree, struct dn_layer *layer, const char *root);
