#include "common/account.h"

#include <stdatomic.h>

static _Atomic uint16_t weights[DN_ACCOUNTS]; /* 0 for the default */

static _Thread_local dn_account current;
static _Thread_local struct dn_work deferred;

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

/* Relaxed: a weight that is a moment old is as good. */
uint32_t dn_account_weight(dn_account account)
{
	return atomic_load_explicit(&weights[account], memory_order_relaxed) ?: DN_WEIGHT_DEFAULT;
}

void dn_account_set_weight(dn_account account, uint32_t weight)
{
	weights[account] = (uint16_t)weight;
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
