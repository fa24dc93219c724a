/* Making a map of places: the kernel's list of mounts, matched by device with the service's.
 *
 * A mount that is left out is merely slower. A cover that is left out would be wrong, so a map that
 * has no room for one is given up whole.
 */
#include <string.h>
#include <sys/vfs.h>

#include "core/host.h"
#include "core/kernel.h"
#include "core/mountinfo.h"
#include "core/nodes.h"
#include "core/places.h"
#include "core/private.h"
#include "core/session.h"

/* Address space only: a host with thousands of mounts touches a little of it. */
enum {
	TEXT_BYTES = 4 << 20,
	ENTRIES_MAX = 1 << 15,
};

struct kernel_list {
	size_t count;
	struct dn_mountinfo entries[ENTRIES_MAX];
	char text[TEXT_BYTES];
};

struct service_list {
	long count;
	const char *entries; /* in a ring buffer */
};

static int open_mountinfo(void)
{
	int fd = dn_private_verify(DN_PRIVATE_MOUNTINFO);

	if (fd >= 0)
		return fd;
	fd = (int)dn_sys(SYS_openat, AT_FDCWD, "/proc/self/mountinfo", O_RDONLY | O_CLOEXEC);
	return dn_private_adopt(DN_PRIVATE_MOUNTINFO, fd);
}

static bool read_kernel_list(struct kernel_list *list)
{
	int fd = open_mountinfo();
	size_t size = 0;
	long got = fd;

	while (got >= 0 &&
	       (got = dn_sys(SYS_pread64, fd, list->text + size, TEXT_BYTES - 1 - size, size)) > 0)
		size += got;
	if (got < 0 || size == TEXT_BYTES - 1)
		return false;
	list->text[size] = 0;
	list->count = 0;
	for (char *text = list->text; dn_mountinfo_next(&text, &list->entries[list->count]);)
		if (++list->count == ENTRIES_MAX)
			return false;
	return true;
}

/* Steps through the list, from NULL and to NULL. */
static const struct dn_mount_entry *next_entry(const struct service_list *list,
					       const struct dn_mount_entry *entry, long *index)
{
	size_t at = entry ? (const char *)entry - list->entries + entry->size : 0;

	if ((*index)++ >= list->count || at + sizeof(*entry) >= DN_PAYLOAD_BYTES)
		return NULL;
	return (const struct dn_mount_entry *)(list->entries + at);
}

static const struct dn_mount_entry *find_device(const struct service_list *list,
						const struct dn_mount *mount)
{
	const struct dn_mount_entry *entry = NULL;

	for (long index = 0; (entry = next_entry(list, entry, &index));)
		if (!(entry->flags & DN_MOUNT_NO_FUSE) && entry->dev_major == mount->dev_major &&
		    entry->dev_minor == mount->dev_minor)
			break;
	return entry;
}

/* The directory that the first length bytes of a canonical path lead to, or 0. */
static dn_node_id descend(dn_node_id dir, const char *path, size_t length)
{
	for (const char *end = path + length; path < end;) {
		const char *stop = strchrnul(++path, '/');
		struct dn_found found = {0};

		if (stop == path && !*stop)
			break;
		if (stop == path || dn_node_lookup(dir, path, stop - path, &found) < 0 ||
		    found.type != S_IFDIR)
			return 0;
		dir = found.node;
		path = stop;
	}
	return dir;
}

static bool add_text(struct dn_places *map, const char *text, uint32_t *at)
{
	size_t size = strlen(text) + 1;

	if (map->text_size + size >= DN_PLACES_TEXT_BYTES)
		return false;
	memcpy(map->text + map->text_size, text, size);
	*at = map->text_size;
	map->text_size += size;
	return true;
}

static void add_place(struct dn_places *map, struct dn_place place, const char *path)
{
	map->initials |= *path ? dn_initial_bit(path + 1) : UINT64_MAX;
	if (map->count < DN_PLACES_MAX && add_text(map, path, &place.path_at))
		map->places[map->count++] = place;
}

static void add_kernel_mount(struct dn_places *map, const struct dn_mountinfo *seen,
			     const struct dn_mount_entry *entry)
{
	struct dn_place place = {.mount = seen->mount, .is_whole = !seen->root[1]};
	struct statx found;

	/* This also leaves out a mount that is hidden beneath another, or that we may not reach. */
	if (dn_kernel_identify(AT_FDCWD, *seen->path ? seen->path : "/", &found) < 0 ||
	    !(found.stx_mask & STATX_MNT_ID) || found.stx_mnt_id != seen->mount.id ||
	    !S_ISDIR(found.stx_mode))
		return;
	/* That the kernel lets us in shows the service that it may. */
	if (entry->flags & DN_MOUNT_UNPROVEN &&
	    dn_sys(SYS_statfs, *seen->path ? seen->path : "/", &(struct statfs){0}) < 0)
		return;
	place.statx_attributes = found.stx_attributes_mask;
	place.root = descend(entry->root, seen->root, strlen(seen->root));
	if (entry->flags & DN_MOUNT_READ_ONLY)
		place.mount.options |= ST_RDONLY;
	if (place.root)
		add_place(map, place, seen->path);
}

