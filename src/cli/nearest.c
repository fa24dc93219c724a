#include "cli/nearest.h"

#include <ctype.h>
#include <string.h>

#include "common/util.h"

enum {
	WORD_MAX = 64
};

/* Levenshtein's, whatever the case. */
static size_t distance_of(const char *a, const char *b)
{
	size_t row[WORD_MAX + 1], length = strnlen(b, WORD_MAX);

	for (size_t j = 0; j <= length; j++)
		row[j] = j;
	for (size_t i = 0; i < WORD_MAX && a[i]; i++) {
		size_t diagonal = row[0]++;

		for (size_t j = 1; j <= length; j++) {
			size_t replaced = diagonal + (tolower((unsigned char)a[i]) !=
						      tolower((unsigned char)b[j - 1]));

			diagonal = row[j];
			row[j] = dn_min(replaced, dn_min(row[j], row[j - 1]) + 1);
		}
	}
	return row[length];
}

/* One word within the other, as in "keyring" or "cache size", counts as a slip and a half. */
void dn_nearest_offer(struct dn_nearest *nearest, const char *word)
{
	const char *typed = nearest->typed;
	size_t distance = 2 * distance_of(typed, word);

	if (strlen(typed) > 1 && (strcasestr(word, typed) || strcasestr(typed, word)))
		distance = dn_min(distance, 3);
	if (nearest->best && distance >= nearest->distance)
		return;
	nearest->best = word;
	nearest->distance = distance;
}

const char *dn_nearest_of(const char *typed, const char *const *words)
{
	struct dn_nearest nearest = {.typed = typed};

	while (*words)
		dn_nearest_offer(&nearest, *words++);
	return nearest.best;
}
