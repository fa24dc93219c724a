/* Says who ran on one core, from the kernel's record of its context switches. Unlike /proc/stat,
 * that is exact, and names the task. Prints "watching", and at the end of its input a line
 * "PID NANOSECONDS" for each process, kernel threads among them; 0 is the idle task. */
#include <err.h>
#include <inttypes.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <uthash.h>

#include "../checked.h"
#include "common/clock.h"

enum {
	/* A second of the fastest switching, as we may ourselves have to wait for a core. */
	BUFFER_BYTES = 16 << 20,
	DRAIN_EVERY_MS = 50,
};

/* PERF_RECORD_SWITCH_CPU_WIDE, with the fields that events_open() asks for. */
struct switch_record {
	struct perf_event_header header;
	uint32_t other_pid, other_tid;
	uint32_t pid, tid;
	uint64_t time_ns;
};

_Static_assert(BUFFER_BYTES % sizeof(struct switch_record) == 0, "no record may wrap");

struct runner {
	uint32_t pid;
	uint64_t ran_ns;
	UT_hash_handle hh;
};

static struct runner *runners;
static uint32_t running; /* since since_ns */
static uint64_t since_ns;

static void stretch_end(uint32_t pid, uint64_t time_ns)
{
	struct runner *runner;

	if (time_ns <= since_ns)
		return;
	HASH_FIND(hh, runners, &pid, sizeof(pid), runner);
	if (!runner) {
		runner = calloc(1, sizeof(*runner));
		if (!runner)
			err(1, "cannot allocate a record");
		runner->pid = pid;
		HASH_ADD(hh, runners, pid, sizeof(pid), runner);
	}
	runner->ran_ns += time_ns - since_ns;
	since_ns = time_ns;
}

static struct perf_event_mmap_page *events_open(int cpu)
{
	struct perf_event_attr wanted = {
		.type = PERF_TYPE_SOFTWARE,
		.size = sizeof(wanted),
		.config = PERF_COUNT_SW_DUMMY,
		.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME,
		.sample_id_all = 1,
		.context_switch = 1,
		.use_clockid = 1,
		.clockid = CLOCK_MONOTONIC,
	};
	int fd = (int)syscall(SYS_perf_event_open, &wanted, -1, cpu, -1, PERF_FLAG_FD_CLOEXEC);

	if (fd < 0)
		err(1, "cannot record the context switches of core %d", cpu);

	size_t size = (size_t)getpagesize() + BUFFER_BYTES;
	void *map = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (map == MAP_FAILED)
		err(1, "cannot map the records of core %d", cpu);
	return map;
}

/* A switch has a record from each side, and some kernels leave out the idle task's. */
static void events_drain(struct perf_event_mmap_page *page)
{
	/* Pairs with the kernel's release of each record. */
	uint64_t head = __atomic_load_n(&page->data_head, __ATOMIC_ACQUIRE);
	const char *data = (const char *)page + page->data_offset;

	for (uint64_t at = page->data_tail; at < head; at += sizeof(struct switch_record)) {
		const struct switch_record *record = (const void *)(data + at % BUFFER_BYTES);

		if (record->header.type != PERF_RECORD_SWITCH_CPU_WIDE ||
		    record->header.size != sizeof(*record))
			errx(1, "the kernel lost records of context switches");

		int leaving = record->header.misc & PERF_RECORD_MISC_SWITCH_OUT;

		stretch_end(leaving ? record->pid : record->other_pid, record->time_ns);
		running = leaving ? record->other_pid : record->pid;
	}
	/* Lets the kernel overwrite them only now. */
	__atomic_store_n(&page->data_tail, head, __ATOMIC_RELEASE);
}

int main(int argc, char **argv)
{
	if (argc != 2)
		errx(2, "usage: bench-watch CORE");

	struct perf_event_mmap_page *page =
		events_open((int)number_parse(argv[1], 0, 8191, "CORE"));
	struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};

	since_ns = dn_monotonic_ns();
	puts("watching");
	fflush(stdout);
	while (poll(&input, 1, DRAIN_EVERY_MS) == 0)
		events_drain(page);
	events_drain(page);
	stretch_end(running, dn_monotonic_ns());
	for (const struct runner *runner = runners; runner; runner = runner->hh.next)
		printf("%" PRIu32 " %" PRIu64 "\n", runner->pid, runner->ran_ns);
	return 0;
}
