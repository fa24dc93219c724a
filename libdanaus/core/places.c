/* Keeping the map of places up to date. */
#include "core/places.h"

#include <poll.h>
#include <string.h>

#include "core/cache.h"
#include "core/host.h"
#include "core/kernel.h"
#include "core/private.h"
#include "core/session.h"

/* The low bit of the generation chooses the map that is in use; the other is surveyed into. */
static struct dn_places maps[2];
static _Atomic uint32_t current_generation;

/* What the service's list was, when the map was made. */
static _Atomic(struct dn_cache_map *) surveyed_cache;
static _Atomic uint32_t surveyed_version;
static _Atomic bool survey_holds;

/* A clock that can be read without the kernel or the C library. */
#if defined(__x86_64__)
static uint64_t ticks_now(void)
{
	return __builtin_ia32_rdtsc();
}

static uint64_t ticks_per_moment(void)
{
	return 1 << 28;
}
#else
static uint64_t ticks_now(void)
{
	uint64_t ticks;

	__asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
	return ticks;
}

static uint64_t ticks_per_moment(void)
{
	uint64_t hertz;

	__asm__("mrs %0, cntfrq_el0" : "=r"(hertz));
	return hertz / 10;
}
#endif

static bool same_maps(const struct dn_places *a, const struct dn_places *b)
{
	return a->count == b->count && a->cover_count == b->cover_count &&
	       a->text_size == b->text_size && !memcmp(a->text, b->text, a->text_size) &&
	       !memcmp(a->places, b->places, a->count * sizeof(*a->places)) &&
	       !memcmp(a->covers, b->covers, a->cover_count * sizeof(*a->covers));
}

static bool service_list_moved(struct dn_cache_map *cache)
{
	return cache &&
	       (cache != surveyed_cache || cache->view->mounts_version != surveyed_version);
}

static void survey(bool kernel_list_holds)
{
	struct dn_cache_map *cache = dn_cache_get();
	uint32_t version = cache ? cache->view->mounts_version : 0;
	uint32_t next = current_generation + 1;

	survey_holds = true;
	if (!dn_places_survey(&maps[next & 1], kernel_list_holds))
		survey_holds = false;
	/* Otherwise a mount without FUSE would give way to the bare directory beneath it. */
	if (!survey_holds && dn_host.is_linked && !maps[next & 1].count)
		return;
	if (!same_maps(&maps[0], &maps[1]))
		current_generation = next;
	surveyed_cache = cache;
	surveyed_version = version;
}

static bool kernel_list_moved(void)
{
	struct pollfd watch = {.fd = dn_private_verify(DN_PRIVATE_MOUNTINFO), .events = POLLPRI};
	struct timespec now = {0};

	return watch.fd < 0 || dn_sys(SYS_ppoll, &watch, 1, &now) != 0;
}

/* Renaming or closing off a directory that leads to a mount point raises no event. */
static bool places_moved(const struct dn_places *map)
{
	for (uint32_t i = 0; i < map->count; i++) {
		const struct dn_place *place = &map->places[i];
		const char *path = dn_place_path(map, place);
		struct statx found;

		if (place->root && !place->is_nested && *path && dn_mount_has_fuse(&place->mount) &&
		    (dn_kernel_identify(AT_FDCWD, path, &found) < 0 ||
		     found.stx_mnt_id != place->mount.id))
			return true;
	}
	return false;
}

static bool is_due(void)
{
	/* Unsigned, so that a clock that has gone back counts as well. */
	return atomic_load(&dn_own.mounts_good_until) - ticks_now() > 2 * ticks_per_moment();
}

static void refresh(void)
{
	dn_lock();
	if (is_due() || service_list_moved(dn_cache_get())) {
		uint64_t doubted = dn_own.mounts_good_until;

		dn_host_review();
		/* Mounts without FUSE are known to the service alone. */
		if (dn_host.is_linked)
			dn_session_attach();
		if (!survey_holds || dn_cache_get() != surveyed_cache ||
		    service_list_moved(dn_cache_get()) || kernel_list_moved() ||
		    places_moved(&maps[current_generation & 1]))
			survey(false);
		/* This fails if somebody has doubted the map since we began. */
		atomic_compare_exchange_strong(&dn_own.mounts_good_until, &doubted,
					       ticks_now() + ticks_per_moment());
	}
	dn_unlock();
}

const struct dn_places *dn_places_get(uint32_t *generation)
{
	if (dn_unlikely(is_due() || service_list_moved(dn_cache_get())))
		refresh();
	*generation = current_generation;
	return &maps[*generation & 1];
}

bool dn_places_held(uint32_t generation)
{
	/* A map is rewritten only after the generation has moved on from it; without the fence we
	 * could read the new contents, and yet the old generation. */
	atomic_thread_fence(memory_order_acquire);
	return current_generation == generation;
}

void dn_places_resolve(void)
{
	dn_lock();
	if (dn_host_may_attach() && dn_session_attach() == 0) {
		survey(survey_holds && !kernel_list_moved());
	} else {
		/* Nothing is ours for a moment. */
		struct dn_places *next = &maps[(current_generation + 1) & 1];

		next->count = next->cover_count = next->text_size = 0;
		current_generation++;
		survey_holds = false;
	}
	dn_unlock();
}

void dn_places_doubt(void)
{
	uint64_t until = atomic_load(&dn_own.mounts_good_until);

	/* A time long past, and each time another, for refresh() to tell them apart. */
	atomic_store(&dn_own.mounts_good_until, (until + 1) % 1024);
}

void dn_places_forget(void)
{
	survey_holds = false;
	dn_places_doubt();
}

const struct dn_place *dn_places_find(const struct dn_places *map, uint32_t mount_id)
{
	for (uint32_t i = 0; i < map->count; i++)
		if (map->places[i].mount.id == mount_id)
			return &map->places[i];
	return NULL;
}
