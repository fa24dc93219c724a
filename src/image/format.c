#include "image/format.h"

#include <string.h>

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

bool dn_digits_lead(const char *text, size_t count)
{
	return strspn(text, "0123456789abcdef") == count;
}

bool dn_digest_parse(const char *text, struct dn_digest *digest)
{
	if (!text || strncmp(text, DN_DIGEST_PREFIX, strlen(DN_DIGEST_PREFIX)))
		return false;
	text += strlen(DN_DIGEST_PREFIX);
	if (!dn_digits_lead(text, DN_DIGEST_DIGITS) || text[DN_DIGEST_DIGITS])
		return false;
	memcpy(digest->hex, text, sizeof(digest->hex));
	return true;
}

bool dn_image_name_valid(const char *name)
{
	size_t length = strspn(name, ALPHANUMERIC "_.-:/@+");

	return strspn(name, ALPHANUMERIC) && !name[length] && length <= DN_IMAGE_NAME_MAX;
}
