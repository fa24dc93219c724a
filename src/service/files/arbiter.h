/* Decides who gets a lock, and who waits. It knows nothing of mounts, handles or sessions.
 *
 * Where other hosts lock the file too, it grants only what an envoy holds in the backend.
 * Waiters are not kept: each asks again after a restart. A waiter occupies no thread.
 */
#pragma once

#include <pthread.h>

#include "service/files/claims.h"

/* How a caller waits. Both functions run under the arbiter's lock, and must not block. */
struct dn_lock_wait {
	/* Called once, on any thread, with 0 if the lock has been taken. */
	void (*finish)(const struct dn_lock_wait *wait, int status);
	/* Whether it was cancelled before it could be queued. May be NULL. */
	bool (*interrupted)(const struct dn_lock_wait *wait);
	void *context;
	uint32_t session;
	uint64_t id; /* these three tell it from every other */
};

struct dn_call;
struct dn_waiter;

struct dn_arbiter {
	pthread_mutex_t lock;
	struct dn_claims claims;   /* guarded by lock, as are the next six */
	struct dn_waiter *waiters; /* the oldest first */
	struct dn_table by_owner;  /* of waiters */
	uint64_t last_place;	   /* in their queue */
	struct dn_table envoys;
	struct dn_call *changing; /* see stragglers.h */
	bool envoys_stalled;	  /* one was waited for in vain, and none has had an answer since */
	_Atomic bool used;	  /* until then, closing a file need not look here */
	_Atomic bool went_abroad; /* there has been an envoy */
};

/* Returns 0 or -ENOMEM; close it either way. Closing finishes no waiter. */
int dn_arbiter_open(struct dn_arbiter *arbiter, struct dn_kept_claims *kept);
void dn_arbiter_close(struct dn_arbiter *arbiter);

/* The rest need the lock. */

/* Returns 0, -ENOLCK, and without a wait, -EAGAIN; with one, DN_LOCK_QUEUED, -EDEADLK or -EINTR.
 * Only DN_LOCK_QUEUED is followed by finish(). Repeating a request changes nothing. */
int dn_arbiter_request(struct dn_arbiter *arbiter, const struct dn_claim *wanted,
		       const struct dn_lock_wait *wait);

/* Ends one claim, and serves nobody. */
void dn_arbiter_remove(struct dn_arbiter *arbiter, struct dn_held *held);

/* Finds the first waiter behind place (or 0) for a lock that meets like, with no claim in its way.
 * Returns its place, or 0. */
uint64_t dn_arbiter_next_unhindered(const struct dn_arbiter *arbiter, const struct dn_claim *like,
				    uint64_t place, struct dn_claim *wanted);

/* Serves a file's waiters, after claims have been removed. */
void dn_arbiter_review(struct dn_arbiter *arbiter, const struct dn_lock_file *file);

/* Takes a waiter out of the queue without finishing it. Returns whether it was there. */
bool dn_arbiter_withdraw(struct dn_arbiter *arbiter, const struct dn_lock_wait *wait);

/* Finishes, with status, the waiters that doomed() chooses. */
void dn_arbiter_dismiss(struct dn_arbiter *arbiter,
			bool (*doomed)(const struct dn_claim *wanted, const void *context),
			const void *context, int status);
