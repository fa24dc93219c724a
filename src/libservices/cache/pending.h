/* Pending names: creations and removals of regular files that the backend has not been told of.
 *
 * A name has at most one, which says how it must end up: empty, or with a new file. So a file that
 * is removed before it has been delivered costs the backend nothing. Those of different names are
 * delivered in any order, which is why only a caller who allows it gets one. Whoever changes a name
 * in the backend delivers what is pending for it first. So does any fsync for every removal: a file
 * that came back after a crash, such as a database's journal, could undo what was synced later.
 *
 * An undelivered file has no backend node, and the inode number that the backend will give it. It
 * and its directory have records, so write-back's bounds on age and number hold for names too.
 *
 * The directory's lock guards a pending name, and comes before the file's. One is added only under
 * a claim on the name. Delivery takes no claim, as holders of claims wait for write-back.
 */
#pragma once

#include "libservices/cache/names.h"

struct pending {
	struct dn_link link;
	struct node *dir;
	struct node *file; /* NULL for a removal; changed under the file's lock too */
	struct name_record *kept;
	dn_account account;
	bool occupied; /* the backend may have a file there, which must go */
	bool busy;     /* being delivered: it does not change meanwhile */
};

/* pending.c, with the directory's lock */

struct pending *cache_pending_find(struct node *dir, const char *name);
/* Likewise, once it is not busy. */
struct pending *cache_pending_await(struct node *dir, const char *name);
void cache_pending_occupy(struct pending *pending, bool occupied);
/* With the lock of its file too. */
void cache_pending_drop(struct pending *pending);

/* pending.c, with a claim on the name. Where these return false, the backend must be asked now. */

bool cache_pending_make(struct branch *branch, struct node *dir, const char *name,
			const struct dn_new_file *file, struct node **node);
/* Without may_wait it removes only a file that has not been delivered. */
bool cache_pending_remove(struct branch *branch, struct node *dir, const char *name,
			  struct node *node, bool may_wait);

/* pending.c, with no lock */

/* The backend has made such a file, or with NULL has removed one. */
void cache_pending_allow(struct branch *branch, const struct dn_new_file *file);
/* Takes over a dead service's. With attr it is for a file, to which it gives a reference. */
int cache_pending_restore(struct node *dir, const struct name_record *old,
			  const struct dn_attr *attr, struct node **node);
/* Gives up those of a branch; or of the orphans that have this tag, or with 0 any. Returns how many
 * there were. */
size_t cache_pending_abandon(struct dn_cache *cache, const struct branch *branch, uint64_t tag);

/* deliver.c, with no lock */

int cache_deliver_name(struct node *dir, const char *name);
/* Delivers the directory's removals, and its new files too unless those are to wait their turn. */
int cache_deliver_names(struct node *dir, bool files_wait);
/* Delivers all of a branch's removals. One that fails stays pending, for write-back to report. */
int cache_deliver_removals(struct branch *branch);
/* Does nothing for a file that has been delivered or removed. */
int cache_deliver_file(struct node *node);
/* Delivers all, and lets no more wait until cache_deliver_unbar(), which must follow whatever the
 * result. For a directory that is to be removed, a new file gives -ENOTEMPTY instead. */
int cache_deliver_bar(struct node *dir, bool removing);
void cache_deliver_unbar(struct node *dir);
