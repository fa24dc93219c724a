/* Small helpers that need no C library, so that code inside applications may use them too. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define DN_KIB ((uint64_t)1 << 10)
#define DN_MIB ((uint64_t)1 << 20)
#define DN_GIB ((uint64_t)1 << 30)
#define DN_CACHE_LINE 64

#define DN_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define DN_CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define dn_likely(condition) __builtin_expect(!!(condition), 1)
#define dn_unlikely(condition) __builtin_expect(!!(condition), 0)

/* For data that different cores write. Neighbours in an array of the type share no cache line. */
#define DN_ASSERT_OWN_LINES(type)                                                                  \
	_Static_assert(__alignof__(type) % DN_CACHE_LINE == 0, #type " must have lines of its "    \
								     "own")
/* The member begins a line, and so shares none with those before it. */
#define DN_ASSERT_NEW_LINE(type, member)                                                           \
	_Static_assert(__alignof__(type) % DN_CACHE_LINE == 0 &&                                   \
			       offsetof(type, member) % DN_CACHE_LINE == 0,                        \
		       #member " must begin a line of " #type)

static inline uint64_t dn_min(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t dn_max(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

static inline uint64_t dn_round_up(uint64_t value, uint64_t unit)
{
	return (value + unit - 1) / unit * unit;
}

/* Spreads every bit of value over the result. For hash tables, not for secrets. */
static inline uint64_t dn_mix(uint64_t value)
{
	__uint128_t product = (__uint128_t)value * 0x9e3779b97f4a7c15U;

	return (uint64_t)product ^ (uint64_t)(product >> 64);
}
