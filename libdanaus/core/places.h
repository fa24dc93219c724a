/* Where the pool's mounts lie in this process's file tree, and what is mounted inside them.
 *
 * Readers take no lock. A map may be rewritten under one, which then reads nonsense but stays in
 * bounds; so it acts on what it found only if dn_places_held() is true afterwards.
 */
#pragma once

#include <stdatomic.h>

#include "core/mount.h"
#include "ring/sizes.h"

enum {
	DN_PLACES_MAX = DN_MOUNTS_MAX,
	DN_COVERS_MAX = 1024,
	DN_PLACES_TEXT_BYTES = 1 << 17,
};

struct dn_place {
	struct dn_mount mount;
	dn_node_id root;     /* 0 until the service has been asked whether this is the pool's */
	uint64_t cover_bits; /* dn_cover_bit() of each name that is covered in it */
	uint64_t statx_attributes; /* those that the kernel says it supports there */
	uint32_t path_at;	   /* in text; "" for the process's root */
	uint32_t root_at;   /* in text: root's path in the pool's mount, where root itself is 0 */
	uint32_t is_nested; /* it is reached through a cover */
	uint32_t is_whole;  /* root is the root of the pool's mount */
};

/* A name in a place that another mount sits on. */
struct dn_cover {
	dn_node_id dir; /* or 0 for any directory, if we could not find it */
	uint32_t name_at;
	uint16_t place;
	int16_t by; /* the place that sits there, or -1 for a mount that is not the pool's */
};

struct dn_places {
	uint32_t count, cover_count, text_size;
	uint64_t initials; /* dn_initial_bit() of each path that a place has ever had here */
	struct dn_place places[DN_PLACES_MAX];
	struct dn_cover covers[DN_COVERS_MAX];
	char text[DN_PLACES_TEXT_BYTES]; /* its last byte is always NUL */
};

static inline uint64_t dn_cover_bit(const char *name, size_t length)
{
	return (uint64_t)1 << ((uint8_t)name[0] + 5 * (uint8_t)name[length - 1] + 11 * length) % 64;
}

/* name is the first component of an absolute path. */
static inline uint64_t dn_initial_bit(const char *name)
{
	return (uint64_t)1 << (uint8_t)*name % 64;
}

static inline const char *dn_place_path(const struct dn_places *map, const struct dn_place *place)
{
	return map->text + place->path_at;
}

/* The present map. Mostly this makes no system call; about ten times a second it checks. */
const struct dn_places *dn_places_get(uint32_t *generation);
bool dn_places_held(uint32_t generation);

/* Attaches to the service, so that the next map has no place without a root. */
void dn_places_resolve(void);

/* Makes the next dn_places_get() check, or read everything again. */
void dn_places_doubt(void);
void dn_places_forget(void);

const struct dn_place *dn_places_find(const struct dn_places *map, uint32_t mount_id);

/* Fills a map from the kernel's list and, if there is a session, the service's. Needs the lock.
 * Returns false if it is worth trying again later. */
bool dn_places_survey(struct dn_places *map, bool kernel_list_holds);
