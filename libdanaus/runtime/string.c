/* The searches and comparisons of <string.h>, including those that the compiler substitutes for
 * others. They are hidden, so that the application's own are left alone. */
#include <stddef.h>
#include <stdint.h>

int memcmp(const void *left, const void *right, size_t size);
int bcmp(const void *left, const void *right, size_t size);
void *memchr(const void *bytes, int value, size_t size);
void *memrchr(const void *bytes, int value, size_t size);
size_t strlen(const char *text);
size_t strnlen(const char *text, size_t limit);
int strcmp(const char *left, const char *right);
int strncmp(const char *left, const char *right, size_t limit);
char *strchrnul(const char *text, int value);
char *strchr(const char *text, int value);
char *strrchr(const char *text, int value);
char *stpcpy(char *restrict to, const char *restrict from);
char *strcpy(char *restrict to, const char *restrict from);

typedef uint64_t word __attribute__((aligned(1), may_alias));

int memcmp(const void *left, const void *right, size_t size)
{
	const unsigned char *a = left;
	const unsigned char *b = right;
	size_t at = 0;

	while (size - at >= sizeof(word) && *(const word *)(a + at) == *(const word *)(b + at))
		at += sizeof(word);
	for (; at < size; at++)
		if (a[at] != b[at])
			return a[at] - b[at];
	return 0;
}

int bcmp(const void *left, const void *right, size_t size)
{
	return memcmp(left, right, size);
}

void *memchr(const void *bytes, int value, size_t size)
{
	for (const char *at = bytes; size; at++, size--)
		if (*at == (char)value)
			return (void *)at;
	return NULL;
}

void *memrchr(const void *bytes, int value, size_t size)
{
	while (size--)
		if (((const char *)bytes)[size] == (char)value)
			return (char *)bytes + size;
	return NULL;
}

size_t strnlen(const char *text, size_t limit)
{
	size_t length = 0;

	while (length < limit && text[length])
		length++;
	return length;
}

size_t strlen(const char *text)
{
	return strchrnul(text, 0) - text;
}

int strncmp(const char *left, const char *right, size_t limit)
{
	for (size_t at = 0; at < limit; at++)
		if (left[at] != right[at] || !left[at])
			return (unsigned char)left[at] - (unsigned char)right[at];
	return 0;
}

int strcmp(const char *left, const char *right)
{
	return strncmp(left, right, SIZE_MAX);
}

char *strchrnul(const char *text, int value)
{
	while (*text && *text != (char)value)
		text++;
	return (char *)text;
}

char *strchr(const char *text, int value)
{
	char *found = strchrnul(text, value);

	return *found == (char)value ? found : NULL;
}

char *strrchr(const char *text, int value)
{
	return memrchr(text, value, strlen(text) + 1);
}

char *stpcpy(char *restrict to, const char *restrict from)
{
	while ((*to = *from++))
		to++;
	return to;
}

char *strcpy(char *restrict to, const char *restrict from)
{
	stpcpy(to, from);
	return to;
}
