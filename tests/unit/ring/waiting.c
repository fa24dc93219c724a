/* Who serves a call, on which core, and what the threads do meanwhile. */
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fixture.h"
#include "ring/server_private.h"

static int served_on(const struct fixture *fx)
{
	return (int)ask(&fx->client, (struct dn_request){.op = TOY_WHERE}).result;
}

static struct dn_route route_of(const struct fixture *fx, int cpu)
{
	return fx->segment->routes[cpu];
}

/* While the porter staffs a station, a request may be posted to a second one too. */
static void a_lone_call_is_served_on_the_callers_core(void **state)
{
	struct fixture *fx = *state;

	assert_int_equal(dn_ring_server_threads(fx->server), 1);
	pin_to(cpu_first(fx));
	AWAIT(served_on(fx) == cpu_first(fx));
	pin_to(cpu_last(fx));
	AWAIT(served_on(fx) == cpu_last(fx));
}

static void a_caller_outside_the_pool_is_served_inside_it(void **state)
{
	struct fixture *fx = *state;

	pin_to(cpu_first(fx));
	fixture_adopt(fx);
	pin_to(cpu_last(fx));
	for (int i = 0; i < 1000; i++)
		assert_int_equal(served_on(fx), cpu_first(fx));
}

static void cores_change(const struct fixture *fx, int first, int last)
{
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	CPU_SET(first, &cpus);
	CPU_SET(last, &cpus);
	assert_int_equal(sched_setaffinity(0, sizeof(cpus), &cpus), 0);
	dn_ring_server_follow_cores(fx->server);
}

static void stations_open_and_close_as_the_cores_change_under_calls(void **state)
{
	struct fixture *fx = *state;
	const int cpus[] = {cpu_first(fx), cpu_last(fx)};
	struct caller callers[4];

	for (size_t i = 0; i < DN_COUNT(callers); i++)
		caller_start(&callers[i], fx, TOY_ECHO, UINT_MAX);
	cores_change(fx, cpus[0], cpus[0]);
	for (unsigned round = 0; round < 40; round++) {
		cores_change(fx, cpus[round % 2], cpus[round / 2 % 2]);
		AWAIT(route_of(fx, cpus[round % 2]).local);
		assert_true(echo(&fx->client, TOY_ECHO, round, 64));
	}
	for (size_t i = 0; i < DN_COUNT(callers); i++) {
		callers[i].stop = true;
		caller_finish(&callers[i]);
	}

	cores_change(fx, cpus[1], cpus[1]);
	pin_to(cpus[0]);
	AWAIT(served_on(fx) == cpus[1]);
	/* The porter, and the open station's two. */
	AWAIT(dn_ring_server_threads(fx->server) <= 3);
}

static void slow_jobs_never_delay_a_quick_one_and_their_threads_retire(void **state)
{
	struct fixture *fx = *state;
	struct caller callers[100];

	pin_to(cpu_first(fx));
	fixture_adopt(fx);
	for (int round = 0; round < 2; round++) {
		gate_close(fx);
		for (size_t i = 0; i < DN_COUNT(callers); i++)
			caller_start(&callers[i], fx, TOY_GATE, 1);
		AWAIT(fx->at_gate == DN_COUNT(callers));
		assert_true(echo(&fx->client, TOY_ECHO, 1, 64));
		gate_open(fx);
		for (size_t i = 0; i < DN_COUNT(callers); i++)
			caller_finish(&callers[i]);
	}
	/* The porter, and the station's two. */
	AWAIT(dn_ring_server_threads(fx->server) == 3);
	assert_true(echo(&fx->client, TOY_ECHO, 2, 64));
}

/* Sends a request as a client does, without the retries that would hide a lost wake-up. */
static void submit(struct fixture *fx, struct dn_queue *queue, uint32_t index, enum toy_op op)
{
	fx->segment->buffers[index].request.op = op;
	fx->segment->buffers[index].serial++;
	dn_queue_post(queue, index);
}

static struct dn_crew *first_crew(const struct fixture *fx)
{
	return &fx->server->groups[0].crews[0];
}

static void a_request_whose_client_never_rang_does_not_use_up_anothers_ring(void **state)
{
	struct fixture *fx = *state;
	struct dn_crew *crew = first_crew(fx);

	pin_to((int)crew->cpu);
	served_on(fx);
	AWAIT(crew->asleep == 2);
	gate_close(fx);
	submit(fx, &crew->station->queue, 200, TOY_GATE);
	submit(fx, &crew->station->queue, 201, TOY_ECHO);
	dn_bell_ring(&crew->station->bell);
	AWAIT(fx->at_gate == 1 && !dn_buffer_pending(&fx->segment->buffers[201]));
}

static void no_wake_up_is_lost_as_workers_fall_asleep(void **state)
{
	struct fixture *fx = *state;
	struct dn_crew *crew = first_crew(fx);
	struct dn_buffer *buffer = &fx->segment->buffers[200];

	dn_crew_alert(crew);
	pin_to(cpu_last(fx));
	for (unsigned i = 0; i < 5000; i++) {
		uint32_t seen = buffer->answered;

		buffer->sleeping = 1;
		submit(fx, &crew->station->queue, 200, TOY_ECHO);
		dn_bell_ring(&crew->station->bell);
		for (unsigned spin = 0; spin < i % 2000 && buffer->answered == seen; spin++)
			dn_spin_pause();
		while (buffer->answered == seen)
			dn_futex_wait(&buffer->answered, seen, NULL);
	}
	assert_int_equal(fx->jobs, 5000);
}

