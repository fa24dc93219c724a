/* Dividing something scarce among accounts, by weighted max-min fairness: whoever wants less than
 * their weight would give them keeps it all, and the others divide the rest by weight.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct dn_demand {
	uint32_t amount;
	uint32_t weight; /* not 0 */
};

/* The portion of one unit of weight; capacity itself if every demand can be met. */
double dn_portion_level(const struct dn_demand *demands, size_t count, uint32_t capacity);
