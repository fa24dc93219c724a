#include "service/insight/callers.h"

#include <stdalign.h>
#include <stdatomic.h>

#include "common/util.h"

enum {
	/* Ids are given out in order, so the threads of one moment seldom meet here. */
	CALLERS_MAX = 2048
};

static struct caller {
	alignas(DN_CACHE_LINE) _Atomic uint32_t thread;
	_Atomic int refusal;
	_Atomic dn_account account;
	_Atomic uint64_t requests;
} callers[CALLERS_MAX];

DN_ASSERT_OWN_LINES(struct caller);

static struct caller *caller_of(uint32_t thread)
{
	struct caller *caller = &callers[thread % CALLERS_MAX];

	if (caller->thread != thread) {
		caller->thread = thread;
		caller->refusal = 0;
		caller->requests = 0;
	}
	return caller;
}

void dn_callers_count(uint32_t thread, dn_account account)
{
	struct caller *caller = caller_of(thread);

	atomic_store_explicit(&caller->account, account, memory_order_relaxed);
	atomic_fetch_add_explicit(&caller->requests, 1, memory_order_relaxed);
}

void dn_callers_refuse(uint32_t pid, int status)
{
	caller_of(pid)->refusal = -status;
}

json_t *dn_callers_describe(void)
{
	json_t *list = json_array();

	for (const struct caller *caller = callers; caller < callers + CALLERS_MAX; caller++)
		if (caller->thread)
			json_array_append_new(list,
					      json_pack("{si, si, sI, si}", "thread",
							caller->thread, "account", caller->account,
							"requests", (json_int_t)caller->requests,
							"refusal", caller->refusal));
	return list;
}
