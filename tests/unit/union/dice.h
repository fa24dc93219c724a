/* The random choices of the model test, and the lower layers that they start it from. */
#pragma once

#include <limits.h>

#include "rig.h"

#define LOWERS 3
#define FILE_BYTES (5 * BLOCK)
#define HELD 4
/* The lowers' files get used up, so a long run starts afresh this often. */
#define ROUND_OPERATIONS 400

enum side {
	PLAIN,
	UNION
};

/* One file, on both sides. */
struct pair {
	struct dn_node *nodes[2];
	struct dn_attr attr;
	char path[PATH_MAX];
};

struct model {
	struct rig *rig;
	struct dn_layer *layers[2];
	bool native;
	uint64_t seed, state, done;
	struct pair held[HELD];
	uint8_t *noise;
	char long_name[NAME_MAX + 1];
};

uint64_t draw(struct model *model, uint64_t limit);
uint64_t draw_offset(struct model *model);
const char *draw_name(struct model *model, bool in_lower);
const char *draw_xattr(struct model *model, bool in_lower);
struct dn_new_file draw_file(struct model *model, bool in_lower);
#define PICK(model, array) ((array)[draw(model, DN_COUNT(array))])

/* Fills a lower layer, and makes the same changes to the plain tree, as unpacking it would. */
void fill(struct model *model, const char *lower, const char *dir, unsigned depth);
