/* The file table: the one authority on the mounts' nodes and open files, beneath the back driver
 * and the FUSE server. This header is its life cycle; calls.h has the file operations. */
#pragma once

#include "common/error.h"
#include "common/keeper.h"
#include "libservices/layer.h"
#include "libservices/lender.h"
#include "ring/reasons.h"
#include "ring/request.h"
#include "ring/sizes.h"

struct dn_files;

struct dn_mount_spec {
	struct dn_layer *layer; /* borrowed until the mount is removed */
	uint32_t flags;		/* DN_MOUNT_ */
	dev_t dev;		/* of the kernel's mount; ignored with DN_MOUNT_NO_FUSE */
	const char *path;	/* the mount point */
	uint64_t tag;		/* or 0; random, and the same when it is made again after a crash */
	bool resume;		/* it is the mount that a dead service had in this slot */
};

/* As the clients count them in their session pages. */
struct dn_client_counts {
	uint64_t calls_cache, calls_ring;
	uint64_t hand_overs[DN_REASON_COUNT];
};

struct dn_files_stats {
	uint64_t nodes;
	uint64_t handles;
	uint64_t calls_fuse;
	uint64_t fuse_reads; /* those of them that were READs */
	uint64_t backings, backing_bytes;
	struct dn_client_counts clients;
};

/* Opens the table that a dead service left in the keeper, or a new one. Then add that service's
 * mounts again, start the back driver, which recovers the table, and only then start FUSE. */
int dn_files_open(struct dn_keeper *keeper, struct dn_files **files, struct dn_error *error);

/* Writes nothing back, and leaves the kept state as it is. */
void dn_files_close(struct dn_files *files);

/* Before it serves: bounds what it spends on files that nobody holds. 0 gives the usual bound. */
void dn_files_limit_memory(struct dn_files *files, uint64_t spare_bytes);

/* Before FUSE starts: lets mounts share one copy of each immutable program and library of up to
 * that size, in memory from the lender, which must outlive the table. */
void dn_files_passthrough_enable(struct dn_files *files, struct dn_lender *lender,
				 uint64_t file_bytes_max);

/* A file has been fetched whole, which makes such a copy cheap. */
void dn_files_note_cached(struct dn_files *files, const struct dn_source *source, uint64_t size);

/* slot is below DN_MOUNTS_MAX, and the caller's choice. */
int dn_files_mount_add(struct dn_files *files, uint32_t slot, const struct dn_mount_spec *spec);

/* Begins unmounting: gives -EBUSY if a program has a file open over the ring, unless force. From
 * here on ring calls on the mount wait, until it is reopened or removed. */
int dn_files_mount_close(struct dn_files *files, uint32_t slot, bool force);
void dn_files_mount_reopen(struct dn_files *files, uint32_t slot);

/* Whether any handle is open on it, the kernel's included. */
bool dn_files_mount_in_use(struct dn_files *files, uint32_t slot);

/* Once it is closed and FUSE has stopped: deletes the files that were unlinked while open, and
 * lets go of the layer. The caller then syncs the layer. */
void dn_files_mount_remove(struct dn_files *files, uint32_t slot);

/* Writes a node's path from its mount point, without a call to any layer. Returns whether it has
 * one that fits. */
bool dn_files_name(struct dn_files *files, dn_node_id node, char *path, size_t size);

void dn_files_get_stats(struct dn_files *files, struct dn_files_stats *stats);
