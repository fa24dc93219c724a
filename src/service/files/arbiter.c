#include "service/files/arbiter.h"

#include <errno.h>
#include <stdlib.h>
#include <utlist.h>

#include "common/util.h"
#include "service/files/envoy.h"

enum {
	WAITERS_MAX = 1 << 16,
	CYCLE_MAX = 32, /* owners in a deadlock that we find; Linux stops at about ten */
};

struct dn_waiter {
	struct dn_waiter *prev, *next;
	struct dn_link by_owner;
	uint64_t place;
	struct dn_claim wanted;
	struct dn_lock_wait wait;
};

int dn_arbiter_open(struct dn_arbiter *arbiter, struct dn_kept_claims *kept)
{
	int status = dn_claims_open(&arbiter->claims, kept);

	pthread_mutex_init(&arbiter->lock, NULL);
	arbiter->used = arbiter->claims.count > 0;
	return status;
}

static void waiter_release(struct dn_link *link, void *context)
{
	(void)context;
	free(DN_CONTAINER(link, struct dn_waiter, by_owner));
}

void dn_arbiter_close(struct dn_arbiter *arbiter)
{
	pthread_mutex_lock(&arbiter->lock);
	dn_envoys_close(arbiter);
	pthread_mutex_unlock(&arbiter->lock);
	dn_table_clear(&arbiter->by_owner, waiter_release, NULL);
	dn_claims_close(&arbiter->claims);
}

static void waiter_free(struct dn_arbiter *arbiter, struct dn_waiter *waiter)
{
	DL_DELETE(arbiter->waiters, waiter);
	dn_table_remove(&arbiter->by_owner, &waiter->by_owner);
	free(waiter);
}

static void waiter_finish(struct dn_arbiter *arbiter, struct dn_waiter *waiter, int status)
{
	waiter->wait.finish(&waiter->wait, status);
	waiter_free(arbiter, waiter);
}

static const struct dn_claim *wanted_by(const struct dn_arbiter *arbiter,
					const struct dn_lock_owner *owner)
{
	for (struct dn_link *at = dn_table_find(&arbiter->by_owner, dn_mix(owner->id)); at;
	     at = dn_table_find_next(at)) {
		const struct dn_waiter *waiter = DN_CONTAINER(at, struct dn_waiter, by_owner);

		if (dn_lock_owners_equal(&waiter->wanted.owner, owner))
			return &waiter->wanted;
	}
	return NULL;
}

/* As in Linux, it follows one obstacle of each waiter, and only among processes: any thread might
 * release a lock that belongs to an open file. */
static bool would_deadlock(const struct dn_arbiter *arbiter, const struct dn_claim *wanted)
{
	const struct dn_claim *link = wanted;

	for (int i = 0; i < CYCLE_MAX && link && link->owner.kind == DN_LOCK_POSIX; i++) {
		const struct dn_held *obstacle = dn_claims_obstacle(&arbiter->claims, link);

		if (!obstacle)
			return false;
		if (dn_lock_owners_equal(&obstacle->claim->owner, &wanted->owner))
			return true;
		link = wanted_by(arbiter, &obstacle->claim->owner);
	}
	return false;
}

static int claim_grant(struct dn_arbiter *arbiter, const struct dn_claim *wanted)
{
	if (dn_claims_obstacle(&arbiter->claims, wanted) || !dn_envoys_permit(arbiter, wanted))
		return -EAGAIN;
	if (arbiter->envoys.count && wanted->range.type != F_WRLCK &&
	    dn_claims_own(&arbiter->claims, wanted))
		dn_envoys_release(arbiter, wanted);
	return dn_claims_set(&arbiter->claims, wanted);
}

void dn_arbiter_remove(struct dn_arbiter *arbiter, struct dn_held *held)
{
	dn_envoys_release(arbiter, held->claim);
	dn_claims_remove(&arbiter->claims, held);
}

