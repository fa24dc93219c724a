/* One pool, as the balancer watches it and acts on it.
 *
 * Nothing here waits for the pool, which may be stuck, restarting or gone at any moment. Cores are
 * lent through its cpuset. Cache is lent over a connection to its service, with one request at a
 * time; an idle service is asked nothing.
 */
#pragma once

#include <sys/stat.h>

#include "balance/meter.h"
#include "balance/policy.h"
#include "engine/channel.h"
#include "engine/gauge.h"
#include "engine/units.h"

struct dn_tenant {
	char name[DN_NAME_MAX + 1];
	struct dn_pool pool;
	struct stat stored; /* of its settings, when they were read */
	pid_t supervisor;
	struct dn_meter meter;

	struct dn_loan loan; /* as it was last carried out */
	bool cores_unsettled;

	struct dn_channel channel;
	bool awaits_reply;
	uint64_t asked_ms, replied_ms;
	uint64_t asked_borrow_bytes, asked_keep_bytes;
	struct dn_gauge gauge;
	bool has_gauge;
	bool has_stirred; /* since the gauge was asked for */
	bool trim_failed; /* and it has not stirred since */
};

/* Returns NULL without memory. */
struct dn_tenant *dn_tenant_create(const struct dn_places *places, const char *name);
void dn_tenant_destroy(struct dn_tenant *tenant);

/* Reads its settings again if they have changed. Returns false if the pool is no more. */
bool dn_tenant_refresh(struct dn_tenant *tenant);

/* Its cache is looked at only if some pool could borrow that. */
struct dn_sighting dn_tenant_observe(struct dn_tenant *tenant, bool with_cache, uint64_t now_ms);

/* Carries out a verdict whose loan has been published. */
void dn_tenant_apply(struct dn_tenant *tenant, const struct dn_verdict *verdict, bool with_cache,
		     uint64_t now_ms);
