#include "libservices/sched/meter.h"

#include "common/util.h"

uint64_t sched_meter_price_ns(uint64_t amount, uint64_t per_second)
{
	return (uint64_t)((__uint128_t)amount * DN_NS_PER_S / per_second);
}

uint64_t sched_meter_pace(struct meter *meter, uint64_t price_ns, uint64_t now_ns)
{
	meter->paid_ns = dn_max(meter->paid_ns, now_ns - dn_min(now_ns, METER_SLACK_NS)) + price_ns;
	return meter->paid_ns;
}

static uint64_t epoch_start(uint64_t time_ns)
{
	return time_ns - time_ns % METER_EPOCH_NS;
}

uint64_t sched_meter_ration(struct meter *meter, uint64_t price_ns, uint64_t now_ns)
{
	meter->paid_ns = dn_max(meter->paid_ns, epoch_start(now_ns)) + price_ns;
	return epoch_start(meter->paid_ns);
}
