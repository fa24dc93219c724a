#include <stdio.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/util.h"
#include "engine/units.h"
#include "image/import/import.h"

#define REDRAW_NS (100 * DN_NS_PER_MS)
#define FULL_BAR "=============================="

static struct {
	const char *activity; /* NULL while there is no bar */
	uint64_t total_bytes, done_bytes;
	uint64_t drawn_ns;
} bar;

static void draw(void)
{
	uint64_t done = dn_min(bar.done_bytes, bar.total_bytes);
	int width = (int)strlen(FULL_BAR);

	fprintf(stderr, "\r%-13s ", bar.activity);
	if (bar.total_bytes)
		fprintf(stderr, "[%-*.*s] %3d%% of ", width, (int)(done * width / bar.total_bytes),
			FULL_BAR, (int)(done * 100 / bar.total_bytes));
	fprintf(stderr, "%s\033[K",
		dn_size_format(bar.total_bytes ? bar.total_bytes : bar.done_bytes).text);
	bar.drawn_ns = dn_monotonic_ns();
}

void progress_begin(const char *activity, uint64_t total_bytes)
{
	if (!isatty(STDERR_FILENO))
		return;
	bar.activity = activity;
	bar.total_bytes = total_bytes;
	bar.done_bytes = 0;
	draw();
}

void progress_add(uint64_t bytes)
{
	bar.done_bytes += bytes;
	if (bar.activity &&
	    (bar.done_bytes == bar.total_bytes || dn_monotonic_ns() - bar.drawn_ns >= REDRAW_NS))
		draw();
}

void progress_end(void)
{
	if (bar.activity)
		fputs("\r\033[K", stderr);
	bar.activity = NULL;
}
