#include "worker.h"

#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../checked.h"
#include "common/clock.h"
#include "common/util.h"

static uint64_t random_below(struct worker *worker, uint64_t bound)
{
	return dn_mix(dn_mix(++worker->random)) % bound;
}

/* Anywhere in the thread's memory, so that the processor's caches do not hold it all. */
static char *buffer_pick(struct worker *worker, uint64_t bytes)
{
	uint64_t places = dn_max((worker->memory_bytes - bytes) / bytes, 1);

	return worker->memory + random_below(worker, places) * bytes;
}

static void operation_begin(struct worker *worker)
{
	worker->began_ns = dn_monotonic_ns();
}

static void operation_end(struct worker *worker, uint64_t bytes)
{
	tally_add(worker->run->tally, dn_monotonic_ns() - worker->began_ns);
	worker->operations++;
	worker->bytes += bytes;
}

static struct entry *entry_pick(const struct step *step, char path[PATH_MAX], unsigned *opens)
{
	bool exists = step->kind != STEP_CREATE;
	struct entry *entry = fileset_pick(step->fileset, exists, opens);

	if (!entry)
		errx(1, "line %u: fileset %s has no %s left", step->line, step->fileset->name,
		     exists ? "file" : "free name");
	fileset_path(step->fileset, entry, path);
	return entry;
}

static void status_get(const char *path)
{
	struct stat status;

	if (stat(path, &status) < 0)
		err(1, "cannot stat %s", path);
}

static void folder_check(char *path)
{
	char *slash = strrchr(path, '/');

	*slash = '\0';
	status_get(path);
	*slash = '/';
}

static void slot_open(struct worker *worker, const struct step *step, struct slot *slot)
{
	int flags = step->fileset->read_only ? O_RDONLY : O_RDWR;
	unsigned opens;

	if (slot->entry)
		errx(1, "line %u: fd %u is open already", step->line, step->slot);
	slot->fileset = step->fileset;
	slot->entry = entry_pick(step, slot->path, &opens);
	operation_begin(worker);
	if (step->kind == STEP_CREATE) {
		folder_check(slot->path);
		flags |= O_CREAT;
	}
	slot->fd = file_open(slot->path, flags);
	operation_end(worker, 0);
	fileset_return(slot->fileset, slot->entry, true, true);
}

static void slot_seek(const struct slot *slot, int whence)
{
	if (lseek(slot->fd, 0, whence) < 0)
		err(1, "cannot seek in %s", slot->path);
}

static uint64_t slot_read(const struct slot *slot, char *buffer, uint64_t bytes)
{
	ssize_t got = read(slot->fd, buffer, bytes);

	if (got < 0)
		err(1, "cannot read %s", slot->path);
	return (uint64_t)got;
}

static void step_read(struct worker *worker, const struct step *step, const struct slot *slot)
{
	char *buffer = buffer_pick(worker, step->transfer_bytes);
	bool whole = step->kind == STEP_READ_WHOLE;
	uint64_t total = 0, got;

	operation_begin(worker);
	if (whole)
		slot_seek(slot, SEEK_SET);
	do
		total += got = slot_read(slot, buffer, step->transfer_bytes);
	while (whole && got);
	operation_end(worker, total);
	worker->reads++;
	if (!whole && !got)
		slot_seek(slot, SEEK_SET);
}

static void step_write(struct worker *worker, const struct step *step, const struct slot *slot)
{
	uint64_t most = step->transfer_bytes;
	uint64_t total = step->kind == STEP_WRITE_WHOLE ? slot->entry->size_bytes
			 : step->kind == STEP_APPEND	? 1 + random_below(worker, most)
							: most;
	const char *buffer = buffer_pick(worker, step->kind == STEP_APPEND ? total : most);

	operation_begin(worker);
	if (step->kind == STEP_APPEND)
		slot_seek(slot, SEEK_END);
	for (uint64_t done = 0; done < total; done += most) {
		size_t bytes = dn_min(total - done, most);

		moved(write(slot->fd, buffer, bytes), bytes, "write", slot->path);
	}
	operation_end(worker, total);
	worker->writes++;
}

static void step_sync(struct worker *worker, const struct slot *slot)
{
	operation_begin(worker);
	if (fsync(slot->fd) < 0)
		err(1, "cannot sync %s", slot->path);
	operation_end(worker, 0);
}

static void step_close(struct worker *worker, struct slot *slot)
{
	operation_begin(worker);
	file_close(slot->fd, slot->path);
	operation_end(worker, 0);
	fileset_closed(slot->fileset, slot->entry);
	slot->entry = NULL;
}

static void step_by_name(struct worker *worker, const struct step *step)
{
	char path[PATH_MAX];
	unsigned opens;
	struct entry *entry = entry_pick(step, path, &opens);

	/* Filebench skips the removal of an open file, and so in the end runs out of free names. */
	for (unsigned i = 1; step->kind == STEP_DELETE && opens && i < step->fileset->count; i++) {
		fileset_return(step->fileset, entry, true, false);
		entry = entry_pick(step, path, &opens);
	}

	bool removing = step->kind == STEP_DELETE && !opens;

	if (removing || step->kind == STEP_STAT) {
		operation_begin(worker);
		(removing ? file_remove : status_get)(path);
		operation_end(worker, 0);
	}
	fileset_return(step->fileset, entry, !removing, false);
}

/* A transfer that names a fileset opens one of its files, if its descriptor is closed. */
static void step_by_descriptor(struct worker *worker, const struct step *step)
{
	struct slot *slot = &worker->slots[step->slot];

	if (!slot->entry && !step->fileset)
		errx(1, "line %u: fd %u is not open", step->line, step->slot);
	if (!slot->entry)
		slot_open(worker, step, slot);
	if (step->kind == STEP_CLOSE)
		step_close(worker, slot);
	else if (step->kind == STEP_SYNC)
		step_sync(worker, slot);
	else if (step->kind == STEP_READ || step->kind == STEP_READ_WHOLE)
		step_read(worker, step, slot);
	else
		step_write(worker, step, slot);
}

/* Returns false once the run is ending. */
static bool flow_follow(struct worker *worker, const struct flow *flow)
{
	for (const struct step *step = flow->steps; step < flow->steps + flow->step_count; step++) {
		for (uint64_t i = 0; i < step->repeats; i++) {
			/* Relaxed: the join orders everything else. */
			if (atomic_load_explicit(&worker->run->ending, memory_order_relaxed))
				return false;
			if (step->kind == STEP_FLOW)
				flow_follow(worker, step->flow);
			else if (step->kind == STEP_CREATE || step->kind == STEP_OPEN)
				slot_open(worker, step, &worker->slots[step->slot]);
			else if (step->slot)
				step_by_descriptor(worker, step);
			else
				step_by_name(worker, step);
		}
	}
	return true;
}

void *worker_main(void *argument)
{
	struct worker *worker = argument;
	const struct flow *flow = worker->flow;

	worker->memory_bytes = dn_max(flow->memory_bytes, flow->transfer_most_bytes);
	worker->memory = malloc(worker->memory_bytes + 1);
	if (!worker->memory)
		err(1, "cannot allocate the memory of thread %s", flow->name);
	memset(worker->memory, 0x5a, worker->memory_bytes);
	pthread_barrier_wait(&worker->run->start);
	while (flow_follow(worker, flow))
		continue;
	free(worker->memory);
	return NULL;
}
