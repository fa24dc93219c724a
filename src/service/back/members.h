/* The identities that are attached to the service, each with its rings. One thread at a time. */
#pragma once

#include "service/back/back.h"
#include "service/files/clients.h"

struct dn_member {
	const struct dn_back_config *config;
	struct dn_ring_server *ring; /* NULL while the slot is free */
	struct dn_identity *identity;
	struct dn_credentials credentials;
	unsigned sessions;
	bool is_refused; /* its ring is of another protocol: its sessions last, but are not served
			  */
};

struct dn_members {
	const struct dn_back_config *config;
	struct dn_member slots[DN_IDENTITIES_MAX];
};

/* Takes over the identities that a dead service had, without serving them yet. */
int dn_members_adopt(struct dn_members *members);
int dn_members_start(struct dn_members *members);

/* Stops serving, and leaves the kept state as it is. */
void dn_members_stop(struct dn_members *members);

/* Finds the member with these credentials, or starts one. */
int dn_members_join(struct dn_members *members, const struct dn_credentials *credentials,
		    struct dn_member **member);

/* Tells the clients whether anybody traces them. */
void dn_members_follow_tracers(struct dn_members *members);

bool dn_members_have_ring(const struct dn_members *members, uint64_t nonce);

/* The dn_ring_handler; its context is a member. */
void dn_member_serve(void *context, const struct dn_ring_job *job);
