#include "core/cache.h"

#include "core/kernel.h"
#include "core/session.h"

#define HUGE_PAGE_BYTES (2 * DN_MIB)

/* The last map, which a forked child may find to be its own as well. Guarded by the lock. */
static struct dn_cache_map *latest;

static void blot(const void *start, size_t size)
{
	if (start && size)
		dn_kernel_zeros((void *)start, size, PROT_READ);
}

static void retire(struct dn_cache_map *map)
{
	blot(map->view, sizeof(*map->view));
	blot(map->reader.index, map->index_bytes);
	blot(map->reader.data, map->segment_slots * map->segment_bytes);
	blot(map->beacon, sizeof(*map->beacon));
}

void dn_cache_retire(void)
{
	atomic_store(&dn_own.cache, NULL);
	if (latest)
		retire(latest);
	latest = NULL;
}

bool dn_cache_is_current(void)
{
	const struct dn_cache_map *map = atomic_load(&dn_own.cache);

	return map && atomic_load(&map->beacon->epoch) == map->epoch;
}

static const void *map_shared(const void *at, size_t size, int fd)
{
	return dn_kernel_map((void *)at, size, PROT_READ, MAP_SHARED, fd);
}

/* Where address space is limited, names are still cached, and data comes over the ring. */
static void reserve_segments(struct dn_cache_map *map)
{
	const struct dn_page_index *index = map->reader.index;

	/* First, so that we hear of any slots that come after those read below. */
	map->retirements = index->retirements;

	uint32_t slots = (uint32_t)dn_min(index->segment_slots, DN_SEGMENTS_MAX);
	char *room =
		dn_kernel_zeros(NULL, slots * index->segment_bytes + HUGE_PAGE_BYTES, PROT_READ);

	if (!room)
		return;
	map->segment_slots = slots;
	map->segment_bytes = index->segment_bytes;
	map->reader.data = room + -(uintptr_t)room % HUGE_PAGE_BYTES;
	map->reader.hints = dn_session.client.segment->hints;
	dn_pages_init(&map->reader);
}

static struct dn_cache_map *map_new(const int fds[DN_HELLO_FDS])
{
	struct dn_cache_map *map = dn_kernel_zeros(NULL, sizeof(*map), PROT_READ | PROT_WRITE);
	struct stat index = {0};

	if (!map)
		return NULL;
	dn_sys(SYS_fstat, fds[DN_HELLO_FD_PAGE_INDEX], &index);
	map->index_bytes = index.st_size;
	map->beacon = map_shared(NULL, sizeof(*map->beacon), fds[DN_HELLO_FD_BEACON]);
	map->view = map_shared(NULL, sizeof(*map->view), fds[DN_HELLO_FD_VIEW]);
	map->reader.index = map_shared(NULL, map->index_bytes, fds[DN_HELLO_FD_PAGE_INDEX]);
	if (map->beacon && map->view && map->reader.index) {
		dn_kernel_keep_out_of_dumps(map->view, sizeof(*map->view));
		dn_kernel_keep_out_of_dumps(map->reader.index, map->index_bytes);
		reserve_segments(map);
		return map;
	}
	retire(map);
	return NULL;
}

int dn_cache_map(const int fds[DN_HELLO_FDS], uint32_t epoch)
{
	struct stat view = {0};

	dn_sys(SYS_fstat, fds[DN_HELLO_FD_VIEW], &view);
	if (!latest || latest->epoch != epoch || latest->view_ino != view.st_ino) {
		dn_cache_retire();

		struct dn_cache_map *map = map_new(fds);

		if (!map)
			return -ENOMEM;
		map->epoch = epoch;
		map->view_ino = view.st_ino;
		latest = map;
	}
	atomic_store(&dn_own.cache, latest);
	return 0;
}

struct dn_cache_map *dn_cache_renew(void)
{
	if (!dn_try_lock())
		return NULL;
	dn_session_check();

	struct dn_cache_map *map = dn_cache_is_current() ? latest : NULL;

	dn_unlock();
	return map;
}

static const char *segment_at(const struct dn_cache_map *map, uint32_t slot)
{
	return map->reader.data + slot * map->segment_bytes;
}

/* A freed segment's memory returns to the pool only when its last mapping has gone. */
static void drop_freed_segments(struct dn_cache_map *map)
{
	map->retirements = map->reader.index->retirements;
	for (uint32_t slot = 0; slot < map->segment_slots; slot++) {
		uint32_t mapped = map->reader.mapped[slot];

		if (!mapped || mapped == map->reader.index->generations[slot])
			continue;
		map->reader.mapped[slot] = 0;
		blot(segment_at(map, slot), map->segment_bytes);
	}
}

static void map_segment(struct dn_cache_map *map, struct dn_segment_id id, int fd)
{
	if (id.slot >= map->segment_slots || map->reader.mapped[id.slot] == id.generation)
		return;
	map->reader.mapped[id.slot] = 0;
	if (map_shared(segment_at(map, id.slot), map->segment_bytes, fd))
		map->reader.mapped[id.slot] = id.generation;
	else
		blot(segment_at(map, id.slot), map->segment_bytes);
}

