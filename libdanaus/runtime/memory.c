/* memcpy, memmove and memset, which the compiler may call anywhere.
 *
 * They use no register wider than xmm: the kernel preserves the upper halves across a system call,
 * and the trampolines do not save them.
 */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/processor.h"

/* Not <string.h>: these are hidden, so that the application's own are left alone. */
void *memcpy(void *restrict to, const void *restrict from, size_t size);
void *memmove(void *to, const void *from, size_t size);
void *memset(void *to, int value, size_t size);

typedef char vector __attribute__((vector_size(16), aligned(1), may_alias));
typedef uint64_t word __attribute__((aligned(1), may_alias));
typedef uint32_t half __attribute__((aligned(1), may_alias));

enum {
	LINE = 64,
	PAGE = 4096,
	/* Below this, rep movsb takes longer to start than a loop takes to finish. */
	LONG_COPY = 2048,
	PREFETCH_AHEAD = 1024,
};

struct line {
	vector a, b, c, d;
};

static inline struct line load_line(const char *from)
{
	const vector *source = (const vector *)from;

	return (struct line){source[0], source[1], source[2], source[3]};
}

static inline void store_line(char *to, struct line line)
{
	vector *target = (vector *)to;

	target[0] = line.a;
	target[1] = line.b;
	target[2] = line.c;
	target[3] = line.d;
}

/* Moves between one and two of type. It loads before it stores, so the ranges may overlap. */
#define MOVE_ENDS(type, to, from, size)                                                            \
	do {                                                                                       \
		__typeof__(type) first = *(const type *)(from);                                    \
		__typeof__(type) last = *(const type *)((from) + (size) - sizeof(type));           \
                                                                                                   \
		*(type *)(to) = first;                                                             \
		*(type *)((to) + (size) - sizeof(type)) = last;                                    \
	} while (0)

static inline void move_short(char *to, const char *from, size_t size)
{
	if (size > 2 * sizeof(vector)) {
		vector second = *(const vector *)(from + sizeof(vector));
		vector third = *(const vector *)(from + size - 2 * sizeof(vector));

		MOVE_ENDS(vector, to, from, size);
		*(vector *)(to + sizeof(vector)) = second;
		*(vector *)(to + size - 2 * sizeof(vector)) = third;
	} else if (size >= sizeof(vector)) {
		MOVE_ENDS(vector, to, from, size);
	} else if (size >= sizeof(word)) {
		MOVE_ENDS(word, to, from, size);
	} else if (size >= sizeof(half)) {
		MOVE_ENDS(half, to, from, size);
	} else if (size) {
		char middle = from[size / 2];

		MOVE_ENDS(char, to, from, size);
		to[size / 2] = middle;
	}
}

/* These two take more than a line, and store whole aligned lines between the two ends. */
static inline void move_upward(char *to, const char *from, size_t size)
{
	struct line first = load_line(from);
	struct line last = load_line(from + size - LINE);

	for (size_t at = LINE - (uintptr_t)to % LINE; at < size - LINE; at += LINE)
		store_line(to + at, load_line(from + at));
	store_line(to + size - LINE, last);
	store_line(to, first);
}

static inline void move_downward(char *to, const char *from, size_t size)
{
	struct line first = load_line(from);
	struct line last = load_line(from + size - LINE);

	for (size_t end = size - (uintptr_t)(to + size) % LINE; end > LINE; end -= LINE)
		store_line(to + end - LINE, load_line(from + end - LINE));
	store_line(to + size - LINE, last);
	store_line(to, first);
}

/* The source is usually a cached page that is in no processor's cache. */
static inline void copy_long(char *to, const char *from, size_t size)
{
#ifdef __x86_64__
	/* rep movsb may fall to a byte at a time when the target is just ahead of the source within
	 * a page, as malloc's buffers tend to be; not on Zen 5. Otherwise nothing is faster. */
	if (((uintptr_t)to - (uintptr_t)from - 1) % PAGE >= LINE - 1 || dn_processor_is_zen5()) {
		__asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
		return;
	}
#endif
	size_t at = LINE - (uintptr_t)to % LINE;

	for (size_t ahead = 0; ahead < PREFETCH_AHEAD; ahead += LINE)
		__builtin_prefetch(from + ahead);
	store_line(to, load_line(from));
	for (; at < size - PREFETCH_AHEAD; at += LINE) {
		__builtin_prefetch(from + at + PREFETCH_AHEAD);
		store_line(to + at, load_line(from + at));
	}
	move_upward(to + at, from + at, size - at);
}

void *memcpy(void *restrict to, const void *restrict from, size_t size)
{
	if (size <= LINE)
		move_short(to, from, size);
	else if (size < LONG_COPY)
		move_upward(to, from, size);
	else
		copy_long(to, from, size);
	return to;
}

void *memmove(void *to, const void *from, size_t size)
{
	if (size <= LINE)
		move_short(to, from, size);
	else if ((uintptr_t)to - (uintptr_t)from >= size)
		move_upward(to, from, size);
	else
		move_downward(to, from, size);
	return to;
}

void *memset(void *to, int value, size_t size)
{
	vector filled = (vector){0} + (char)value;
	char *bytes = to;

	if (size < sizeof(vector)) {
		while (size)
			bytes[--size] = (char)value;
		return to;
	}
	for (size_t at = 0; at < size - sizeof(vector); at += sizeof(vector))
		*(vector *)(bytes + at) = filled;
	*(vector *)(bytes + size - sizeof(vector)) = filled;
	return to;
}
