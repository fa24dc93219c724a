/* Opening and closing the table. */
#include "service/files/files.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>

#include "common/cleanup.h"
#include "common/heap.h"
#include "service/files/absences.h"
#include "service/files/handles.h"
#include "service/files/listing.h"
#include "service/files/nodes.h"
#include "service/files/vet.h"

#define KEPT_NAME "files"
#define NODES_BYTES (DN_NODES_MAX * sizeof(struct dn_vnode))

static int kept_create(struct dn_region *region, struct dn_keeper *keeper)
{
	int status =
		dn_region_create(region, "danaus-files", sizeof(struct dn_kept), DN_REGION_KEPT);
	struct dn_kept *kept = region->base;

	if (status)
		return status;
	if (getrandom(&kept->seed, sizeof(kept->seed), 0) < 0 ||
	    getrandom(&kept->tag, sizeof(kept->tag), 0) < 0)
		return -errno;
	kept->version = DN_KEPT_VERSION;
	kept->node_limit = kept->handle_limit = 1;
	return dn_keeper_put(keeper, KEPT_NAME, region->fd);
}

static int kept_open(struct dn_files *files, struct dn_keeper *keeper, struct dn_error *error)
{
	int fd = dn_keeper_get(keeper, KEPT_NAME);
	int status = fd < 0 ? kept_create(&files->region, keeper)
			    : dn_region_open(&files->region, fd, DN_REGION_KEPT);

	if (status)
		return dn_fail(error, status, "cannot map the file table: %s", strerror(-status));
	files->kept = files->region.base;
	if (files->region.size != sizeof(struct dn_kept) || files->kept->version != DN_KEPT_VERSION)
		return dn_fail(error, -EPROTO,
			       "the pool's open files were recorded by another version of Danaus; "
			       "destroy the pool and create it again");

	const char *damaged = fd < 0 ? NULL : dn_kept_vet(files->kept);

	if (damaged)
		return dn_fail(error, -EUCLEAN,
			       "the last service's record of %s is damaged; run `danaus pool stop "
			       "--force`, and start the pool again",
			       damaged);
	return 0;
}

static void locks_init(struct dn_files *files)
{
	pthread_mutex_init(&files->lock, NULL);
	pthread_cond_init(&files->mount_changed, NULL);
	pthread_mutex_init(&files->listing_lock, NULL);
	pthread_mutex_init(&files->replay_lock, NULL);
	pthread_mutex_init(&files->loaders.lock, NULL);
	for (uint32_t slot = 0; slot < DN_MOUNTS_MAX; slot++) {
		struct dn_mount *mount = &files->mounts[slot];

		mount->files = files;
		mount->slot = slot;
		pthread_mutex_init(&mount->rename_lock, NULL);
		pthread_mutex_init(&mount->hidden_lock, NULL);
		pthread_mutex_init(&mount->kernel_lock, NULL);
		pthread_cond_init(&mount->kernel_known, NULL);
	}
	for (uint32_t slot = 0; slot < DN_IDENTITIES_MAX; slot++) {
		files->identities[slot] = (struct dn_identity){
			.files = files, .slot = slot, .kept = &files->kept->identities[slot]};
		pthread_mutex_init(&files->identities[slot].lock, NULL);
	}
}

static int arrays_create(struct dn_files *files)
{
	void *nodes = mmap(NULL, NODES_BYTES, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (nodes == MAP_FAILED)
		return -ENOMEM;
	files->nodes = nodes;
	return dn_slots_init(&files->node_slots, DN_NODES_MAX) ||
			       dn_slots_init(&files->handle_slots, DN_HANDLES_MAX)
		       ? -ENOMEM
		       : 0;
}

int dn_files_open(struct dn_keeper *keeper, struct dn_files **opened, struct dn_error *error)
{
	struct dn_files *files = dn_lines_allocate(sizeof(*files));
	int status = files ? arrays_create(files) : -ENOMEM;

	if (status)
		dn_error_set(error, "no memory for the file table");
	else
		status = kept_open(files, keeper, error);
	if (!status && (status = dn_absences_open(files, keeper)))
		dn_error_set(error, "cannot map the record of absent names: %s", strerror(-status));
	if (!status && (status = dn_arbiter_open(&files->arbiter, &files->kept->claims)))
		dn_error_set(error, "no memory for the table of locks");
	if (!status && (status = dn_backings_open(&files->backings, &files->kept->grants)))
		dn_error_set(error, "no memory for the table of backing files");
	if (status) {
		dn_files_close(files);
		return status;
	}
	locks_init(files);
	dn_nodes_restore(files);
	dn_handles_restore(files);
	*opened = files;
	return 0;
}

static void layers_let_go(struct dn_files *files)
{
	for (uint32_t i = 1; i < files->kept->node_limit; i++) {
		struct dn_vnode *node = &files->nodes[i];

		if (node->holds && node->lower) {
			dn_listing_drop(node);
			DN_NODE_CALL(node, put);
		}
	}
	for (uint32_t slot = 0; slot < DN_MOUNTS_MAX; slot++) {
		struct dn_mount *mount = &files->mounts[slot];

		if (mount->hidden_dir)
			DN_CALL(mount->layer, put, mount->hidden_dir);
		free(mount->path);
	}
}

void dn_files_close(struct dn_files *files)
{
	if (!files)
		return;
	if (files->mounts[0].files)
		layers_let_go(files);
	for (uint32_t slot = 0; slot < DN_IDENTITIES_MAX; slot++)
		dn_region_close(&files->identities[slot].view);
	dn_arbiter_close(&files->arbiter);
	dn_backings_close(&files->backings);
	dn_table_clear(&files->by_ino, NULL, NULL);
	dn_slots_destroy(&files->node_slots);
	dn_slots_destroy(&files->handle_slots);
	if (files->nodes)
		munmap(files->nodes, NODES_BYTES);
	dn_region_close(&files->absences);
	dn_region_close(&files->region);
	free(files);
}
