/* The arithmetic of byte-range locks.
 *
 * One owner's ranges of a file never overlap, and those of one type never touch. To keep it so,
 * setting a range removes every one that it displaces, puts back what is left of each, and then,
 * unless it unlocks, adds itself as they have widened it. They may be taken in any order.
 */
#pragma once

#include <stdbool.h>

#include "ring/lock.h"

bool dn_range_valid(const struct dn_range *range);
bool dn_ranges_overlap(const struct dn_range *a, const struct dn_range *b);

/* Whether two owners cannot have these at once. */
bool dn_ranges_conflict(const struct dn_range *a, const struct dn_range *b);

bool dn_range_displaces(const struct dn_range *wanted, const struct dn_range *held);

/* For a displaced range. Returns how many pieces of it are left, and widens *grown, which starts as
 * a copy of wanted. */
unsigned dn_range_displace(const struct dn_range *wanted, const struct dn_range *held,
			   struct dn_range left[2], struct dn_range *grown);
