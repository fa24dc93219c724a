/* What is known of a directory's names. The directory's lock guards all of it. */
#pragma once

#include "libservices/cache/state.h"

/* A name leads to its node by inode number, so that either may be forgotten without the other. */
struct name {
	struct dn_link link;
	uint64_t ino;
	uint16_t type; /* 0 if the name is known to be absent */
	char text[];
};

struct names {
	struct dn_table table;
	size_t bytes;
	bool complete; /* any other name is absent */
};

/* The right to ask the backend about one or two names and remember the answer, or to change them.
 * With no names, it covers the whole directory. Claims are granted in order. */
struct claim {
	const char *names[2];
	struct claim *prev, *next;
};

struct directory {
	struct node *node;
	struct names names;
	struct claim *claims;
	struct dn_table pending;       /* see pending.h; these overrule the backend's names */
	_Atomic bool has_pending;      /* for those who lack the lock */
	size_t removals;	       /* pending names that are occupied */
	unsigned bars;		       /* see cache_deliver_bar() */
	bool used;		       /* since it was last spared */
	bool listed;		       /* among a tenant's directories */
	dn_account payer;	       /* whose list that is; changes under both locks */
	struct directory *prev, *next; /* guarded by the cache's lock, as are these: */
	struct directory *removing_prev, *removing_next;
};

/* names.c; all but cache_names_trim() need the directory's lock. */

/* Returns 1 and the name, -ENOENT, or 0 if the backend must be asked. */
int cache_names_find(struct node *dir, const char *text, const struct name **name);
/* Remembers a name, or with type 0 its absence. */
void cache_names_set(struct node *dir, const char *text, uint64_t ino, uint32_t type);
/* After a failure that may have left the backend in either state. */
void cache_names_forget(struct node *dir);
/* Forgets whole directories until names are within their bound. */
void cache_names_trim(struct dn_cache *cache);

void cache_names_claim(struct node *dir, struct claim *claim);
void cache_names_release(struct node *dir, struct claim *claim);

/* Without the lock. */
int cache_list(struct node *dir, dn_list_visitor *visit, void *context);

/* tree.c */

int cache_lookup(struct branch *branch, struct node *dir, const char *name, struct node **node);
int cache_make(struct branch *branch, struct node *dir, const char *name,
	       const struct dn_new_file *file, struct node **node);
int cache_link(struct node *node, struct node *dir, const char *name);
enum removal {
	REMOVE_FILE,
	REMOVE_FILE_LATER, /* if that is quicker */
	REMOVE_DIRECTORY,
};

int cache_remove(struct branch *branch, struct node *dir, const char *name, enum removal kind);
int cache_rename(struct branch *branch, struct node *from_dir, const char *from,
		 struct node *to_dir, const char *to, unsigned flags);
