/* Clients that stop, die or scribble, and servers that die. */
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "fixture.h"
#include "ring/wait.h"

static pid_t endless_client(struct fixture *fx, uint32_t session, enum toy_op op)
{
	pid_t pid = child_fork(fx);

	if (pid)
		return pid;
	fx->client.session = session;
	for (uint64_t seed = 0; echo(&fx->client, op, seed, 64); seed++)
		;
	_exit(1);
}

static void a_client_stopped_at_any_instruction_holds_up_nobody(void **state)
{
	struct fixture *fx = *state;
	pid_t pid = endless_client(fx, OTHER_SESSION, TOY_ECHO);
	int status;

	for (unsigned round = 0; round < 200; round++) {
		uint64_t jobs = fx->jobs;

		AWAIT(fx->jobs > jobs + 1);
		kill(pid, SIGSTOP);
		assert_int_equal(waitpid(pid, &status, WUNTRACED), pid);
		assert_true(WIFSTOPPED(status));
		assert_true(echo(&fx->client, TOY_ECHO, round, 64));
		kill(pid, SIGCONT);
	}
}

static bool session_has_called(const struct fixture *fx, uint32_t session)
{
	for (int i = 0; i < DN_BUFFERS_MAX; i++)
		if (fx->segment->buffers[i].session == session)
			return true;
	return false;
}

static void a_client_killed_at_any_instruction_leaves_no_buffer_taken(void **state)
{
	struct fixture *fx = *state;
	struct caller bystander;

	caller_start(&bystander, fx, TOY_ECHO, UINT32_MAX);
	for (uint32_t round = 0; round < 50; round++) {
		uint32_t session = OTHER_SESSION + round;
		pid_t pid = endless_client(fx, session, TOY_ECHO);

		AWAIT(session_has_called(fx, session));
		child_kill(fx, pid);
		dn_ring_server_reap(fx->server, session);
	}
	bystander.stop = true;
	caller_finish(&bystander);
	AWAIT(buffers_owned(fx) == 0);
}

static void a_dead_clients_buffer_stays_taken_until_its_job_ends(void **state)
{
	struct fixture *fx = *state;

	gate_close(fx);

	pid_t pid = endless_client(fx, OTHER_SESSION, TOY_GATE);

	AWAIT(fx->at_gate == 1);
	child_kill(fx, pid);
	dn_ring_server_reap(fx->server, OTHER_SESSION);
	assert_true(echo(&fx->client, TOY_ECHO, 1, 64));
	assert_int_equal(buffers_owned(fx), 1);
	gate_open(fx);
	AWAIT(buffers_owned(fx) == 0);
}

static bool payload_resident(const struct dn_ring_call *call)
{
	unsigned char resident;

	assert_int_equal(mincore(call->payload, 1, &resident), 0);
	return resident & 1;
}

static void reaping_gives_back_memory_but_leaves_other_sessions_alone(void **state)
{
	struct fixture *fx = *state;
	struct dn_ring_client other = fx->client;
	struct dn_ring_call calls[10], kept;

	other.session = OTHER_SESSION;
	for (size_t i = 0; i < DN_COUNT(calls); i++) {
		assert_int_equal(dn_ring_begin(&other, &calls[i]), 0);
		memset(calls[i].payload, 1, 4096);
		assert_int_equal(dn_ring_call(&other, &calls[i]), 0);
	}
	assert_int_equal(dn_ring_begin(&fx->client, &kept), 0);
	memset(kept.payload, 2, 4096);
	for (size_t i = 0; i < DN_COUNT(calls); i += 2)
		dn_ring_end(&other, &calls[i]);

	dn_ring_server_reap(fx->server, OTHER_SESSION);

	AWAIT(buffers_owned(fx) == 1);
	for (size_t i = 0; i < DN_COUNT(calls); i++)
		assert_int_equal(payload_resident(&calls[i]), calls[i].buffer < 4);
	assert_int_equal(*(char *)kept.payload, 2);
}

/* A call on a thread of its own, which keeps its buffer. */
struct waiter {
	struct dn_ring_client client;
	struct dn_ring_call call;
	int status;
	pthread_t thread;
};

