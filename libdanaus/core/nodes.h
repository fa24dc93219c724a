/* Names, attributes and link targets: from the view if it has them, and else over the ring. */
#pragma once

#include <stdbool.h>

#include "core/session.h"

/* What a call has found so far, and how. It begins zeroed. */
struct dn_found {
	dn_node_id node;
	uint32_t type;
	bool is_fresh;		  /* set by the caller: believe nothing that is cached */
	bool was_asked;		  /* the ring was used, so the call is not a cache hit */
	bool was_refused;	  /* and its last answer was DN_HAND_OVER */
	struct dn_node_info info; /* of node, if info.id says so */
};

/* Sets node and type; to 0, with -ENOENT, if the name is absent. */
long dn_node_lookup(dn_node_id dir, const char *name, size_t length, struct dn_found *found);

/* Makes found->info that of found->node. */
long dn_node_describe(struct dn_found *found);

long dn_node_readlink(struct dn_found *found, char *target, size_t size);

/* Asks a question about found->node, unless the request names another. */
long dn_node_ask(struct dn_found *found, struct dn_question *question);
