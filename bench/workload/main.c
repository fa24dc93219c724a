/* The built-in runner: stands in for Filebench on the profiles of bench/profiles, and prints its
 * summary in the same form. If $BENCH_TALLY names a file, the latencies are counted there. */
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/util.h"
#include "worker.h"

static void files_make(struct profile *profile)
{
	for (unsigned i = 0; i < profile->fileset_count; i++)
		if (!profile->filesets[i].entries)
			fileset_make(&profile->filesets[i]);
}

static void command_obey(struct profile *profile, const struct command *command)
{
	if (command->kind == COMMAND_CREATE)
		files_make(profile);
	else if (command->kind == COMMAND_ECHO)
		puts(command->text);
	else if (system(command->text) < 0) /* As in Filebench, its status does not matter. */
		err(1, "cannot run %s", command->text);
}

static struct tally *tally_get(void)
{
	static struct tally unread;
	const char *path = getenv(TALLY_VARIABLE);
	struct tally *tally = path ? tally_map(path) : &unread;

	if (!tally)
		err(1, "cannot map %s", path);
	return tally;
}

static struct worker *workers_start(const struct profile *profile, struct run *run, unsigned *count)
{
	*count = 0;
	for (unsigned i = 0; i < profile->flow_count; i++)
		*count += profile->flows[i].threads;

	struct worker *workers = calloc(*count + 1, sizeof(*workers)), *worker = workers;

	if (!workers)
		err(1, "cannot allocate %u threads", *count);
	pthread_barrier_init(&run->start, NULL, *count + 1);
	for (unsigned i = 0; i < profile->flow_count; i++) {
		for (unsigned j = 0; j < profile->flows[i].threads; j++, worker++) {
			worker->run = run;
			worker->flow = &profile->flows[i];
			worker->random = (uint64_t)(worker - workers) << 48;
			if ((errno = pthread_create(&worker->thread, NULL, worker_main, worker)))
				err(1, "cannot start a thread");
		}
	}
	return workers;
}

static void summary_print(const struct worker *workers, unsigned count, double seconds)
{
	uint64_t operations = 0, reads = 0, writes = 0, bytes = 0;

	for (const struct worker *worker = workers; worker < workers + count; worker++) {
		operations += worker->operations;
		reads += worker->reads;
		writes += worker->writes;
		bytes += worker->bytes;
	}
	printf("IO Summary: %" PRIu64 " ops %.3f ops/s %.0f/%.0f rd/wr %.3fmb/s\n", operations,
	       (double)operations / seconds, (double)reads / seconds, (double)writes / seconds,
	       (double)bytes / DN_MIB / seconds);
}

static void profile_run(const struct profile *profile, struct run *run)
{
	unsigned count;
	struct worker *workers = workers_start(profile, run, &count);

	pthread_barrier_wait(&run->start);

	uint64_t began_ns = dn_monotonic_ns();

	puts("Running...");
	for (unsigned left = profile->seconds; left;)
		left = sleep(left);
	atomic_store(&run->ending, true);
	for (unsigned i = 0; i < count; i++)
		pthread_join(workers[i].thread, NULL);

	double seconds = (double)(dn_monotonic_ns() - began_ns) / DN_NS_PER_S;

	printf("Run took %.3f seconds\n", seconds);
	summary_print(workers, count, seconds);
	free(workers);
}

int main(int argc, char **argv)
{
	static struct profile profile;
	static struct run run;

	if (argc != 2)
		errx(2, "usage: bench-workload PROFILE");
	setvbuf(stdout, NULL, _IOLBF, 0);
	profile_read(&profile, argv[1]);
	run.tally = tally_get();
	for (unsigned i = 0; i < profile.command_count; i++)
		command_obey(&profile, &profile.commands[i]);
	files_make(&profile);
	profile_run(&profile, &run);
	return 0;
}