static void *waiter_main(void *argument)
{
	struct waiter *waiter = argument;

	waiter->status = dn_ring_call(&waiter->client, &waiter->call);
	return NULL;
}

static void waiter_start(struct waiter *waiter, const struct fixture *fx, enum toy_op op)
{
	waiter->client = fx->client;
	assert_int_equal(dn_ring_begin(&waiter->client, &waiter->call), 0);
	waiter->call.request.op = op;
	assert_int_equal(pthread_create(&waiter->thread, NULL, waiter_main, waiter), 0);
	AWAIT(fx->segment->buffers[waiter->call.buffer].sleeping);
}

static void a_process_that_outlives_its_session_is_told_so(void **state)
{
	struct fixture *fx = *state;
	struct waiter waiter;

	waiter_start(&waiter, fx, TOY_ECHO);
	dn_ring_server_reap(fx->server, SESSION);
	pthread_join(waiter.thread, NULL);
	assert_int_equal(waiter.status, -ENOTCONN);

	fx->segment->buffers[waiter.call.buffer].owner = OTHER_SESSION;
	assert_int_equal(dn_ring_call(&fx->client, &waiter.call), -ENOTCONN);
	dn_ring_end(&fx->client, &waiter.call);
	assert_int_equal(buffers_owned(fx), 1);
}

static void waiting_ends_when_the_pool_is_gone(void **state)
{
	struct fixture *fx = *state;
	struct dn_ring_call call;
	struct waiter waiter;

	waiter_start(&waiter, fx, TOY_ECHO);
	for (int i = 1; i < DN_BUFFERS_MAX; i++)
		assert_int_equal(dn_ring_begin(&fx->client, &call), 0);
	pool_is_alive = false;
	assert_int_equal(dn_ring_begin(&fx->client, &call), -ENOTCONN);
	pthread_join(waiter.thread, NULL);
	assert_int_equal(waiter.status, -ENOTCONN);
}

static void words_scribble(void *memory, size_t size, uint64_t *random)
{
	for (volatile uint32_t *word = memory; size; size -= sizeof(*word), word++) {
		*random = dn_mix(*random + 1);
		/* Small values as often as large ones, since more of them mean something. */
		*word = (uint32_t)*random >> (*random >> 59);
	}
}

static void scribble(struct dn_ring_segment *segment)
{
	for (uint64_t random = 1;;) {
		words_scribble(segment, offsetof(struct dn_ring_segment, rings[2]), &random);
		words_scribble(segment->buffers, sizeof(segment->buffers), &random);
		dn_bell_ring(&segment->porter);
	}
}

static void scribbling_neither_crashes_nor_wedges_the_server(void **state)
{
	struct fixture *fx = *state;
	pid_t pid = child_fork(fx);

	if (!pid)
		scribble(fx->segment);
	while (fx->jobs < 20000) {
		dn_ring_server_reap(fx->server, 1);
		usleep(1000);
	}
	child_kill(fx, pid);

	/* One clean buffer is all that a client needs, whatever the routes and stations say. */
	for (int i = 0; i < DN_BUFFERS_MAX; i++)
		dn_ring_server_reap(fx->server, fx->segment->buffers[i].owner);
	for (unsigned i = 0; i < 100; i++)
		assert_true(echo(&fx->client, TOY_ECHO, i, 64));
}

static void a_buffer_resubmitted_during_its_job_is_served_afterwards(void **state)
{
	struct fixture *fx = *state;
	struct dn_buffer *buffer = &fx->segment->buffers[9];
	struct dn_station *station = &fx->segment->rings[0].stations[0];

	gate_close(fx);
	buffer->request.op = TOY_GATE;
	buffer->serial++;
	dn_bell_ring(&fx->segment->porter);
	AWAIT(fx->at_gate == 1);

	buffer->serial++;
	dn_queue_post(&station->queue, 9);
	dn_bell_ring(&station->bell);
	dn_bell_ring(&fx->segment->porter);
	AWAIT(!dn_queue_holds(&station->queue, 9));
	assert_int_equal(fx->jobs, 1);
	gate_open(fx);
	AWAIT(buffer->answered == 2);
	assert_int_equal(fx->jobs, 2);
}

