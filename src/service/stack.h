/* A stack: the libservices that serve one tree. That is a branch of a cache, or a
 * union over several.
 *
 * While it is open, no other stack may use its directories in a way that would make either's cache
 * wrong. Only a shared tree may hold a cached one, as the backend's root must if it is to be
 * mounted at all; what it shows of that one may be behind, and it must not change it. Other
 * pools are kept off an exclusive directory by a hold.
 */
#pragma once

#include "engine/mount_record.h"
#include "service/fs.h"

struct dn_stack {
	struct dn_layer *top; /* NULL until it is joined, and once it is closed */

	struct dn_fs *fs, *lower_fs; /* of the upper and of the lowers, while it is open */
	struct dn_layer *upper;	     /* or the only branch, of a plain tree */
	struct dn_layer *lowers[DN_LOWERS_MAX];

	/* Set this before opening, for a mount: its id, under which the hold outlives the process.
	 */
	const char *mount;
	struct dn_hold hold; /* of an exclusive upper or path; it may have been resumed already */
	bool resuming; /* closing it must not drop what the last service had not written back */

	const struct dn_tree *tree;   /* borrowed; NULL while closed */
	const char *user;	      /* borrowed: a mount point, or a command, for messages */
	size_t found_length;	      /* the rest of the upper's path was created by us */
	struct dn_stack *prev, *next; /* guarded by the service's lock */
};

/* Opens the branches, which is all that a tool working beneath the union needs. stack starts
 * zeroed. With create, a missing path or upper is made, after all else has been found. */
int dn_stack_open(struct dn_service *service, struct dn_stack *stack, const struct dn_tree *tree,
		  const char *user, bool create, struct dn_error *error);

/* Sets top: to the union of the branches, or to the only one. If it fails, the stack is still open.
 */
int dn_stack_join(struct dn_stack *stack, struct dn_error *error);

/* Writes back, but reports nothing: fsync() the top first. */
void dn_stack_close(struct dn_service *service, struct dn_stack *stack);

/* Closes it, and removes the directories that opening created, if they are still empty. */
void dn_stack_undo(struct dn_service *service, struct dn_stack *stack);

/* A stack that could not be resumed keeps its hold for as long as the backend refuses the last
 * service's changes. The first of these tries them again; the second gives them up if it must. */
int dn_stack_drain(struct dn_stack *stack, const struct dn_tree *tree);
void dn_stack_unhold(struct dn_stack *stack, const struct dn_tree *tree);

/* Whether two trees cannot be open together. With the service's lock. */
bool dn_trees_conflict(const struct dn_service *service, const struct dn_tree *a,
		       const struct dn_tree *b);
