#include "common/portion.h"

/* Each round meets the demands that lie below the level, which raises it for the others. */
double dn_portion_level(const struct dn_demand *demands, size_t count, uint32_t capacity)
{
	for (double level = 0;;) {
		double left = capacity, weights = 0;

		for (size_t i = 0; i < count; i++) {
			if (demands[i].amount <= level * demands[i].weight)
				left -= demands[i].amount;
			else
				weights += demands[i].weight;
		}
		if (!weights)
			return capacity;
		if (left / weights <= level)
			return level;
		level = left / weights;
	}
}
