/* Accounts: for whom a thread is working. Each mount has one.
 *
 * The file table puts a thread on a mount's account when a call first names a node, and the layers
 * below read it from the thread: clones share their branches, so no argument could tell them.
 * Whoever hands work to another thread, or leaves it for later, hands the account on with it.
 */
#pragma once

#include <stdint.h>

#include "ring/sizes.h"

/* Below DN_ACCOUNTS. A mount keeps its own across restarts; a later mount may get the same. */
typedef uint16_t dn_account;

enum {
	DN_ACCOUNT_POOL = 0, /* work for no mount */
	DN_ACCOUNTS = DN_MOUNTS_MAX + 1,
	DN_WEIGHT_DEFAULT = 1,
	DN_WEIGHT_MAX = 1000,
};

/* Work for the backend, as limits count it. */
struct dn_work {
	uint64_t calls;
	uint64_t bytes;
};

static inline dn_account dn_account_of_slot(uint32_t slot)
{
	return (dn_account)(slot + 1);
}

dn_account dn_account_current(void);

/* Returns the one that the thread was on. */
dn_account dn_account_switch(dn_account account);

static inline void dn_account_restore(const dn_account *previous)
{
	dn_account_switch(*previous);
}

/* Works on that account until the end of the scope. One per scope. */
// NOLINTBEGIN(bugprone-macro-parentheses): it is a declaration
#define DN_ON_ACCOUNT(account)                                                                     \
	__attribute__((cleanup(dn_account_restore), unused)) dn_account dn_account_before =        \
		dn_account_switch(account)
// NOLINTEND(bugprone-macro-parentheses)

/* From 1 to DN_WEIGHT_MAX. Neither takes a lock. */
uint32_t dn_account_weight(dn_account account);
void dn_account_set_weight(dn_account account, uint32_t weight);

/* The thread's call has left this much for write-back to do. Its program pays for that now, so
 * that write-back need never wait for a limit. It only counts, and may be called under any lock. */
void dn_account_defer(uint64_t calls, uint64_t bytes);

/* What the thread has deferred since it last asked. */
struct dn_work dn_account_take_deferred(void);
