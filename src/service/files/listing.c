/* An entry's offset is a hash of its name, so reading a directory needs no state: a reader can
 * resume in any later listing, across changes and restarts, and meets each lasting entry once.
 *
 * A directory remembers its newest listing. That is at least as new as the start of any reader who
 * is midway, so it serves them even when it is out of date. */
#include "service/files/listing.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <utlist.h>

#include "common/cleanup.h"
#include "service/files/handles.h"
#include "service/files/hidden.h"
#include "service/files/nodes.h"
#include "service/files/publish.h"
#include "service/files/sharing.h"

#define REMEMBERED_BYTES_MAX (16 * DN_MIB)

/* One allocation: this, then the entries that starts[] points to, packed. */
struct dn_listing {
	struct dn_listing *prev, *next; /* guarded by listing_lock, as are the next three */
	struct dn_vnode *dir;
	uint32_t references;
	bool outdated;
	size_t count, bytes;
	size_t starts[]; /* count + 1 */
};

/* Entries as they arrive, packed but unsorted. */
struct gathering {
	struct dn_vnode *dir;
	char *entries;
	size_t count, bytes, room;
};

static int gather(struct gathering *all, const char *name, uint64_t ino, uint32_t type,
		  uint64_t offset)
{
	size_t size = dn_round_up(offsetof(struct dn_dirent, name) + strlen(name) + 1, 8);

	if (all->bytes + size > all->room) {
		char *larger = realloc(all->entries, all->room = all->room * 2 + 4096);

		if (!larger)
			return -ENOMEM;
		all->entries = larger;
	}

	struct dn_dirent *entry = memset(all->entries + all->bytes, 0, size);

	entry->ino = ino;
	entry->offset = offset;
	entry->size = size;
	entry->type = IFTODT(type);
	strcpy(entry->name, name);
	all->bytes += size;
	all->count++;
	return 0;
}

static int gather_entry(void *context, const char *name, uint64_t ino, uint32_t type)
{
	struct gathering *all = context;
	uint64_t hash = dn_hash_name(all->dir->mount->files->kept->seed, name);

	if (dn_name_reserved(all->dir, name))
		return 0;
	return gather(all, name, ino, type, (hash >> 2) + DN_LISTING_DOTS + 1);
}

static int by_offset(const void *a, const void *b, void *entries)
{
	const struct dn_dirent *first = (void *)((char *)entries + *(const size_t *)a);
	const struct dn_dirent *second = (void *)((char *)entries + *(const size_t *)b);

	return (first->offset > second->offset) - (first->offset < second->offset);
}

static char *entries_of(const struct dn_listing *listing)
{
	return (char *)&listing->starts[listing->count + 1];
}

static size_t footprint(size_t count, size_t bytes)
{
	return sizeof(struct dn_listing) + (count + 1) * sizeof(size_t) + bytes;
}

static struct dn_listing *sort(const struct gathering *all)
{
	struct dn_listing *listing = malloc(footprint(all->count, all->bytes));
	size_t at = 0;

	if (!listing)
		return NULL;
	*listing = (struct dn_listing){.references = 1, .count = all->count, .bytes = all->bytes};
	for (size_t i = 0; i < all->count; i++) {
		listing->starts[i] = at;
		at += ((struct dn_dirent *)(all->entries + at))->size;
	}
	qsort_r(listing->starts, all->count, sizeof(size_t), by_offset, all->entries);
	at = 0;
	for (size_t i = 0; i < all->count; i++) {
		const struct dn_dirent *entry = (void *)(all->entries + listing->starts[i]);

		memcpy(entries_of(listing) + at, entry, entry->size);
		listing->starts[i] = at;
		at += entry->size;
	}
	listing->starts[all->count] = at;
	return listing;
}

int dn_listing_read(struct dn_vnode *dir, struct dn_listing **listing)
{
	dn_autoput struct dn_vnode *parent = dn_node_parent(dir, NULL);
	struct gathering all = {.dir = dir};
	int status = gather(&all, ".", dir->kept->ino, S_IFDIR, 1);

	if (!status)
		status = gather(&all, "..", (parent ? parent : dir)->kept->ino, S_IFDIR, 2);
	if (!status)
		status = DN_NODE_CALL(dir, list, gather_entry, &all);
	if (!status && !(*listing = sort(&all)))
		status = -ENOMEM;
	free(all.entries);
	return status;
}

