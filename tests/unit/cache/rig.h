/* A cache over a scratch directory, with a layer between them that counts and fails calls; and a
 * client of it, which maps what it is lent as libdanaus does. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "common/region.h"
#include "common/util.h"
#include "libservices/cache/cache.h"
#include "support/deferring.h"
#include "support/faulty.h"
#include "support/layers.h"
#include "support/scratch.h"

/* So long that a test sees only the write-back that it causes. */
#define RIG_NEVER_MS 3600000
#define RIG_FEW_FILES 128

struct rig {
	char *path;		  /* the scratch directory, or NULL */
	struct dn_layer *disk;	  /* what the backend holds, seen past the counts */
	struct dn_layer *backend; /* a faulty layer */
	struct dn_keeper *keeper;
	struct dn_cache *cache;
	struct dn_layer *upper; /* an exclusive branch of /upper */
};

struct client {
	struct dn_cache *cache;
	uint32_t uid;
	struct dn_region index;
	size_t data_size;
	struct dn_page_reader reader;
	_Atomic uint8_t hints[DN_PAGE_HINTS];
};

/* The rig takes disk and keeper over. */
struct rig *rig_create_on(struct dn_layer *disk, struct dn_keeper *keeper, uint64_t budget_bytes,
			  unsigned age_ms);
struct rig *rig_create(uint64_t budget_bytes, unsigned age_ms);
/* The smallest cache, over a backend that lets names wait. */
struct rig *rig_create_deferring(unsigned age_ms);
/* Likewise, with room for RIG_FEW_FILES dirty files, as many idle ones, and few names. */
struct rig *rig_create_sparing(void);
/* Checks that the cache has let go of all that it had. */
void rig_destroy(struct rig *rig);

struct dn_layer *rig_branch(struct rig *rig, const char *path, enum dn_consistency mode);
struct dn_cache_stats rig_stats(struct rig *rig);
/* Makes an empty file in the exclusive branch, and returns a reference. */
struct dn_node *rig_file(struct rig *rig, const char *path);
void rig_await_clean(struct rig *rig);

/* For cmocka: the smallest cache, which writes back only when it must. */
int rig_setup(void **state);
int rig_teardown(void **state);
#define RIG_TEST(function) cmocka_unit_test_setup_teardown(function, rig_setup, rig_teardown)

struct client *client_create(struct dn_cache *cache, uint32_t uid);
void client_destroy(struct client *client);
/* Maps every segment that it may and has not. Returns whether there was one. */
bool client_refresh(struct client *client);
/* Returns how many of the first bytes it found without the service reading them. */
size_t client_copy(struct client *client, uint64_t key, uint64_t offset, void *buffer, size_t size);
/* Whether the bytes are anywhere in the memory that the client can get at. */
bool client_can_see(struct client *client, const void *bytes, size_t size);

uint64_t key_of(struct dn_layer *layer, struct dn_node *node);

static inline struct dn_audience user(uint32_t uid)
{
	return (struct dn_audience){uid, false};
}

/* A seeded generator; returns a number below limit. */
static inline uint64_t draw(uint64_t *seed, uint64_t limit)
{
	*seed += 0x2545f4914f6cdd1dU;
	return dn_mix(dn_mix(*seed)) % limit;
}
