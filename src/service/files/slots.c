#include "service/files/slots.h"

#include <errno.h>
#include <stdlib.h>

int dn_slots_init(struct dn_slots *slots, uint32_t count)
{
	*slots = (struct dn_slots){calloc(count / 64, sizeof(uint64_t)), count / 64, 0};
	if (!slots->taken)
		return -ENOMEM;
	dn_slots_mark(slots, 0);
	return 0;
}

void dn_slots_destroy(struct dn_slots *slots)
{
	free(slots->taken);
}

uint32_t dn_slots_take(struct dn_slots *slots)
{
	while (slots->first_open < slots->word_count && !~slots->taken[slots->first_open])
		slots->first_open++;
	if (slots->first_open == slots->word_count)
		return 0;

	uint32_t index = slots->first_open * 64 + __builtin_ctzll(~slots->taken[slots->first_open]);

	dn_slots_mark(slots, index);
	return index;
}

void dn_slots_mark(struct dn_slots *slots, uint32_t index)
{
	slots->taken[index / 64] |= (uint64_t)1 << index % 64;
}

void dn_slots_give(struct dn_slots *slots, uint32_t index)
{
	slots->taken[index / 64] &= ~((uint64_t)1 << index % 64);
	if (index / 64 < slots->first_open)
		slots->first_open = index / 64;
}

bool dn_slots_all_free(const struct dn_slots *slots, uint32_t first, uint32_t count)
{
	for (uint32_t word = first / 64; word < (first + count) / 64; word++) {
		if (slots->taken[word])
			return false;
	}
	return true;
}
