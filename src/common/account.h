/* Accounts: for whom a thread is working. Each mount is on one.
 *
 * The file table puts a thread on a mount's account when a call first names a node, and the layers
 * below read it from the thread: clones share their branches, so no argument could tell them.
 * Whoever hands work to another thread, or leaves it for later, hands the account on with it.
 *
 * A thread that serves a program also has a tab: the work for the backend that its call has done,
 * or has left for later. The program pays that before it is answered.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "ring/sizes.h"

/* Below DN_ACCOUNTS. It means nothing after a restart, and a later mount may get the same. */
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

/* A mount's slot has an account of its own, until it is assigned another. */
dn_account dn_account_of_slot(uint32_t slot);
void dn_account_assign(uint32_t slot, dn_account account);

dn_account dn_account_current(void);

/* Returns the one that the thread was on. */
dn_account dn_account_switch(dn_account account);

/* For DN_ON_ACCOUNT. */
dn_account dn_account_scope_enter(dn_account account);
void dn_account_scope_leave(const dn_account *previous);

/* Until the end of the scope, does work that was left on that account, and so has been paid for.
 * One per scope. */
// NOLINTBEGIN(bugprone-macro-parentheses): it is a declaration
#define DN_ON_ACCOUNT(account)                                                                     \
	__attribute__((cleanup(dn_account_scope_leave), unused)) dn_account dn_account_before =    \
		dn_account_scope_enter(account)
// NOLINTEND(bugprone-macro-parentheses)

/* Whether the thread is in such a scope. */
bool dn_account_prepaid(void);

/* From 1 to DN_WEIGHT_MAX. None of these four takes a lock. */
uint32_t dn_account_weight(dn_account account);
void dn_account_set_weight(dn_account account, uint32_t weight);

/* The most bytes to read ahead for it at once; UINT64_MAX if it has no bound of its own. */
uint64_t dn_account_read_ahead(dn_account account);
void dn_account_set_read_ahead(dn_account account, uint64_t bytes);

/* Adds to the tab. Work for write-back or read-ahead is added when it is left, so that those need
 * never wait for a limit. It only counts, and may be called under any lock. */
void dn_account_defer(uint64_t calls, uint64_t bytes);

/* Returns the tab, and clears it. */
struct dn_work dn_account_take_deferred(void);

/* Before any other thread starts. Without a collector, nobody waits. */
typedef void dn_account_collector(void *context, dn_account account, struct dn_work work);
void dn_account_set_collector(dn_account_collector *collect, void *context);

/* Gives the collector the tab, if there is one. That may take long, so no lock may be held. */
void dn_account_pay(void);