static void fetch_segments(struct dn_cache_map *map, uint32_t first)
{
	struct dn_attach_request request = {.kind = DN_ATTACH_SEGMENTS, .segments.first = first};
	struct dn_attach_reply reply;
	int fds[DN_ATTACH_SEGMENTS_MAX];
	size_t count = DN_COUNT(fds);

	if (dn_session_exchange(&request, &reply, fds, &count) < 0)
		return;
	for (size_t i = 0; i < count; i++) {
		if (i < reply.segments.count)
			map_segment(map, reply.segments.ids[i], fds[i]);
		dn_sys(SYS_close, fds[i]);
	}
	dn_kernel_keep_out_of_dumps(map->reader.data, map->segment_slots * map->segment_bytes);
}

/* The cache has grown beyond the addresses that we have for it. Another map takes over all but the
 * segments; whoever still reads by the old one finds none of those mapped. */
static void outgrow(struct dn_cache_map *old)
{
	struct dn_cache_map *map = dn_kernel_zeros(NULL, sizeof(*map), PROT_READ | PROT_WRITE);

	if (!map)
		return;
	map->beacon = old->beacon;
	map->view = old->view;
	map->epoch = old->epoch;
	map->view_ino = old->view_ino;
	map->index_bytes = old->index_bytes;
	map->reader.index = old->reader.index;
	reserve_segments(map);
	if (!map->segment_slots) {
		dn_sys(SYS_munmap, map, sizeof(*map));
		return;
	}
	latest = map;
	atomic_store(&dn_own.cache, map);
	for (uint32_t slot = 0; slot < old->segment_slots; slot++)
		old->reader.mapped[slot] = 0;
	blot(old->reader.data, old->segment_slots * old->segment_bytes);
}

/* Brings the mapped segments up to date, unless another thread is busy. */
static void tend_segments(struct dn_cache_map *map, struct dn_segment_id wanted)
{
	if (!dn_try_lock())
		return;
	if (map == atomic_load(&dn_own.cache)) {
		drop_freed_segments(map);
		if (wanted.generation && wanted.slot < map->segment_slots &&
		    map->reader.mapped[wanted.slot] != wanted.generation)
			fetch_segments(map, wanted.slot);
		if (map->segment_slots && map->reader.index->segment_slots > map->segment_slots &&
		    map == atomic_load(&dn_own.cache))
			outgrow(map);
	}
	dn_unlock();
}

struct dn_cache_map *dn_cache_tend(struct dn_cache_map *map)
{
	tend_segments(map, (struct dn_segment_id){0});
	return atomic_load(&dn_own.cache);
}

static size_t copy_pages(struct dn_cache_map *map, uint64_t key, uint64_t offset, char *buffer,
			 size_t size)
{
	struct dn_segment_id wanted;
	size_t done = dn_pages_copy(&map->reader, key, offset, buffer, size, &wanted);

	for (size_t more = 1; dn_unlikely(done < size) && wanted.generation && more; done += more) {
		tend_segments(map, wanted);
		more = dn_pages_copy(&map->reader, key, offset + done, buffer + done, size - done,
				     &wanted);
	}
	return done;
}

static size_t copy_file(struct dn_cache_map *map, const struct dn_view_file *file, uint64_t offset,
			char *buffer, size_t size)
{
	size_t done = 0;

	while (done < size) {
		uint64_t at = offset + done;
		uint64_t key = dn_view_key(map->view, file, at);
		size_t part = size - done;

		/* In a file that is partly copied up, each block has a key of its own. */
		if (file->base_key)
			part = dn_min(part, DN_BLOCK_BYTES - at % DN_BLOCK_BYTES);

		size_t copied = key ? copy_pages(map, key, at, buffer + done, part) : 0;

		done += copied;
		if (copied < part)
			break;
	}
	return done;
}

size_t dn_cache_read(dn_node_id node, uint64_t offset, char *buffer, size_t size, bool *complete)
{
	struct dn_cache_map *map = dn_cache_get();
	struct dn_view_file file;

	*complete = false;
	if (!map || !map->segment_slots || !dn_cache_file(map, node, &file) ||
	    file.info.flags & DN_NODE_KERNEL_DATA)
		return 0;
	size = dn_min(size, file.info.attr.size - dn_min(offset, file.info.attr.size));

	size_t done = copy_file(map, &file, offset, buffer, size);

	/* Pages fetched after a recall may be of a file that has changed, or shrunk. The check of
	 * the blocks' versions has ordered the copy before this. */
	if (file.info.flags & DN_NODE_LEASED &&
	    !dn_page_lease_stands(map->reader.geometry.leases, file.key)) {
		__builtin_memset(buffer, 0, done);
		return 0;
	}
	*complete = done == size;
	return done;
}
