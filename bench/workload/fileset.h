/* A tree of names, some of which have files, and the choice among them.
 *
 * The tree is the regular one that Filebench makes with dirgamma=0, since depth decides the cost
 * of a path through FUSE.
 *
 * As in Filebench, threads take the names in turn rather than at random, one thread at a time
 * opens, examines or removes a given name, and an open file is not removed. */
#pragma once

#include <limits.h>
#include <pthread.h>

#include "scanner.h"

struct entry {
	uint64_t size_bytes; /* that the file is made with */
	unsigned opens;	     /* these three are guarded by the fileset's lock */
	bool exists, picked;
};

struct fileset {
	char name[TOKEN_MAX], parent[TOKEN_MAX];
	unsigned count, width, made_percent;
	struct sizes sizes;
	bool regular, read_only, reused;

	struct entry *entries;
	unsigned span; /* the entries beneath each of the root's children */
	pthread_mutex_t lock;
	pthread_cond_t returned;
	unsigned turns[2]; /* guarded by lock: where to look next for a free name, and for a file */
};

/* Makes the tree and its files, the same ones every time, or ends the program. */
void fileset_make(struct fileset *set);

void fileset_path(const struct fileset *set, const struct entry *entry, char path[PATH_MAX]);

/* Returns the next entry that has a file, or that has none; or NULL if there is no such entry.
 * It is the caller's alone until fileset_return(). Gives *opens its count of open descriptors. */
struct entry *fileset_pick(struct fileset *set, bool exists, unsigned *opens);
void fileset_return(struct fileset *set, struct entry *entry, bool exists, bool opened);
void fileset_closed(struct fileset *set, struct entry *entry);
