/* Directory entries held in memory: a list of them, and a set of names. Zeroed, both are empty. */
#pragma once

#include "libservices/layer.h"

struct union_dirent {
	uint64_t ino;
	uint32_t type;
	uint16_t bytes; /* of this whole entry */
	bool in_upper;
	char name[];
};

struct union_listing {
	char *entries;
	size_t used_bytes;
	size_t room_bytes;
};

/* A dn_list_visitor. */
int union_listing_add(void *listing, const char *name, uint64_t ino, uint32_t type);
int union_listing_read(struct union_listing *listing, struct dn_layer *layer, struct dn_node *dir);
/* Every entry, from after == NULL. */
struct union_dirent *union_listing_next(const struct union_listing *listing,
					const struct union_dirent *after);
void union_listing_free(struct union_listing *listing);

#define union_autolisting __attribute__((cleanup(union_listing_free)))
#define UNION_EACH(entry, listing)                                                                 \
	for (struct union_dirent * (entry) = NULL; ((entry) = union_listing_next(listing, entry));)

/* Keeps a 96-bit hash of each name in place of the name, with a value other than 0. */
struct union_name_set {
	struct union_name_slot *slots;
	size_t slot_count;
	size_t count;
};

/* A name that is there already keeps its value. */
int union_name_set_add(struct union_name_set *set, const char *name, uint32_t value);
/* Returns 0 for a name that is not there. */
uint32_t union_name_set_find(const struct union_name_set *set, const char *name);
size_t union_name_set_bytes(const struct union_name_set *set);
void union_name_set_free(struct union_name_set *set);

#define union_autoset __attribute__((cleanup(union_name_set_free)))
