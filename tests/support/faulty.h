/* A layer that passes every call through, but can count, fail or stop it first.
 *
 * Its nodes are those of the layer below. It copies that layer's flags when it is made; a test may
 * change them. Destroying it leaves the layer below alone. Any thread may call these functions.
 */
#pragma once

#include "libservices/layer.h"

/* Bits, so that they can be joined. get, put, idle and locate cannot fail, and are not seen. */
enum faulty_op {
	FAULTY_ROOT = 1 << 0,
	FAULTY_LOOKUP = 1 << 1,
	FAULTY_GETATTR = 1 << 2,
	FAULTY_SETATTR = 1 << 3,
	FAULTY_READLINK = 1 << 4,
	FAULTY_LIST = 1 << 5,
	FAULTY_MAKE = 1 << 6,
	FAULTY_LINK = 1 << 7,
	FAULTY_UNLINK = 1 << 8,
	FAULTY_RMDIR = 1 << 9,
	FAULTY_RENAME = 1 << 10,
	FAULTY_READ = 1 << 11,
	FAULTY_WRITE = 1 << 12,
	FAULTY_FALLOCATE = 1 << 13,
	FAULTY_SEEK = 1 << 14,
	FAULTY_GETXATTR = 1 << 15,
	FAULTY_LISTXATTR = 1 << 16,
	FAULTY_SETXATTR = 1 << 17,
	FAULTY_REMOVEXATTR = 1 << 18,
	FAULTY_FSYNC = 1 << 19,
	FAULTY_STATFS = 1 << 20,
	FAULTY_COMMIT = 1 << 21,
	FAULTY_TOKEN_MAKE = 1 << 22,
	FAULTY_TOKEN_FIND = 1 << 23,

	FAULTY_ANY = (1 << 24) - 1,
	FAULTY_CHANGES = FAULTY_SETATTR | FAULTY_MAKE | FAULTY_LINK | FAULTY_UNLINK | FAULTY_RMDIR |
			 FAULTY_RENAME | FAULTY_WRITE | FAULTY_FALLOCATE | FAULTY_SETXATTR |
			 FAULTY_REMOVEXATTR,
};

struct faulty_call {
	enum faulty_op op;
	struct dn_node *node; /* the first that the call takes, or NULL */
	const char *name;     /* the first that the call takes, or NULL */
	uint64_t offset;
	uint64_t size;
	unsigned flags; /* of rename or setxattr; setattr's fields; fallocate's mode */
};

/* Runs before each call, on its thread and with no lock. A result other than 0 fails the call. */
typedef int faulty_hook(void *context, const struct faulty_call *call);

struct dn_layer *faulty_create(struct dn_layer *below);

/* Of the calls to ops from now on, fails the nth (1 is the next), or with 0 every one, with code
 * (-errno). It replaces the last such rule; ops 0 ends it. */
void faulty_fail(struct dn_layer *layer, unsigned ops, unsigned nth, int code);

/* Chooses calls in the same way, and stops them until faulty_unblock(). */
void faulty_block(struct dn_layer *layer, unsigned ops, unsigned nth);
/* Waits until this many calls are stopped. */
void faulty_await_blocked(struct dn_layer *layer, unsigned count);
void faulty_unblock(struct dn_layer *layer);

void faulty_set_hook(struct dn_layer *layer, faulty_hook *hook, void *context);

/* How many calls to ops have begun, failed ones included, since the counts were last reset. */
uint64_t faulty_count(struct dn_layer *layer, unsigned ops);
void faulty_reset_counts(struct dn_layer *layer);

/* References taken through this layer, less those put: 0 unless one has leaked. */
int64_t faulty_references(struct dn_layer *layer);
