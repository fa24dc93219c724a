/* The names of the image store's format, which docs/images.md specifies.
 *
 * They are stored in people's data: none may change without a new DN_IMAGES_VERSION.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
	DN_IMAGES_VERSION = 1,
	DN_IMAGE_NAME_MAX = 200,
	DN_DIGEST_DIGITS = 64,
};

/* In a pool's backend: its holds, and its store unless it was given another. */
#define DN_IMAGES_HOME "/.danaus/images"

#define DN_DIGEST_PREFIX "sha256:"
#define DN_REGISTRY_PREFIX "docker://"

/* A SHA-256 digest's digits. */
struct dn_digest {
	char hex[DN_DIGEST_DIGITS + 1];
};

/* Whether text begins with exactly so many lower-case hexadecimal digits. */
bool dn_digits_lead(const char *text, size_t count);

/* Takes "sha256:DIGITS", or NULL. */
bool dn_digest_parse(const char *text, struct dn_digest *digest);

bool dn_image_name_valid(const char *name);

/* A format that takes the name and DN_IMAGE_NAME_MAX. */
#define DN_BAD_IMAGE_NAME                                                                          \
	"bad image name '%.80s'; use up to %d letters, digits and any of _.-:/@+, beginning with " \
	"a letter or a digit"
