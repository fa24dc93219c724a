/* A member outlasts its sessions, so that its view stays warm for the next process, until its slot
 * is needed. */
#include "service/back/members.h"

#include <errno.h>
#include <string.h>

#include "service/insight/tracer.h"

static _Atomic uint8_t *hints_of(const struct dn_member *member)
{
	return dn_ring_server_segment(member->ring)->hints;
}

static void member_stop(struct dn_member *member)
{
	if (!member->ring)
		return;
	dn_cache_hints_remove(member->config->cache, hints_of(member));
	if (member->identity)
		dn_identity_detach(member->identity);
	dn_ring_server_destroy(member->ring);
	member->ring = NULL;
	member->identity = NULL;
	member->is_refused = false;
}

static void member_retire(struct dn_members *members, uint32_t slot)
{
	member_stop(&members->slots[slot]);
	dn_identity_close(members->config->files, slot);
}

static int member_open(struct dn_members *members, uint32_t slot)
{
	struct dn_member *member = &members->slots[slot];
	int status;

	member->config = members->config;
	status = dn_cache_hints_add(member->config->cache, hints_of(member));
	return status ? status
		      : dn_identity_open(member->config->files, slot, &member->credentials,
					 member->ring, &member->identity);
}

static void member_check_version(struct dn_member *member)
{
	struct dn_ring_segment *segment = dn_ring_server_segment(member->ring);

	member->is_refused = segment->version != DN_PROTOCOL_VERSION || segment->is_refused;
	if (member->is_refused)
		segment->is_refused = true;
}

int dn_members_adopt(struct dn_members *members)
{
	for (uint32_t slot = 0; slot < DN_IDENTITIES_MAX; slot++) {
		struct dn_member *member = &members->slots[slot];
		struct dn_ring_address address;

		if (!dn_identity_kept(members->config->files, slot, &member->credentials, &address))
			continue;

		int status = dn_ring_server_adopt(&address, &member->ring);

		if (status == -ENOENT)
			member_retire(members, slot);
		else if (status || (status = member_open(members, slot)))
			return status;
		else
			member_check_version(member);
	}
	return 0;
}

void dn_members_follow_tracers(struct dn_members *members)
{
	for (uint32_t slot = 0; slot < DN_IDENTITIES_MAX; slot++) {
		struct dn_member *member = &members->slots[slot];

		if (member->ring && !member->is_refused)
			dn_ring_server_segment(member->ring)->is_traced = dn_tracer_listens();
	}
}

int dn_members_start(struct dn_members *members)
{
	int status = 0;

	dn_members_follow_tracers(members);
	for (uint32_t slot = 0; slot < DN_IDENTITIES_MAX && !status; slot++) {
		struct dn_member *member = &members->slots[slot];

		if (member->ring && !member->is_refused)
			status = dn_ring_server_start(member->ring, dn_member_serve, member);
	}
	return status;
}

void dn_members_stop(struct dn_members *members)
{
	for (uint32_t slot = 0; slot < DN_IDENTITIES_MAX; slot++)
		member_stop(&members->slots[slot]);
}

bool dn_members_have_ring(const struct dn_members *members, uint64_t nonce)
{
	for (uint32_t slot = 0; slot < DN_IDENTITIES_MAX; slot++) {
		const struct dn_ring_server *ring = members->slots[slot].ring;

		if (ring && dn_ring_server_address(ring).nonce == nonce)
			return true;
	}
	return false;
}

/* A free slot, or else an idle member's. */
static int slot_choose(struct dn_members *members)
{
	int idle = -EUSERS;

	for (int slot = 0; slot < DN_IDENTITIES_MAX; slot++) {
		if (!members->slots[slot].ring)
			return slot;
		if (!members->slots[slot].sessions)
			idle = slot;
	}
	if (idle >= 0)
		member_retire(members, idle);
	return idle;
}

int dn_members_join(struct dn_members *members, const struct dn_credentials *credentials,
		    struct dn_member **joined)
{
	for (uint32_t slot = 0; slot < DN_IDENTITIES_MAX; slot++) {
		*joined = &members->slots[slot];
		if ((*joined)->ring && !(*joined)->is_refused &&
		    !memcmp(&(*joined)->credentials, credentials, sizeof(*credentials)))
			return 0;
	}

	int slot = slot_choose(members);

	if (slot < 0)
		return slot;

	struct dn_member *member = *joined = &members->slots[slot];
	int status = dn_ring_server_create(credentials->uid, &member->ring);

	member->credentials = *credentials;
	if (status || (status = member_open(members, slot)) ||
	    (status = dn_ring_server_start(member->ring, dn_member_serve, member)))
		member_retire(members, slot);
	dn_members_follow_tracers(members);
	return status;
}
