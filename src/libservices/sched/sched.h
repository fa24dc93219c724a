/* The scheduler: it shares a pool's backends among its accounts, and holds them to their limits.
 *
 * Weights act in a libservice that lies on each backend, and lets only a window of calls into it.
 * Limits do not act there, as a thread in a backend call holds claims that other accounts may need.
 * The thread runs up a tab instead, which it pays before it answers its program, with nothing held.
 * Work that it leaves to other threads goes on the same tab: see dn_account_defer().
 */
#pragma once

#include "common/account.h"
#include "libservices/layer.h"

enum dn_policy {
	DN_POLICY_DRR,	  /* by weight; what one account leaves, the others may use */
	DN_POLICY_STRICT, /* likewise, and nobody exceeds their share of an epoch */
	DN_POLICY_FIFO,	  /* by arrival */
};

enum {
	DN_COST_UNIT_BYTES = 4096,
	DN_COST_METADATA = 4, /* units for a call that moves no data */
	DN_WINDOW_MAX = 1024,
};

/* A second's worth. 0 is no limit. */
struct dn_rates {
	uint64_t iops;
	uint64_t bandwidth_bytes;
};

struct dn_sched_config {
	enum dn_policy policy;
	unsigned window_calls; /* of each backend, while accounts compete; 0 to find the best */
	struct dn_rates rates; /* of all accounts together */
};

/* What may keep a program waiting. */
enum dn_throttle {
	DN_THROTTLE_IOPS,
	DN_THROTTLE_BANDWIDTH,
	DN_THROTTLE_SHARE, /* under the strict policy */
	DN_THROTTLE_POOL_IOPS,
	DN_THROTTLE_POOL_BANDWIDTH,
	DN_THROTTLES
};

/* Since the account was opened. Times are summed over calls, each when its wait ends. */
struct dn_sched_usage {
	uint64_t calls, bytes, cost;
	uint64_t queued_ns; /* for a place in a window */
	uint64_t throttled_ns[DN_THROTTLES];
	unsigned waiting[DN_THROTTLES]; /* calls, now */
};

struct dn_sched;

/* Returns NULL without memory. It has no thread. */
struct dn_sched *dn_sched_create(const struct dn_sched_config *config);
/* After its layers. */
void dn_sched_destroy(struct dn_sched *sched);

/* Puts the libservice in the place of *backend, which it then owns and destroys. If there is no
 * memory, it destroys that at once, and leaves NULL. Returns 0 or -ENOMEM. */
int dn_sched_wrap(struct dn_sched *sched, struct dn_layer **backend);

/* How many calls such a libservice lets in while accounts compete. It waits for no backend. */
unsigned dn_sched_window_calls(struct dn_layer *layer);

/* An account that is not open has the default weight, no share and no limits of its own. */
void dn_sched_open(struct dn_sched *sched, dn_account account, uint32_t weight,
		   struct dn_rates rates);
void dn_sched_close(struct dn_sched *sched, dn_account account);

/* Waits until the limits allow that work, which has been done. The caller holds no lock. */
void dn_sched_pay(struct dn_sched *sched, dn_account account, struct dn_work work);

/* While an account is excused, its payers do not wait, though their debts stand. These nest. */
void dn_sched_excuse(struct dn_sched *sched, dn_account account);
void dn_sched_oblige(struct dn_sched *sched, dn_account account);

/* It waits for no backend. */
void dn_sched_get_usage(struct dn_sched *sched, dn_account account, struct dn_sched_usage *usage);
