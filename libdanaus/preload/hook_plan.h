/* Asking the service for a plan. See patch/plan.h. */
#pragma once

#include <stddef.h>

#include "patch/plan.h"

/* An image being written. The first error sticks, and later writes do nothing. */
struct dn_draft {
	struct dn_image image;
	int fd;
	int status;
};

/* Writes size bytes at offset in the body, which grows to hold them. */
void dn_draft_write(struct dn_draft *draft, uint64_t offset, const void *bytes, size_t size);

/* Returns the descriptor of the plan for key, or -errno. If the service has none, describe is
 * called to write the image. */
int dn_plan_fetch(int socket, const struct dn_plan_key *key,
		  void (*describe)(struct dn_draft *draft, void *context), void *context);
