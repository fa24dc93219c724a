#include "common/account.h"

#include <stdatomic.h>

static _Atomic uint16_t weights[DN_ACCOUNTS];	  /* 0 for the default */
static _Atomic uint64_t read_aheads[DN_ACCOUNTS]; /* in bytes; 0 for no bound */
static _Atomic dn_account assigned[DN_MOUNTS_MAX];
static dn_account_collector *collector;
static void *collector_context;

static _Thread_local dn_account current;
static _Thread_local unsigned scopes;
static _Thread_local struct dn_work deferred;

dn_account dn_account_of_slot(uint32_t slot)
{
	return assigned[slot] ?: (dn_account)(slot + 1);
}

void dn_account_assign(uint32_t slot, dn_account account)
{
	assigned[slot] = account;
}

dn_account dn_account_current(void)
{
	return current;
}

dn_account dn_account_switch(dn_account account)
{
	dn_account previous = current;

	current = account;
	return previous;
}

dn_account dn_account_scope_enter(dn_account account)
{
	scopes++;
	return dn_account_switch(account);
}

void dn_account_scope_leave(const dn_account *previous)
{
	scopes--;
	current = *previous;
}

bool dn_account_prepaid(void)
{
	return scopes;
}

/* Relaxed: a weight that is a moment old is as good. */
uint32_t dn_account_weight(dn_account account)
{
	return atomic_load_explicit(&weights[account], memory_order_relaxed) ?: DN_WEIGHT_DEFAULT;
}

void dn_account_set_weight(dn_account account, uint32_t weight)
{
	weights[account] = (uint16_t)weight;
}

uint64_t dn_account_read_ahead(dn_account account)
{
	return read_aheads[account] ?: UINT64_MAX;
}

void dn_account_set_read_ahead(dn_account account, uint64_t bytes)
{
	read_aheads[account] = bytes;
}

void dn_account_defer(uint64_t calls, uint64_t bytes)
{
	deferred.calls += calls;
	deferred.bytes += bytes;
}

struct dn_work dn_account_take_deferred(void)
{
	struct dn_work taken = deferred;

	deferred = (struct dn_work){0};
	return taken;
}

void dn_account_set_collector(dn_account_collector *collect, void *context)
{
	collector = collect;
	collector_context = context;
}

void dn_account_pay(void)
{
	if (collector && (deferred.calls || deferred.bytes))
		collector(collector_context, current, dn_account_take_deferred());
}
