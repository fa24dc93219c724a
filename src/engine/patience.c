#include "engine/patience.h"

#include "common/util.h"

#define STATUS_MS 1000

json_int_t dn_cache_figure(const struct dn_pool *pool, const char *name)
{
	json_auto_t *status = NULL;
	json_int_t figure = -1;

	if (!dn_channel_status(pool, STATUS_MS, &status, NULL))
		json_unpack(status, "{s{sI}}", "cache", name, &figure);
	return figure;
}

static bool write_back_advances(struct dn_channel *channel)
{
	struct dn_patient_channel *self = DN_CONTAINER(channel, struct dn_patient_channel, channel);
	json_int_t before = self->flushed_bytes;

	self->flushed_bytes = dn_cache_figure(channel->pool, "flushed_bytes");
	return self->flushed_bytes > before;
}

struct dn_patient_channel dn_patient_channel(const struct dn_pool *pool, int stall_ms)
{
	struct dn_patient_channel made = {DN_CHANNEL_INIT(pool),
					  dn_cache_figure(pool, "flushed_bytes")};

	made.channel.timeout_ms = stall_ms;
	made.channel.patient = write_back_advances;
	return made;
}
