/* Values that may be absent. Such a string is NULL. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <string.h>

static inline bool dn_texts_equal(const char *a, const char *b)
{
	return a && b ? !strcmp(a, b) : a == b;
}

/* 0 unless object has an integer under key. */
static inline json_int_t dn_json_number(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

/* Borrowed from object. Absent unless that has a string under key. */
static inline const char *dn_json_text(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key));
}
