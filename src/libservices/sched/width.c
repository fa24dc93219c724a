#include "libservices/sched/width.h"

#include "common/util.h"
#include "libservices/sched/sched.h"

/* Twice the width must serve this much more to be taken, and this much more to be kept. */
#define GAIN_TO_WIDEN 1.2
#define GAIN_TO_STAY 1.1
/* No answer for this long spoils a sample. */
#define PAUSE_NS (250 * DN_NS_PER_MS)

enum {
	SAMPLE_TURNOVERS = 8,
	SAMPLE_ANSWERS_MIN = 96,
	REST_SAMPLES = 12,
	/* Noise may favour either, and a window that is too wide is unfair. */
	VOTES_TO_WIDEN = 3,
	VOTES_TO_NARROW = 2,
};

void sched_width_init(struct width *width, unsigned calls)
{
	unsigned first = calls ?: WIDTH_FIRST;

	*width = (struct width){.calls = first, .fixed = calls, .usual = first, .widening = true};
}

static void sample_begin(struct width *width, uint64_t now_ns)
{
	width->began_ns = now_ns;
	width->cost = width->answers = width->crowded_answers = 0;
}

static void trial_consider(struct width *width, double rate, bool crowded)
{
	if (width->rest) {
		width->rest--;
		return;
	}
	if (width->usual == WIDTH_MIN || width->usual == DN_WINDOW_MAX)
		width->widening = width->usual == WIDTH_MIN;
	/* A window that nobody waits for is wide enough. */
	if (width->widening && !crowded) {
		width->widening = false;
		width->votes = 0;
		return;
	}
	width->before = rate;
	width->calls = width->widening ? width->usual * 2 : width->usual / 2;
}

static void trial_judge(struct width *width, double after)
{
	double usual = (width->before + after) / 2;
	bool favoured = width->widening ? width->tried > usual * GAIN_TO_WIDEN
					: usual < width->tried * GAIN_TO_STAY;

	width->tried = 0;
	if (!favoured) {
		width->votes = 0;
		width->widening = !width->widening;
		width->rest = REST_SAMPLES;
	} else if (++width->votes == (width->widening ? VOTES_TO_WIDEN : VOTES_TO_NARROW)) {
		width->votes = 0;
		width->calls = width->usual = width->widening ? width->usual * 2 : width->usual / 2;
	}
}

static void sample_end(struct width *width, uint64_t now_ns)
{
	double rate = (double)width->cost / (double)(now_ns - width->began_ns);

	if (width->calls != width->usual) {
		width->tried = rate;
		width->calls = width->usual;
	} else if (width->tried > 0) {
		trial_judge(width, rate);
	} else {
		trial_consider(width, rate, width->crowded_answers > width->answers / 2);
	}
	sample_begin(width, now_ns);
}

void sched_width_note(struct width *width, uint64_t cost, bool crowded, uint64_t now_ns)
{
	if (width->fixed)
		return;
	if (now_ns - width->last_ns > PAUSE_NS) {
		width->calls = width->usual;
		width->tried = 0;
		sample_begin(width, now_ns);
	}
	width->last_ns = now_ns;
	width->cost += cost;
	width->crowded_answers += crowded;
	if (++width->answers >= dn_max(SAMPLE_ANSWERS_MIN, SAMPLE_TURNOVERS * width->calls) &&
	    now_ns - width->began_ns >= WIDTH_SAMPLE_NS)
		sample_end(width, now_ns);
}
