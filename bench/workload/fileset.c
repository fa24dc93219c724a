#include "fileset.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../checked.h"
#include "common/util.h"

/* Marsaglia and Tsang's method, for a shape of at least 1. The mean is the shape. */
static double gamma_draw(double shape, unsigned short seed[3])
{
	double d = shape - 1.0 / 3;

	for (;;) {
		double radius = sqrt(-2 * log(1 - erand48(seed)));
		double normal = radius * cos(2 * M_PI * erand48(seed));
		double v = pow(1 + normal / sqrt(9 * d), 3);

		if (v > 0 && log(1 - erand48(seed)) < normal * normal / 2 + d * (1 - v + log(v)))
			return d * v;
	}
}

static uint64_t size_draw(const struct sizes *sizes, unsigned short seed[3])
{
	if (sizes->shape == 0)
		return sizes->mean;

	double scale = (double)(sizes->mean - sizes->least) / sizes->shape;

	return sizes->least + (uint64_t)(scale * gamma_draw(sizes->shape, seed));
}

void fileset_path(const struct fileset *set, const struct entry *entry, char path[PATH_MAX])
{
	unsigned index = (unsigned)(entry - set->entries);
	char *end = stpcpy(stpcpy(stpcpy(path, set->parent), "/"), set->name);

	for (unsigned span = set->span; span; index %= span, span /= set->width)
		end += sprintf(end, "/%08u", index / span);
}

static int old_remove(const char *path, const struct stat *status, int kind, struct FTW *place)
{
	(void)status, (void)kind, (void)place;
	if (remove(path) < 0)
		err(1, "cannot remove %s", path);
	return 0;
}

static void tree_remove(const struct fileset *set)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", set->parent, set->name);
	if (nftw(path, old_remove, 32, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) < 0 && errno != ENOENT)
		err(1, "cannot remove %s", path);
}

/* Those between the fileset's parent and the file. */
static void folders_make(const struct fileset *set, char *path)
{
	for (char *slash = path + strlen(set->parent); (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		if (access(path, F_OK) < 0 && mkdir(path, 0755) < 0)
			err(1, "cannot make %s", path);
		*slash = '/';
	}
}

static void file_provide(const char *path, uint64_t size_bytes, bool reused, const void *chunk)
{
	struct stat status;

	if (reused && stat(path, &status) == 0 && (uint64_t)status.st_size == size_bytes)
		return;

	int fd = file_open(path, O_RDWR | O_CREAT | (reused ? O_TRUNC : O_EXCL));

	for (uint64_t done = 0; done < size_bytes; done += CHUNK) {
		size_t bytes = dn_min(size_bytes - done, CHUNK);

		moved(write(fd, chunk, bytes), bytes, "write", path);
	}
	file_close(fd, path);
}

void fileset_make(struct fileset *set)
{
	unsigned short seed[3] = {1, 2, 3};
	uint64_t *chunk = chunk_allocate();
	char path[PATH_MAX];

	set->entries = calloc(set->count, sizeof(*set->entries));
	if (!set->entries)
		err(1, "cannot allocate fileset %s", set->name);
	pthread_mutex_init(&set->lock, NULL);
	pthread_cond_init(&set->returned, NULL);
	for (set->span = set->width; set->count / set->span / set->width >= set->width;)
		set->span *= set->width;
	if (!set->reused)
		tree_remove(set);
	for (uint64_t i = 0; i < set->count; i++) {
		struct entry *entry = &set->entries[i];

		entry->size_bytes = size_draw(&set->sizes, seed);
		entry->exists = (i + 1) * set->made_percent / 100 > i * set->made_percent / 100;
		fileset_path(set, entry, path);
		if (i % set->width == 0)
			folders_make(set, path);
		if (entry->exists)
			file_provide(path, entry->size_bytes, set->reused, chunk);
	}
	free(chunk);
}

/* Sets *busy if an entry would do, once another thread has returned it. */
static struct entry *entry_next(struct fileset *set, bool exists, bool *busy)
{
	for (unsigned i = 0; i < set->count; i++) {
		struct entry *entry = &set->entries[set->turns[exists]];

		set->turns[exists] = (set->turns[exists] + 1) % set->count;
		if (entry->picked)
			*busy = true;
		else if (entry->exists == exists)
			return entry;
	}
	return NULL;
}

struct entry *fileset_pick(struct fileset *set, bool exists, unsigned *opens)
{
	struct entry *entry;

	pthread_mutex_lock(&set->lock);
	for (bool busy = false; !(entry = entry_next(set, exists, &busy)) && busy; busy = false)
		pthread_cond_wait(&set->returned, &set->lock);
	if (entry) {
		entry->picked = true;
		*opens = entry->opens;
	}
	pthread_mutex_unlock(&set->lock);
	return entry;
}

void fileset_return(struct fileset *set, struct entry *entry, bool exists, bool opened)
{
	pthread_mutex_lock(&set->lock);
	entry->picked = false;
	entry->exists = exists;
	entry->opens += opened;
	pthread_cond_broadcast(&set->returned);
	pthread_mutex_unlock(&set->lock);
}

void fileset_closed(struct fileset *set, struct entry *entry)
{
	pthread_mutex_lock(&set->lock);
	entry->opens--;
	pthread_mutex_unlock(&set->lock);
}
