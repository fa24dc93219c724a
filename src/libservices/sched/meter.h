/* Meters: each turns work into the time at which a rate will have allowed it.
 *
 * They have no lock, and are told the time.
 */
#pragma once

#include "common/clock.h"

/* How much of a pause may be made up for, so that a late waking costs no throughput. */
#define METER_SLACK_NS (50 * DN_NS_PER_MS)
#define METER_EPOCH_NS (100 * DN_NS_PER_MS)

/* Starts zeroed. */
struct meter {
	uint64_t paid_ns; /* when all its work so far is paid for */
};

/* How long a rate, which is not 0, takes to allow that amount. */
uint64_t sched_meter_price_ns(uint64_t amount, uint64_t per_second);

/* Both charge work of that price, and return when its payer may go on. */

/* At an even pace. */
uint64_t sched_meter_pace(struct meter *meter, uint64_t price_ns, uint64_t now_ns);

/* At once while the epoch's quota lasts. What is left of that lapses; an overdraft does not. */
uint64_t sched_meter_ration(struct meter *meter, uint64_t price_ns, uint64_t now_ns);