/* In a service that is to be killed, TOY_ID shows its id in the payload and never replies. */
static void doomed_serve(void *context, const struct dn_ring_job *job)
{
	if (job->request.op == TOY_ID) {
		*(_Atomic uint64_t *)job->payload = job->id;
		pause();
	}
	toy_serve(context, job);
}

static int doomed_main(char **argv)
{
	static struct fixture fx;
	struct dn_ring_address address = {(int32_t)strtol(argv[1], NULL, 10),
					  strtoull(argv[2], NULL, 10)};

	if (dn_ring_server_adopt(&address, &fx.server) ||
	    dn_ring_server_start(fx.server, doomed_serve, &fx))
		return 1;
	return pause();
}

static pid_t doomed_start(struct fixture *fx)
{
	struct dn_ring_address address = dn_ring_server_address(fx->server);
	char shmid[16], nonce[24];

	snprintf(shmid, sizeof(shmid), "%" PRId32, address.shmid);
	snprintf(nonce, sizeof(nonce), "%" PRIu64, address.nonce);

	pid_t pid = child_fork(fx);

	if (pid)
		return pid;
	execl("/proc/self/exe", "doomed-service", shmid, nonce, NULL);
	_exit(1);
}

static void the_next_service_answers_what_a_dead_one_left_under_the_same_id(void **state)
{
	struct fixture *fx = *state;
	pid_t pid = doomed_start(fx);
	struct waiter taken, untaken;
	uint64_t id;

	waiter_start(&taken, fx, TOY_ID);
	AWAIT((id = *(_Atomic uint64_t *)taken.call.payload));
	child_kill(fx, pid);
	waiter_start(&untaken, fx, TOY_ECHO);
	fx->segment->buffers[100].owner = DN_OWNER_SERVICE;

	fixture_start(fx);

	pthread_join(taken.thread, NULL);
	pthread_join(untaken.thread, NULL);
	assert_int_equal(taken.call.reply.handle, id);
	assert_int_equal(untaken.call.reply.result, 1);
	assert_int_equal(fx->jobs, 2);
	assert_int_equal(buffers_owned(fx), 2);
}

static void calls_go_on_through_many_deaths_of_the_service(void **state)
{
	struct fixture *fx = *state;
	struct caller callers[4];

	for (size_t i = 0; i < DN_COUNT(callers); i++)
		caller_start(&callers[i], fx, TOY_ECHO, UINT32_MAX);
	for (int round = 0; round < 20; round++) {
		pid_t pid = doomed_start(fx);

		for (size_t i = 0; i < DN_COUNT(callers); i++) {
			unsigned made = callers[i].made;

			AWAIT(callers[i].made > made + 10);
			callers[i].stop = round == 19;
		}
		child_kill(fx, pid);
	}
	doomed_start(fx);
	for (size_t i = 0; i < DN_COUNT(callers); i++)
		caller_finish(&callers[i]);
}

static void a_segment_with_another_nonce_is_not_adopted(void **state)
{
	struct fixture *fx = *state;
	struct dn_ring_address address = dn_ring_server_address(fx->server);
	struct dn_ring_server *server;

	address.nonce++;
	assert_int_equal(dn_ring_server_adopt(&address, &server), -ENOENT);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		RING_TEST(a_client_stopped_at_any_instruction_holds_up_nobody),
		RING_TEST(a_client_killed_at_any_instruction_leaves_no_buffer_taken),
		RING_TEST(a_dead_clients_buffer_stays_taken_until_its_job_ends),
		RING_TEST(reaping_gives_back_memory_but_leaves_other_sessions_alone),
		UNSTARTED_TEST(a_process_that_outlives_its_session_is_told_so),
		UNSTARTED_TEST(waiting_ends_when_the_pool_is_gone),
		RING_TEST(scribbling_neither_crashes_nor_wedges_the_server),
		RING_TEST(a_buffer_resubmitted_during_its_job_is_served_afterwards),
		UNSTARTED_TEST(the_next_service_answers_what_a_dead_one_left_under_the_same_id),
		UNSTARTED_TEST(calls_go_on_through_many_deaths_of_the_service),
		UNSTARTED_TEST(a_segment_with_another_nonce_is_not_adopted),
	};

	return argc == 3 ? doomed_main(argv) : cmocka_run_group_tests(tests, NULL, NULL);
}
