/* Posted calls, and the chunks of shared buffers. */
#include <errno.h>
#include <string.h>

#include "fixture.h"
#include "ring/wait.h"

enum {
	POSTED = 24,
	CHIME = 5,
};

static void await_reply(const struct dn_ring_client *client, struct dn_ring_call *call)
{
	_Atomic uint32_t *chime = &client->segment->chimes[CHIME];

	for (uint32_t heard = *chime; dn_ring_collect(client, call) == -EAGAIN; heard = *chime)
		dn_futex_wait(chime, heard, NULL);
	assert_int_equal(dn_ring_collect(client, call), 0);
}

static void post(const struct dn_ring_client *client, struct dn_ring_call *call,
		 struct dn_request request)
{
	assert_int_equal(dn_ring_try_begin(client, call), 0);
	call->request = request;
	assert_int_equal(dn_ring_post(client, call, CHIME), 0);
}

static void one_threads_posted_calls_are_served_side_by_side(void **state)
{
	struct fixture *fx = *state;
	struct dn_ring_call calls[POSTED];

	gate_close(fx);
	for (unsigned i = 0; i < POSTED; i++)
		post(&fx->client, &calls[i], (struct dn_request){.op = TOY_GATE, .offset = i});
	AWAIT(fx->at_gate == POSTED);
	assert_int_equal(dn_ring_collect(&fx->client, &calls[0]), -EAGAIN);

	gate_open(fx);

	for (unsigned i = 0; i < POSTED; i++) {
		await_reply(&fx->client, &calls[i]);
		assert_int_equal(calls[i].reply.result, i + 1);
	}
}

static void posted_calls_leave_buffers_for_the_others(void **state)
{
	struct fixture *fx = *state;
	struct dn_ring_call call;

	for (unsigned i = DN_BUFFERS_RESERVED; i < DN_BUFFERS_MAX; i++)
		assert_int_equal(dn_ring_try_begin(&fx->client, &call), 0);

	assert_int_equal(dn_ring_try_begin(&fx->client, &call), -EAGAIN);
	assert_true(echo(&fx->client, TOY_ECHO, 1, 100));
}

/* Fills the data of a read, once the gate is open. */
static void serve_read(void *context, const struct dn_ring_job *job)
{
	struct fixture *fx = context;

	fx->at_gate++;
	pthread_rwlock_rdlock(&fx->gate);
	pthread_rwlock_unlock(&fx->gate);
	memset(job->payload, 1, job->request.size);
	dn_ring_reply(job, &(struct dn_reply){.result = (int64_t)job->request.size});
}

static void a_dead_sessions_chunk_is_freed_only_after_the_read_into_it(void **state)
{
	struct fixture *fx = *state;
	_Atomic uint32_t *owners = fx->segment->chunk_owners;
	struct dn_ring_call call;

	assert_int_equal(dn_ring_server_start(fx->server, serve_read, fx), 0);
	owners[0] = owners[1] = SESSION;
	owners[2] = OTHER_SESSION;
	gate_close(fx);
	post(&fx->client, &call, (struct dn_request){.op = DN_OP_READ, .shared = 1, .size = 10});
	AWAIT(fx->at_gate == 1);

	dn_ring_server_reap(fx->server, SESSION);

	assert_int_equal(owners[0], DN_OWNER_SERVICE);
	assert_int_equal(owners[1], 0);
	assert_int_equal(owners[2], OTHER_SESSION);
	assert_int_equal(dn_ring_collect(&fx->client, &call), -ENOTCONN);
	gate_open(fx);
	AWAIT(!owners[0]);
	assert_int_equal(fx->segment->shared[0], 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RING_TEST(one_threads_posted_calls_are_served_side_by_side),
		RING_TEST(posted_calls_leave_buffers_for_the_others),
		UNSTARTED_TEST(a_dead_sessions_chunk_is_freed_only_after_the_read_into_it),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