static void a_poller_that_has_vanished_is_not_waited_for(void **state)
{
	struct fixture *fx = *state;
	int cpu = cpu_first(fx);

	pin_to(cpu);
	served_on(fx);

	struct dn_ring *ring = &fx->segment->rings[route_of(fx, cpu).group];

	ring->poller = cpu + 2;
	assert_int_equal(served_on(fx), cpu);
	assert_int_equal(dn_queue_find(&ring->queue, 0), -1);

	ring->poller = cpu + 1;
	assert_int_equal(served_on(fx), cpu);
	assert_int_equal(ring->poller, 0);
}

/* Whether the core is spare depends on the machine, so the test keeps inviting until it is. */
static void a_poller_serves_from_another_core_and_stops_when_calls_do(void **state)
{
	struct fixture *fx = *state;
	struct dn_crew *host = first_crew(fx);
	struct dn_ring *ring = host->group->ring;

	pin_to(cpu_last(fx));
	served_on(fx);
	fx->segment->buffers[200].cpu = host->cpu;
	do {
		if (!dn_buffer_pending(&fx->segment->buffers[200]))
			submit(fx, &ring->queue, 200, TOY_WHERE);
		if (!atomic_exchange(&host->group->polled, true)) {
			host->invited = true;
			dn_crew_alert(host);
		}
		AWAIT(!host->group->polled);
	} while (dn_buffer_pending(&fx->segment->buffers[200]));
	assert_int_equal(fx->segment->buffers[200].reply.result, host->cpu);
	assert_int_equal(ring->poller, 0);
}

static bool task_read(const char *task, const char *name, char text[256])
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", task, name);

	FILE *file = fopen(path, "re");
	bool read = file && fgets(text, 256, file);

	if (file)
		fclose(file);
	return read;
}

/* The line holds a blocked thread's system call and arguments; a futex's fourth is its timeout. */
static bool sleeps_without_timeout(char *line)
{
	unsigned long long fields[5];

	if (!strncmp(line, "running", 7))
		return false;
	for (size_t i = 0; i < DN_COUNT(fields); i++)
		fields[i] = strtoull(line, &line, 0);
	return fields[0] == SYS_futex && fields[2] == FUTEX_WAIT && !fields[4];
}

static unsigned threads_asleep_for_good(void)
{
	unsigned count = 0;
	char text[256];
	glob_t tasks;

	assert_int_equal(glob("/proc/self/task/*", 0, NULL, &tasks), 0);
	for (size_t i = 0; i < tasks.gl_pathc; i++)
		count += task_read(tasks.gl_pathv[i], "comm", text) && !strncmp(text, "dn-", 3) &&
			 task_read(tasks.gl_pathv[i], "syscall", text) &&
			 sleeps_without_timeout(text);
	globfree(&tasks);
	return count;
}

static void an_idle_server_sleeps_without_timers(void **state)
{
	struct fixture *fx = *state;
	struct caller caller;

	caller_start(&caller, fx, TOY_ECHO, 20000);
	caller_finish(&caller);
	AWAIT(threads_asleep_for_good() == dn_ring_server_threads(fx->server));
	for (unsigned group = 0; group < DN_GROUPS_MAX; group++)
		assert_int_equal(fx->segment->rings[group].poller, 0);
}

static void *server_destroy(void *server)
{
	dn_ring_server_destroy(server);
	return NULL;
}

static void destroying_waits_for_a_job_in_progress(void **state)
{
	struct fixture *fx = *state;
	struct dn_ring_server *server = fx->server;
	pthread_t destroyer;

	gate_close(fx);
	submit(fx, &first_crew(fx)->station->queue, 200, TOY_GATE);
	dn_crew_alert(first_crew(fx));
	AWAIT(fx->at_gate == 1);
	fx->server = NULL;
	assert_int_equal(pthread_create(&destroyer, NULL, server_destroy, server), 0);
	AWAIT(dn_ring_server_threads(server) == 1);
	assert_int_not_equal(pthread_tryjoin_np(destroyer, NULL), 0);
	gate_open(fx);
	pthread_join(destroyer, NULL);
	assert_false(fx->in_job[200]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RING_TEST(a_lone_call_is_served_on_the_callers_core),
		RING_TEST(a_caller_outside_the_pool_is_served_inside_it),
		RING_TEST(stations_open_and_close_as_the_cores_change_under_calls),
		RING_TEST(slow_jobs_never_delay_a_quick_one_and_their_threads_retire),
		RING_TEST(a_request_whose_client_never_rang_does_not_use_up_anothers_ring),
		RING_TEST(no_wake_up_is_lost_as_workers_fall_asleep),
		RING_TEST(a_poller_that_has_vanished_is_not_waited_for),
		RING_TEST(a_poller_serves_from_another_core_and_stops_when_calls_do),
		RING_TEST(an_idle_server_sleeps_without_timers),
		RING_TEST(destroying_waits_for_a_job_in_progress),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
