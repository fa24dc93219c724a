/* What both ends of a ring wait and wake with. It needs no C library.
 *
 * Atomics on the segment are sequentially consistent unless they say otherwise: most come in pairs
 * of "store mine, then load yours", where release and acquire could lose a wake-up.
 */
#pragma once

#include <linux/futex.h>
#include <time.h>

#include "ring/segment.h"
#include "ring/sys.h"

#define DN_MICROSECOND ((uint64_t)1000)
#define DN_MILLISECOND (1000 * DN_MICROSECOND)

/* Nanoseconds, to within a factor of two, and the same in every process. Only the choice between
 * ways of waiting depends on it. */
static inline uint64_t dn_rough_ns(void)
{
#if defined(__x86_64__)
	return __builtin_ia32_rdtsc() / 8 * 3;
#else
	uint64_t ticks, hertz;

	__asm__ volatile("mrs %0, cntvct_el0; mrs %1, cntfrq_el0" : "=r"(ticks), "=r"(hertz));
	return ticks * dn_max(1000000000 / hertz, 1);
#endif
}

static inline void dn_spin_pause(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#else
	__asm__ volatile("yield");
#endif
}

/* Sleeps while *word is seen. The timeout may be NULL. Returns 0 or -errno. */
static inline long dn_futex_wait(_Atomic uint32_t *word, uint32_t seen,
				 const struct timespec *timeout)
{
	return dn_sys(SYS_futex, word, FUTEX_WAIT, seen, timeout);
}

static inline void dn_futex_wake(_Atomic uint32_t *word, int sleepers)
{
	dn_sys(SYS_futex, word, FUTEX_WAKE, sleepers);
}

/* A listener reads the bell, looks for work, and sleeps only if the bell still reads the same. */
static inline void dn_bell_ring(_Atomic uint32_t *bell)
{
	atomic_fetch_add(bell, 1);
	dn_futex_wake(bell, 1);
}

static inline void dn_chime_sound(struct dn_ring_segment *segment, uint32_t chime)
{
	_Atomic uint32_t *word = &segment->chimes[chime % DN_CHIMES_MAX];

	atomic_fetch_add(word, 1);
	dn_futex_wake(word, INT32_MAX);
}

/* Offers the core to the other end, which is cheaper than sleeping and being woken. But beside a
 * busy program each yield forfeits a time slice, so one that took that long stops all yielding on
 * the core for long enough to make the loss negligible. Time in which the station served others
 * was not lost: many clients take turns by yielding. Returns false while it is stopped. */
static inline bool dn_station_yield(struct dn_station *station)
{
	const uint64_t slice_ns = DN_MILLISECOND, pause_max_ns = 500 * DN_MILLISECOND;
	const uint64_t turn_ns = 50 * DN_MICROSECOND;
	uint64_t start = dn_rough_ns();

	/* A time in the past wraps round to a large difference. */
	if (atomic_load_explicit(&station->crowded_until, memory_order_relaxed) - start <=
	    pause_max_ns)
		return false;

	uint32_t jobs = atomic_load_explicit(&station->jobs, memory_order_relaxed);

	dn_sys(SYS_sched_yield, 0);
	jobs = atomic_load_explicit(&station->jobs, memory_order_relaxed) - jobs;

	uint64_t away_ns = dn_rough_ns() - start;

	if (away_ns > slice_ns + jobs * turn_ns)
		atomic_store_explicit(&station->crowded_until,
				      start + dn_min(32 * away_ns, pause_max_ns),
				      memory_order_relaxed);
	return true;
}

static inline uint64_t dn_queue_bit(uint32_t buffer)
{
	return (uint64_t)1 << buffer % 64;
}

static inline void dn_queue_post(struct dn_queue *queue, uint32_t buffer)
{
	atomic_fetch_or(&queue->words[buffer / 64], dn_queue_bit(buffer));
}

static inline bool dn_queue_holds(const struct dn_queue *queue, uint32_t buffer)
{
	return atomic_load(&queue->words[buffer / 64]) & dn_queue_bit(buffer);
}

/* Returns whether it was there. */
static inline bool dn_queue_remove(struct dn_queue *queue, uint32_t buffer)
{
	uint64_t bit = dn_queue_bit(buffer);

	return atomic_fetch_and(&queue->words[buffer / 64], ~bit) & bit;
}

/* Returns the first buffer posted, going round from start, or -1. */
static inline int dn_queue_find(const struct dn_queue *queue, uint32_t start)
{
	uint64_t wanted = ~(dn_queue_bit(start) - 1);

	for (uint32_t step = 0; step <= DN_QUEUE_WORDS; step++) {
		uint32_t word = (start / 64 + step) % DN_QUEUE_WORDS;
		uint64_t bits = atomic_load(&queue->words[word]) & wanted;

		if (bits)
			return (int)word * 64 + __builtin_ctzll(bits);
		wanted = UINT64_MAX;
	}
	return -1;
}
