#include "libservices/union/listing.h"

#include <errno.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "common/util.h"

int union_listing_add(void *context, const char *name, uint64_t ino, uint32_t type)
{
	struct union_listing *listing = context;
	size_t name_bytes = strlen(name) + 1;
	size_t bytes =
		dn_round_up(sizeof(struct union_dirent) + name_bytes, alignof(struct union_dirent));
	struct union_dirent *entry;

	if (listing->used_bytes + bytes > listing->room_bytes) {
		size_t room_bytes = 2 * (listing->used_bytes + bytes);
		char *entries = realloc(listing->entries, room_bytes);

		if (!entries)
			return -ENOMEM;
		listing->entries = entries;
		listing->room_bytes = room_bytes;
	}
	entry = (struct union_dirent *)(listing->entries + listing->used_bytes);
	*entry = (struct union_dirent){.ino = ino, .type = type, .bytes = bytes};
	memcpy(entry->name, name, name_bytes);
	listing->used_bytes += bytes;
	return 0;
}

int union_listing_read(struct union_listing *listing, struct dn_layer *layer, struct dn_node *dir)
{
	return DN_CALL(layer, list, dir, union_listing_add, listing);
}

struct union_dirent *union_listing_next(const struct union_listing *listing,
					const struct union_dirent *after)
{
	size_t at = after ? (const char *)after - listing->entries + after->bytes : 0;

	return at < listing->used_bytes ? (struct union_dirent *)(listing->entries + at) : NULL;
}

void union_listing_free(struct union_listing *listing)
{
	free(listing->entries);
	*listing = (struct union_listing){0};
}

struct union_name_slot {
	uint64_t hash;
	uint32_t more_hash;
	uint32_t value; /* 0 in a free slot */
};

static struct union_name_slot key_of(const char *name, uint32_t value)
{
	XXH128_hash_t hash = XXH3_128bits(name, strlen(name));

	return (struct union_name_slot){hash.low64, (uint32_t)hash.high64, value};
}

/* The slot that holds key, or the free one where it belongs. */
static struct union_name_slot *probe(const struct union_name_set *set, struct union_name_slot key)
{
	for (size_t i = key.hash;; i++) {
		struct union_name_slot *slot = &set->slots[i & (set->slot_count - 1)];

		if (!slot->value || (slot->hash == key.hash && slot->more_hash == key.more_hash))
			return slot;
	}
}

static int grow(struct union_name_set *set)
{
	struct union_name_set grown = {NULL, dn_max(8, 2 * set->slot_count), set->count};

	grown.slots = calloc(grown.slot_count, sizeof(*grown.slots));
	if (!grown.slots)
		return -ENOMEM;
	for (size_t i = 0; i < set->slot_count; i++) {
		if (set->slots[i].value)
			*probe(&grown, set->slots[i]) = set->slots[i];
	}
	free(set->slots);
	*set = grown;
	return 0;
}

int union_name_set_add(struct union_name_set *set, const char *name, uint32_t value)
{
	struct union_name_slot key = key_of(name, value), *slot;

	if (set->count >= set->slot_count / 4 * 3 && grow(set))
		return -ENOMEM;
	slot = probe(set, key);
	if (!slot->value) {
		*slot = key;
		set->count++;
	}
	return 0;
}

uint32_t union_name_set_find(const struct union_name_set *set, const char *name)
{
	return set->count ? probe(set, key_of(name, 0))->value : 0;
}

size_t union_name_set_bytes(const struct union_name_set *set)
{
	return set->slot_count * sizeof(*set->slots);
}

void union_name_set_free(struct union_name_set *set)
{
	free(set->slots);
	*set = (struct union_name_set){0};
}
