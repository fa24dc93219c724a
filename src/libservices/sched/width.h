/* How wide the narrow window is: as narrow as it can be without costing throughput.
 *
 * One busy disk is kept full by a few calls, and a large cluster only by hundreds. So while calls
 * queue, a trial now and then doubles or halves the width for a moment, and compares the cost that
 * is served with that just before and just after. The width moves when several trials in a row
 * agree.
 *
 * It has no lock, and is told the time.
 */
#pragma once

#include <stdbool.h>

#include "common/clock.h"

/* A sample takes this long, and at least some turnovers of the window. */
#define WIDTH_SAMPLE_NS (40 * DN_NS_PER_MS)

enum {
	WIDTH_MIN = 4,
	WIDTH_FIRST = 8,
};

struct width {
	unsigned calls; /* now */
	bool fixed;

	unsigned usual;	      /* outside a trial */
	bool widening;	      /* the direction of the next trial, or of this one */
	unsigned votes;	      /* trials in a row that favoured it */
	unsigned rest;	      /* samples until the next trial */
	double before, tried; /* cost a nanosecond; tried is 0 until the trial has ended */

	/* The sample that is being taken. */
	uint64_t began_ns, last_ns, cost;
	unsigned answers, crowded_answers;
};

/* calls fixes it, unless that is 0. */
void sched_width_init(struct width *width, unsigned calls);

/* A call has been answered; crowded says that others were waiting for its place. */
void sched_width_note(struct width *width, uint64_t cost, bool crowded, uint64_t now_ns);
