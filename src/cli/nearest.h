/* Finding the word that somebody meant. */
#pragma once

#include <stddef.h>

/* Start with only typed set, offer each word that would be right, and read best. */
struct dn_nearest {
	const char *typed;
	const char *best;
	size_t distance;
};

void dn_nearest_offer(struct dn_nearest *nearest, const char *word);

/* Of a list that ends with NULL. */
const char *dn_nearest_of(const char *typed, const char *const *words);
