#include "common/escape.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

static bool is_control(uint32_t code)
{
	return code < ' ' || (code >= 0x7f && code < 0xa0) || code == 0x200e || code == 0x200f ||
	       (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

/* Not by mbrtowc(), which would need a locale that the host may lack. */
size_t dn_printable_length(const char *text)
{
	static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
	const uint8_t *bytes = (const uint8_t *)text;
	size_t length = __builtin_clz(~((uint32_t)*bytes << 24));
	uint32_t code = *bytes & 0x7f >> length;

	if (length == 1 || length > 4)
		return 0;
	for (size_t i = 1; i < length; i++) {
		if (bytes[i] >> 6 != 2)
			return 0;
		code = code << 6 | (bytes[i] & 0x3f);
	}
	if (code < least[length] || code > 0x10ffff || code >> 11 == 0x1b || is_control(code))
		return 0;
	return length ?: 1;
}

char *dn_escape(const char *name, char *text, size_t size)
{
	size_t used = 0;

	while (*name && used + sizeof("\\xNN") <= size) {
		size_t length = dn_printable_length(name);

		if (*name == '\\')
			text[used++] = '\\';
		if (length)
			memcpy(text + used, name, length);
		else
			snprintf(text + used, size - used, "\\x%02x", (uint8_t)*name);
		used += length ?: strlen("\\xNN");
		name += length ?: 1;
	}
	text[used] = '\0';
	return text;
}
