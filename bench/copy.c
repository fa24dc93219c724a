/* Times the front driver's copy routine against the C library's and the other candidates, as a
 * cached read uses it: from huge pages, into a buffer that the program then looks at.
 *
 *   bench-copy SECONDS      prints a table; each figure is the best of five turns
 */
#include <err.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "checked.h"
#include "common/clock.h"
#include "common/util.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#define SOURCE_BYTES (256 * DN_MIB)
#define HUGE_PAGE_BYTES (2 * DN_MIB)

enum {
	TURNS = 5,
	PIECE_BYTES = 64 << 10, /* a cached read copies a block at a time */
};

typedef void *copier(void *to, const void *from, size_t size);

/* libdanaus/runtime/memory.c's memcpy. */
copier our_memcpy;

#ifdef __x86_64__
static void *by_movsb(void *to, const void *from, size_t size)
{
	__asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
	return to;
}

static inline void nothing(void)
{
}

/* These take whole lines. */
#define LINE_COPIER(name, features, type, load, store, finish)                                     \
	static __attribute__((target(features))) void *name(void *to, const void *from,            \
							    size_t size)                           \
	{                                                                                          \
		for (size_t line = 0; line < size; line += DN_CACHE_LINE)                          \
			_Pragma("GCC unroll 4") for (size_t at = 0; at < DN_CACHE_LINE;            \
						     at += sizeof(type))                           \
				store((type *)((char *)to + line + at),                            \
				      load((const type *)((const char *)from + line + at)));       \
		finish();                                                                          \
		return to;                                                                         \
	}

LINE_COPIER(by_sse2, "sse2", __m128i, _mm_loadu_si128, _mm_storeu_si128, nothing)
LINE_COPIER(by_avx2, "avx2", __m256i, _mm256_loadu_si256, _mm256_storeu_si256, _mm256_zeroupper)
LINE_COPIER(by_avx512, "avx512f", __m512i, _mm512_loadu_si512, _mm512_storeu_si512,
	    _mm256_zeroupper)
LINE_COPIER(by_streaming, "sse2", __m128i, _mm_loadu_si128, _mm_stream_si128, _mm_sfence)
#endif

struct routine {
	const char *name;
	copier *copy; /* NULL if this processor lacks it */
};

struct shape {
	size_t size;
	size_t span;	 /* of the sources */
	size_t misalign; /* of the target, from the start of a page */
};

static char *source, *target;

static void check(const struct routine *routine, size_t size, size_t misalign)
{
	memset(target + misalign, 0, size);
	routine->copy(target + misalign, source, size);
	if (memcmp(target + misalign, source, size))
		errx(1, "%s copied wrongly", routine->name);
}

static double copy_ns(const struct routine *routine, struct shape shape, uint64_t duration_ns)
{
	static uint64_t step;
	size_t piece = dn_min(shape.size, PIECE_BYTES), places = shape.span / shape.size;
	uint64_t start = dn_monotonic_ns(), first = step, elapsed;
	char *to = target + shape.misalign;

	check(routine, piece, shape.misalign);
	do {
		for (size_t batch = 0; batch < DN_MIB; batch += shape.size) {
			const char *from = source + (dn_mix(step++) & (places - 1)) * shape.size;

			for (size_t at = 0; at < shape.size; at += piece)
				routine->copy(to + at, from + at, piece);
			/* Keeps the next copy from starting early, as a real call's work would. */
			step += *(volatile char *)(to + shape.size - 1) == 0;
		}
		elapsed = dn_monotonic_ns() - start;
	} while (elapsed < duration_ns);
	return (double)elapsed / (double)(step - first);
}

static void row_print(const struct routine *routines, size_t count, struct shape shape,
		      double seconds)
{
	double best[count];

	for (int turn = 0; turn < TURNS; turn++)
		for (size_t i = 0; i < count; i++) {
			uint64_t duration_ns = (uint64_t)(seconds * 1e9 / TURNS / (double)count);
			double ns =
				routines[i].copy ? copy_ns(&routines[i], shape, duration_ns) : 0;

			best[i] = turn && best[i] < ns ? best[i] : ns;
		}
	printf("%8zu%8zuK%7zu", shape.size, shape.span >> 10, shape.misalign);
	for (size_t i = 0; i < count; i++)
		printf(routines[i].copy ? "%11.0f" : "          -", best[i]);
	printf("%10.2fx\n", best[1] / best[0]);
}

static char *memory_make(size_t size, int advice)
{
	char *room = mmap(NULL, size + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (room == MAP_FAILED)
		err(1, "cannot allocate %zu bytes", size);
	room += -(uintptr_t)room % HUGE_PAGE_BYTES;
	madvise(room, size, advice);
	for (size_t at = 0; at < size; at += sizeof(uint64_t))
		*(uint64_t *)(room + at) = dn_mix(at) | 0x0101010101010101;
	return room;
}

int main(int argc, char **argv)
{
	const struct routine routines[] = {
		{"danaus", our_memcpy},
		{"libc", memcpy},
#ifdef __x86_64__
		{"rep movsb", by_movsb},
		{"SSE2", by_sse2},
		{"AVX2", __builtin_cpu_supports("avx2") ? by_avx2 : NULL},
		{"AVX-512", __builtin_cpu_supports("avx512f") ? by_avx512 : NULL},
		{"streaming", by_streaming},
#endif
	};
	static const size_t sizes[] = {256, 1 << 10, 4 << 10, 16 << 10, 128 << 10, 1 << 20};
	static const size_t spans[] = {256 << 10, 4 << 20, SOURCE_BYTES};

	if (argc != 2)
		errx(2, "usage: bench-copy SECONDS");

	double seconds = number_parse(argv[1], 0.001, 3600, "SECONDS");

	source = memory_make(SOURCE_BYTES, MADV_HUGEPAGE);
	target = memory_make(2 * DN_MIB, MADV_NOHUGEPAGE);
	printf("Nanoseconds per copy, from random places in a span. The target is page-aligned, "
	       "or\n"
	       "16 bytes past that, as from malloc.\n\n%8s%9s%7s",
	       "bytes", "span", "past");
	for (size_t i = 0; i < DN_COUNT(routines); i++)
		printf("%11s", routines[i].name);
	printf("%11s\n", "over libc");
	for (size_t size = 0; size < DN_COUNT(sizes); size++)
		for (size_t span = 0; span < DN_COUNT(spans); span++)
			for (size_t past = 0; past <= 16 && sizes[size] <= spans[span]; past += 16)
				row_print(routines, DN_COUNT(routines),
					  (struct shape){sizes[size], spans[span], past}, seconds);
	return 0;
}
