/* Hands out the lowest free index of an array, so that the part in use stays small. Index 0 is
 * never handed out. The caller locks. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct dn_slots {
	uint64_t *taken;
	uint32_t word_count;
	uint32_t first_open; /* no word before this has a free bit */
};

/* count is a multiple of 64. Returns 0 or -ENOMEM. */
int dn_slots_init(struct dn_slots *slots, uint32_t count);
void dn_slots_destroy(struct dn_slots *slots);

/* Returns 0 when all are taken. */
uint32_t dn_slots_take(struct dn_slots *slots);
void dn_slots_mark(struct dn_slots *slots, uint32_t index);
void dn_slots_give(struct dn_slots *slots, uint32_t index);

/* first and count are multiples of 64. */
bool dn_slots_all_free(const struct dn_slots *slots, uint32_t first, uint32_t count);
