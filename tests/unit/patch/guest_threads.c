/* Scenarios for threads, cancellation and signals. */
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>

#include "guest.h"

enum {
	THREADS = 8,
	ROUNDS = 500,
};

static int ends[2];
static atomic_int reader_id, cleanups, destructors, stage;

static void *call_often(void *unused)
{
	for (int i = 0; i < ROUNDS; i++)
		CHECK(access("/", F_OK) == 0);
	return unused;
}

static bool task_exists(int id)
{
	return syscall(SYS_tgkill, getpid(), id, 0) == 0;
}

static void *report_and_end(void *unused)
{
	reader_id = (int)syscall(SYS_gettid);
	return unused;
}

static void threads(void)
{
	pthread_t all[THREADS];
	pthread_attr_t detached;

	for (int i = 0; i < THREADS; i++)
		CHECK(pthread_create(&all[i], NULL, call_often, NULL) == 0);
	for (int i = 0; i < THREADS; i++)
		CHECK(pthread_join(all[i], NULL) == 0);
	CHECK(hook->calls[SYS_access] == THREADS * ROUNDS && hook->calls[SYS_exit] == THREADS);

	/* In musl this one ends without a stack. */
	pthread_attr_init(&detached);
	pthread_attr_setdetachstate(&detached, PTHREAD_CREATE_DETACHED);
	CHECK(pthread_create(all, &detached, report_and_end, NULL) == 0);
	while (!reader_id || task_exists(reader_id))
		sched_yield();
}

static void count_cleanup(void *unused)
{
	(void)unused;
	cleanups++;
}

static void count_destructor(const int *unused)
{
	(void)unused;
	destructors++;
}

static void *read_pipe(void *unused)
{
	/* With -fexceptions this runs as a C++ destructor does: only if unwinding reaches it. */
	int guard __attribute__((cleanup(count_destructor), unused)) = 0;
	char byte;

	(void)unused;
	reader_id = (int)syscall(SYS_gettid);
	pthread_cleanup_push(count_cleanup, NULL);
	stage = read(ends[0], &byte, 1) == 1 ? byte : -errno;
	pthread_cleanup_pop(0);
	return NULL;
}

static pthread_t start_reader(void)
{
	pthread_t reader;

	reader_id = 0;
	CHECK(pipe(ends) == 0 && pthread_create(&reader, NULL, read_pipe, NULL) == 0);
	while (!reader_id)
		sched_yield();
	return reader;
}

static void await_blocked_reader(void)
{
	char path[64];
	char state[2];

	snprintf(path, sizeof(path), "/proc/self/task/%d/syscall", reader_id);

	int fd = open(path, O_RDONLY);

	do {
		sched_yield();
		CHECK(pread(fd, state, sizeof(state), 0) == sizeof(state));
	} while (memcmp(state, "0 ", sizeof(state)) != 0);
	close(fd);
}

static void check_cancelled(pthread_t reader)
{
	void *result = NULL;

	CHECK(pthread_join(reader, &result) == 0 && result == PTHREAD_CANCELED && cleanups == 1);
#ifdef __GLIBC__
	CHECK(destructors == 1); /* musl does not unwind */
#endif
}

static void cancel_blocked(void)
{
	pthread_t reader = start_reader();

	await_blocked_reader();
	CHECK(pthread_cancel(reader) == 0);
	check_cancelled(reader);
}

static enum dn_verdict change_spare_argument(struct dn_syscall *call)
{
	call->args[5] += call->number == SYS_read;
	return DN_PASS;
}

static void cancel_blocked_with_changed_arguments(void)
{
	hook->dispatch = change_spare_argument;
	cancel_blocked();
}

static enum dn_verdict linger(struct dn_syscall *call)
{
	if (call->number == SYS_read) {
		stage = 1;
		while (stage == 1)
			sched_yield();
		/* The signal has been sent, and is handled on the way out of this at the latest. */
		sched_yield();
	}
	return DN_PASS;
}

static void cancel_in_dispatcher(void)
{
	hook->dispatch = linger;

	pthread_t reader = start_reader();

	while (stage != 1)
		sched_yield();
	CHECK(pthread_cancel(reader) == 0);
	stage = 2;
	check_cancelled(reader);
}

static void feed_pipe(int signal)
{
	(void)signal;
	CHECK(write(ends[1], "x", 1) == 1);
}

static int read_across_signal(int flags)
{
	struct sigaction action = {.sa_handler = feed_pipe, .sa_flags = flags};

	CHECK(sigaction(SIGUSR1, &action, NULL) == 0);

	pthread_t reader = start_reader();

	await_blocked_reader();
	CHECK(pthread_kill(reader, SIGUSR1) == 0 && pthread_join(reader, NULL) == 0);
	return stage;
}

static void signals(void)
{
	CHECK(read_across_signal(SA_RESTART) == 'x');
	CHECK(read_across_signal(0) == -EINTR);
	CHECK(hook->calls[SYS_write] == 2 && hook->calls[SYS_read] == 2);
}

static void second_thread(void)
{
	start_reader();
	CHECK(hook->install() == -EBUSY);
	CHECK(access("/", F_OK) == 0 && hook->calls[SYS_access] == 0);
}

const struct scenario thread_scenarios[] = {
	SCENARIO(threads),
	SCENARIO(cancel_blocked),
	SCENARIO(cancel_blocked_with_changed_arguments),
	SCENARIO(cancel_in_dispatcher),
	SCENARIO(signals),
	SCENARIO(second_thread),
	{0},
};
