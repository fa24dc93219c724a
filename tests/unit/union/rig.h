/* A union as a pool has it: over branches of a cache, over a backend. A layer that counts and fails
 * calls lies between the union and each branch.
 *
 * Tests fill the layers through disk before they mount: the lowers are /0, /1 and so on, top first,
 * and the upper is /upper.
 */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"
#include "libservices/cache/cache.h"
#include "libservices/union/check.h"
#include "support/deferring.h"
#include "support/faulty.h"
#include "support/layers.h"
#include "support/scratch.h"

#define RIG_LOWERS_MAX 128
#define CONTROL "/upper/.wh..wh.danaus"
#define BLOCK DN_BLOCK_BYTES

struct rig {
	char *path; /* of the scratch directory that disk is, or NULL */
	struct dn_layer *disk;
	bool no_exchange;	/* the upper refuses rename flags, as CephFS does */
	bool disk_is_faulty;	/* it is such a layer */
	const char *upper_path; /* or NULL for none */
	const char *lower_paths[RIG_LOWERS_MAX];
	char default_paths[RIG_LOWERS_MAX][8];

	struct dn_keeper *keeper;
	struct dn_cache *cache;
	struct dn_layer *branches[RIG_LOWERS_MAX + 1];
	struct dn_layer *lowers[RIG_LOWERS_MAX];
	struct dn_union_config config;
	struct dn_layer *mount; /* the union, or NULL */
	struct dn_error error;
};

/* disk is borrowed; with NULL, the rig makes one in a scratch directory. It has one lower. */
struct rig *rig_create(struct dn_layer *disk);
void rig_destroy(struct rig *rig);

/* The cache and its branches. Closing checks that the union has let go of every node. */
void rig_open(struct rig *rig);
void rig_close(struct rig *rig);

/* Opens the branches if need be. A failure's explanation is in rig->error. */
int rig_try_mount(struct rig *rig);
struct dn_layer *rig_mount(struct rig *rig);
/* Ends the union alone, as kill -9 would: the cache keeps what is dirty. */
void rig_drop_union(struct rig *rig);
void rig_unmount(struct rig *rig);
struct dn_layer *rig_remount(struct rig *rig);
/* Expects a mount to fail with code, and with words in its explanation. */
void assert_refused(struct rig *rig, int code, const char *words);

enum {
	CHECK_REPAIR = 1 << 0,
	CHECK_ACCEPT = 1 << 1,
	CHECK_ONLY_DAMAGE = 1 << 2,
	CHECK_SALVAGE = 1 << 3
};

/* Ends the union, and checks its upper layer. kinds is what it must find: each kind once, in the
 * order of its first finding, with a space after each; and after one that a repair left, a "!". */
void assert_check_finds(struct rig *rig, unsigned how, const char *kinds);

int rig_setup(void **state);
int rig_teardown(void **state);
#define RIG_TEST(function) cmocka_unit_test_setup_teardown(function, rig_setup, rig_teardown)
/* Defines a test, which has rig at hand. */
#define RIG_CASE(function)                                                                         \
	static void function##_on(struct rig *rig);                                                \
	static void function(void **state)                                                         \
	{                                                                                          \
		function##_on(*state);                                                             \
	}                                                                                          \
	static void function##_on(struct rig *rig)

/* Valid until eight more have been made on this thread. */
const char *format(const char *text, ...) __attribute__((format(printf, 1, 2)));

int chmod_path(struct dn_layer *layer, const char *path, uint32_t mode);
int fallocate_path(struct dn_layer *layer, const char *path, int mode, uint64_t offset,
		   uint64_t size);
int64_t seek_path(struct dn_layer *layer, const char *path, uint64_t offset, int whence);
int fsync_path(struct dn_layer *layer, const char *path);
int setxattr_path(struct dn_layer *layer, const char *path, const char *name, const void *value,
		  size_t size, int flags);
ssize_t getxattr_path(struct dn_layer *layer, const char *path, const char *name, void *value,
		      size_t size);
int removexattr_path(struct dn_layer *layer, const char *path, const char *name);
void put_xattr(struct dn_layer *layer, const char *path, const char *name, const char *text);
void put_device(struct dn_layer *layer, const char *path, uint64_t rdev);
/* Returns the bytes, for the caller to free. */
uint8_t *put_pattern(struct dn_layer *layer, const char *path, size_t size);
/* The path on disk of a mounted file's copy, or with another suffix, of a file beside that. */
const char *index_path(struct rig *rig, const char *path, const char *suffix);

enum {
	DESCRIBE_INOS = 1 << 0,
	DESCRIBE_MTIMES = 1 << 1
};

/* All that a program can see beneath path, but times and numbers unless asked for: a line for each
 * name, sorted. It checks listings against attributes on the way. The caller frees it. */
char *describe(struct dn_layer *layer, const char *path, unsigned details);
/* Frees both, and shows the first line in which they differ. */
void assert_same_tree(char *found, char *expected);
