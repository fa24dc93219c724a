/* Strings that may be absent, which is NULL. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <string.h>

static inline bool dn_texts_equal(const char *a, const char *b)
{
	return a && b ? !strcmp(a, b) : a == b;
}

/* Borrowed from object. Absent unless that has a string under key. */
static inline const char *dn_json_text(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key));
}
