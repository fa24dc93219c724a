/* Read delegations. While we have one, another client that would change the file waits for us.
 *
 * libcephfs recalls one with its global lock held, and until it is back our own reads of the file
 * block too. So the callback only tells the holder, and a thread that waits for nothing else gives
 * it back. Our own changes recall nothing, or not reliably, so they end the delegation themselves.
 */
#include <stdlib.h>
#include <utlist.h>

#include "common/clock.h"
#include "common/thread.h"
#include "libservices/ceph/internal.h"

/* A file that is being changed is not worth asking for on every read. */
#define CALM_NS (10 * DN_NS_PER_MS)
/* One answer from the metadata server serves every file for this long. */
#define CONFIRMED_FOR_NS (500 * DN_NS_PER_MS)

/* Guarded by cfs_layer.lock. */
struct cfs_grant {
	struct cfs_layer *cfs;
	struct cfs_node *node;	      /* referenced */
	struct dn_delegation *holder; /* NULL once it has ended */
	Fh *fh;			      /* closing it returns the delegation; the asker's, if any */
	bool asking, granted;
	struct cfs_grant *next;
};

static void return_queue(struct cfs_grant *grant)
{
	LL_PREPEND(grant->cfs->returns, grant);
	pthread_cond_signal(&grant->cfs->returner_work);
}

static void grant_end(struct cfs_grant *grant, bool tell)
{
	if (!grant || !grant->holder)
		return;
	if (tell)
		grant->holder->recall(grant->holder);
	grant->holder = NULL;
	if (!grant->asking)
		return_queue(grant);
}

static void on_recall(Fh *fh, void *recalled)
{
	struct cfs_grant *grant = recalled;
	DN_GUARD(&grant->cfs->lock);

	(void)fh;
	grant->node->disturbed_ns = dn_monotonic_ns();
	grant_end(grant, true);
}

static void grant_free(struct cfs_grant *grant)
{
	cfs_put(&grant->cfs->layer, (struct dn_node *)grant->node);
	free(grant);
}

/* A read or an open that began during the recall sleeps until the file's caps next grow, which they
 * need not while a writer keeps it open. Asking for its size makes them. */
static void *nudge(void *returned)
{
	struct cfs_grant *grant = returned;
	struct cfs_layer *cfs = grant->cfs;
	struct ceph_statx info;

	ceph_ll_getattr(cfs->mount, grant->node->inode, &info, CEPH_STATX_SIZE, 0, cfs->self);
	grant_free(grant);

	DN_GUARD(&cfs->lock);

	cfs->nudges--;
	pthread_cond_signal(&cfs->returner_work);
	return NULL;
}

/* Returns whether a nudge has taken the grant over.
 *
 * A call that waits for a delegation recalls only once. If we took another before it had woken, it
 * would wait for ever. */
static bool grant_forget(struct cfs_grant *grant)
{
	struct cfs_layer *cfs = grant->cfs;
	DN_GUARD(&cfs->lock);

	for (struct cfs_naming *naming = cfs->namings; naming; naming = naming->next)
		naming->may_be_waking = true;
	grant->node->grant = NULL;
	if (!grant->granted || (!grant->node->reader.users && !grant->node->openers) ||
	    dn_thread_start(NULL, "ceph-nudge", NULL, nudge, grant))
		return false;
	cfs->nudges++;
	return true;
}

static struct cfs_grant *return_await(struct cfs_layer *cfs)
{
	DN_GUARD(&cfs->lock);

	while (!cfs->returns && (!cfs->stopping || cfs->nudges))
		pthread_cond_wait(&cfs->returner_work, &cfs->lock);

	struct cfs_grant *grant = cfs->returns;

	if (grant)
		cfs->returns = grant->next;
	return grant;
}

static void *returner_run(void *layer)
{
	struct cfs_layer *cfs = layer;

	for (struct cfs_grant *grant; (grant = return_await(cfs));) {
		if (grant->fh)
			ceph_ll_close(cfs->mount, grant->fh);
		if (!grant_forget(grant))
			grant_free(grant);
	}
	return NULL;
}

/* If this fails, so does every request for a delegation. */
void cfs_delegations_start(struct cfs_layer *cfs)
{
	ceph_set_deleg_timeout(cfs->mount, ceph_get_cap_return_timeout(cfs->mount) * 4 / 5);
}

void cfs_delegations_stop(struct cfs_layer *cfs)
{
	pthread_mutex_lock(&cfs->lock);
	cfs->stopping = true;
	pthread_cond_signal(&cfs->returner_work);
	pthread_mutex_unlock(&cfs->lock);
	if (cfs->returner_started)
		pthread_join(cfs->returner, NULL);
}