static void add_mounts_without_fuse(struct dn_places *map, const struct service_list *list)
{
	const struct dn_mount_entry *entry = NULL;

	for (long index = 0; (entry = next_entry(list, entry, &index));) {
		struct dn_place place = {
			.mount = {DN_MOUNT_ID_NO_FUSE | entry->slot,
				  entry->flags & DN_MOUNT_READ_ONLY ? ST_RDONLY : 0,
				  entry->dev_major, entry->dev_minor},
			.root = entry->root,
			.is_whole = true,
		};

		if (entry->flags & DN_MOUNT_NO_FUSE && entry->path[0] == '/')
			add_place(map, place, entry->path + !entry->path[1]);
	}
}

static int16_t enter_by_cover(struct dn_places *map, const char *path)
{
	for (uint32_t i = 0; i < map->count; i++) {
		if (!strcmp(dn_place_path(map, &map->places[i]), path)) {
			map->places[i].is_nested = true;
			return (int16_t)i;
		}
	}
	return -1;
}

static bool add_cover(struct dn_places *map, struct dn_place *place, const char *path)
{
	const char *outer = dn_place_path(map, place);
	size_t skip = strlen(outer);

	/* The place was renamed while we read. */
	if (strncmp(path, outer, skip))
		return false;
	/* A mount over the process's root does not change where its paths begin. */
	if (!path[skip])
		return true;

	const char *name = strrchr(path, '/') + 1;
	struct dn_cover cover = {.place = (uint16_t)(place - map->places), .by = -1};

	if (!*name || map->cover_count == DN_COVERS_MAX || !add_text(map, name, &cover.name_at))
		return false;
	cover.dir = descend(place->root, path + skip, name - 1 - (path + skip));
	if (cover.dir)
		cover.by = enter_by_cover(map, path);
	place->cover_bits |= dn_cover_bit(name, strlen(name));
	map->covers[map->cover_count++] = cover;
	return true;
}

static bool match_lists(struct dn_places *map, const struct kernel_list *kernel,
			const struct service_list *service)
{
	const struct dn_mountinfo *end = kernel->entries + kernel->count;

	for (const struct dn_mountinfo *seen = kernel->entries; seen < end; seen++) {
		const struct dn_mount_entry *entry = seen->is_fuse && !seen->is_exotic
							     ? find_device(service, &seen->mount)
							     : NULL;

		if (entry)
			add_kernel_mount(map, seen, entry);
	}
	for (const struct dn_mountinfo *seen = kernel->entries; seen < end; seen++) {
		const struct dn_place *parent = dn_places_find(map, seen->parent_id);

		if (parent && !add_cover(map, &map->places[parent - map->places], seen->path))
			return false;
	}
	return true;
}

static bool survey_attached(struct dn_places *map, const struct kernel_list *kernel)
{
	struct dn_ring_call call;

	if (dn_call_begin(&call) < 0)
		return false;
	call.request.op = DN_OP_MOUNTS;

	struct service_list service = {dn_call_send(&call), call.payload};

	if (!match_lists(map, kernel, &service))
		map->count = map->cover_count = map->text_size = 0;
	if (dn_host.is_linked)
		add_mounts_without_fuse(map, &service);
	dn_call_end(&call);
	return service.count >= 0;
}

/* Any FUSE mount may be the pool's. A process that never enters one never attaches. */
static bool survey_detached(struct dn_places *map, const struct kernel_list *kernel)
{
	if (dn_host.is_linked && !dn_session_is_refused())
		return false;
	for (size_t i = 0; i < kernel->count; i++) {
		const struct dn_mountinfo *seen = &kernel->entries[i];
		struct dn_place place = {.mount = seen->mount, .is_whole = !seen->root[1]};

		if (seen->is_fuse && add_text(map, seen->root, &place.root_at))
			add_place(map, place, seen->path);
	}
	return true;
}

static bool reread(struct kernel_list **list)
{
	if (!*list && (*list = dn_kernel_zeros(NULL, sizeof(**list), PROT_READ | PROT_WRITE)))
		/* Or the first touch might clear a huge page. */
		dn_sys(SYS_madvise, *list, sizeof(**list), MADV_NOHUGEPAGE);
	if (!*list || read_kernel_list(*list))
		return *list;
	(*list)->count = 0;
	return false;
}

bool dn_places_survey(struct dn_places *map, bool kernel_list_holds)
{
	/* Kept, because the kernel takes longer to write it than we do to attach. */
	static struct kernel_list *kernel;
	bool whole = (kernel && kernel_list_holds) || reread(&kernel);

	map->count = map->cover_count = map->text_size = 0;
	if (!kernel)
		return false;
	if (dn_session_is_attached() && survey_attached(map, kernel))
		return whole;
	if (dn_session_is_attached() && !dn_session_is_refused())
		return false;
	map->count = map->cover_count = map->text_size = 0;
	return survey_detached(map, kernel) && whole;
}