uint64_t dn_arbiter_next_unhindered(const struct dn_arbiter *arbiter, const struct dn_claim *like,
				    uint64_t place, struct dn_claim *wanted)
{
	for (const struct dn_waiter *waiter = arbiter->waiters; waiter; waiter = waiter->next) {
		if (waiter->place > place &&
		    dn_lock_files_equal(&waiter->wanted.file, &like->file) &&
		    dn_claims_meet(&waiter->wanted, like) &&
		    !dn_claims_obstacle(&arbiter->claims, &waiter->wanted)) {
			*wanted = waiter->wanted;
			return waiter->place;
		}
	}
	return 0;
}

/* Returns whether it granted a read lock, which may have replaced a write lock that an earlier
 * waiter was refused for. */
static bool review_once(struct dn_arbiter *arbiter, const struct dn_lock_file *file)
{
	struct dn_waiter *waiter, *next;
	bool again = false;

	DL_FOREACH_SAFE(arbiter->waiters, waiter, next) {
		if (!dn_lock_files_equal(&waiter->wanted.file, file))
			continue;

		int status = claim_grant(arbiter, &waiter->wanted);

		if (status == -EAGAIN && would_deadlock(arbiter, &waiter->wanted))
			status = -EDEADLK;
		again = again || (!status && waiter->wanted.range.type == F_RDLCK);
		if (status != -EAGAIN)
			waiter_finish(arbiter, waiter, status);
	}
	return again;
}

void dn_arbiter_review(struct dn_arbiter *arbiter, const struct dn_lock_file *file)
{
	while (review_once(arbiter, file))
		;
}

static int enqueue(struct dn_arbiter *arbiter, const struct dn_claim *wanted,
		   const struct dn_lock_wait *wait)
{
	if (would_deadlock(arbiter, wanted))
		return -EDEADLK;
	if (wait->interrupted && wait->interrupted(wait))
		return -EINTR;

	struct dn_waiter *waiter =
		arbiter->by_owner.count < WAITERS_MAX ? malloc(sizeof(*waiter)) : NULL;

	if (!waiter)
		return -ENOLCK;
	*waiter = (struct dn_waiter){
		.place = ++arbiter->last_place, .wanted = *wanted, .wait = *wait};
	DL_APPEND(arbiter->waiters, waiter);
	dn_table_insert(&arbiter->by_owner, &waiter->by_owner, dn_mix(wanted->owner.id));
	return DN_LOCK_QUEUED;
}

/* flock(2) gives up the old lock even if the new one is refused, or two holders of a shared lock
 * could never convert it. Returns whether there was one. */
static bool flock_give_up(struct dn_arbiter *arbiter, const struct dn_claim *wanted)
{
	struct dn_held *old = dn_claims_own(&arbiter->claims, wanted);

	if (old)
		dn_arbiter_remove(arbiter, old);
	return old;
}

int dn_arbiter_request(struct dn_arbiter *arbiter, const struct dn_claim *wanted,
		       const struct dn_lock_wait *wait)
{
	int status = claim_grant(arbiter, wanted);
	bool changed = !status;

	if (status == -EAGAIN && wanted->owner.kind == DN_LOCK_FLOCK)
		changed = flock_give_up(arbiter, wanted);
	if (changed)
		dn_arbiter_review(arbiter, &wanted->file);
	return status == -EAGAIN && wait ? enqueue(arbiter, wanted, wait) : status;
}

bool dn_arbiter_withdraw(struct dn_arbiter *arbiter, const struct dn_lock_wait *wait)
{
	struct dn_waiter *waiter;

	DL_FOREACH(arbiter->waiters, waiter) {
		if (waiter->wait.context == wait->context && waiter->wait.id == wait->id &&
		    waiter->wait.session == wait->session) {
			waiter_free(arbiter, waiter);
			return true;
		}
	}
	return false;
}

void dn_arbiter_dismiss(struct dn_arbiter *arbiter,
			bool (*doomed)(const struct dn_claim *wanted, const void *context),
			const void *context, int status)
{
	struct dn_waiter *waiter, *next;

	DL_FOREACH_SAFE(arbiter->waiters, waiter, next) {
		if (doomed(&waiter->wanted, context))
			waiter_finish(arbiter, waiter, status);
	}
}
