#include "service/insight/tracer.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/process.h"
#include "ring/wait.h"

_Atomic unsigned dn_tracer_count;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct tracer {
	int pipe;
	uint64_t lost;
} tracers[DN_TRACERS_MAX]; /* guarded by lock, as are changes of their count */

static uint64_t began_ns, began_rough_ns;

static __attribute__((constructor)) void clocks_compare(void)
{
	began_ns = dn_monotonic_ns();
	began_rough_ns = dn_rough_ns();
}

int64_t dn_tracer_calibrate(uint64_t rough_ns)
{
	double rate =
		(double)(dn_monotonic_ns() - began_ns) / (double)(dn_rough_ns() - began_rough_ns);

	/* It is the client's word. */
	return (int64_t)((double)dn_min(rough_ns, INT64_MAX >> 8) * rate);
}

int dn_tracer_add(int pipe)
{
	DN_GUARD(&lock);

	if (dn_tracer_count == DN_TRACERS_MAX)
		return -EBUSY;
	if (fcntl(pipe, F_SETFL, O_NONBLOCK) < 0)
		return -errno;
	tracers[dn_tracer_count++] = (struct tracer){.pipe = pipe};
	return 0;
}

void dn_tracer_remove(int pipe)
{
	DN_GUARD(&lock);

	for (unsigned i = 0; i < dn_tracer_count; i++)
		if (tracers[i].pipe == pipe)
			tracers[i] = tracers[--dn_tracer_count];
}

struct dn_traced_process dn_tracer_identify(int32_t thread)
{
	struct dn_traced_process process = {.pid = dn_process_of_thread(thread) ?: thread};

	dn_process_command(process.pid, process.command, sizeof(process.command));
	return process;
}

/* A path that would not fit in one atomic write loses its end. */
static void record_send(struct tracer *tracer, const struct dn_traced *call, uint64_t time_ns)
{
	char record[PIPE_BUF];

	snprintf(record, sizeof(record),
		 "%" PRIu64 " %" PRIu64 " %d %u %s %s %" PRId64 " %" PRId64 " %zu %s%s%s%s",
		 tracer->lost, time_ns, call->process.pid, call->account, dn_via_name(call->via),
		 call->operation, call->result, call->took_ns, strlen(call->process.command),
		 call->process.command, call->dir, *call->dir && *call->name ? "/" : "",
		 call->name);
	tracer->lost = write(tracer->pipe, record, strlen(record) + 1) < 0 ? tracer->lost + 1 : 0;
}

void dn_tracer_send(const struct dn_traced *call)
{
	struct timespec now = dn_wall_time();
	DN_GUARD(&lock);

	for (unsigned i = 0; i < dn_tracer_count; i++)
		record_send(&tracers[i], call, now.tv_sec * DN_NS_PER_S + now.tv_nsec);
}
