#include "service/files/backings.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <utlist.h>

#include "common/cleanup.h"
#include "common/log.h"
#include "common/util.h"

/* A larger file is fetched whole only once a second mount wants it: a program may touch little of
 * it, and one mount has nobody to share it with. */
#define EAGER_BYTES (4 * DN_MIB)
#define PIECE_BYTES (256 * DN_KIB)
#define BACKINGS_MAX 4096
#define NO_MOUNT DN_MOUNTS_MAX

struct dn_backing {
	struct dn_link link;
	struct dn_backing *prev, *next;
	uint64_t key;
	uint32_t first_mount; /* that asked for it */
	int fd;		      /* open for reading only; -1 while it holds no memory */
	uint64_t bytes;
	bool filling, recent;
	uint32_t holds; /* by threads, and by grants that are held */
	struct dn_grant *grants;
	struct dn_linkage linkage;
};

struct dn_grant {
	struct dn_backing *backing; /* NULL if it was a dead service's, or its connection is over */
	struct dn_grant *next;
	uint32_t holds;
};

static uint32_t grant_index(const struct dn_backings *backings, const struct dn_grant *grant)
{
	return grant - backings->grants;
}

static struct dn_kept_grant *grant_record(const struct dn_backings *backings,
					  const struct dn_grant *grant)
{
	return &backings->kept->all[grant_index(backings, grant)];
}

static void grant_detach(struct dn_grant *grant)
{
	if (!grant->backing)
		return;
	LL_DELETE(grant->backing->grants, grant);
	grant->backing->holds -= grant->holds > 0;
	grant->backing = NULL;
}

/* The kernel is told first: it counts its ids upwards, so telling it twice does no harm. */
static void grant_revoke(struct dn_backings *backings, struct dn_grant *grant)
{
	struct dn_kept_grant *record = grant_record(backings, grant);
	struct dn_kernel *kernel = backings->kernels[record->mount];

	if (kernel)
		kernel->backing_remove(kernel, record->id);
	record->id = 0;
	grant_detach(grant);
	dn_slots_give(&backings->grant_slots, grant_index(backings, grant));
}

static uint32_t grant_hold(struct dn_backings *backings, struct dn_grant *grant)
{
	if (!grant->holds++ && grant->backing)
		grant->backing->holds++;
	return grant_index(backings, grant);
}

void dn_grant_hold(struct dn_backings *backings, uint32_t grant)
{
	DN_GUARD(&backings->lock);

	grant_hold(backings, &backings->grants[grant]);
}

void dn_grant_put(struct dn_backings *backings, uint32_t index)
{
	DN_GUARD(&backings->lock);
	struct dn_grant *grant = &backings->grants[index];

	if (--grant->holds)
		return;
	if (grant->backing)
		grant->backing->holds--;
	else
		grant_revoke(backings, grant);
}

int32_t dn_grant_id(const struct dn_backings *backings, uint32_t grant)
{
	return backings->kept->all[grant].id;
}

struct dn_linkage dn_grant_linkage(struct dn_backings *backings, uint32_t grant)
{
	DN_GUARD(&backings->lock);
	const struct dn_backing *backing = backings->grants[grant].backing;

	return backing ? backing->linkage : (struct dn_linkage){0};
}

void dn_backings_connect(struct dn_backings *backings, uint32_t mount, struct dn_kernel *kernel)
{
	DN_GUARD(&backings->lock);

	backings->kernels[mount] = kernel && kernel->backing_add ? kernel : NULL;
	for (uint32_t i = 1; i < backings->kept->limit; i++) {
		struct dn_grant *grant = &backings->grants[i];

		if (!backings->kept->all[i].id || backings->kept->all[i].mount != mount)
			continue;
		grant_detach(grant);
		if (!grant->holds)
			grant_revoke(backings, grant);
	}
}

/* A mapping outlives its descriptor, and FUSE hears nothing of it. But it keeps the backing file
 * open, and then the kernel refuses a write lease. */
static bool backing_mapped(const struct dn_backing *backing)
{
	if (backing->fd < 0)
		return false;
	if (fcntl(backing->fd, F_SETLEASE, F_WRLCK) < 0)
		return errno == EAGAIN;
	fcntl(backing->fd, F_SETLEASE, F_UNLCK);
	return false;
}

