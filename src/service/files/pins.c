/* The protocol is in ring/session.h. Every access here is seq_cst, as its argument needs. */
#include "service/files/pins.h"

#include "common/cleanup.h"

static bool page_pins(const struct dn_session_page *page, dn_node_id node)
{
	uint32_t limit = dn_min(page->pin_limit, DN_PINS_MAX);

	for (uint32_t i = 0; i < limit; i++) {
		if (page->pins[i] == node)
			return true;
	}
	return false;
}

static bool identity_pins(struct dn_identity *identity, dn_node_id node, bool want_unpin)
{
	DN_GUARD(&identity->lock);
	bool pinned = false;

	for (uint32_t i = 0; identity->segment && i < identity->kept->session_limit; i++) {
		struct dn_session_page *page = &identity->segment->sessions[i];

		if (!identity->kept->sessions[i].id || !page_pins(page, node))
			continue;
		if (!want_unpin)
			return true;
		/* Look again: a pin cleared before this store will never be reported. */
		page->unpin_wanted = 1;
		pinned |= page_pins(page, node);
	}
	return pinned;
}

uint64_t dn_pins_find(struct dn_vnode *node, bool want_unpin)
{
	uint64_t pinning = 0;

	/* Orders the withdrawal before the search. */
	atomic_thread_fence(memory_order_seq_cst);
	for (uint64_t set = node->kept->readers; set;) {
		struct dn_identity *identity = dn_identity_pop(node->mount->files, &set);

		if (identity_pins(identity, node->id, want_unpin))
			pinning |= dn_identity_bit(identity);
	}
	return pinning;
}

void dn_pins_reported(struct dn_identity *identity, uint32_t session)
{
	DN_GUARD(&identity->lock);

	if (identity->segment && dn_session_slot(session) < DN_SESSIONS_MAX)
		identity->segment->sessions[dn_session_slot(session)].unpin_wanted = 0;
}
