/* A service that died of a stray store may have damaged its table first. We cannot tell a wrong
 * value from a right one, only from a possible one: enough that the next service does not follow it
 * into a fault. Since a refusal stops the pool, whatever a death between two stores can leave must
 * pass.
 */
#include "service/files/vet.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "service/files/intents.h"

static bool is_flag(const void *flag)
{
	return *(const unsigned char *)flag <= 1;
}

static bool is_name(const char name[NAME_MAX + 1])
{
	return memchr(name, '\0', NAME_MAX + 1) && *name && !strchr(name, '/') &&
	       strcmp(name, ".") && strcmp(name, "..");
}

static bool is_id_of(uint64_t id, uint32_t index)
{
	return (uint32_t)id == index && id >> 32;
}

static bool limits_sound(struct dn_kept *kept)
{
	return kept->node_limit && kept->node_limit <= DN_NODES_MAX && kept->handle_limit &&
	       kept->handle_limit <= DN_HANDLES_MAX && kept->intent_limit <= DN_INTENTS_MAX &&
	       kept->claims.limit <= DN_CLAIM_RECORDS && kept->grants.limit <= DN_GRANTS_MAX;
}

static bool node_sound(const struct dn_kept_node *node, uint32_t index)
{
	return is_id_of(node->id, index) && node->mount < DN_MOUNTS_MAX &&
	       node->fate <= DN_NODE_GONE && is_flag(&node->kernel_has_pages) &&
	       is_flag(&node->ring_wrote) && is_flag(&node->renewed) && is_flag(&node->has_token);
}

static bool name_sound(const struct dn_kept *kept, const struct dn_kept_node *node)
{
	const struct dn_kept_node *parent = &kept->nodes[node->parent % kept->node_limit];

	return node->parent < kept->node_limit && parent->id && parent->mount == node->mount &&
	       S_ISDIR(parent->type) && is_name(node->name);
}

/* Each climb marks the nodes that it passes, and ends at one that is marked: by itself, in a loop.
 */
static bool loops_break(struct dn_kept *kept)
{
	uint32_t *climbs = calloc(kept->node_limit, sizeof(*climbs));

	if (!climbs)
		return false;
	for (uint32_t first = 1; first < kept->node_limit; first++) {
		uint32_t at = kept->nodes[first].id ? first : 0;

		for (; at && !climbs[at]; at = kept->nodes[at].parent)
			climbs[at] = first;
		if (at && climbs[at] == first)
			kept->nodes[at].parent = 0;
	}
	free(climbs);
	return true;
}

static bool nodes_sound(struct dn_kept *kept)
{
	for (uint32_t i = 1; i < kept->node_limit; i++) {
		struct dn_kept_node *node = &kept->nodes[i];

		if (!node->id)
			continue;
		if (!node_sound(node, i))
			return false;
		if (node->parent && !name_sound(kept, node))
			node->parent = 0;
		node->name[NAME_MAX] = '\0';
	}
	return loops_break(kept);
}

static bool handles_sound(struct dn_kept *kept)
{
	for (uint32_t i = 1; i < kept->handle_limit; i++) {
		const struct dn_kept_handle *handle = &kept->handles[i];

		if (handle->id && (!is_id_of(handle->id, i) || handle->owner > DN_OWNER_GONE ||
				   handle->grant >= DN_GRANTS_MAX))
			return false;
	}
	for (uint32_t i = 0; i < kept->grants.limit; i++)
		if (kept->grants.all[i].mount >= DN_MOUNTS_MAX)
			return false;
	for (uint32_t i = 0; i < DN_TICKETS_MAX; i++)
		if ((uint32_t)kept->tickets[i].node >= DN_NODES_MAX)
			return false;
	return true;
}

static bool identities_sound(struct dn_kept *kept)
{
	for (uint32_t slot = 0; slot < DN_IDENTITIES_MAX; slot++) {
		const struct dn_kept_identity *identity = &kept->identities[slot];

		if (!is_flag(&identity->used) || identity->session_limit > DN_SESSIONS_MAX ||
		    identity->credentials.group_count > DN_GIDS_MAX)
			return false;
		for (uint32_t i = 0; i < identity->session_limit; i++)
			if (identity->sessions[i].id &&
			    dn_session_slot(identity->sessions[i].id) != i)
				return false;
	}
	return true;
}

static bool intent_sound(const struct dn_intent *intent)
{
	if (intent->state > DN_INTENT_DONE || !is_flag(&intent->exchange) ||
	    !is_flag(&intent->last_link))
		return false;
	if (intent->state != DN_INTENT_BEGUN)
		return true;
	switch (intent->kind) {
	case DN_INTENT_ADD_NAME:
		return is_name(intent->name);
	case DN_INTENT_REMOVE:
	case DN_INTENT_RENAME:
		return is_name(intent->to_name) && (!intent->exchange || is_name(intent->name));
	case DN_INTENT_APPEND:
		return intent->offset <= INT64_MAX;
	default:
		return true;
	}
}

static bool intents_sound(struct dn_kept *kept)
{
	for (uint32_t i = 0; i < kept->intent_limit; i++)
		if (kept->intents[i].state != DN_INTENT_FREE && !intent_sound(&kept->intents[i]))
			return false;
	return true;
}

static int by_file_owner_and_start(const void *left, const void *right)
{
	const struct dn_claim *a = left, *b = right;
	int order = memcmp(&a->file, &b->file, sizeof(a->file))
			    ?: memcmp(&a->owner, &b->owner, sizeof(a->owner));

	return order ?: (a->range.first > b->range.first) - (a->range.first < b->range.first);
}

/* Changing a lock relies on an owner's ranges lying apart. */
static bool claims_apart(struct dn_claim *claims, size_t count)
{
	qsort(claims, count, sizeof(*claims), by_file_owner_and_start);
	for (size_t i = 1; i < count; i++)
		if (dn_lock_files_equal(&claims[i - 1].file, &claims[i].file) &&
		    dn_lock_owners_equal(&claims[i - 1].owner, &claims[i].owner) &&
		    dn_ranges_overlap(&claims[i - 1].range, &claims[i].range))
			return false;
	return true;
}

static bool claims_sound(struct dn_kept *kept)
{
	struct dn_claim *held = calloc(kept->claims.limit + 1, sizeof(*held));
	uint64_t committed = kept->claims.committed;
	bool sound = held && committed < INT64_MAX;
	size_t count = 0;

	for (uint32_t i = 1; sound && i < kept->claims.limit; i++) {
		const struct dn_kept_claim *record = &kept->claims.records[i];

		if (!record->added || record->added > committed ||
		    (record->removed && record->removed <= committed))
			continue;
		held[count++] = record->claim;
		sound = dn_range_valid(&record->claim.range) &&
			record->claim.owner.origin < dn_origin_of_mount(DN_MOUNTS_MAX) &&
			count <= DN_CLAIMS_MAX;
	}
	sound = sound && claims_apart(held, count);
	free(held);
	return sound;
}

const char *dn_kept_vet(struct dn_kept *kept)
{
	static const struct {
		const char *name;
		bool (*sound)(struct dn_kept *kept);
	} parts[] = {
		{"sizes", limits_sound},     {"files", nodes_sound},
		{"handles", handles_sound},  {"clients", identities_sound},
		{"requests", intents_sound}, {"locks", claims_sound},
	};

	for (size_t i = 0; i < DN_COUNT(parts); i++)
		if (!parts[i].sound(kept))
			return parts[i].name;
	return NULL;
}
