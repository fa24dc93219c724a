/* Keeping plans by user and key, and making those that are missing.
 *
 * An image is copied once and the copy is used. One is planned at a time, which bounds the memory
 * that clients can tie up, and lets a crowd of new processes share the first one's result. Lookups
 * never wait for that. The least recently used plans are dropped, and made again when asked for.
 */
#include "patch/planner.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <utlist.h>

#include "common/cleanup.h"
#include "common/table.h"
#include "common/util.h"
#include "patch/excerpt.h"
#include "patch/library.h"

enum {
	LIBRARIES_MAX = 64, /* each holds a descriptor */
	VERDICTS_MAX = 16384,
};

struct name {
	uint64_t uid;
	struct dn_plan_key key;
};

struct entry {
	struct dn_link link;
	struct entry *prev, *next;
	struct name name;
	int fd; /* a library's plan, or -1 for a verdict on objects */
	bool makes_calls;
};

struct shelf {
	struct entry *entries; /* the least recently used first */
	unsigned room;
};

struct dn_planner {
	pthread_mutex_t planning; /* taken before lock */
	pthread_mutex_t lock;	  /* guards the table and both shelves */
	struct dn_table table;
	struct shelf libraries;
	struct shelf verdicts;
	int verdict_fds[2]; /* the plans that say no and yes */
};

