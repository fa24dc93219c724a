/* Waiting for a write-back: for as long as it advances, and no longer. */
#pragma once

#include "engine/channel.h"

struct dn_patient_channel {
	struct dn_channel channel;
	json_int_t flushed_bytes;
};

/* Its calls time out once the backend has taken no data for stall_ms. Close it as any other. */
struct dn_patient_channel dn_patient_channel(const struct dn_pool *pool, int stall_ms);

/* Returns one of the cache's figures in `status`, or -1 if the service does not tell at once. */
json_int_t dn_cache_figure(const struct dn_pool *pool, const char *name);
