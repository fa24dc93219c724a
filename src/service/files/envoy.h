/* Locks that other hosts must see. An envoy stands for the pool at the backend, for one file's byte
 * ranges or its flock, and holds there the strongest lock that any owner here has on each byte.
 *
 * A lock is taken in the backend before it is granted here, and released there afterwards. The
 * backend cannot call back, so a waiter whom only other hosts keep out is tried again and again, by
 * a thread that exists while the envoy has work.
 *
 * All of these need the arbiter's lock; those that may wait let go of it meanwhile.
 */
#pragma once

#include "libservices/layer.h"
#include "service/files/arbiter.h"

struct dn_envoy;

/* The envoy for claims like this one, or NULL. Each that is found must be left. */
struct dn_envoy *dn_envoy_find(struct dn_arbiter *arbiter, const struct dn_claim *like);

/* Likewise, but makes one with the locker, which it takes over. NULL if there is no memory. May
 * wait. */
struct dn_envoy *dn_envoy_make(struct dn_arbiter *arbiter, const struct dn_claim *like,
			       struct dn_locker *locker);
void dn_envoy_leave(struct dn_envoy *envoy);

/* Takes the lock in the backend, unless an owner here is in the way or has one as strong. If that
 * succeeds, the arbiter can grant it until its lock is let go of. A refusal is no error. May wait.
 */
int dn_envoy_secure(struct dn_envoy *envoy, const struct dn_claim *wanted);

/* Takes a lock that was granted before a restart. Gives -EAGAIN if it is gone. May wait. */
int dn_envoy_retake(struct dn_envoy *envoy, const struct dn_claim *held);

/* Turns range into a lock of another host's that is in its way, or gives it F_UNLCK. May wait. */
int dn_envoy_test(struct dn_envoy *envoy, struct dn_range *range);

/* Waits until the backend has heard of what was released, and with confirm, at least until it has
 * answered once more; but not for long, as a program that is being killed waits here. */
void dn_envoy_settle(struct dn_envoy *envoy, bool confirm);

/* Waits until the envoys of a scope that have nothing more to stand for have gone. */
void dn_envoys_await(struct dn_arbiter *arbiter, uint64_t scope);

/* For the arbiter. */

/* Whether the backend has what the lock needs. If not, the envoy will try for its waiters. */
bool dn_envoys_permit(struct dn_arbiter *arbiter, const struct dn_claim *wanted);

/* An owner's lock on this range has ended or weakened. */
void dn_envoys_release(struct dn_arbiter *arbiter, const struct dn_claim *claim);

/* Ends them all, whatever they hold. */
void dn_envoys_close(struct dn_arbiter *arbiter);