size_t dn_listing_count(const struct dn_listing *listing)
{
	return listing->count;
}

const struct dn_dirent *dn_listing_entry(const struct dn_listing *listing, size_t index)
{
	return (const struct dn_dirent *)(entries_of(listing) + listing->starts[index]);
}

static void unreference(struct dn_listing *listing)
{
	if (!--listing->references)
		free(listing);
}

static void forget(struct dn_files *files, struct dn_listing *listing)
{
	if (!listing)
		return;
	listing->dir->listing = NULL;
	DL_DELETE(files->listings, listing);
	files->listing_bytes -= footprint(listing->count, listing->bytes);
	unreference(listing);
}

static void remember(struct dn_vnode *dir, struct dn_listing *listing)
{
	struct dn_files *files = dir->mount->files;
	DN_GUARD(&files->listing_lock);

	forget(files, dir->listing);
	/* The newest is not counted, so that one huge directory does not crowd out another. */
	// NOLINTNEXTLINE(clang-analyzer-unix.Malloc): forget() unlinks what it frees
	while (files->listing_bytes > REMEMBERED_BYTES_MAX && files->listings &&
	       files->listings->next)
		forget(files, files->listings);
	listing->dir = dir;
	listing->references++;
	listing->outdated = !dir->mount->layer->stable;
	dir->listing = listing;
	DL_APPEND(files->listings, listing);
	files->listing_bytes += footprint(listing->count, listing->bytes);
}

static struct dn_listing *recall(struct dn_vnode *dir, bool midway, bool *current)
{
	struct dn_files *files = dir->mount->files;
	DN_GUARD(&files->listing_lock);
	struct dn_listing *listing = dir->listing;

	if (!listing || (listing->outdated && !midway))
		return NULL;
	*current = !listing->outdated;
	listing->references++;
	DL_DELETE(files->listings, listing);
	DL_APPEND(files->listings, listing);
	return listing;
}

void dn_listing_outdate(struct dn_vnode *dir)
{
	DN_GUARD(&dir->mount->files->listing_lock);

	if (dir->listing)
		dir->listing->outdated = true;
}

void dn_listing_drop(struct dn_vnode *dir)
{
	DN_GUARD(&dir->mount->files->listing_lock);

	forget(dir->mount->files, dir->listing);
}

static ssize_t copy_after(const struct dn_listing *listing, uint64_t offset, void *entries,
			  size_t size)
{
	size_t first = 0, end = listing->count;

	while (first < end) {
		size_t middle = (first + end) / 2;

		if (dn_listing_entry(listing, middle)->offset <= offset)
			first = middle + 1;
		else
			end = middle;
	}
	while (end < listing->count && listing->starts[end + 1] - listing->starts[first] <= size)
		end++;
	if (end == first)
		return first == listing->count ? 0 : -EINVAL;
	size = listing->starts[end] - listing->starts[first];
	memcpy(entries, dn_listing_entry(listing, first), size);
	return (ssize_t)size;
}

ssize_t dn_call_readdir(struct dn_call *call, struct dn_file_ref file, uint64_t offset,
			void *entries, size_t size)
{
	dn_autoput struct dn_vnode *dir = NULL;
	ssize_t result = dn_file_get(call, file, DN_MAY_READ, &dir, NULL);
	bool current = true;

	if (result)
		return result;
	if (!S_ISDIR(dir->kept->type))
		return -ENOTDIR;

	DN_SHARE(dir);

	if (dir->kept->fate != DN_NODE_LINKED)
		return -ENOENT;
	if (call->identity && dn_sharing_kernel_reads(dir))
		return DN_HAND_OVER;

	struct dn_listing *listing = recall(dir, offset, &current);

	if (!listing) {
		if ((result = dn_listing_read(dir, &listing)))
			return result;
		remember(dir, listing);
	}
	result = copy_after(listing, offset, entries, size);
	if (current && !offset && !dn_publish(call, dir, 0, NULL))
		dn_publish_blob(call, dir, entries_of(listing), listing->bytes);

	DN_GUARD(&call->files->listing_lock);

	unreference(listing);
	return result;
}
