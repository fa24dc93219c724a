/* verified-load run DIRECTORY WORKER PAUSE_US [ACTIVITY_TO_OMIT...]
 *	Answers each line of input once every activity has made a whole step, with the longest that
 *	a step has taken since the last answer, in seconds. It ends with its input.
 * verified-load check DIRECTORY
 *	Judges what the workers have left, and prints how many steps they made.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "common/clock.h"
#include "load.h"

static const struct activity *const activities[] = {&own_appends, &common_appends, &names,
						    &locks,	  &mappings,	   &overwrites};

static struct runner {
	const struct activity *activity; /* NULL if it is omitted */
	pthread_t thread;
	_Atomic uint64_t steps, longest_ns;
} runners[DN_COUNT(activities)];

static unsigned worker_number, pause_us;
static _Atomic bool ending;

struct name name_of(const char *kind, unsigned worker, uint64_t number)
{
	struct name name;

	snprintf(name.text, sizeof(name.text), "%s-%u-%" PRIu64, kind, worker, number);
	return name;
}

uint64_t chance(unsigned worker, uint64_t step, unsigned purpose)
{
	return dn_mix(dn_mix(step + 1) + (uint64_t)purpose * WORKERS_MAX + worker);
}

void bytes_make(void *bytes, size_t size, uint64_t seed)
{
	for (size_t at = 0; at < size; at += sizeof(seed)) {
		uint64_t word = dn_mix(seed + at);

		memcpy((char *)bytes + at, &word, dn_min(sizeof(word), size - at));
	}
}

bool bytes_match(const void *bytes, size_t size, uint64_t seed)
{
	for (size_t at = 0; at < size; at += sizeof(seed)) {
		uint64_t word = dn_mix(seed + at);

		if (memcmp((const char *)bytes + at, &word, dn_min(sizeof(word), size - at)))
			return false;
	}
	return true;
}

char *file_read(const char *path, size_t *size)
{
	int fd = open(path, O_RDONLY);
	struct stat info;

	CHECK(fd >= 0 && !fstat(fd, &info));

	char *bytes = malloc(info.st_size + 1);

	*size = info.st_size;
	CHECK(bytes && read(fd, bytes, *size + 1) == info.st_size && !close(fd));
	return bytes;
}

static void *runner_run(void *argument)
{
	struct runner *runner = argument;

	while (!ending) {
		uint64_t began_ns = dn_monotonic_ns();

		runner->activity->step(worker_number, runner->steps);
		runner->longest_ns = dn_max(runner->longest_ns, dn_monotonic_ns() - began_ns);
		runner->steps++;
		usleep(pause_us);
	}
	return NULL;
}

static uint64_t advance(void)
{
	uint64_t goals[DN_COUNT(runners)], longest_ns = 0;

	/* The one under way, and a whole one. */
	for (size_t i = 0; i < DN_COUNT(runners); i++)
		goals[i] = runners[i].activity ? runners[i].steps + 2 : 0;
	for (size_t i = 0; i < DN_COUNT(runners); i++) {
		while (runners[i].steps < goals[i])
			usleep(1000);
		longest_ns = dn_max(longest_ns, atomic_exchange(&runners[i].longest_ns, 0));
	}
	return longest_ns;
}

static void run(char **omitted)
{
	uint64_t steps[DN_COUNT(runners)];
	char line[16];

	for (size_t i = 0; i < DN_COUNT(runners); i++) {
		runners[i].activity = activities[i];
		for (char **name = omitted; *name; name++)
			if (!strcmp(*name, activities[i]->name))
				runners[i].activity = NULL;
		CHECK(!runners[i].activity ||
		      !pthread_create(&runners[i].thread, NULL, runner_run, &runners[i]));
	}
	while (fgets(line, sizeof(line), stdin))
		dprintf(STDOUT_FILENO, "%.4f\n", (double)advance() / DN_NS_PER_S);
	ending = true;
	for (size_t i = 0; i < DN_COUNT(runners); i++) {
		CHECK(!runners[i].activity || !pthread_join(runners[i].thread, NULL));
		steps[i] = runners[i].steps;
	}

	int fd = open(name_of("steps", worker_number, 0).text, O_WRONLY | O_CREAT | O_EXCL, 0644);

	CHECK(write(fd, steps, sizeof(steps)) == sizeof(steps) && !fsync(fd) && !close(fd));
}

static void check(void)
{
	uint64_t steps[DN_COUNT(activities)][WORKERS_MAX] = {0}, total = 0;

	for (unsigned worker = 0; !access(name_of("steps", worker, 0).text, F_OK); worker++) {
		size_t size;
		uint64_t *made = (uint64_t *)file_read(name_of("steps", worker, 0).text, &size);

		CHECK(worker < WORKERS_MAX && size == DN_COUNT(activities) * sizeof(*made));
		for (size_t i = 0; i < DN_COUNT(activities); i++)
			total += steps[i][worker] = made[i];
		free(made);
	}
	CHECK(total);
	for (size_t i = 0; i < DN_COUNT(activities); i++)
		if (steps[i][0])
			activities[i]->check(steps[i]);
	printf("%" PRIu64 "\n", total);
}

int main(int argc, char **argv)
{
	CHECK(argc >= 3 && !chdir(argv[2]));
	if (!strcmp(argv[1], "check")) {
		check();
		return 0;
	}
	CHECK(argc >= 5 && !strcmp(argv[1], "run"));
	worker_number = strtoul(argv[3], NULL, 10);
	pause_us = strtoul(argv[4], NULL, 10);
	CHECK(worker_number < WORKERS_MAX);
	run(argv + 5);
	return 0;
}