/* Returns a sealed memfd, or -errno. */
static int publish(const struct dn_plan *plan)
{
	size_t size = sizeof(*plan) + plan->site_count * sizeof(plan->sites[0]);
	dn_autoclose int fd = memfd_create("danaus-plan", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd < 0)
		return -errno;

	ssize_t written = pwrite(fd, plan, size, 0);

	if (written != (ssize_t)size)
		return written < 0 ? -errno : -ENOSPC;
	if (fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
		return -errno;
	return dn_take_fd(&fd);
}

struct dn_planner *dn_planner_create(void)
{
	struct dn_planner *planner = malloc(sizeof(*planner));

	if (!planner)
		return NULL;
	*planner = (struct dn_planner){
		.planning = PTHREAD_MUTEX_INITIALIZER,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.libraries.room = LIBRARIES_MAX,
		.verdicts.room = VERDICTS_MAX,
		.verdict_fds = {publish(&(struct dn_plan){.makes_calls = false}),
				publish(&(struct dn_plan){.makes_calls = true})},
	};
	if (planner->verdict_fds[false] < 0 || planner->verdict_fds[true] < 0) {
		dn_planner_destroy(planner);
		return NULL;
	}
	return planner;
}

static void release(struct dn_link *link, void *context)
{
	struct entry *entry = DN_CONTAINER(link, struct entry, link);

	(void)context;
	dn_close_at(&entry->fd);
	free(entry);
}

void dn_planner_destroy(struct dn_planner *planner)
{
	if (!planner)
		return;
	dn_table_clear(&planner->table, release, NULL);
	dn_close_at(&planner->verdict_fds[false]);
	dn_close_at(&planner->verdict_fds[true]);
	free(planner);
}

static uint64_t hash_name(const struct name *name)
{
	uint64_t hash = name->uid;

	for (size_t i = 0; i < DN_COUNT(name->key.id); i++)
		hash = dn_mix(hash ^ name->key.id[i]);
	return hash;
}

static struct shelf *shelf_for(struct dn_planner *planner, const struct name *name)
{
	return name->key.kind == DN_PLAN_LIBRARY ? &planner->libraries : &planner->verdicts;
}

/* Under lock. Counts as a use. */
static struct entry *find(struct dn_planner *planner, const struct name *name)
{
	struct shelf *shelf = shelf_for(planner, name);

	for (struct dn_link *link = dn_table_find(&planner->table, hash_name(name)); link;
	     link = dn_table_find_next(link)) {
		struct entry *entry = DN_CONTAINER(link, struct entry, link);

		if (memcmp(&entry->name, name, sizeof(*name)) != 0)
			continue;
		DL_DELETE(shelf->entries, entry);
		DL_APPEND(shelf->entries, entry);
		return entry;
	}
	return NULL;
}

static int look_up(struct dn_planner *planner, const struct name *name)
{
	DN_GUARD(&planner->lock);
	const struct entry *entry = find(planner, name);

	if (!entry)
		return -ENOENT;

	int kept = entry->fd >= 0 ? entry->fd : planner->verdict_fds[entry->makes_calls];
	int fd = fcntl(kept, F_DUPFD_CLOEXEC, 0);

	return fd < 0 ? -errno : fd;
}

static void keep(struct dn_planner *planner, struct entry *entry)
{
	DN_GUARD(&planner->lock);
	struct shelf *shelf = shelf_for(planner, &entry->name);
	struct entry *oldest = shelf->entries;

	DL_APPEND(shelf->entries, entry);
	dn_table_insert(&planner->table, &entry->link, hash_name(&entry->name));
	if (shelf->room) {
		shelf->room--;
		return;
	}
	DL_DELETE(shelf->entries, oldest);
	dn_table_remove(&planner->table, &oldest->link);
	release(&oldest->link, NULL);
}

static int plan_library(struct entry *entry, const struct dn_image *image, const void *body)
{
	struct dn_plan *plan =
		calloc(1, sizeof(*plan) + DN_PLAN_SITES_MAX * sizeof(plan->sites[0]));
	int status = plan ? dn_library_plan(plan, image, body) : -ENOMEM;

	if (status == 0)
		status = entry->fd = publish(plan);
	free(plan);
	return status < 0 ? status : 0;
}

static int judge_object(struct entry *entry, const struct dn_excerpt *excerpts, size_t size)
{
	if (size % sizeof(*excerpts))
		return -EINVAL;
	for (size_t i = 0; i < size / sizeof(*excerpts) && !entry->makes_calls; i++)
		entry->makes_calls = dn_excerpt_makes_call(&excerpts[i]);
	return 0;
}

static int judge_objects(struct dn_planner *planner, struct entry *entry,
			 const struct dn_plan_key *keys, size_t size)
{
	if (size % sizeof(*keys) || size / sizeof(*keys) > VERDICTS_MAX)
		return -EINVAL;

	DN_GUARD(&planner->lock);

	for (size_t i = 0; i < size / sizeof(*keys) && !entry->makes_calls; i++) {
		const struct entry *member =
			find(planner, &(struct name){entry->name.uid, keys[i]});

		if (!member || keys[i].kind != DN_PLAN_OBJECT)
			return -ENOENT;
		entry->makes_calls = member->makes_calls;
	}
	return 0;
}

static int judge(struct dn_planner *planner, struct entry *entry, const struct dn_image *image,
		 const void *body)
{
	switch (image->key.kind) {
	case DN_PLAN_LIBRARY:
		return plan_library(entry, image, body);
	case DN_PLAN_OBJECT:
		return judge_object(entry, body, image->body_bytes);
	case DN_PLAN_OBJECTS:
		return judge_objects(planner, entry, body, image->body_bytes);
	default:
		return -EINVAL;
	}
}

static int read_header(int fd, const struct name *name, struct dn_image *image)
{
	/* Only memory has seals. A read of anything else might block, even on our own mount. */
	if (fcntl(fd, F_GET_SEALS) < 0)
		return -EBADF;
	if (pread(fd, image, sizeof(*image), 0) != sizeof(*image) ||
	    memcmp(&image->key, &name->key, sizeof(name->key)) != 0)
		return -EINVAL;
	return image->body_bytes > DN_IMAGE_BYTES_MAX ? -EFBIG : 0;
}

static int make(struct dn_planner *planner, const struct name *name, int fd)
{
	struct dn_image image;
	int status = read_header(fd, name, &image);

	if (status < 0)
		return status;

	struct entry *entry = malloc(sizeof(*entry));
	void *body = malloc(dn_max(image.body_bytes, 1));

	if (!entry || !body) {
		status = -ENOMEM;
	} else if (pread(fd, body, image.body_bytes, sizeof(image)) != (ssize_t)image.body_bytes) {
		status = -EINVAL;
	} else {
		*entry = (struct entry){.name = *name, .fd = -1};
		status = judge(planner, entry, &image, body);
	}
	free(body);
	if (status < 0)
		free(entry);
	else
		keep(planner, entry);
	return status;
}

int dn_planner_get(struct dn_planner *planner, uid_t uid, const uint8_t key[DN_PLAN_KEY_BYTES],
		   int image)
{
	struct name name = {.uid = uid};

	memcpy(&name.key, key, sizeof(name.key));
	if (name.key.version != DN_PLAN_VERSION)
		return -EPROTONOSUPPORT;
	if (image < 0)
		return look_up(planner, &name);

	DN_GUARD(&planner->planning);
	int result = look_up(planner, &name);

	if (result != -ENOENT)
		return result;
	result = make(planner, &name, image);
	return result < 0 ? result : look_up(planner, &name);
}
