#include "balance/meter.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/util.h"
#include "engine/cgroup_live.h"

enum {
	TEXT_BYTES = 512
};

struct dn_meter_sample {
	pid_t thread; /* first, as it is also the key */
	bool in_service;
	uint64_t run_ns, wait_ns;
};

struct reading {
	const struct dn_meter *last;
	struct dn_meter next;
	size_t room;
	pid_t supervisor;
	uint64_t span_ns, demand_ns, need_ns, service_ns;
};

static bool thread_file_read(pid_t thread, const char *file, char text[TEXT_BYTES])
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/task/%d/%s", thread, thread, file);

	dn_autoclose int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t size = fd < 0 ? -1 : read(fd, text, TEXT_BYTES - 1);

	text[size < 0 ? 0 : size] = '\0';
	return size > 0;
}

/* The state follows the name, which may hold anything. */
static bool is_runnable(pid_t thread)
{
	char text[TEXT_BYTES];
	const char *end = thread_file_read(thread, "stat", text) ? strrchr(text, ')') : NULL;

	return end && !strncmp(end, ") R", 3);
}

static int threads_compare(const void *a, const void *b)
{
	return *(const pid_t *)a - *(const pid_t *)b;
}

static void sample_keep(struct reading *reading, const struct dn_meter_sample *sample)
{
	struct dn_meter *next = &reading->next;

	if (next->count == reading->room) {
		size_t room = dn_max(2 * reading->room, 64);
		struct dn_meter_sample *more = reallocarray(next->samples, room, sizeof(*more));

		if (!more)
			return;
		next->samples = more;
		reading->room = room;
	}
	next->samples[next->count++] = *sample;
}

static uint64_t growth(const struct reading *reading, uint64_t from_ns, uint64_t to_ns)
{
	return dn_min(to_ns - dn_min(from_ns, to_ns), reading->span_ns);
}

static void thread_read(void *context, pid_t thread)
{
	static const struct dn_meter_sample unborn;
	struct reading *reading = context;
	const struct dn_meter *last = reading->last;
	struct dn_meter_sample now = {.thread = thread};
	char text[TEXT_BYTES], *rest;

	if (!thread_file_read(thread, "schedstat", text))
		return;

	const struct dn_meter_sample *known =
		last->count
			? bsearch(&thread, last->samples, last->count, sizeof(now), threads_compare)
			: NULL;
	const struct dn_meter_sample *before = known ? known : &unborn;

	now.run_ns = strtoull(text, &rest, 10);
	now.wait_ns = strtoull(rest, NULL, 10);
	now.in_service = known ? known->in_service : getsid(thread) == reading->supervisor;
	sample_keep(reading, &now);

	uint64_t run_ns = growth(reading, before->run_ns, now.run_ns);
	uint64_t ready_ns =
		growth(reading, before->run_ns + before->wait_ns, now.run_ns + now.wait_ns);

	/* A new one stands for those that have come and gone since the last reading. */
	if (!known && !now.in_service && is_runnable(thread))
		ready_ns = reading->span_ns;
	reading->demand_ns += ready_ns;
	reading->need_ns += now.in_service ? run_ns : ready_ns;
	reading->service_ns += now.in_service ? run_ns : 0;
}

/* Of a pool without a cgroup, only the service can be found. */
static void service_read(struct reading *reading)
{
	char text[TEXT_BYTES];
	DIR *threads = thread_file_read(reading->supervisor, "children", text)
			       ? opendir(dn_pathname("/proc/%ld/task", strtol(text, NULL, 10)).text)
			       : NULL;

	if (!threads)
		return;
	for (const struct dirent *entry; (entry = readdir(threads));)
		if (*entry->d_name != '.')
			thread_read(reading, (pid_t)strtol(entry->d_name, NULL, 10));
	closedir(threads);
}

struct dn_load dn_meter_read(struct dn_meter *meter, const struct dn_pool_config *config,
			     pid_t supervisor)
{
	const char *dir = config->cgroups[DN_LIMIT_CPUS] ?: config->cgroups[DN_LIMIT_MEMORY];
	uint64_t now_ns = dn_monotonic_ns();
	struct reading reading = {
		.last = meter,
		.next.read_ns = now_ns,
		.supervisor = supervisor,
		.span_ns = meter->read_ns ? now_ns - meter->read_ns : 0,
	};

	if (dir)
		dn_cgroup_threads_visit(dir, thread_read, &reading);
	else if (supervisor > 0)
		service_read(&reading);
	if (reading.next.count)
		qsort(reading.next.samples, reading.next.count, sizeof(*reading.next.samples),
		      threads_compare);
	dn_meter_close(meter);
	*meter = reading.next;

	uint64_t hundredth_ns = reading.span_ns / 100 + 1;

	return (struct dn_load){(unsigned)(reading.demand_ns / hundredth_ns),
				(unsigned)(reading.need_ns / hundredth_ns),
				(unsigned)(reading.service_ns / hundredth_ns)};
}

void dn_meter_close(struct dn_meter *meter)
{
	free(meter->samples);
	*meter = (struct dn_meter){0};
}