static void backing_free(struct dn_backings *backings, struct dn_backing *backing)
{
	while (backing->grants)
		grant_revoke(backings, backing->grants);
	if (backing->fd >= 0) {
		close(backing->fd);
		backings->count--;
		backings->bytes -= backing->bytes;
		backings->lender->repay(backings->lender, backing->bytes);
	}
	dn_table_remove(&backings->by_key, &backing->link);
	DL_DELETE(backings->by_age, backing);
	free(backing);
}

static bool backing_idle(const struct dn_backing *backing)
{
	return !backing->holds && !backing_mapped(backing);
}

/* Frees the idle one that was used least recently. Returns false if there is none. */
static bool backing_evict(struct dn_backings *backings, bool for_memory)
{
	struct dn_backing *backing;

	DL_FOREACH(backings->by_age, backing) {
		if ((backing->fd >= 0 || !for_memory) && backing_idle(backing)) {
			backing_free(backings, backing);
			return true;
		}
	}
	return false;
}

static void backings_age(void *context)
{
	struct dn_backings *backings = context;
	struct dn_backing *backing, *next;
	DN_GUARD(&backings->lock);

	DL_FOREACH_SAFE(backings->by_age, backing, next) {
		if (!backing->recent && backing_idle(backing))
			backing_free(backings, backing);
		else
			backing->recent = false;
	}
}

/* Finds or adds the file's entry, as the most recently used. NULL if there is no room. */
static struct dn_backing *backing_use(struct dn_backings *backings, uint64_t key, uint32_t mount)
{
	struct dn_link *link = dn_table_find(&backings->by_key, dn_mix(key));
	struct dn_backing *backing;

	while (link && DN_CONTAINER(link, struct dn_backing, link)->key != key)
		link = dn_table_find_next(link);
	if (link) {
		backing = DN_CONTAINER(link, struct dn_backing, link);
		DL_DELETE(backings->by_age, backing);
	} else {
		if ((backings->by_key.count >= BACKINGS_MAX && !backing_evict(backings, false)) ||
		    !(backing = malloc(sizeof(*backing))))
			return NULL;
		*backing = (struct dn_backing){.key = key, .first_mount = mount, .fd = -1};
		dn_table_insert(&backings->by_key, &backing->link, dn_mix(key));
	}
	backing->recent = true;
	DL_APPEND(backings->by_age, backing);
	return backing;
}

void dn_backings_note_cached(struct dn_backings *backings, uint64_t key, uint64_t size)
{
	DN_GUARD(&backings->lock);
	struct dn_backing *backing =
		size > EAGER_BYTES ? backing_use(backings, key, NO_MOUNT) : NULL;

	if (backing)
		backing->first_mount = NO_MOUNT;
}

static int room_borrow(struct dn_backings *backings, uint64_t bytes)
{
	for (;;) {
		int status = backings->lender->borrow(backings->lender, bytes);
		DN_GUARD(&backings->lock);

		if (status != -ENOSPC || !backing_evict(backings, true))
			return status;
	}
}

static bool bytes_copy(const struct dn_backing_source *source, int fd)
{
	char *piece = malloc(PIECE_BYTES);
	uint64_t done = 0;

	while (piece && done < source->size) {
		ssize_t size = (ssize_t)dn_min(PIECE_BYTES, source->size - done);

		if (source->read(source, piece, size, done) != size ||
		    write(fd, piece, size) != size)
			break;
		done += size;
	}
	free(piece);
	return done == source->size;
}

