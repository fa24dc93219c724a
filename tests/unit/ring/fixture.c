#include "fixture.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>

_Atomic bool pool_is_alive;

static bool pool_alive(void)
{
	return pool_is_alive;
}

static void toy_echo(const struct dn_ring_job *job)
{
	uint64_t *words = job->payload;
	size_t count = job->request.payload_size / sizeof(*words);

	if (job->request.payload_size > DN_PAYLOAD_BYTES / 2)
		return;
	for (size_t i = 0; i < count; i++)
		words[count + i] = ~words[i];
}

void toy_serve(void *context, const struct dn_ring_job *job)
{
	struct fixture *fx = context;
	struct dn_reply reply = {.result = (int64_t)(job->request.offset + 1),
				 .handle = job->session};

	if (atomic_exchange(&fx->in_job[job->buffer], true))
		fx->served_twice_at_once = true;
	fx->jobs++;
	if (job->request.op == TOY_GATE) {
		fx->at_gate++;
		pthread_rwlock_rdlock(&fx->gate);
		pthread_rwlock_unlock(&fx->gate);
		fx->at_gate--;
	}
	if (job->request.op == TOY_INFO)
		reply.info = (struct dn_node_info){.id = job->request.node,
						   .attr.size = job->request.size};
	else if (job->request.op == TOY_WHERE)
		reply.result = sched_getcpu();
	else if (job->request.op == TOY_ID)
		reply.handle = job->id;
	else
		toy_echo(job);
	dn_ring_reply(job, &reply);
	fx->in_job[job->buffer] = false;
}

void gate_close(struct fixture *fx)
{
	pthread_rwlock_wrlock(&fx->gate);
	fx->gate_closed = true;
}

void gate_open(struct fixture *fx)
{
	if (fx->gate_closed)
		pthread_rwlock_unlock(&fx->gate);
	fx->gate_closed = false;
}

static void fixture_connect(struct fixture *fx)
{
	fx->segment = dn_ring_server_segment(fx->server);
	fx->client = (struct dn_ring_client){fx->segment, SESSION, pool_alive};
}

int fixture_unstarted(void **state)
{
	struct fixture *fx = *state = calloc(1, sizeof(*fx));

	assert_non_null(fx);
	pool_is_alive = true;
	pthread_rwlock_init(&fx->gate, NULL);
	assert_int_equal(sched_getaffinity(0, sizeof(fx->cpus), &fx->cpus), 0);
	assert_int_equal(dn_ring_server_create(getuid(), &fx->server), 0);
	fixture_connect(fx);
	return 0;
}

void fixture_start(struct fixture *fx)
{
	assert_int_equal(dn_ring_server_start(fx->server, toy_serve, fx), 0);
}

int fixture_serving(void **state)
{
	fixture_unstarted(state);
	fixture_start(*state);
	return 0;
}

void fixture_adopt(struct fixture *fx)
{
	struct dn_ring_server *old = fx->server;
	struct dn_ring_address address = dn_ring_server_address(old);

	assert_int_equal(dn_ring_server_adopt(&address, &fx->server), 0);
	dn_ring_server_destroy(old);
	fixture_connect(fx);
	fixture_start(fx);
}

int fixture_end(void **state)
{
	struct fixture *fx = *state;

	for (int i = 0; i < CHILDREN_MAX; i++)
		if (fx->children[i])
			child_kill(fx, fx->children[i]);
	gate_open(fx);
	dn_ring_server_destroy(fx->server);
	sched_setaffinity(0, sizeof(fx->cpus), &fx->cpus);

	bool twice = fx->served_twice_at_once;

	free(fx);
	assert_false(twice);
	return 0;
}

bool echo(const struct dn_ring_client *client, enum toy_op op, uint64_t seed, uint32_t size)
{
	struct dn_ring_call call;

	if (dn_ring_begin(client, &call))
		return false;

	uint64_t *words = call.payload;
	size_t count = size / sizeof(*words);

	for (size_t i = 0; i < count; i++)
		words[i] = seed + i;
	call.request = (struct dn_request){.op = op, .offset = seed, .payload_size = size};

	bool right = !dn_ring_call(client, &call) && (uint64_t)call.reply.result == seed + 1 &&
		     call.reply.handle == client->session;

	for (size_t i = 0; i < count && right; i++)
		right = words[count + i] == ~(seed + i);
	dn_ring_end(client, &call);
	return right;
}

struct dn_reply ask(const struct dn_ring_client *client, struct dn_request request)
{
	struct dn_ring_call call;

	assert_int_equal(dn_ring_begin(client, &call), 0);
	call.request = request;
	assert_int_equal(dn_ring_call(client, &call), 0);
	dn_ring_end(client, &call);
	return call.reply;
}

static void *caller_main(void *argument)
{
	struct caller *caller = argument;

	for (; caller->made < caller->calls && !caller->stop; caller->made++)
		if (!echo(&caller->client, caller->op, dn_mix((uintptr_t)caller) + caller->made,
			  caller->made % 32 * 8))
			caller->failed = true;
	return NULL;
}

void caller_start(struct caller *caller, const struct fixture *fx, enum toy_op op, unsigned calls)
{
	*caller = (struct caller){.client = fx->client, .op = op, .calls = calls};
	assert_int_equal(pthread_create(&caller->thread, NULL, caller_main, caller), 0);
}

void caller_finish(struct caller *caller)
{
	pthread_join(caller->thread, NULL);
	assert_false(caller->failed);
}

static pid_t *child_slot(struct fixture *fx, pid_t pid)
{
	for (int i = 0; i < CHILDREN_MAX; i++)
		if (fx->children[i] == pid)
			return &fx->children[i];
	abort();
}

pid_t child_fork(struct fixture *fx)
{
	pid_t pid = fork();

	assert_true(pid >= 0);
	if (!pid)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	*child_slot(fx, 0) = pid;
	return pid;
}

int child_wait(struct fixture *fx, pid_t pid)
{
	int status;

	assert_int_equal(waitpid(pid, &status, 0), pid);
	*child_slot(fx, pid) = 0;
	return status;
}

void child_kill(struct fixture *fx, pid_t pid)
{
	kill(pid, SIGKILL);
	child_wait(fx, pid);
}

static int cpu_seek(const struct fixture *fx, int cpu, int step)
{
	while (!CPU_ISSET(cpu, &fx->cpus))
		cpu += step;
	return cpu;
}

int cpu_first(const struct fixture *fx)
{
	return cpu_seek(fx, 0, 1);
}

int cpu_last(const struct fixture *fx)
{
	return cpu_seek(fx, CPU_SETSIZE - 1, -1);
}

void pin_to(int cpu)
{
	cpu_set_t one;

	CPU_ZERO(&one);
	CPU_SET(cpu, &one);
	assert_int_equal(sched_setaffinity(0, sizeof(one), &one), 0);
}

unsigned buffers_owned(const struct fixture *fx)
{
	unsigned count = 0;

	for (int i = 0; i < DN_BUFFERS_MAX; i++)
		count += fx->segment->buffers[i].owner != 0;
	return count;
}
