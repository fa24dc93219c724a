#include "core/affinity.h"

#include <string.h>

#include "ring/sys.h"

struct cores {
	uint64_t words[DN_CPUS_MAX / 64];
};

/* Small, because a library that dlopen loads has little of this storage to draw on. */
static _Thread_local struct {
	bool has_looked;
	bool chose_cores;     /* it did not simply have all of its cpuset's */
	uint32_t reroutings;  /* the segment's, when it did */
	uint64_t narrowed_to; /* the print of the cores that we gave it, or 0 */
} self __attribute__((tls_model("initial-exec")));

/* What the threads that we narrowed could use before. Relaxed: a mask orders nothing. */
static _Atomic uint64_t given[DN_CPUS_MAX / 64];

static bool read_cores(struct cores *cores)
{
	*cores = (struct cores){0};
	return dn_sys(SYS_sched_getaffinity, 0, sizeof(*cores), cores) > 0;
}

static bool is_empty(const struct cores *cores)
{
	return !memcmp(cores, &(struct cores){0}, sizeof(*cores));
}

static uint64_t print_of(const struct cores *cores)
{
	uint64_t print = 0;

	for (size_t i = 0; i < DN_COUNT(cores->words); i++)
		print = dn_mix(print + cores->words[i]);
	return print | 1;
}

/* If only a cpuset holds the thread to its cores, they become "any": then a thread that is given
 * them back follows that cpuset when it grows. */
static bool generalise(struct cores *cores)
{
	struct cores any, allowed;

	memset(&any, 0xff, sizeof(any));
	if (dn_sys(SYS_sched_setaffinity, 0, sizeof(any), &any) || !read_cores(&allowed) ||
	    memcmp(&allowed, cores, sizeof(allowed)) != 0)
		return false;
	*cores = any;
	return true;
}

static __attribute__((noinline)) void narrow(const struct dn_ring_segment *segment)
{
	struct cores before, group = {0};
	uint32_t cpu = 0;

	if (!read_cores(&before) || dn_sys(SYS_getcpu, &cpu) < 0)
		return;

	struct dn_route own = atomic_load(&segment->routes[cpu % DN_CPUS_MAX]);

	for (cpu = 0; cpu < DN_CPUS_MAX; cpu++) {
		struct dn_route route = atomic_load(&segment->routes[cpu]);

		if (route.local && route.group == own.group)
			group.words[cpu / 64] |= before.words[cpu / 64] & (uint64_t)1 << cpu % 64;
	}
	/* It is empty if the thread is kept off the pool's cores. */
	if (!memcmp(&group, &before, sizeof(group)) || is_empty(&group))
		return;
	self.chose_cores = !generalise(&before);
	if (dn_sys(SYS_sched_setaffinity, 0, sizeof(group), &group) < 0) {
		dn_sys(SYS_sched_setaffinity, 0, sizeof(before), &before);
		return;
	}
	self.narrowed_to = print_of(&group);
	for (size_t i = 0; i < DN_COUNT(given); i++)
		atomic_fetch_or_explicit(&given[i], before.words[i], memory_order_relaxed);
}

static void widen(void)
{
	struct cores cores;

	for (size_t i = 0; i < DN_COUNT(given); i++)
		cores.words[i] = atomic_load_explicit(&given[i], memory_order_relaxed);
	dn_sys(SYS_sched_setaffinity, 0, sizeof(cores), &cores);
	self.narrowed_to = 0;
	self.has_looked = false;
}

/* Whether it has the cores that we gave it, or else all of the pool's, as the kernel gives a thread
 * that has lost its own. Otherwise it may have chosen them itself. */
static __attribute__((noinline)) bool is_ours_to_move(const struct dn_ring_segment *segment)
{
	struct cores cores;

	if (!self.narrowed_to || !read_cores(&cores))
		return !self.narrowed_to;
	if (print_of(&cores) == self.narrowed_to)
		return true;
	for (uint32_t cpu = 0; cpu < DN_CPUS_MAX; cpu++) {
		struct dn_route route = atomic_load(&segment->routes[cpu]);

		if (route.local != (cores.words[cpu / 64] >> cpu % 64 & 1))
			return false;
	}
	return true;
}

void dn_affinity_pin(const struct dn_ring_segment *segment)
{
	uint32_t reroutings = atomic_load(&segment->reroutings);

	if (self.has_looked && self.reroutings == reroutings)
		return;
	self.reroutings = reroutings;
	if ((self.narrowed_to && self.chose_cores) || !is_ours_to_move(segment))
		return;
	if (self.narrowed_to)
		widen();
	self.has_looked = true;
	narrow(segment);
}

void dn_affinity_unpin(void)
{
	struct cores cores;

	if (self.narrowed_to && read_cores(&cores) && print_of(&cores) == self.narrowed_to)
		widen();
}
