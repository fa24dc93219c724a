/* Records are guarded by the table's lock. Whatever a death leaves in one is safe: a grant is
 * stored before the kernel hears of it. */
#include "service/files/absences.h"

#include "common/cleanup.h"
#include "common/clock.h"

/* When its place is wanted, a grant this old gives way. The kernel would still hold that name only
 * if a runnable thread had stood for so long between our reply and its return. */
#define GRANT_LIFE_NS (600 * DN_NS_PER_S)

/* Another layout needs another name. */
#define KEPT_NAME "absences"
#define KEPT_BYTES (sizeof(struct record) * SETS * WAYS)

enum {
	SETS = 1024,
	WAYS = 8,
};

struct record {
	_Atomic uint64_t key;	     /* a hash of the directory's id and the name; 0 if free */
	_Atomic uint64_t granted_ns; /* 0 if the kernel has missed it only once */
};

int dn_absences_open(struct dn_files *files, struct dn_keeper *keeper)
{
	struct dn_region *region = &files->absences;
	int fd = dn_keeper_get(keeper, KEPT_NAME);

	if (fd >= 0)
		return dn_region_open(region, fd, DN_REGION_KEPT)
			       ?: (region->size == KEPT_BYTES ? 0 : -EPROTO);
	return dn_region_create(region, "danaus-absences", KEPT_BYTES, DN_REGION_KEPT)
		       ?: dn_keeper_put(keeper, KEPT_NAME, region->fd);
}

static uint64_t key_of(const struct dn_vnode *dir, const char *name)
{
	return dn_hash_name(dir->mount->files->kept->seed ^ dn_mix(dir->id), name) | 1;
}

static struct record *ways_of(const struct dn_vnode *dir, uint64_t key)
{
	return (struct record *)dir->mount->files->absences.base + (key >> 32) % SETS * WAYS;
}

static struct record *record_find(const struct dn_vnode *dir, uint64_t key)
{
	struct record *ways = ways_of(dir, key);

	for (int way = 0; way < WAYS; way++)
		if (ways[way].key == key)
			return &ways[way];
	return NULL;
}

/* A free record; or else any that is not a live grant, so that no two names keep displacing each
 * other; or NULL. */
static struct record *record_claim(const struct dn_vnode *dir, uint64_t key, uint64_t now)
{
	struct record *ways = ways_of(dir, key), *found = NULL;

	for (uint64_t step = 0, first = dn_mix(now); step < WAYS; step++) {
		struct record *record = &ways[(first + step) % WAYS];

		if (!record->key)
			return record;
		if (!record->granted_ns || now - record->granted_ns > GRANT_LIFE_NS)
			found = record;
	}
	return found;
}

bool dn_absence_grant(struct dn_vnode *dir, const char *name)
{
	if (!dir->mount->layer->stable || dn_mount_read_only(dir->mount))
		return dir->mount->layer->stable;

	DN_GUARD(&dir->mount->files->lock);
	uint64_t key = key_of(dir, name), now = dn_monotonic_ns();
	struct record *record = record_find(dir, key);

	dir->has_absences = true;
	if (record) {
		record->granted_ns = now;
		return true;
	}
	if ((record = record_claim(dir, key, now))) {
		record->granted_ns = 0;
		record->key = key;
	}
	return false;
}

bool dn_absence_is_granted(struct dn_vnode *dir, const char *name)
{
	if (!dir->has_absences)
		return false;

	DN_GUARD(&dir->mount->files->lock);
	const struct record *record = record_find(dir, key_of(dir, name));

	return record && record->granted_ns;
}

void dn_absence_end(struct dn_vnode *dir, const char *name)
{
	if (!dir->has_absences)
		return;

	DN_GUARD(&dir->mount->files->lock);
	struct record *record = record_find(dir, key_of(dir, name));

	if (record)
		record->key = 0;
}