static bool may_ask_for_new(struct cfs_layer *cfs, const struct cfs_node *node)
{
	if (node->grant || node->changes || dn_monotonic_ns() < node->disturbed_ns + CALM_NS ||
	    (cfs->namings && cfs->namings->may_be_waking))
		return false;
	if (!cfs->returner_started)
		cfs->returner_started =
			!dn_thread_start(&cfs->returner, "ceph-returner", NULL, returner_run, cfs);
	return cfs->returner_started;
}

/* Returns the grant to ask with, or NULL. */
static struct cfs_grant *ask_begin(struct cfs_layer *cfs, struct cfs_node *node,
				   struct dn_delegation *holder)
{
	DN_GUARD(&cfs->lock);
	struct cfs_grant *grant = node->grant;

	if (!grant || grant->holder != holder) {
		if (!may_ask_for_new(cfs, node) || !(grant = malloc(sizeof(*grant))))
			return NULL;
		*grant = (struct cfs_grant){.cfs = cfs, .node = node, .holder = holder};
		node->grant = grant;
		node->refs++;
	}
	grant->asking = true;
	return grant;
}

/* Asking again checks that the caps have not lapsed. */
static int ask(struct cfs_grant *grant)
{
	struct cfs_layer *cfs = grant->cfs;
	int status = 0;

	if (!grant->fh) {
		cfs_writer_close(cfs, grant->node);
		status = ceph_ll_open(cfs->mount, grant->node->inode, O_RDONLY | O_DIRECT,
				      &grant->fh, cfs->self);
	}
	if (status >= 0)
		status = ceph_ll_delegation(cfs->mount, grant->fh, CEPH_DELEGATION_RD, on_recall,
					    grant);
	return status;
}

static int ask_end(struct cfs_grant *grant, int status)
{
	DN_GUARD(&grant->cfs->lock);

	grant->asking = false;
	grant->granted |= !status;
	if (status)
		grant->node->disturbed_ns = dn_monotonic_ns();
	if (grant->holder)
		return status;
	return_queue(grant);
	return status ? status : -EAGAIN;
}

int cfs_delegate(struct dn_layer *self, struct dn_node *target, struct dn_delegation *holder,
		 struct dn_delegated *file)
{
	struct cfs_layer *cfs = cfs_of(self);
	CFS_ASKING(cfs);
	struct cfs_node *node = cfs_node_of(target);
	struct ceph_statx info;
	int status = cfs_is_frozen(target) || node->is_dir ? -EAGAIN : 0;

	if (!status && dn_monotonic_ns() > cfs->confirmed_ns + CONFIRMED_FOR_NS)
		status = cfs_session_confirm(cfs);
	if (status)
		return status;
	file->confirmed_ns = cfs->confirmed_ns;

	struct cfs_grant *grant = ask_begin(cfs, node, holder);

	status = grant ? ask_end(grant, ask(grant)) : -EAGAIN;
	if (!status)
		status = ceph_ll_getattr(cfs->mount, node->inode, &info,
					 CEPH_STATX_BASIC_STATS | CEPH_STATX_VERSION, 0, cfs->self);
	if (status)
		return cfs_result(cfs, status);
	cfs_attr_convert(&info, &file->attr);
	file->version = info.stx_version;
	return 0;
}

void cfs_undelegate(struct dn_layer *self, struct dn_node *node, struct dn_delegation *holder)
{
	DN_GUARD(&cfs_of(self)->lock);
	struct cfs_grant *grant = cfs_node_of(node)->grant;

	if (grant && grant->holder == holder)
		grant_end(grant, false);
}

struct cfs_change cfs_change_begin(struct cfs_layer *cfs, struct dn_node *changed)
{
	struct cfs_node *node = cfs_node_of(changed);
	DN_GUARD(&cfs->lock);

	node->changes++;
	grant_end(node->grant, true);
	return (struct cfs_change){cfs, node};
}

void cfs_change_end(struct cfs_change *change)
{
	DN_GUARD(&change->cfs->lock);

	change->node->changes--;
	change->node->disturbed_ns = dn_monotonic_ns();
}

void cfs_naming_begin(struct cfs_layer *cfs, struct cfs_naming *naming)
{
	DN_GUARD(&cfs->lock);

	*naming = (struct cfs_naming){.cfs = cfs};
	DL_APPEND(cfs->namings, naming);
}

void cfs_naming_end(struct cfs_naming *naming)
{
	DN_GUARD(&naming->cfs->lock);

	DL_DELETE(naming->cfs->namings, naming);
}
