/* A ring server with a toy protocol, and clients for it. */
#pragma once

#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

#include <cmocka.h>

#include "ring/client.h"
#include "ring/server.h"

enum toy_op {
	TOY_ECHO = 1, /* puts the complement of the payload after it, and returns offset + 1 */
	TOY_GATE,     /* the same, once the gate is open */
	TOY_INFO,     /* returns information about node */
	TOY_WHERE,    /* returns the core that serves it */
	TOY_ID,	      /* returns the job's id as its handle */
};

enum {
	SESSION = 0x10001,
	OTHER_SESSION = 0x10002,
	CHILDREN_MAX = 32,
};

struct fixture {
	struct dn_ring_server *server;
	struct dn_ring_segment *segment;
	struct dn_ring_client client;
	cpu_set_t cpus; /* of the test, before any pinning */
	pid_t children[CHILDREN_MAX];

	pthread_rwlock_t gate;
	bool gate_closed;
	_Atomic unsigned at_gate;
	_Atomic uint64_t jobs;
	_Atomic bool in_job[DN_BUFFERS_MAX];
	_Atomic bool served_twice_at_once;
};

/* One thread's calls. */
struct caller {
	struct dn_ring_client client;
	enum toy_op op;
	unsigned calls;
	_Atomic unsigned made;
	_Atomic bool stop;
	_Atomic bool failed;
	pthread_t thread;
};

extern _Atomic bool pool_is_alive;

/* Waits for an event that has no descriptor. If it never comes, the suite's timeout reports it. */
#define AWAIT(condition)                                                                           \
	while (!(condition))                                                                       \
	usleep(500)

#define RING_TEST(test) cmocka_unit_test_setup_teardown(test, fixture_serving, fixture_end)
#define UNSTARTED_TEST(test) cmocka_unit_test_setup_teardown(test, fixture_unstarted, fixture_end)

int fixture_unstarted(void **state);
int fixture_serving(void **state);
int fixture_end(void **state);
void fixture_start(struct fixture *fx);

/* Replaces the server with one that adopts its segment, on the calling thread's present cores. */
void fixture_adopt(struct fixture *fx);

void toy_serve(void *context, const struct dn_ring_job *job);
void gate_close(struct fixture *fx);
void gate_open(struct fixture *fx);

/* These make one call. The first checks the whole reply, and is safe in a signal handler. */
bool echo(const struct dn_ring_client *client, enum toy_op op, uint64_t seed, uint32_t size);
struct dn_reply ask(const struct dn_ring_client *client, struct dn_request request);

void caller_start(struct caller *caller, const struct fixture *fx, enum toy_op op, unsigned calls);
void caller_finish(struct caller *caller);

/* Forks a process that dies with the test. Returns 0 in the child. */
pid_t child_fork(struct fixture *fx);
int child_wait(struct fixture *fx, pid_t pid);
void child_kill(struct fixture *fx, pid_t pid);

/* Returns the first of the test's cores, or the last. */
int cpu_first(const struct fixture *fx);
int cpu_last(const struct fixture *fx);
void pin_to(int cpu);

unsigned buffers_owned(const struct fixture *fx);