/* Returns a descriptor that backing_mapped() can ask about, or -1. */
static int copy_make(const struct dn_backing_source *source)
{
	dn_autoclose int writable = memfd_create("danaus-backing", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	char path[32];

	if (writable < 0 || !bytes_copy(source, writable) ||
	    fcntl(writable, F_ADD_SEALS, DN_BACKING_SEALS) < 0)
		return -1;
	snprintf(path, sizeof(path), "/proc/self/fd/%d", writable);

	int fd = open(path, O_RDONLY | O_CLOEXEC);

	/* Whoever opened it during a lease would otherwise kill us with SIGIO. */
	if (fd >= 0)
		fcntl(fd, F_SETSIG, SIGURG);
	return fd;
}

/* Lets go of the lock meanwhile. */
static void backing_fill(struct dn_backings *backings, struct dn_backing *backing,
			 const struct dn_backing_source *source)
{
	uint64_t bytes = dn_round_up(source->size, DN_PAGE_BYTES);
	struct dn_linkage linkage = {0};
	int fd = -1;

	backing->filling = true;
	pthread_mutex_unlock(&backings->lock);
	if (!room_borrow(backings, bytes) && (fd = copy_make(source)) < 0)
		backings->lender->repay(backings->lender, bytes);
	if (fd >= 0)
		linkage = dn_linkage_read(fd);
	pthread_mutex_lock(&backings->lock);
	backing->filling = false;
	pthread_cond_broadcast(&backings->filled);
	if (fd < 0)
		return;
	backing->fd = fd;
	backing->bytes = bytes;
	backing->linkage = linkage;
	backings->count++;
	backings->bytes += bytes;
}

/* Lets go of the lock meanwhile. The caller serves a request of that kernel's, so it lasts. */
static uint32_t grant_make(struct dn_backings *backings, struct dn_backing *backing, uint32_t mount)
{
	struct dn_kernel *kernel = backings->kernels[mount];
	uint32_t index = kernel ? dn_slots_take(&backings->grant_slots) : 0;

	if (!index)
		return 0;
	pthread_mutex_unlock(&backings->lock);

	int32_t id = kernel->backing_add(kernel, backing->fd);

	pthread_mutex_lock(&backings->lock);
	if (id <= 0) {
		/* It refuses us, and would refuse every other file. */
		if (id == -EPERM) {
			dn_log("backing files are refused, so a mount will do without passthrough");
			backings->kernels[mount] = NULL;
		}
		dn_slots_give(&backings->grant_slots, index);
		return 0;
	}

	struct dn_grant *grant = &backings->grants[index];

	backings->kept->limit = dn_max(backings->kept->limit, index + 1);
	backings->kept->all[index].mount = mount;
	backings->kept->all[index].id = id;
	*grant = (struct dn_grant){.backing = backing};
	LL_PREPEND(backing->grants, grant);
	return grant_hold(backings, grant);
}

static uint32_t grant_obtain(struct dn_backings *backings, struct dn_backing *backing,
			     const struct dn_backing_source *source)
{
	struct dn_grant *grant;

	while (backing->filling)
		pthread_cond_wait(&backings->filled, &backings->lock);
	if (backing->fd < 0 &&
	    (source->size <= EAGER_BYTES || backing->first_mount != source->mount))
		backing_fill(backings, backing, source);
	if (backing->fd < 0)
		return 0;
	LL_FOREACH(backing->grants, grant) {
		if (grant_record(backings, grant)->mount == source->mount)
			return grant_hold(backings, grant);
	}
	return grant_make(backings, backing, source->mount);
}

uint32_t dn_backings_grant(struct dn_backings *backings, const struct dn_backing_source *source)
{
	DN_GUARD(&backings->lock);
	struct dn_backing *backing = backings->kernels[source->mount]
					     ? backing_use(backings, source->key, source->mount)
					     : NULL;

	if (!backing)
		return 0;
	backing->holds++;

	uint32_t grant = grant_obtain(backings, backing, source);

	backing->holds--;
	return grant;
}

void dn_backings_measure(struct dn_backings *backings, uint64_t *count, uint64_t *bytes)
{
	DN_GUARD(&backings->lock);

	*count = backings->count;
	*bytes = backings->bytes;
}

int dn_backings_open(struct dn_backings *backings, struct dn_kept_grants *kept)
{
	pthread_mutex_init(&backings->lock, NULL);
	pthread_cond_init(&backings->filled, NULL);
	backings->kept = kept;
	backings->grants = calloc(DN_GRANTS_MAX, sizeof(*backings->grants));
	if (!backings->grants || dn_slots_init(&backings->grant_slots, DN_GRANTS_MAX))
		return -ENOMEM;
	for (uint32_t i = 1; i < kept->limit; i++) {
		if (kept->all[i].id)
			dn_slots_mark(&backings->grant_slots, i);
	}
	return 0;
}

void dn_backings_enable(struct dn_backings *backings, struct dn_lender *lender)
{
	backings->lender = lender;
	lender->watch(lender, backings_age, backings);
}

void dn_backings_close(struct dn_backings *backings)
{
	struct dn_backing *backing, *next;

	if (backings->lender) {
		backings->lender->watch(backings->lender, NULL, NULL);
		DL_FOREACH_SAFE(backings->by_age, backing, next) {
			backing->grants = NULL; /* their records stay */
			backing_free(backings, backing);
		}
	}
	dn_table_clear(&backings->by_key, NULL, NULL);
	dn_slots_destroy(&backings->grant_slots);
	free(backings->grants);
}
