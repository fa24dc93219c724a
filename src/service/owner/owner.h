/* Who holds an exclusive tree, among all the pools and hosts that reach its backend.
 *
 * Each holding has an epoch, a random name, and leaves a record of that name on the tree's root. A
 * pool may change a tree only while its record is there and is not revoked. It reads the record
 * when a service starts, and never afterwards: so a take-over revokes the record, then cuts the
 * running service off from the backend, and the next one learns the news.
 */
#pragma once

#include <errno.h>
#include <limits.h>
#include <pthread.h>

#include "common/keeper.h"
#include "engine/pool.h"
#include "libservices/ceph/ceph.h"

/* Another pool holds the tree, or one around it or in it. */
#define DN_HELD (-EUSERS)

struct dn_owner_config {
	const struct dn_pool *pool;
	const char *service; /* the name of the pool's backend */
	struct dn_layer *backend;
	struct dn_layer
		*bare; /* the dir or ceph libservice itself, whose nodes the backend passes on */
	struct dn_ceph_config ceph; /* as it was opened; without a session, it is a directory */
	struct dn_keeper *keeper;
};

/* One backend of one pool. All that its config points to is borrowed. */
struct dn_owner {
	struct dn_owner_config config;
	char id[17]; /* the same for the same name, state directory and host */
	char host[HOST_NAME_MAX + 1];

	pthread_mutex_t lock;
	struct dn_hold *holds; /* guarded by lock */
};

/* Starts zeroed. */
struct dn_hold {
	struct dn_owner *owner; /* NULL unless it is held */
	struct dn_node *root;
	int presence; /* in a directory backend, a descriptor that shows that we are alive */
	bool recorded;
	bool lost;  /* it was taken over, or deleted */
	bool moved; /* it is held, but its path now leads elsewhere */
	char epoch[DN_TOKEN_BYTES];
	const char *mount; /* borrowed from the request */
	struct dn_hold *next;
};

struct dn_hold_request {
	const char *path;
	const char *user; /* a mount point or a command, for whoever is refused */
	/* A mount's id, under which later services hold the tree too; NULL ends with this one. */
	const char *mount;
	bool create;
};

void dn_owner_init(struct dn_owner *owner, const struct dn_owner_config *config);

/* Gives DN_HELD and names the holder, or -ENOENT or -ENOTDIR, unexplained, for a bad path. What the
 * same owner left behind is no obstacle. Where the backend takes no record, it only looks for them.
 */
int dn_hold_take(struct dn_owner *owner, const struct dn_hold_request *request,
		 struct dn_hold *hold, struct dn_error *error);

/* Goes on with what an earlier service held, before any of its changes are written back. Leaves the
 * hold held, or lost, or untouched if nothing of that service's remains. Fails if it cannot tell.
 */
int dn_hold_resume(struct dn_owner *owner, const struct dn_hold_request *request,
		   struct dn_hold *hold, struct dn_error *error);

/* Undoes dn_hold_resume(), and leaves the record. Does nothing unless the hold is held. */
void dn_hold_suspend(struct dn_hold *hold);

/* Call it once nothing more will be written. Does nothing unless the hold is held. */
void dn_hold_release(struct dn_hold *hold);

/* The mount of that id is gone, whatever became of its hold. */
void dn_hold_forget(struct dn_keeper *keeper, const char *mount);

/* Ends every other pool's hold that is in the way of path. The service may not signal, so for a
 * holder that runs on this host it stops, and describes it in *survivor: have it killed, and call
 * again. Once the way is clear, that is left NULL. */
int dn_owner_take_over(struct dn_owner *owner, const char *path, json_t **survivor,
		       struct dn_error *error);

/* The "pool" and "host" of another pool that holds the tree at that very path, for the caller to
 * own; NULL if there is none, or it cannot be told. */
json_t *dn_owner_other_holder(struct dn_owner *owner, const char *path);
