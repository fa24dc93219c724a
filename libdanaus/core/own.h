/* State that belongs to one process and that a forked child must not inherit, and the one lock.
 *
 * The kernel wipes these pages in a child, however it was forked. So a child finds the lock free,
 * no session, and its mounts in doubt.
 */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "common/util.h"

struct dn_cache_map;

enum {
	DN_CALLERS_MAX = 2048
};

/* A thread that has made calls. Only it writes here; see preload/callers.c. */
struct dn_caller {
	alignas(DN_CACHE_LINE) _Atomic(void *) owner; /* its thread-local storage; NULL if free */
	_Atomic(const uintptr_t *) mark;	      /* in the frame of its call; NULL if idle */
	_Atomic uint32_t calls;			      /* that it has begun */
	_Atomic int thread;
	_Atomic bool has_robust_list;
};

struct dn_own {
	alignas(4096) _Atomic(struct dn_cache_map *) cache; /* NULL without a session */
	_Atomic uint64_t mounts_good_until;		    /* in ticks of the processor's clock */
	_Atomic uint32_t gate; /* forks and the like under way: no descriptor may become light */
	_Atomic int pid;       /* valid while gate is not 0 */
	_Atomic bool threaded; /* it has, or may have, more than one thread */
	bool adopted;	       /* what it inherited has been put in order; guarded by the lock */
	bool claimed_chunks;   /* itself, and not its parent; likewise */

	alignas(DN_CACHE_LINE) _Atomic uint32_t session_users; /* see session.c */

	alignas(DN_CACHE_LINE) _Atomic uint32_t lock_owner; /* a thread id */
	_Atomic uint32_t lock_waiters;
	uint32_t lock_depth;  /* guarded by the lock */
	uint64_t lock_sigset; /* the owner's signal mask from before; likewise */

	struct dn_caller callers[DN_CALLERS_MAX]; /* used from the front */
};

DN_ASSERT_OWN_LINES(struct dn_caller);
DN_ASSERT_NEW_LINE(struct dn_own, session_users);
DN_ASSERT_NEW_LINE(struct dn_own, lock_owner);

extern struct dn_own dn_own;

int dn_own_init(void);

/* The lock serialises the rare work: attaching, reading the mounts, duplicating descriptors and
 * making them real. It is recursive. Signals are blocked while it is held, so a handler never meets
 * it in the hands of the thread that it interrupted. No cached or ring call takes it. */
void dn_lock(void);
bool dn_try_lock(void);
void dn_unlock(void);

/* Whether the holder may be a signal handler, which begins with its own signal blocked. */
static inline bool dn_lock_was_in_handler(void)
{
	return dn_own.lock_sigset;
}
