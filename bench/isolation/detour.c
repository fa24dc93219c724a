/* Reads the clock in a tight loop. A gap between two readings is time that the core spent on
 * something else: another task, an interrupt, or the hypervisor. Prints JSON. */
#include <err.h>
#include <stdio.h>

#include "../checked.h"
#include "common/clock.h"
#include "common/util.h"

/* Many times a reading of the clock, and less than any interrupt. */
#define GAP_LEAST_NS 1000

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: bench-detour SECONDS");

	uint64_t length_ns = (uint64_t)(number_parse(argv[1], 0.001, 3600, "SECONDS") * 1e9);
	uint64_t began_ns = dn_monotonic_ns(), last_ns = began_ns;
	uint64_t gaps = 0, lost_ns = 0, longest_ns = 0;

	while (last_ns - began_ns < length_ns) {
		uint64_t gap_ns = dn_monotonic_ns() - last_ns;

		last_ns += gap_ns;
		if (gap_ns >= GAP_LEAST_NS) {
			gaps++;
			lost_ns += gap_ns;
			longest_ns = dn_max(longest_ns, gap_ns);
		}
	}

	double took_ns = (double)(last_ns - began_ns);

	printf("{\"lost_percent\": %f, \"gaps_per_s\": %f, \"longest_us\": %f}\n",
	       100 * (double)lost_ns / took_ns, 1e9 * (double)gaps / took_ns,
	       (double)longest_ns / 1e3);
	return 0;
}
