/* The log that makes a request take effect exactly once.
 *
 * A request that cannot simply be repeated records its intent once its checks have passed, acts,
 * and marks the intent done before it unlocks anything. The next service settles what was only
 * begun (recover.c), and answers a repeated request from its intent.
 */
#pragma once

#include "service/files/state.h"

/* The request's intent, if a dead service carried it out; else NULL. */
struct dn_intent *dn_intent_replay(struct dn_call *call);

/* Gives the call a blank intent, to fill in and then begin. */
struct dn_intent *dn_intent_prepare(struct dn_call *call, enum dn_intent_kind kind);
void dn_intent_begin(struct dn_intent *intent);

/* For an append of intent->size bytes to a file that others write too: keeps its first bytes in
 * name and its last in to_name, by which the next service tells it from theirs. */
void dn_intent_sample(struct dn_intent *intent, const void *bytes);

/* Marks it done, or void if status is negative. Returns status. */
int dn_intent_end(struct dn_intent *intent, int status);

/* Offers what the dead service had done to the requests, when those come again. */
void dn_intents_leave(struct dn_files *files);

/* Discards those left for an identity or a mount that is going, whose slot may be used again. */
void dn_intents_discard(struct dn_files *files, uint64_t origin);

static inline uint64_t dn_origin_of_mount(uint32_t slot)
{
	return DN_IDENTITIES_MAX + slot;
}
