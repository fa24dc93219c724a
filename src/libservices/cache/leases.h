/* Leases: the files of shared branches whose data may be cached, because the backend has delegated
 * them to us.
 *
 * A lease has a node of its own, and so a key, which the page index lists with a time. A recall
 * takes the key out at once, and the pages go afterwards. A lease that has merely run out is
 * renewed by the next call that needs it, so one that nobody uses costs nothing.
 */
#pragma once

#include <pthread.h>

#include "common/table.h"
#include "libservices/layer.h"

struct branch;
struct lease;
struct node;

struct leases {
	pthread_mutex_t lock; /* a recall takes it, so only the crew's may be taken under it */
	pthread_cond_t gone;
	struct dn_table by_file;
	struct lease *oldest; /* by their last use in the service */
};

/* Returns a reference to the node of a lease that is running, or NULL. It renews one that has run
 * out, and with ask, tries for one if there is none. */
struct node *cache_lease_get(struct branch *branch, struct dn_node *lower, bool ask);

/* Whether nothing has ended that node's lease since. */
bool cache_lease_stands(const struct node *node);

/* The key of the file's lease, running or not; or 0. It does not wait. */
uint64_t cache_lease_key(struct branch *branch, struct dn_node *lower);

/* Ends those that were taken through the branch, and waits until they have gone. */
void cache_leases_end(struct branch *branch);
