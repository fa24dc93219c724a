/* Calls between well-behaved clients and a healthy server. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/shm.h>

#include "fixture.h"
#include "ring/wait.h"

static void payloads_of_every_size_arrive_whole(void **state)
{
	struct fixture *fx = *state;

	assert_true(echo(&fx->client, TOY_ECHO, 7, 0));
	for (uint32_t size = 8; size <= DN_PAYLOAD_BYTES / 2; size *= 2)
		assert_true(echo(&fx->client, TOY_ECHO, size, size));
	assert_int_equal(buffers_owned(fx), 0);
}

static void node_information_comes_only_with_the_reply_that_has_it(void **state)
{
	struct fixture *fx = *state;
	struct dn_reply reply =
		ask(&fx->client, (struct dn_request){.op = TOY_INFO, .node = 5, .size = 99});

	assert_int_equal(reply.info.id, 5);
	assert_int_equal(reply.info.attr.size, 99);
	assert_int_equal(ask(&fx->client, (struct dn_request){.op = TOY_ECHO}).info.id, 0);
}

static void every_call_has_its_own_id(void **state)
{
	struct fixture *fx = *state;
	struct dn_ring_call calls[3];
	uint64_t ids[60];

	for (size_t i = 0; i < DN_COUNT(calls); i++)
		assert_int_equal(dn_ring_begin(&fx->client, &calls[i]), 0);
	for (size_t i = 0; i < DN_COUNT(ids); i++) {
		struct dn_ring_call *call = &calls[i % DN_COUNT(calls)];

		call->request.op = TOY_ID;
		assert_int_equal(dn_ring_call(&fx->client, call), 0);
		ids[i] = call->reply.handle;
		for (size_t earlier = 0; earlier < i; earlier++)
			assert_int_not_equal(ids[earlier], ids[i]);
	}
}

static void many_threads_each_get_their_own_replies_once(void **state)
{
	struct fixture *fx = *state;
	struct caller callers[64];

	for (size_t i = 0; i < DN_COUNT(callers); i++)
		caller_start(&callers[i], fx, TOY_ECHO, 500);
	for (size_t i = 0; i < DN_COUNT(callers); i++)
		caller_finish(&callers[i]);
	assert_int_equal(fx->jobs, DN_COUNT(callers) * 500);
	assert_int_equal(buffers_owned(fx), 0);
}

/* The children find the segment as a real client does. */
static void many_processes_each_get_their_own_replies(void **state)
{
	struct fixture *fx = *state;
	pid_t pids[12];

	for (uint32_t i = 0; i < DN_COUNT(pids); i++) {
		if ((pids[i] = child_fork(fx)))
			continue;
		fx->client.segment = shmat(dn_ring_server_address(fx->server).shmid, NULL, 0);
		fx->client.session += i;
		for (uint64_t call = 0; call < 1000; call++)
			if (!echo(&fx->client, TOY_ECHO, call << 8 | i, 256))
				_exit(1);
		_exit(0);
	}
	for (size_t i = 0; i < DN_COUNT(pids); i++)
		assert_int_equal(child_wait(fx, pids[i]), 0);
}

static const struct dn_ring_client *handler_client;
static _Atomic unsigned handled, mishandled;

static void call_from_handler(int signal)
{
	/* NOLINTNEXTLINE(bugprone-signal-handler): that it is safe here is the point. */
	mishandled += !echo(handler_client, TOY_ECHO, signal, 64);
	handled++;
}

static void interrupt(const struct fixture *fx, const struct caller *caller, unsigned times)
{
	handler_client = &fx->client;
	handled = mishandled = 0;
	sigaction(SIGUSR1, &(struct sigaction){.sa_handler = call_from_handler}, NULL);
	for (unsigned sent = 0; sent < times; sent++) {
		pthread_kill(caller->thread, SIGUSR1);
		AWAIT(handled > sent);
	}
	assert_int_equal(mishandled, 0);
}

static void a_signal_handler_may_call_while_its_thread_sleeps_in_a_call(void **state)
{
	struct fixture *fx = *state;
	struct caller caller;

	gate_close(fx);
	caller_start(&caller, fx, TOY_GATE, 1);
	AWAIT(fx->at_gate == 1);
	interrupt(fx, &caller, 3);
	assert_int_equal(caller.made, 0);
	gate_open(fx);
	caller_finish(&caller);
}

static void a_signal_handler_may_call_at_any_instruction(void **state)
{
	struct fixture *fx = *state;
	struct caller caller;

	caller_start(&caller, fx, TOY_ECHO, UINT32_MAX);
	AWAIT(caller.made);
	interrupt(fx, &caller, 300);
	caller.stop = true;
	caller_finish(&caller);
}

static void a_call_waits_for_a_buffer_when_all_are_taken(void **state)
{
	struct fixture *fx = *state;
	struct dn_ring_call call;
	struct caller caller;

	for (int i = 0; i < DN_BUFFERS_MAX; i++)
		assert_int_equal(dn_ring_begin(&fx->client, &call), 0);
	assert_int_equal(buffers_owned(fx), DN_BUFFERS_MAX);
	caller_start(&caller, fx, TOY_ECHO, 1);
	usleep(10000);
	assert_int_equal(caller.made, 0);
	dn_ring_end(&fx->client, &call);
	caller_finish(&caller);
}

static void a_queue_is_searched_in_a_circle(void **state)
{
	struct dn_queue queue = {0};

	(void)state;
	assert_int_equal(dn_queue_find(&queue, 77), -1);
	dn_queue_post(&queue, 70);
	assert_int_equal(dn_queue_find(&queue, 70), 70);
	assert_int_equal(dn_queue_find(&queue, 71), 70);
	dn_queue_post(&queue, 3);
	dn_queue_post(&queue, 511);
	assert_int_equal(dn_queue_find(&queue, 71), 511);
	assert_true(dn_queue_remove(&queue, 511));
	assert_false(dn_queue_remove(&queue, 511));
	assert_int_equal(dn_queue_find(&queue, 71), 3);
}

static void a_segment_is_its_users_alone_and_goes_with_its_last_attachment(void **state)
{
	struct dn_ring_server *server;
	struct shmid_ds status;

	(void)state;
	assert_int_equal(dn_ring_server_create(4242, &server), 0);

	struct dn_ring_address address = dn_ring_server_address(server);

	assert_int_equal(dn_ring_server_segment(server)->nonce, address.nonce);
	assert_int_equal(shmctl(address.shmid, IPC_STAT, &status), 0);
	assert_int_equal(status.shm_perm.uid, 4242);
	assert_int_equal(status.shm_perm.mode, SHM_DEST | 0600);
	dn_ring_server_destroy(server);
	assert_int_equal(dn_ring_server_adopt(&address, &server), -ENOENT);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RING_TEST(payloads_of_every_size_arrive_whole),
		RING_TEST(node_information_comes_only_with_the_reply_that_has_it),
		RING_TEST(every_call_has_its_own_id),
		RING_TEST(many_threads_each_get_their_own_replies_once),
		RING_TEST(many_processes_each_get_their_own_replies),
		RING_TEST(a_signal_handler_may_call_while_its_thread_sleeps_in_a_call),
		RING_TEST(a_signal_handler_may_call_at_any_instruction),
		RING_TEST(a_call_waits_for_a_buffer_when_all_are_taken),
		cmocka_unit_test(a_queue_is_searched_in_a_circle),
		cmocka_unit_test(a_segment_is_its_users_alone_and_goes_with_its_last_attachment),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
