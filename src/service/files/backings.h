/* Backing files: whole copies of immutable files, in sealed memfds, which the kernel maps for every
 * mount that shows the file. Their memory is borrowed from the cache's budget.
 *
 * A grant is a backing file's registration with one FUSE connection. Grants are recorded in kept
 * memory, as the kernel has them until it is told otherwise. Backing files are not: those of a dead
 * service last while they are in use, and the next makes its own.
 */
#pragma once

#include <pthread.h>

#include "common/table.h"
#include "libservices/lender.h"
#include "service/files/kept.h"
#include "service/files/kernel.h"
#include "service/files/linkage.h"
#include "service/files/slots.h"

struct dn_backing;
struct dn_grant;

struct dn_backings {
	struct dn_lender *lender; /* NULL if none are to be made */
	struct dn_kept_grants *kept;

	/* Guards the rest. Only the cache's lock and a message to the kernel come after it. */
	pthread_mutex_t lock;
	pthread_cond_t filled;
	struct dn_table by_key;
	struct dn_backing *by_age; /* the least recently used first */
	uint64_t count, bytes;	   /* of those that hold memory */
	struct dn_grant *grants;   /* parallel to kept */
	struct dn_slots grant_slots;
	struct dn_kernel *kernels[DN_MOUNTS_MAX];
};

/* A file, by its key in the cache. */
struct dn_backing_source {
	uint64_t key;
	uint64_t size;
	uint32_t mount;
	ssize_t (*read)(const struct dn_backing_source *self, void *buffer, size_t size,
			uint64_t offset);
};

/* Takes over the kept grants. Returns 0 or -ENOMEM. */
int dn_backings_open(struct dn_backings *backings, struct dn_kept_grants *kept);
void dn_backings_close(struct dn_backings *backings);

void dn_backings_enable(struct dn_backings *backings, struct dn_lender *lender);

/* A mount's connection has begun, or with NULL has ended. */
void dn_backings_connect(struct dn_backings *backings, uint32_t mount, struct dn_kernel *kernel);

/* Returns a grant of the file for the source's mount, held; or 0 if there can be none now. */
uint32_t dn_backings_grant(struct dn_backings *backings, const struct dn_backing_source *source);

/* The cache has all of this file, so a copy will cost no fetch. */
void dn_backings_note_cached(struct dn_backings *backings, uint64_t key, uint64_t size);

void dn_grant_hold(struct dn_backings *backings, uint32_t grant);
void dn_grant_put(struct dn_backings *backings, uint32_t grant);

/* Of a grant that is held. One from a dead service has an empty linkage. */
int32_t dn_grant_id(const struct dn_backings *backings, uint32_t grant);
struct dn_linkage dn_grant_linkage(struct dn_backings *backings, uint32_t grant);

void dn_backings_measure(struct dn_backings *backings, uint64_t *count, uint64_t *bytes);
